"""Finding the layers of each kind of model."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from theano_wrapper.bob import Machine
from theano_wrapper.checks import check_count
from theano_wrapper.errors import unsized
from theano_wrapper.estimators.base import BaseMLP
from theano_wrapper.estimators.tabular.ensemble import TabularEnsemble
from theano_wrapper.graph.stability import op_name
from theano_wrapper.graph.structure import Tensor, free_inputs, walk
from theano_wrapper.layers import AutoEncoder, DenseStack, HiddenLayer, Model
from theano_wrapper.trainers.base import BaseTrainer


class Network(NamedTuple):
    """Each layer's matrix and activation, and the names of the inputs and outputs, if known."""

    matrices: list[np.ndarray]
    activations: list[str]
    features: Any = None
    classes: Any = None
    chained: bool = True


def last_step(model: Any) -> Any:
    """Return the fitted model inside any pipelines and searches."""
    if isinstance(model, Pipeline) and model.steps:
        return last_step(model[-1])
    if hasattr(model, "best_estimator_"):
        return last_step(model.best_estimator_)
    if isinstance(model, BaseTrainer | BaseMLP | TabularEnsemble):
        check_is_fitted(model)
    return model


def _name(activation: Any) -> str:
    if isinstance(activation, str):
        return activation
    if hasattr(activation, "scalar_op"):
        return type(activation.scalar_op).__name__.lower()
    return str(getattr(activation, "__name__", type(activation).__name__)).strip("<>")


def _matrix(x: Tensor) -> np.ndarray | None:
    """Return the value of a shared matrix, or of its transpose."""
    if x.owner and op_name(x) == "DimShuffle" and tuple(x.owner.op.new_order) == (1, 0):
        inner = _matrix(x.owner.inputs[0])
        return None if inner is None else inner.T
    return x.get_value(borrow=True) if isinstance(x, SharedVariable) and x.ndim == 2 else None


def _read_graph(model: Any) -> Network:
    """Find the layers in a symbolic model's graph, so that hand-stacked ones count too."""
    outputs = [getattr(model, name, None) for name in ("predict", "output", "encode", "cost")]
    output = next((x for x in outputs if isinstance(x, Variable)), None)
    products = [
        x
        for x in walk([] if output is None else [output])
        if x.owner
        and type(getattr(x.owner.op, "core_op", x.owner.op)).__name__ == "Dot"
        and _matrix(x.owner.inputs[1]) is not None
    ]
    if not products:
        raise TypeError(f"{type(model).__name__} is not a network with weight matrices to draw.")
    matrices: list[Any] = [_matrix(x.owner.inputs[1]) for x in products]
    if not matrices[-1].size:
        raise unsized(model)
    names = []
    if isinstance(model, DenseStack | AutoEncoder | HiddenLayer):
        names += [model.activation] * (len(model.sizes) - 1 - isinstance(model, Model))
    if isinstance(model, Model):
        names.append(model.output_activation)
    # In a chain, whatever comes after a layer reads the data only through that layer.
    chained = not any(free_inputs([output], [x]) for x in products) or output is outputs[-1]
    chained &= all(a.shape[1] == b.shape[0] for a, b in pairwise(matrices))
    activations = [""] * (len(matrices) - len(names)) + [_name(name) for name in names]
    return Network(matrices, activations, chained=chained)


def read_network(model: Any, member: int) -> Network:
    """Return the layers of any kind of model, or of one of an ensemble's members."""
    model = last_step(model)
    count = len(model.members_) if isinstance(model, TabularEnsemble) else 1
    if check_count("member", member, 0) >= count:
        raise ValueError(f"member={member} is out of range: the model has {count}.")
    features, hidden, output = getattr(model, "feature_names_in_", None), "", ""
    if isinstance(model, TabularEnsemble):
        matrices, hidden, output = model.members_[member][::2], "relu", model.out_activation_
        features = model.encoder_.get_feature_names_out()
    elif isinstance(model, BaseMLP):
        matrices = model._parameters()[0][::2]
        hidden, output = _name(model.activation), model.out_activation_
    elif isinstance(model, Machine):
        matrices = list(model.weights)
        hidden, output = (
            _name(a.function) for a in (model.hidden_activation, model.output_activation)
        )
    else:
        found = _read_graph(model.clf if isinstance(model, BaseTrainer) else model)
        if getattr(model, "preprocessor_", None) is not None:
            names = getattr(model.preprocessor_, "get_feature_names_out", None)
            features = names(features) if names and features is not None else None
        return found._replace(features=features, classes=getattr(model, "classes_", None))
    activations = [hidden] * (len(matrices) - 1) + [output]
    return Network(matrices, activations, features, getattr(model, "classes_", None))
