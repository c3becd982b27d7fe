"""What a fit does: stopping, batches, penalties, solvers, precision and progress."""

import threading

import numpy as np
import pytensor
import pytest
from sklearn.metrics import mean_squared_error

from tests.trainers import oracle
from tests.trainers.oracle import assert_same, values
from theano_wrapper.graph.structure import walk
from theano_wrapper.layers import (
    AutoEncoder,
    HiddenLayer,
    LinearRegression,
    LogisticRegression,
    MultiLayerPerceptron,
    MultiLayerRegression,
)
from theano_wrapper.trainers import EpochTrainer, SGDTrainer, Solver, l1_l2_reg


def full_fit(model, X, y, steps=20, **options):
    return EpochTrainer(model, 0.1, steps, **options).fit(X, y, X_val=X, y_val=y)


@pytest.mark.parametrize(
    ("batch_size", "settings"),
    [(None, (5, 2.0, 0.98)), (None, (30, 1.1, 0.9)), (7, (40, 1.5, 0.99)), (50, (1, 3.0, 0.95))],
)
@pytest.mark.parametrize("backend", ["native", "pytensor"])
def test_patience_follows_the_oracle(blobs, batch_size, settings, backend):
    X, y = blobs[0], np.where(np.arange(120) % 7, blobs[1], 0)
    best, losses, updates = oracle.patient_fit(X, y, 3, batch_size, 0.5, *settings)
    model, rest = LogisticRegression(4, 3), (0.5, 10_000, *settings, 3)
    trainer = SGDTrainer(model, batch_size, *rest) if batch_size else EpochTrainer(model, *rest)
    trainer.set_params(backend=backend).fit(X, y)
    assert (trainer.n_iter_, trainer.n_updates_) == (len(losses), updates)
    assert trainer.backend_ == backend
    np.testing.assert_allclose(trainer.history_["val_loss"], losses, atol=1e-10)
    assert trainer.best_loss_ == pytest.approx(min(losses))
    assert_same(model, best, 1e-10)


@pytest.mark.parametrize(("rows", "updates"), [(50, 40), (350, 94)])
def test_the_default_batch_is_a_hundredth_of_the_rows(rows, updates):
    X = np.random.default_rng(0).normal(size=(rows, 4))
    assert SGDTrainer(LinearRegression(), max_iter=1).fit(X, X[:, 0]).n_updates_ == updates


def test_a_second_fit_starts_from_the_first(blobs):
    trainer = full_fit(LogisticRegression(4, 3), *blobs)
    assert trainer.fit(*blobs, X_val=blobs[0], y_val=blobs[1]) is trainer
    assert trainer.n_iter_ == trainer.n_updates_ == 20
    assert_same(trainer.clf, oracle.descend(*blobs, 0.1, 40), 1e-10)


@pytest.mark.parametrize("form", ["expression", "function", "layer", "layer's cost", "by hand"])
def test_every_form_of_penalty_follows_the_oracle(blobs, form):
    penalty = l1_l2_reg(0.01, 0.05)
    model = LogisticRegression(penalty if "layer" in form else None, (4, 3))
    reg = {
        "expression": l1_l2_reg(model, 0.01, 0.05),
        "function": penalty,
        "layer": None,
        "layer's cost": model.cost,
        "by hand": model.cost + 0.01 * abs(model.W).sum() + 0.05 * (model.W**2).sum(),
    }[form]
    trainer = full_fit(model, *blobs, reg=reg)
    expected = oracle.descend(*blobs, 0.1, 20, l1=0.01, l2=0.05)
    assert_same(model, expected, 1e-10)
    assert trainer.best_loss_ == pytest.approx(oracle.log_loss(expected, *blobs))


def test_l2_shrinks_the_weights(blobs):
    norms = []
    for strength in (0, 0.01, 0.1):
        model = MultiLayerPerceptron(4, 6, 3, random=0)
        full_fit(model, *blobs, reg=l1_l2_reg(model, 0, strength))
        norms.append([np.linalg.norm(W.get_value()) for W in model.weights])
    assert (np.diff(norms, axis=0) < 0).all()


def test_a_penalty_on_one_layer_stays_on_that_layer(blobs):
    model = MultiLayerPerceptron(4, 6, 3, random=0)
    gradient = EpochTrainer(model, reg=l1_l2_reg(model.layers[-1], 0, 1.0)).gradients[0]
    assert not gradient.eval({model.X: blobs[0], model.y: blobs[1]}).any()


def test_refitting_notices_a_new_penalty(blobs):
    trainer = full_fit(LogisticRegression(4, 3), *blobs, reg=l1_l2_reg(0, 0))
    for param in trainer.clf.params:
        param.set_value(0 * param.get_value())
    trainer.set_params(reg=l1_l2_reg(0, 0.2)).fit(*blobs, X_val=blobs[0], y_val=blobs[1])
    assert_same(trainer.clf, oracle.descend(*blobs, 0.1, 20, l2=0.2), 1e-10)


def test_assigning_alpha_reaches_fit_and_compiled_updates(blobs):
    trainer = EpochTrainer(model := LogisticRegression(4, 3), max_iter=1)
    step = pytensor.function([model.X, model.y], updates=trainer.updates)
    trainer.alpha = 0.3
    step(*blobs)
    trainer.fit(*blobs, X_val=blobs[0], y_val=blobs[1])
    assert_same(model, oracle.descend(*blobs, 0.3, 2), 1e-10)


@pytest.mark.parametrize("solver", ["sgd", "adam", "rprop", Solver("adamw", clip_norm=0.3)])
def test_fit_and_updates_take_the_same_steps(blobs, solver):
    fitted = full_fit(LogisticRegression(4, 3), *blobs, steps=4, solver=solver)
    model = LogisticRegression(4, 3)
    updates = EpochTrainer(model, 0.1, solver=solver).updates
    step = pytensor.function([model.X, model.y], updates=updates)
    for _ in range(4):
        step(*blobs)
    assert_same(model, fitted.clf, 1e-7)


@pytest.mark.parametrize(
    ("solver", "factor"),
    [
        (Solver(schedule="cosine"), lambda epoch: (1 + np.cos(np.pi * epoch / 12)) / 2),
        (Solver(schedule="invscaling", power_t=0.2), lambda epoch: (120 * epoch + 1) ** -0.2),
        (Solver(average=0.3), lambda epoch: 1),
    ],
)
def test_schedules_and_averaging_follow_the_oracle(blobs, solver, factor):
    params = average = [np.zeros((4, 3)), np.zeros(3)]
    for epoch in range(12):
        gradients = oracle.log_loss_gradients(params, *blobs)
        params = [p - 0.1 * factor(epoch) * g for p, g in zip(params, gradients, strict=True)]
        decay = min(solver.average or 0, (epoch + 1) / (epoch + 10))
        average = [decay * a + (1 - decay) * p for a, p in zip(average, params, strict=True)]
    assert_same(full_fit(LogisticRegression(4, 3), *blobs, 12, solver=solver).clf, average, 1e-10)


def test_the_adaptive_schedule_lowers_the_rate_before_it_stops(blobs):
    options = {"patience": 2, "p_inc": 0, "solver": Solver(schedule="adaptive")}
    trainer = full_fit(LogisticRegression(4, 3), *blobs, 1000, **options)
    params = [np.zeros((4, 3)), np.zeros(3)]
    for rate in np.repeat(0.1 / 5.0 ** np.arange(9), 2):
        gradients = oracle.log_loss_gradients(params, *blobs)
        params = [p - rate * g for p, g in zip(params, gradients, strict=True)]
    assert trainer.n_iter_ == 18
    assert_same(trainer.clf, params, 1e-10)


def test_partial_fit_counts_on_and_drops_another_solvers_state(blobs):
    trainer = SGDTrainer(LogisticRegression(4, 3), 120, 0.1, solver="adam").partial_fit(*blobs)
    twin = SGDTrainer(LogisticRegression(4, 3), 120, 0.1, solver="sgd")
    for param, value in zip(twin.clf.params, values(trainer.clf), strict=True):
        param.set_value(value)
    trainer.set_params(solver="sgd").partial_fit(*blobs)
    assert_same(trainer.clf, twin.partial_fit(*blobs).clf, 1e-12)
    assert (trainer.n_iter_, trainer.n_updates_, len(trainer.history_["val_loss"])) == (2, 2, 2)


@pytest.mark.parametrize("whole", [False, True])
def test_a_stack_trains_the_parameters_that_it_lists(blobs, whole):
    hidden = HiddenLayer(4, 6, random=0)
    top, start = LogisticRegression(X=hidden.output), values(hidden)
    if whole:
        top.params = hidden.params + top.params
    trainer = full_fit(top, *blobs, reg=l1_l2_reg(0, 0.01))
    assert top.sizes == (6, 3)
    assert trainer.score(*blobs) > 0.6
    if whole:
        twin = full_fit(MultiLayerPerceptron(4, 6, 3, random=0), *blobs, reg=l1_l2_reg(0, 0.01))
        assert_same(top, twin.clf, 1e-12)
    else:
        assert_same(hidden, start)


def test_regression_validates_on_the_mean_squared_error(line):
    X, y = line[0], np.column_stack([line[1], line[0][:, :2]])
    trainer = full_fit(LinearRegression(), X, y)
    assert trainer.best_loss_ == pytest.approx(mean_squared_error(y, trainer.predict(X)))


@pytest.mark.parametrize(
    ("model", "solver"),
    [
        (MultiLayerPerceptron(4, 6, 3, 0, dropout=0.2, dtype="float32"), Solver("adamw")),
        (MultiLayerRegression(4, 6, 1, 0, dtype="float32"), Solver("sgd", average=0.9)),
        (AutoEncoder(4, 2, corrupt=0.2, dtype="float32"), Solver("rprop")),
    ],
)
def test_a_float32_fit_holds_no_float64_matrix(blobs, compiled, model, solver):
    trainer = SGDTrainer(model, 32, max_iter=2, reg=l1_l2_reg(0.01, 0.01), solver=solver)
    trainer.fit(blobs[0] % 1, blobs[1], sample_weight=np.arange(120.0))
    (loop,) = compiled
    graphs = [*loop.step.values(), *loop.validate.values(), *loop.finish.values(), *loop.record]
    matrices = [v for v in walk(graphs) if v.ndim == 2 and not all(v.type.broadcastable)]
    assert {v.dtype for v in matrices} & {"float32", "float64"} == {"float32"}
    assert {value.dtype.name for value in values(model)} == {"float32"}


@pytest.mark.parametrize("make", [int, np.random.RandomState, np.random.default_rng])
def test_a_seed_decides_the_fit_and_spares_the_global_generator(blobs, make):
    def fit(seed):
        model = MultiLayerPerceptron(4, 6, 3, make(0))
        return SGDTrainer(model, 16, max_iter=2, random=make(seed)).fit(*blobs).history_

    before = np.random.get_state()
    assert fit(1) == fit(1) != fit(2)
    np.testing.assert_equal(np.random.get_state(), before)


@pytest.mark.parametrize(
    ("patience", "ending"), [(3, "converged"), (100, "maximum number of iterations")]
)
def test_verbose_shows_losses_and_says_how_training_ended(blobs, capsys, patience, ending):
    options = {"patience": patience, "p_inc": 0}
    quiet = full_fit(LogisticRegression(4, 3), *blobs, **options)
    assert capsys.readouterr() == ("", "")
    threads = set(threading.enumerate())
    loud = full_fit(LogisticRegression(4, 3), *blobs, verbose=7, **options)
    said, bar = capsys.readouterr()
    assert ending in said
    assert f"{loud.n_iter_}/20" in bar
    assert f"validation={loud.best_loss_:.3g}" in bar
    assert loud.history_ == quiet.history_
    assert set(threading.enumerate()) <= threads
