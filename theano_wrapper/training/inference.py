"""Evaluating a model's expressions on data."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from theano_wrapper import backends
from theano_wrapper.backends import Function, Layout
from theano_wrapper.graph.stability import stabilise
from theano_wrapper.graph.structure import Tensor, shared_tensors


class Evaluator:
    """Expressions of one input matrix, compiled on first use for each width and storage.

    Parameters
    ----------
    X : matrix
    outputs : tensors
    params : tensors, optional
        Variables whose values each call supplies. Other shared arrays are read as they stand.
    backend : str
    """

    def __init__(
        self,
        X: Tensor,
        outputs: Sequence[Tensor],
        params: Sequence[Tensor] = (),
        backend: str = "auto",
    ) -> None:
        self.X, self.outputs, self.params, self.backend = X, outputs, params, backend
        self._shared = shared_tensors(outputs, [X, *params])
        self._functions: dict[Hashable, Function] = {}

    def __call__(self, X: Any, params: Sequence[np.ndarray] = ()) -> list[np.ndarray]:
        """Return the outputs for dense or CSR rows. NaN or infinity raises ``NonFiniteError``."""
        values = [*params, *[variable.container.storage[0] for variable in self._shared]]
        key: Any = (type(X), X.shape[1])
        function = self._functions.get(key)
        if function is None:
            layouts = [Layout.of_rows(X), *[Layout(np.shape(value)) for value in values]]
            inputs = dict(zip([self.X, *self.params, *self._shared], layouts, strict=True))
            outputs = stabilise(self.outputs)
            function = backends.function(inputs, outputs, backend=self.backend, finite=True)
            self._functions[key] = function
        return function(X, *values)
