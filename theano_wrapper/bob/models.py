"""Converting between machines and symbolic models."""

from contextlib import suppress
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.tensor.elemwise import DimShuffle

from theano_wrapper.bob.activations import (
    Activation,
    HyperbolicTangent,
    Identity,
    Linear,
    Logistic,
    MultipliedHyperbolicTangent,
)
from theano_wrapper.bob.network import Parts
from theano_wrapper.errors import unsized
from theano_wrapper.graph.activations import activate
from theano_wrapper.graph.losses import Loss
from theano_wrapper.graph.stability import op_name
from theano_wrapper.graph.structure import Tensor
from theano_wrapper.layers import DenseStack


def parts_to_model(parts: Parts, loss: Loss) -> DenseStack:
    """Return a float64 model with copies of a machine's values."""
    model = DenseStack(
        parts.shape,
        parts.hidden.function,
        parts.output.function,
        loss,
        input_subtract=parts.subtract,
        input_divide=parts.divide,
        random=0,
        dtype="float64",
    )
    values = [array for layer in zip(parts.weights, parts.biases, strict=True) for array in layer]
    for param, value in zip(model.params, values, strict=True):
        param.set_value(value.copy(), borrow=True)
    return model


def _operation(x: Tensor) -> str:
    if x.owner is None:
        return "Input"
    core = getattr(x.owner.op, "core_op", None)
    return op_name(x) if core is None else type(core).__name__


def _bare(x: Tensor) -> Tensor:
    """Look through copies and changes of precision."""
    while _operation(x) in ("Identity", "Cast") and x.dtype.startswith("float"):
        x = x.owner.inputs[0]
    return x


def _operands(x: Tensor, operation: str) -> list[Tensor]:
    """Return the two operands of ``x``, if ``operation`` made it."""
    if _operation(x) != operation or len(x.owner.inputs) != 2:
        raise ValueError(f"it computes {_operation(x)} where a machine has {operation}")
    return [_bare(operand) for operand in x.owner.inputs]


def _value(x: Tensor) -> np.ndarray | None:
    """Return the value of a stored array, perhaps transposed or expanded, or else None."""
    if isinstance(x, SharedVariable | Constant):
        return np.asarray(x.data if isinstance(x, Constant) else x.get_value(borrow=True))
    if x.owner and isinstance(x.owner.op, DimShuffle) and not x.owner.op.drop:
        inner, op = _value(_bare(x.owner.inputs[0])), x.owner.op
        return None if inner is None else np.expand_dims(inner.transpose(op.shuffle), op.augment)
    return None


def _step(x: Tensor, operation: str) -> tuple[Tensor, np.ndarray]:
    """Split ``x`` into the rows and the stored matrix that ``operation`` combines."""
    rows, other = _operands(x, operation)
    if operation in ("Add", "Mul") and _value(other) is None:
        rows, other = other, rows
    value = _value(other)
    if value is None or value.ndim != 2 or (operation != "Dot" and len(value) != 1):
        raise ValueError(f"its {operation} does not take a stored array as a machine's does")
    return rows, value if operation == "Dot" else value[0]


def _factor(x: Tensor) -> tuple[Tensor, float | None]:
    with suppress(ValueError):
        rows, value = _step(x, "Mul")
        return rows, value.item()
    return x, None


def _activation(x: Tensor) -> tuple[Tensor, Activation]:
    """Split ``x`` into logits and one of bob's activations, by default the identity."""
    x, C = _factor(_bare(x))
    if _operation(x) == "Tanh":
        z, M = _factor(_bare(x.owner.inputs[0]))
        if C is None and M is None:
            return z, HyperbolicTangent()
        return z, MultipliedHyperbolicTangent(*[1.0 if k is None else k for k in (C, M)])
    if _operation(x) == "Sigmoid" and C is None:
        return _bare(x.owner.inputs[0]), Logistic()
    return x, Identity() if C is None else Linear(C)


def _read_layers(x: Tensor, unused_hidden: Activation) -> Parts:
    weights: list[np.ndarray] = []
    biases, activations = [], []
    while not weights or _operation(x) not in ("Input", "TrueDiv"):
        z, activation = _activation(x)
        if _operation(z) != "Add":
            raise ValueError(
                f"a layer ends in {_operation(z)}, and bob's activations are identity, linear, "
                "logistic, tanh and scaled tanh, with no softmax or ReLU"
            )
        product, b = _step(z, "Add")
        x, W = _step(product, "Dot")
        weights.append(W)
        biases.append(b)
        activations.append(activation)
    output, *hidden = activations
    if any(activation != hidden[0] for activation in hidden):
        raise ValueError(f"its hidden layers have different activations, {hidden[::-1]}")
    subtract, divide = np.zeros(len(W)), np.ones(len(W))
    if x.owner is not None:
        x, divide = _step(x, "TrueDiv")
        x, subtract = _step(x, "Sub")
    if x.owner is not None or _value(x) is not None:
        raise ValueError("its first layer does not read the input itself")
    layers = tuple(weights[::-1]), tuple(biases[::-1])
    return Parts(subtract, divide, *layers, [*hidden, unused_hidden][0], output).checked()


def model_to_parts(model: Any) -> Parts:
    """Read a machine off the graph of a model's output, so that hand-stacked layers convert too."""
    name = type(model).__name__
    outputs = [getattr(model, key, None) for key in ("predict", "output")]
    output = next((value for value in outputs if isinstance(value, Tensor)), None)
    if output is None:
        raise TypeError(f"Expected a model with a symbolic predict or output, got {name}.")
    if getattr(model, "sizes", None) == (0, 0):
        raise unsized(model)
    # Without hidden layers, the hidden activation is not in the graph.
    unused_hidden: Activation = HyperbolicTangent()
    if isinstance(model, DenseStack):
        z, found = _activation(activate(model.activation, pt.dmatrix()))
        unused_hidden = found if z.owner is None else unused_hidden
    try:
        return _read_layers(output, unused_hidden)
    except ValueError as error:
        raise ValueError(f"A Machine cannot represent this {name}: {error}.") from None
