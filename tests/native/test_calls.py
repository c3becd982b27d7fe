"""What compiled functions and loops accept, refuse and leave behind."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import sparse

from theano_wrapper import backends
from theano_wrapper.backends import Layout, LoopGraph, Rows
from theano_wrapper.backends.shuffling import new_shuffler
from theano_wrapper.errors import FallbackWarning, NonFiniteError, ShapeError, UnsupportedGraphError

X, W = pt.dmatrix("X"), pt.dmatrix("W")
RNG = np.random.default_rng(0)
DATA, WEIGHTS = RNG.integers(-5, 5, (37, 20)).astype(float), RNG.normal(size=(20, 18))


def product(csr=False, backend="native"):
    inputs = {X: Layout((None, 20), csr), W: Layout((20, 18))}
    return backends.function(inputs, [X @ W], backend=backend, finite=True)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda a: a.tolist(),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(np.int8),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.frombuffer(b"\0" + a.tobytes(), offset=1).reshape(a.shape),
        sparse.coo_array,
    ],
)
@pytest.mark.parametrize("csr", [False, True])
def test_any_form_of_array_gives_the_same_result(form, csr):
    np.testing.assert_allclose(product(csr)(form(DATA), WEIGHTS)[0], DATA @ WEIGHTS, atol=1e-12)


@pytest.mark.parametrize("backend", ["native", "pytensor"])
@pytest.mark.parametrize("csr", [False, True])
def test_wrong_shapes_and_nan_are_refused(backend, csr):
    function, form = product(csr, backend), sparse.csr_array if csr else np.asarray
    with pytest.raises(ShapeError, match=r"W must have shape \(20, 18\), got \(18, 20\)"):
        function(form(DATA), WEIGHTS.T)
    with pytest.raises(ShapeError, match="X must have shape"):
        function(form(DATA[:, :19]), WEIGHTS)
    with pytest.raises(NonFiniteError):
        function(form(np.where(DATA == 4, np.inf, DATA)), WEIGHTS)


@pytest.mark.parametrize(("part", "value"), [("indices", 20), ("indices", -1), ("indptr", 10**6)])
def test_a_damaged_sparse_matrix_is_refused(part, value):
    matrix = sparse.csr_array(DATA)
    getattr(matrix, part)[3] = value
    with pytest.raises(ValueError, match="damaged"):
        product(csr=True)(matrix, WEIGHTS)


def test_no_rows():
    function = backends.function({X: Layout((None, 20))}, [X.T @ X, X.sum(axis=0), X * 2])
    gram, total, doubled = function(DATA[:0])
    assert not gram.any() and not total.any() and doubled.shape == (0, 20)


@pytest.mark.parametrize("label", [20, -21, 2**40])
def test_an_index_out_of_range_raises(label):
    y = pt.lvector("y")
    picked = X[pt.arange(y.shape[0]), y]
    function = backends.function({X: Layout((None, 20)), y: Layout((None,))}, [picked])
    with pytest.raises(IndexError):
        function(DATA, np.full(37, label))


def test_updates_reach_strided_arrays_and_refuse_read_only_ones():
    double = backends.function({W: Layout((18, 20))}, [], {W: 2 * W})
    weights = WEIGHTS.copy()
    double(weights.T)
    np.testing.assert_array_equal(weights, 2 * WEIGHTS)
    with pytest.raises(ValueError, match="written"):
        double(np.broadcast_to(1.0, (18, 20)))


def test_updates_all_read_the_old_values():
    A, v, s = pt.dmatrix("A"), pt.dvector("v"), pt.dscalar("s")
    inputs = {A: Layout((40, 40)), W: Layout((40, 40)), v: Layout((40,)), s: Layout(())}
    updates = {s: v[0] + s, v: v * s + A[3], A: W.T + v[:, None], W: A + W.T * s}
    values = [RNG.normal(size=layout.shape) for layout in inputs.values()]
    a, w, b, c = (value.copy() for value in values)
    backends.function(inputs, [], updates, backend="native")(*values)
    for new, wanted in zip(
        values, [w.T + b[:, None], a + w.T * c, b * c + a[3], b[0] + c], strict=True
    ):
        np.testing.assert_array_equal(new, wanted)


def test_an_unknown_op_is_named():
    inputs, outputs = {X: Layout((None, 20))}, [pt.sort(X, axis=1)]
    with pytest.raises(UnsupportedGraphError, match="SortOp"):
        backends.function(inputs, outputs, backend="native")
    with pytest.warns(FallbackWarning, match="SortOp"):
        function = backends.function(inputs, outputs)
    assert function.backend == "pytensor"
    np.testing.assert_array_equal(function(DATA)[0], np.sort(DATA, axis=1))


@pytest.mark.parametrize(
    "make",
    [
        lambda v: pt.arange(v.shape[0] - 4).sum(),
        lambda v: pt.arange(v.shape[0] - 10**6).cumsum().sum(),
        lambda v: v / v[0].size,
    ],
)
def test_empty_arrays_are_left_to_pytensor(make):
    v = pt.dvector("v")
    with pytest.raises(UnsupportedGraphError):
        backends.function({v: Layout((3,))}, [make(v)], backend="native")


@pytest.mark.parametrize("output", [pt.set_subtensor(X[:, :1], X), pt.alloc(X[:, :2], 5, 1)])
def test_a_value_too_large_for_its_place_is_refused(output):
    with pytest.raises((ValueError, UnsupportedGraphError), match="shape"):
        backends.function({X: Layout((None, 20))}, [output], backend="native")


def test_a_float32_mean_of_many_rows_does_not_drift():
    x, values = pt.fvector("x"), np.full(4_000_000, 100.3, np.float32)
    assert backends.function({x: Layout((None,))}, [x.mean()])(values)[0] == pytest.approx(100.3)


def test_pairs_of_rows_go_through_pytensor():
    gaps = X[:, 0][:, None] - X[:, 1][None]
    with pytest.warns(FallbackWarning, match="a row and a column for each row"):
        function = backends.function({X: Layout((None, 20))}, [abs(gaps).sum()])
    assert function(DATA)[0] == pytest.approx(abs(DATA[:, :1] - DATA[:, 1]).sum())


@pytest.mark.parametrize("backend", ["native", "pytensor"])
@pytest.mark.parametrize("n", [1, 2, 65, 1500])
def test_a_loop_shuffles_as_numpy_does_and_visits_every_row(backend, n):
    x, total, epoch = pt.dvector("x"), pt.dscalar("total"), pt.dscalar("epoch")
    state = {total: Layout(()), epoch: Layout(())}
    record = [pt.eq(epoch, 2).astype("float64"), total]
    graph = LoopGraph(
        state, {x: Layout((None,))}, {total: total + x.sum()}, {}, {epoch: epoch + 1}, record
    )
    rows, records = Rows.all(np.arange(n) + 1.0), np.zeros((5, 2))
    shuffler = new_shuffler(np.random.RandomState(3))
    backends.loop(graph, backend).run(
        [np.zeros(()), np.zeros(())], rows, None, 64, shuffler, records
    )

    oracle, order = np.random.RandomState(3), np.arange(n)
    for _ in range(3):
        oracle.shuffle(order)
    np.testing.assert_array_equal(rows.order, order)
    np.testing.assert_array_equal(shuffler, new_shuffler(oracle))
    np.testing.assert_array_equal(records[:, 1], np.array([1, 2, 3, 0, 0]) * n * (n + 1) / 2)
