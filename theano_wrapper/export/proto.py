"""Writing values out as an ONNX model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from theano_wrapper import __version__
from theano_wrapper.export.values import Value

# The first operator set with RegexFullMatch, and the file version that goes with it.
OPSET, IR_VERSION = 20, 9
_ML_DOMAIN, _ML_OPSET = "ai.onnx.ml", 3
# A protocol buffer holds 2 GiB, of which the operators need a little.
_MOST_BYTES = 2**31 - 2**24


def unique(name: str, taken: set[str]) -> str:
    """Return ``name``, with a number after it if it is taken, and add that to ``taken``."""
    free, number = name, 0
    while free in taken:
        number += 1
        free = f"{name}{number}"
    taken.add(free)
    return free


def _operands_first(outputs: Sequence[Value]) -> list[Value]:
    order: dict[Value, None] = {}
    stack = list(outputs)
    while stack:
        waiting = [x for x in stack[-1].inputs if x not in order]
        if waiting:
            stack += reversed(waiting)
        else:
            order[stack.pop()] = None
    return list(order)


def write_model(onnx: Any, name: str, inputs: Sequence[Value], outputs: Mapping[str, Value]) -> Any:
    """Return the ``ModelProto`` that computes ``outputs``, by name, from ``inputs``."""
    helper = onnx.helper

    def code(value: Value) -> int:
        return helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))

    names = {x: x.attributes["name"] for x in inputs}
    taken = set(names.values())
    results = {Value("Identity", x.dtype, [x]): key for key, x in outputs.items()}
    names.update({x: unique(key, taken) for x, key in results.items()})
    values = _operands_first(list(results))
    if (size := sum(x.data.nbytes for x in values if x.op == "Constant")) > _MOST_BYTES:
        raise ValueError(f"This {name} holds {size:,} bytes, and an ONNX file is limited to 2 GiB.")

    nodes, arrays = [], []
    seconds: dict[Value, str] = {}
    for i, x in enumerate(values):
        if x.op == "Positions":
            names[x] = seconds[x.inputs[0]]
        elif x not in names:
            names[x] = unique(f"{x.op}_{i}", taken)
        if x.op == "Constant":
            arrays.append(onnx.numpy_helper.from_array(x.data, names[x]))
        elif x.op not in ("Input", "Positions"):
            made = [names[x]]
            if x.op == "TopK":
                made.append(seconds.setdefault(x, unique(f"Positions_{i}", taken)))
            attributes = {"to": code(x)} if x.op == "Cast" else x.attributes
            domain = _ML_DOMAIN if x.op == "LabelEncoder" else None
            operands = [names[operand] for operand in x.inputs]
            nodes.append(helper.make_node(x.op, operands, made, domain=domain, **attributes))

    described = [
        helper.make_tensor_value_info(
            names[x], code(x), [None, x.attributes["width"]], x.attributes["doc"]
        )
        for x in inputs
    ]
    wanted = [helper.make_tensor_value_info(names[x], code(x), None) for x in results]
    opsets = [helper.make_opsetid("", OPSET)]
    if any(node.domain for node in nodes):
        opsets.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
    model = helper.make_model(
        helper.make_graph(nodes, name, described, wanted, arrays),
        opset_imports=opsets,
        ir_version=IR_VERSION,
        producer_name="theano_wrapper",
        producer_version=__version__,
    )
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, data_prop=True)
    for i, (key, x) in enumerate(outputs.items()):
        sizes = [
            dim.dim_value or None for dim in inferred.graph.output[i].type.tensor_type.shape.dim
        ]
        # Where inference gives up, the checker still wants the number of axes.
        ndim = (1 if key == "label" else 2) if x.ndim is None else x.ndim
        described = helper.make_tensor_type_proto(code(x), sizes or [None] * ndim)
        model.graph.output[i].type.CopyFrom(described)
    return model
