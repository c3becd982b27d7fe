"""Each operation's translation, against PyTensor's own interpreter."""

import numpy as np
import onnx
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor import special

from tests.export.runtime import session
from theano_wrapper.errors import UnsupportedGraphError
from theano_wrapper.export.proto import write_model
from theano_wrapper.export.translation import translate
from theano_wrapper.export.values import placeholder

UNARY = """
    abs neg sign sqr exp exp2 expm1 tanh sinh cosh sin cos tan arcsinh sigmoid softplus erf erfc
    erfcx floor ceil trunc round_half_to_even round_half_away_from_zero deg2rad rad2deg reciprocal
    isnan isinf ones_like
"""
POSITIVE = "sqrt log log2 log10 log1p"
BINARY = "add sub mul true_div int_div mod maximum minimum lt le gt ge eq neq logaddexp"
W = np.arange(24.0).reshape(6, 4) / 7 - 1


def whole(x):
    return (3 * x).astype("int32")


def cube(x):
    return x.reshape((x.shape[0], 2, 3))


def wrapped(x):
    inner = x.type()
    return OpFromGraph([inner], [inner * 2, pt.exp(inner)])(x)[1]


GRAPHS = {
    **{name: getattr(pt, name) for name in UNARY.split()},
    **{name: lambda x, name=name: getattr(pt, name)(abs(x)) for name in POSITIVE.split()},
    **{name: lambda x, name=name: getattr(pt, name)(x, x[:, ::-1]) for name in BINARY.split()},
    "arctanh": lambda x: pt.arctanh(x / 8),
    "arccosh": lambda x: pt.arccosh(1.5 + abs(x)),
    "log1mexp": lambda x: pt.log1mexp(-abs(x)),
    "power": lambda x: x**3 + abs(x) ** x + 2**x,
    "clip": lambda x: pt.clip(x, -1, 0.5),
    "switch": lambda x: pt.switch(x > 0, x, 0.1 * x) + pt.switch(x <= 0, 0, x),
    "logic": lambda x: ((x > 0) & (x < 1)) | ~((x > -1) ^ pt.switch(x > 1, x > 2, x < 0)),
    "boolean sums": lambda x: (x > 0) + (x > 1) * (x < 2) + pt.eq(x > 0, x > 1),
    "integers": lambda x: whole(x) // -2 + whole(x) % 3 + (whole(x) & 5) + whole(x) ** 2,
    "narrow integers": lambda x: whole(x).astype("int8") * np.int8(100),
    "softmax": lambda x: special.softmax(x, axis=1) + special.log_softmax(x, axis=-1),
    "logsumexp": lambda x: pt.logsumexp(x, axis=1),
    "moments": lambda x: x.mean(axis=1) + x.std(axis=1) + x.prod(axis=1) + x.min(axis=1),
    "any and all": lambda x: (x > 1).any(axis=1) ^ (x > -2).all(axis=1),
    "counts": lambda x: (x > 0).sum(axis=1) + x.argmax(axis=1) + x.argmin(axis=1),
    "argmax of two axes": lambda x: cube(x).argmax(axis=(1, 2)) + x.argmax(),
    "norm": lambda x: pt.linalg.norm(x, axis=1),
    "products": lambda x: (x @ W + pt.dot(x, W[:, 0])[:, None]) @ W.T,
    "batched product": lambda x: cube(x) @ cube(x).transpose(0, 2, 1),
    "einsum": lambda x: pt.einsum("ij,jk->ik", x, W) + pt.tensordot(x, W, 1),
    "inverse of parameters": lambda x: x @ pt.linalg.inv(pytensor.shared(W @ W.T + np.eye(6))),
    "maxout": lambda x: cube(x).max(axis=2),
    "dims": lambda x: pt.join_dims(pt.split_dims(x, (3, 2), 1).transpose(0, 2, 1), 1, 2),
    "squeeze": lambda x: x.sum(axis=1, keepdims=True).T.squeeze(0),
    "join": lambda x: pt.concatenate([x, x > 0], axis=-1) + pt.tile(x, (1, 2)),
    "stack": lambda x: pt.stack([x, -x], axis=1),
    "split": lambda x: pt.split(x, [1, 2, 3], n_splits=3, axis=1)[1],
    "repeat": lambda x: pt.repeat(x, np.array([1, 0, 2, 1, 3, 1]), axis=1),
    "roll and pad": lambda x: pt.pad(pt.roll(x, 2, axis=1), 1),
    "cumsum": lambda x: x.cumsum(axis=1) + pt.diff(x).sum(),
    "sort": lambda x: pt.sort(x, axis=1) + pt.argsort(x, axis=1),
    "median": lambda x: pt.median(x, axis=1),
    "ifelse": lambda x: pytensor.ifelse(x[0, 0] > 0, x[:, : x.shape[0]], x[:, 1:]),
    "slices": lambda x: x[:, 1:5:2] + x[:, -2:] + x[:, 3:1:-1] + x[:, : x.shape[1] // 3] + x[-1, 0],
    "columns": lambda x: x[:, [5, 0, -1]] + x[:, np.arange(6) < 3],
    "pairs": lambda x: x[pt.arange(x.shape[0]), x.argmax(axis=1)],
    "adjacent indices": lambda x: cube(x)[:, [0, 1], [2, 0]],
    "parted indices": lambda x: cube(x)[[0, 0, -1], :, [2, 0, 1]],
    "embedding": lambda x: pt.as_tensor(W)[whole(x) % 6],
    "mask": lambda x: x[x > 0],
    "set": lambda x: pt.set_subtensor(x[:, 1:3], x[:, :1]),
    "increment": lambda x: pt.inc_subtensor(x[:, [0, 0, 2]], 1),
    "one hot": lambda x: pt.extra_ops.to_one_hot(x.argmax(axis=1), 6),
    "diagonals": lambda x: pt.diagonal(cube(x), 1, 1, 2) + pt.eye(x.shape[0], 2, 1),
    "triangle": lambda x: pt.tril(x) + pt.diag(x[0]).sum(axis=0),
    "views": lambda x: pytensor.gradient.disconnected_grad(pt.specify_shape(x, (None, 6))).copy(),
    "OpFromGraph": wrapped,
    "gradient": lambda x: pytensor.grad(pt.tanh(x @ W).max(axis=1).sum(), x),
}
SINGLE_PRECISION = {
    "arctan": pt.arctan,
    "arcsin": lambda x: pt.arcsin(x / 8),
    "arccos": lambda x: pt.arccos(x / 8),
    "arctan2": lambda x: pt.arctan2(x, x[:, ::-1]),
}


def compare(graphs, dtype, batches, rtol, atol):
    x = pt.matrix("X", dtype=dtype)
    outputs = [graph(x) for graph in graphs.values()]
    source = placeholder("X", dtype, batches[0].shape[1])
    values = translate(outputs, {x: source})
    named = dict(zip(graphs, values, strict=True))
    runtime = session(write_model(onnx, "test", [source], named))
    oracle = pytensor.function([x], outputs)
    for X in batches:
        with np.errstate(all="ignore"):
            expected = oracle(X.astype(dtype))
        actual = runtime.run(None, {"X": X.astype(dtype)})
        for name, ours, theirs in zip(graphs, actual, expected, strict=True):
            assert ours.shape == theirs.shape, name
            assert ours.dtype == theirs.dtype or theirs.dtype.kind in "iu", name
            np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=name)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
def test_operations_match_pytensor(dtype, tolerance):
    random = np.random.default_rng(0)
    batches = [random.normal(0, 1.5, (rows, 6)) for rows in (7, 1, 30)]
    compare(GRAPHS, dtype, batches, tolerance, tolerance)
    compare(SINGLE_PRECISION, dtype, batches, 1e-6, 1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-11)])
def test_spelt_out_functions_keep_their_relative_accuracy(dtype, tolerance):
    sizes = np.array([[0, 1e-20, 1e-7, 1e-3, 0.4, 3, 8, 30, 1e4, 1e30]])
    names = "expm1 log1p softplus sigmoid sinh cosh arcsinh arctanh erfc".split()  # noqa: SIM905
    graphs = {name: getattr(pt, name) for name in names}
    compare(graphs, dtype, [sizes, -sizes], tolerance, 1e-37)


def noise():
    return pt.random.normal(size=(1, 6), rng=pt.random.shared_rng(seed=0), return_next_rng=True)[1]


class Mystery(Op):
    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0]


@pytest.mark.parametrize(
    ("name", "graph"),
    [
        ("Mystery", Mystery()),
        ("GammaLn", pt.gammaln),
        ("Solve", lambda x: pt.linalg.solve(x, x)),
        ("CumOp", lambda x: x.cumprod(axis=1)),
        ("NormalRV", lambda x: x + noise()),
        ("complex", lambda x: x.astype("complex128")),
    ],
)
def test_other_operations_are_refused_by_name(name, graph):
    x = pt.dmatrix()
    with pytest.raises(UnsupportedGraphError, match=name):
        translate([graph(x)], {x: placeholder("X", "float64", 6)})
