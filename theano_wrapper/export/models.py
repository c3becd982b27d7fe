"""Finding each kind of model's inputs and prediction graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from theano_wrapper.bob import Machine
from theano_wrapper.errors import unsized
from theano_wrapper.estimators import TableEncoder, networks
from theano_wrapper.estimators.base import BaseMLP
from theano_wrapper.estimators.tabular.ensemble import TabularEnsemble
from theano_wrapper.estimators.tabular.graphs import ENCODING
from theano_wrapper.export.tables import table_codes, table_inputs
from theano_wrapper.export.translation import argmax, translate
from theano_wrapper.export.values import (
    Value,
    apply,
    constant,
    integers,
    placeholder,
    take,
    unsqueeze,
    window,
)
from theano_wrapper.graph.encoding import FIELDS
from theano_wrapper.graph.stability import stabilise
from theano_wrapper.graph.structure import Tensor, free_inputs
from theano_wrapper.layers import Layer
from theano_wrapper.trainers.base import BaseTrainer

_SCALERS = (StandardScaler, MinMaxScaler)
_MODELS = (BaseTrainer, BaseMLP, TabularEnsemble, TableEncoder, Machine, Layer)

Outputs = dict[str, Value]


def steps_of(model: Any) -> list[Any]:
    """List what rows pass through, in order, if all of it is fitted and can be exported."""
    if isinstance(model, Pipeline):
        parts = [step for _, step in model.steps if step not in (None, "passthrough")]
        if not parts:
            raise ValueError("This Pipeline has no step to export.")
        return [step for part in parts for step in steps_of(part)]
    # A scaler's subclass may transform in any way.
    if not isinstance(model, _MODELS) and type(model) not in _SCALERS:
        hint = " Export its best_estimator_." if hasattr(model, "best_estimator_") else ""
        raise TypeError(
            f"to_onnx cannot export {type(model).__name__}. It takes this package's trainers, "
            "estimators, layers and machines, with StandardScaler, MinMaxScaler or TableEncoder as "
            f"a preprocessor or in a Pipeline.{hint}"
        )
    if isinstance(model, Layer):
        if model.n_in is None:
            raise unsized(model)
        model.check_shapes()
    elif not isinstance(model, Machine):
        check_is_fitted(model)
    if isinstance(model, BaseTrainer) and model.preprocessor_ is not None:
        return [*steps_of(model.preprocessor_), model]
    return [model]


def encoder_of(step: Any) -> TableEncoder | None:
    """Return what reads raw tables for this step, if it takes them."""
    encoder = step.encoder_ if isinstance(step, TabularEnsemble) else step
    return encoder if isinstance(encoder, TableEncoder) else None


def inputs_of(step: Any, dtype: str | None) -> list[Value]:
    """Return the inputs of the first step, by default in the precision that it computes in."""
    if (encoder := encoder_of(step)) is not None:
        return table_inputs(encoder, dtype or "float64")
    width: int | None
    if isinstance(step, Machine):
        own, width = "float64", step.shape[0]
    elif isinstance(step, Layer):
        root = _root(step)
        own, width = root.dtype, step.n_in if root is step.X else None
    elif isinstance(step, BaseTrainer):
        own, width = step._view.X.dtype, step.n_features_in_
    elif isinstance(step, BaseMLP):
        own, width = step._parameters()[0][0].dtype.name, step.n_features_in_
    else:
        own, width = getattr(step.scale_, "dtype", np.dtype(float)).name, step.n_features_in_
    return [placeholder("X", dtype or (own if own == "float32" else "float64"), width)]


def outputs_of(steps: Sequence[Any], inputs: list[Value], method: str) -> Outputs:
    """Return the result of ``method`` on the last step, after the others' ``transform``."""
    encoder = encoder_of(steps[0])
    x = inputs[0] if encoder is None else table_codes(encoder, inputs)
    if encoder is None and isinstance(steps[-1], BaseTrainer | BaseMLP):
        x = _only_finite(x)
    if late := [step for step in steps[1:] if encoder_of(step) is not None]:
        raise TypeError(f"to_onnx can export a {type(late[0]).__name__} only as the first step.")
    *before, last = steps
    for step in before:
        x = _transform(step, x)
    if method == "transform" or isinstance(last, (TableEncoder, *_SCALERS)):
        return {"variable": _transform(last, x)}
    if isinstance(last, BaseTrainer):
        return _trainer(last, x)
    if isinstance(last, BaseMLP):
        return _mlp(last, x)
    if isinstance(last, TabularEnsemble):
        codes, mean, _ = last.prediction_graph()
        (result,) = translate([mean], {codes: x})
        if is_classifier(last):
            return {"label": _labels(last.classes_, argmax(result, 1)), "probabilities": result}
        return {"variable": result}
    if isinstance(last, Machine):
        graph = last.graph()
        return {"variable": _run(graph.X, x, graph.output)[0]}
    if hasattr(last, "probas"):
        label, probabilities = _run(_root(last), x, last.predict, last.probas)
        return {"label": label, "probabilities": probabilities}
    return {"variable": _run(_root(last), x, last.predict)[0]}


def _only_finite(x: Value) -> Value:
    """Make a run fail on NaN or infinity. ONNX has no assertion, but a bad index is an error."""
    bad = apply("IsNaN", apply("ReduceSum", x - x, keepdims=0), dtype="bool").cast("int64")
    return x + apply("Gather", constant([0], x.dtype), bad, name="X contains NaN or infinity")


def _root(layer: Layer) -> Tensor:
    roots = free_inputs([layer.X])
    if len(roots) != 1 or roots[0].ndim != 2:
        raise TypeError(f"{type(layer).__name__}.X must be computed from one symbolic matrix.")
    return roots[0]


def _run(X: Tensor, x: Value, *outputs: Tensor) -> list[Value]:
    """Translate expressions of ``X``, in the stable form in which ``predict`` runs them."""
    return translate(stabilise(outputs), {X: x.cast(X.dtype)})


def _transform(step: Any, x: Value) -> Value:
    if isinstance(step, TableEncoder):
        fields = [constant(step.encoding_[name]) for name in FIELDS]
        known = dict(zip([ENCODING.codes, *ENCODING.inputs], [x, *fields], strict=True))
        return translate(ENCODING.outputs, known)[0]
    if isinstance(step, StandardScaler):
        x = x - step.mean_ if step.with_mean else x
        return x / step.scale_ if step.with_std else x
    if isinstance(step, MinMaxScaler):
        x = x * step.scale_ + step.min_
        return apply("Clip", x, *step.feature_range) if step.clip else x
    if isinstance(step, BaseTrainer):
        view = step._fitted_view()
        return _run(view.X, x, view.expression("encode"))[0]
    if isinstance(step, Layer) and hasattr(step, "encode"):
        return _run(_root(step), x, step.encode)[0]
    raise TypeError(f"{type(step).__name__} has no transform to export.")


def _labels(classes: np.ndarray, numbers: Value) -> Value:
    """Return the label of each class number. Those that are not numbers or booleans are text."""
    if classes.dtype == object and not isinstance(classes[0], str):
        classes = np.array(classes.tolist())
    if classes.dtype.kind not in "biuf":
        classes = np.array([str(label) for label in classes], object)
    if classes.dtype == np.uint64:
        return take(Value("Constant", "uint64", data=classes), numbers)
    return take(constant(classes), numbers)


def _mlp(mlp: BaseMLP, x: Value) -> Outputs:
    params = mlp._parameters()[0]
    dtype, traced = np.result_type(params[0].dtype, x.dtype), mlp._traced
    # Like predict, use a function's graph as it was in fit.
    fresh = traced is not None and traced.function is mlp.activation and traced.dtype == dtype
    activation = traced if traced and fresh else mlp.activation
    model = networks.Network(len(params) // 2, activation, mlp.out_activation_, dtype).template()
    for param, value in zip(model.params, params, strict=True):
        param.set_value(value.astype(dtype, copy=False), borrow=True)
    if not is_classifier(mlp):
        return {"variable": _run(model.X, x, model.activated)[0]}
    graphs = [f(model, mlp.n_outputs_) for f in (networks.class_numbers, networks.probabilities)]
    numbers, probabilities = _run(model.X, x, *graphs)
    label = _labels(mlp.classes_, numbers) if graphs[0].ndim == 1 else numbers
    return {"label": label, "probabilities": probabilities}


def _trainer(trainer: BaseTrainer, x: Value) -> Outputs:
    view = trainer._fitted_view()
    if view.kind != "classifier":
        graph = view.expression("predict")
        (result,) = _run(view.X, x, graph)
        return {"variable": unsqueeze(result, 1) if graph.ndim == 1 else result}

    numbered = view.prediction is not None and view.prediction.ndim == 1
    scored = view.scores is not None and (trainer._spare_outputs or not numbered)
    graphs = [view.expression("scores" if scored else "predict")]
    if view.probas is not None:
        graphs.append(view.probas)
    numbers, *rest = _run(view.X, x, *graphs)
    # Outputs beyond the classes that were seen have no label, so they get no share.
    count = len(trainer.classes_)
    numbers = argmax(window(numbers, 1, 0, count), 1) if scored else numbers.cast("int64")
    outputs = {"label": _labels(trainer.classes_, numbers)}
    for p in rest:
        if graphs[1].ndim == 1:
            p = apply("Concat", unsqueeze(1 - p, 1), unsqueeze(p, 1), axis=1)
        elif trainer._spare_outputs:
            p = window(p, 1, 0, count) + np.finfo(p.dtype).tiny
            p = p / apply("ReduceSum", p, integers([1]))
        outputs["probabilities"] = p
    return outputs
