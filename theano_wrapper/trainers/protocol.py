"""Reading a symbolic model, which may be any object with ``X``, ``cost`` and ``params``."""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable

from theano_wrapper.errors import ShapeError, UnsupportedGraphError
from theano_wrapper.graph.stability import op_name
from theano_wrapper.graph.structure import Tensor, free_inputs, substitute, walk
from theano_wrapper.layers.base import Layer
from theano_wrapper.trainers.regularizers import as_regularizer
from theano_wrapper.training.inference import Evaluator
from theano_wrapper.training.objective import Objective


def _tensor(model: Any, *names: str) -> Tensor | None:
    found = (getattr(model, name, None) for name in names)
    return next((value for value in found if isinstance(value, Tensor)), None)


def _discrete(x: Tensor) -> bool:
    return not x.dtype.startswith("float")


def _made_by(x: Tensor, *names: str) -> bool:
    return x.owner is not None and op_name(x) in names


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
            message = f"The model needs a symbolic {name}, which {self.name} lacks."
            try:
                if not isinstance(getattr(model, name), Tensor):
                    raise TypeError(message)
            except AttributeError as error:
                raise TypeError(f"{message} ({error})") from error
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
        self.prediction = _tensor(model, "predict", "output")
        if self.prediction is not None and (others := free_inputs([self.prediction], roots)):
            raise TypeError(f"{self.name}'s prediction must depend on X alone, but reads {others}.")
        dropout = getattr(model, "dropout", None)
        self.dropout = dict(dropout) if isinstance(dropout, dict) else {}
        self._evaluators: dict[str, Evaluator] = {}

    def shapes(self) -> list[tuple[int, ...]]:
        """Return the shape that each parameter has now."""
        return [param.container.storage[0].shape for param in self.params]

    @cached_property
    def probas(self) -> Tensor | None:
        """The model's ``probas``, or else the softmax that its prediction comes from."""
        declared = _tensor(self.model, "probas")
        if declared is not None or self.scores is None:
            return declared
        return self.scores if _made_by(self.scores, "Softmax") else None

    @cached_property
    def scores(self) -> Tensor | None:
        """The matrix whose largest column is the predicted class, if there is one."""
        prediction = self.prediction
        if prediction is not None and prediction.ndim == 2:
            return prediction
        if prediction is not None and _made_by(prediction, "Argmax"):
            return prediction.owner.inputs[0]
        probas = _tensor(self.model, "probas")
        return probas if probas is not None and probas.ndim == 2 else None

    def expression(self, name: str) -> Tensor:
        """Return "predict", "encode", "probas", "scores" or "X", or say that it is missing."""
        if name in ("probas", "scores"):
            found = getattr(self, name)
        else:
            found = _tensor(self.model, name, *(["output"] if name == "predict" else []))
        if found is None:
            raise TypeError(f"This needs a symbolic {name}, which {self.name} lacks.")
        return found

    def evaluate(self, name: str, X: Any, warned: bool = False) -> np.ndarray:
        """Return an expression's value for the rows X, falling back silently if ``warned``."""
        if name not in self._evaluators:
            backend = "native" if warned else self.backend
            self._evaluators[name] = Evaluator(self.X, [self.expression(name)], backend=backend)
        try:
            return self._evaluators[name](X)[0]
        except UnsupportedGraphError:
            if not warned:
                raise
        self._evaluators[name] = Evaluator(self.X, [self.expression(name)], backend="pytensor")
        return self._evaluators[name](X)[0]

    def width(self, expression: Tensor, n_features: int) -> int:
        """Return the number of columns of an expression of X, by interpreting it on one row."""
        cells: dict[Tensor, list[Any]] = {self.X: [np.zeros((1, n_features), self.X.dtype)]}
        variables = walk([expression], [self.X])
        for variable in variables:
            if isinstance(variable, SharedVariable):
                cells[variable] = [variable.get_value(borrow=True)]
            elif variable.owner is None:
                cells[variable] = [variable.data]
        for node in dict.fromkeys(v.owner for v in variables if v.owner is not None):
            # A copy, since running a node leaves things on it that do not pickle.
            twin = node.clone()
            for output, copy in zip(node.outputs, twin.outputs, strict=True):
                cells[output] = cells[copy] = [None]
            done = {variable: [True] for variable in (*twin.inputs, *twin.outputs)}
            try:
                with np.errstate(all="ignore"):
                    node.op.make_thunk(twin, cells, done, [], impl="py")()
            except (ValueError, IndexError) as error:
                shapes = " and ".join(str(np.shape(cells[x][0])) for x in node.inputs)
                raise ShapeError(
                    f"X has {n_features} features, and {self.name} cannot compute with that: on "
                    f"one row, {node.op} gets arrays of shapes {shapes}."
                ) from error
        return np.size(cells[expression][0])

    def check_width(self, n_features: int) -> None:
        """Raise unless the model can read rows of this many features."""
        if isinstance(self.model, Layer) and self.model.X is self.X:
            if self.model.n_in not in (None, n_features):
                raise ShapeError(
                    f"X has {n_features} features, but the model has n_in={self.model.n_in}."
                )
        elif self.prediction is not None and getattr(self.model, "n_in", 0) is not None:
            self.width(self.prediction, n_features)

    def n_classes(self, n_features: int) -> int | None:
        """Return how many classes the model tells apart, if that can be known."""
        if isinstance(self.model, Layer):
            return self.model.n_out
        if self.scores is not None:
            return self.width(self.scores, n_features)
        for variable in reversed(walk([self.model.cost])):
            if _made_by(variable, "Softmax", "LogSoftmax") and free_inputs([variable]) == [self.X]:
                return self.width(variable, n_features)
        decision = self.prediction
        while decision is not None and _made_by(decision, "Cast"):
            decision = decision.owner.inputs[0]
        if decision is not None and decision.dtype == "bool":
            return 2
        return getattr(self.model, "n_out", None)

    def objective(self, reg: Any, weighted: bool) -> Objective:
        """Return what to minimise. Weights, when present, are the last data and have mean 1."""
        data = [self.X] if self.y is None else [self.X, self.y]
        if isinstance(reg, Tensor) and free_inputs([reg], data):
            # A search copies its candidates apart from the model, which cuts their tie to it.
            reg = as_regularizer(reg)
        cost = self.model.cost if reg is None else reg if isinstance(reg, Tensor) else None
        if cost is None and callable(reg):
            cost = reg(self.model)
        if not isinstance(cost, Tensor) or cost.ndim != 0:
            raise TypeError(
                "The cost must be a symbolic scalar, and reg must be one or a function from the "
                f"model to one; got {reg if cost is None else cost!r}."
            )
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
        return Objective(
            data,
            self.params,
            cost,
            self.model.cost if losses is None else losses,
            weights,
            dropout=self.dropout,
        )
