"""Walking, comparing, editing and stabilising graphs."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.gradient import disconnected_grad
from pytensor.tensor.special import softmax

from theano_wrapper.graph.losses import softmax_cross_entropy
from theano_wrapper.graph.stability import stabilise
from theano_wrapper.graph.structure import fingerprint, free_inputs, shared_tensors, substitute


def test_inputs_and_shared_arrays_are_told_apart():
    x, y, w = pt.vector(), pt.vector(), pytensor.shared(np.ones(2))
    inner = x * w
    assert (free_inputs([inner + y + 1]), shared_tensors([inner + y + 1])) == ([x, y], [w])
    assert (free_inputs([inner + y], [inner]), shared_tensors([inner + y], [inner])) == ([y], [])


def test_edits_nest_and_leave_the_original_alone():
    x = pt.dscalar()
    inner = x + 1
    outer = inner * 3
    (edited,) = substitute([outer], {inner: lambda v: v * 10, outer: lambda v: v + 5})
    assert (edited.eval({x: 1}), outer.eval({x: 1})) == (65, 6)


def test_fingerprints_are_equal_just_for_equal_computations():
    def key(formula, dtype="float64"):
        x, y = pt.matrix(dtype=dtype), pt.matrix(dtype=dtype)
        return fingerprint([formula(x, y)], [x, y])

    formulas = [
        lambda x, y: x - y,
        lambda x, y: y - x,
        lambda x, y: x * 0.1,
        lambda x, y: x * 0.2,
        lambda x, y: x.sum(axis=0),
        lambda x, y: x.sum(axis=1),
        lambda x, y: x[:, :1],
        lambda x, y: x[:, :2],
        lambda x, y: x[:, 1:],
    ]
    keys = {key(formula) for formula in formulas * 2}
    assert len(keys) == len(formulas)
    assert key(formulas[0], "float32") not in keys


@pytest.mark.parametrize(
    ("formula", "gradient"),
    [
        (lambda z: pt.log(softmax(z, axis=1))[0, 0], [1, -1]),
        (lambda z: pt.log(pt.sigmoid(z)).sum(), [1, 0]),
        (lambda z: pt.log(1 - pt.sigmoid(z)).sum(), [0, -1]),
        (lambda z: pt.log(1 + pt.exp(z)).sum(), [0, 1]),
        (lambda z: (pt.log(pt.sigmoid(z)) + disconnected_grad(z**2)).sum(), [1, 0]),
    ],
)
def test_saturating_forms_get_finite_gradients(formula, gradient):
    z = pt.dmatrix()
    (cost,) = stabilise([formula(z)])
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(pytensor.grad(cost, z).eval({z: [[-900, 900]]}), [gradient])


def test_our_own_losses_need_no_rewriting():
    losses = softmax_cross_entropy(pt.matrix(), pt.lvector())
    assert stabilise([losses])[0] is losses
