"""A small compiler from PyTensor graphs to vector machine code, through LLVM.

``compiler`` runs the stages: ``lower`` turns ops into the primitives of ``ir``; ``fusion``,
``schedule`` and ``plan`` decide kernels, order and buffers; ``kernels``, ``gemm`` and ``stage``
write IR; ``jit`` compiles it. ``run`` calls the result through ``runtime``.
"""

from theano_wrapper.backends.native.run import NativeFunction, NativeLoop

__all__ = ["NativeFunction", "NativeLoop"]
