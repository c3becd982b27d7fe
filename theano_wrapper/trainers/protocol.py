"""Reading a symbolic model, which may be any object with ``X``, ``cost`` and ``params``."""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from scipy import sparse

from theano_wrapper.graph.stability import op_name
from theano_wrapper.graph.structure import Tensor, free_inputs, substitute, walk
from theano_wrapper.trainers.regularizers import as_regularizer
from theano_wrapper.training.inference import Evaluator
from theano_wrapper.training.objective import Objective


def _tensor(model: Any, *names: str) -> Tensor | None:
    found = (getattr(model, name, None) for name in names)
    return next((value for value in found if isinstance(value, Tensor)), None)


def _discrete(x: Tensor) -> bool:
    return not x.dtype.startswith("float")


def model_kind(model: Any) -> str:
    """Return "classifier", "regressor" or, for a model without ``y``, "transformer"."""
    y, prediction = _tensor(model, "y"), _tensor(model, "predict", "output")
    if y is None:
        return "transformer"
    if y.ndim != 1:
        return "regressor"
    if prediction is None or prediction.ndim == 2:
        return "classifier" if _discrete(y) else "regressor"
    return "classifier" if _discrete(prediction) else "regressor"


class ModelView:
    """The parts of a model that a trainer uses, checked once."""

    def __init__(self, model: Any, backend: str = "auto") -> None:
        self.model, self.name, self.backend = model, type(model).__name__, backend
        for name in ("X", "cost"):
            if _tensor(model, name) is None:
                raise TypeError(f"The model needs a symbolic {name}, which {self.name} lacks.")
        self.params = list(dict.fromkeys(getattr(model, "params", None) or ()))
        if not self.params or not all(
            isinstance(p, SharedVariable) and not _discrete(p) for p in self.params
        ):
            raise TypeError(f"{self.name}.params must list floating-point shared variables.")
        # A stacked layer's X is an expression, and the data goes in at its root.
        roots = free_inputs([model.X])
        if len(roots) != 1 or roots[0].ndim != 2:
            raise TypeError(f"{self.name}.X must be, or be computed from, one symbolic matrix.")
        self.X, self.y, self.kind = roots[0], _tensor(model, "y"), model_kind(model)
        self._evaluators: dict[str, Evaluator] = {}

    @cached_property
    def probas(self) -> Tensor | None:
        """The model's ``probas``, or else the softmax that its prediction comes from."""
        declared = _tensor(self.model, "probas")
        if declared is not None or self.scores is None:
            return declared
        return self.scores if self.scores.owner and op_name(self.scores) == "Softmax" else None

    @cached_property
    def scores(self) -> Tensor | None:
        """The matrix whose largest column is the predicted class, if there is one."""
        prediction = _tensor(self.model, "predict", "output")
        if prediction is not None and prediction.ndim == 2:
            return prediction
        if prediction is not None and prediction.owner and op_name(prediction) == "Argmax":
            return prediction.owner.inputs[0]
        return _tensor(self.model, "probas")

    def expression(self, name: str) -> Tensor:
        """Return "predict", "encode", "probas", "scores" or "X", or say that it is missing."""
        if name in ("probas", "scores"):
            found = getattr(self, name)
        else:
            found = _tensor(self.model, name, *(["output"] if name == "predict" else []))
        if found is None:
            raise TypeError(f"This needs a symbolic {name}, which {self.name} lacks.")
        return found

    def evaluate(self, name: str, X: Any) -> np.ndarray:
        """Return the value of an expression for the rows X."""
        if name not in self._evaluators:
            outputs = [self.expression(name)]
            self._evaluators[name] = Evaluator(self.X, outputs, backend=self.backend)
        return self._evaluators[name](X)[0]

    def width(self, name: str, n_features: int) -> int:
        """Return the number of columns of an expression."""
        return self.evaluate(name, sparse.csr_array((1, n_features), dtype=self.X.dtype)).shape[1]

    def n_classes(self, n_features: int) -> int | None:
        """Return how many classes the model tells apart, if that can be known."""
        if hasattr(self.model, "n_out"):
            return self.model.n_out
        if self.scores is not None:
            return self.width("scores", n_features)
        prediction = _tensor(self.model, "predict", "output")
        return 2 if prediction is not None and prediction.dtype == "bool" else None

    def objective(self, reg: Any, weighted: bool) -> Objective:
        """Return what to minimise. Weights, when present, are the last data and have mean 1."""
        reg = as_regularizer(reg)
        cost = self.model.cost if reg is None else reg if isinstance(reg, Tensor) else None
        if cost is None and callable(reg):
            cost = reg(self.model)
        if not isinstance(cost, Tensor) or cost.ndim != 0:
            raise TypeError(
                "The cost must be a symbolic scalar, and reg must be one or a function from the "
                f"model to one; got {reg if cost is None else cost!r}."
            )
        data = [self.X] if self.y is None else [self.X, self.y]
        losses, weights = _tensor(self.model, "losses"), None
        if weighted:
            if losses is None or losses not in walk([cost]):
                raise ValueError(
                    "sample_weight needs a model with losses, the loss of each row, and a cost "
                    f"computed from them. {self.name} and reg do not provide that."
                )
            weights = pt.vector("sample_weight", dtype=losses.dtype)
            data.append(weights)
            (cost,) = substitute([cost], {losses: lambda each: each * weights})
        dropout = getattr(self.model, "dropout", None)
        return Objective(
            data,
            self.params,
            cost,
            self.model.cost if losses is None else losses,
            weights,
            dropout=dropout if isinstance(dropout, dict) else {},
        )
