"""The native back end. Until its compiler lands, it runs graphs on PyTensor's Python linker."""

import pytensor
from pytensor.compile.mode import Mode

from theano_wrapper.backends.pytensor import PyTensorFunction, PyTensorLoop


def _interpreted(base):
    class Interpreted(base):
        backend = "native"

        def __init__(self, graph):
            with pytensor.config.change_flags(cxx="", mode=Mode("py", None)):
                super().__init__(graph)

    return Interpreted


NativeFunction, NativeLoop = _interpreted(PyTensorFunction), _interpreted(PyTensorLoop)
