"""Layers and trainers against numbers recorded from the original library."""

from pathlib import Path

import numpy as np
import pytensor
import pytest
from sklearn.preprocessing import FunctionTransformer

from tests.trainers.oracle import assert_same, values
from theano_wrapper import layers
from theano_wrapper.trainers import EpochTrainer, SGDTrainer, l1_l2_reg

FOLDER = Path(__file__).parents[1] / "reference" / "theano_wrapper"
MODELS = {
    "linear_1out": layers.LinearRegression,
    "linear_multi": layers.LinearRegression,
    "logistic": layers.LogisticRegression,
    "mlr_1out": layers.MultiLayerRegression,
    "mlr_deep_multi": layers.MultiLayerRegression,
    "mlp": layers.MultiLayerPerceptron,
    "mlp_deep": layers.MultiLayerPerceptron,
}


def load(name):
    with np.load(FOLDER / f"{name}.npz") as file:
        return dict(file)


class Case:
    """A recorded run, with a new model at its start."""

    def __init__(self, name):
        self.numbers = numbers = load(name)
        n_in, *hidden, n_out = numbers["shape"].tolist()
        arguments = (n_in, hidden, n_out, int(numbers["seed"])) if hidden else (n_in, n_out)
        self.model = MODELS[name](*arguments)
        self.classifies = "start_probas" in numbers
        self.X, self.y = numbers["X"], numbers["y"]
        self.data = (self.X, self.y if self.classifies else self.y.reshape(40, n_out))
        self.scale = 1 if self.classifies else 2 / n_out
        self.alpha = float(numbers["alpha"]) / self.scale

    def arrays(self, prefix):
        return [
            self.numbers[f"{prefix}_{'Wb'[i % 2]}{i // 2}"].reshape(value.shape)
            for i, value in enumerate(values(self.model))
        ]

    def move_to(self, point):
        for param, value in zip(self.model.params, self.arrays(point), strict=True):
            param.set_value(value)

    def function(self, outputs, **options):
        return pytensor.function([self.model.X, self.model.y], outputs, **options)


@pytest.fixture(params=MODELS)
def case(request):
    return Case(request.param)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def test_initial_weights_are_the_same_bits(case):
    assert_same(case.model, case.arrays("start"))


@pytest.mark.parametrize("point", ["start", "step100"])
def test_cost_prediction_and_gradients(case, point):
    case.move_to(point)
    model, numbers = case.model, case.numbers
    cost, predicted = case.function([model.cost, model.predict])(*case.data)
    close(cost, case.scale * numbers[f"{point}_cost"])
    close(predicted.squeeze(), numbers[f"{point}_predict"])
    expected = [case.scale * gradient for gradient in case.arrays(f"{point}_grad")]
    for gradients in (pytensor.grad(model.cost, model.params), EpochTrainer(model).gradients):
        assert_same(case.function(gradients)(*case.data), expected, 1e-10)
    if case.classifies:
        close(model.probas.eval({model.X: case.X}), numbers[f"{point}_probas"])


def test_100_steps_of_updates(case):
    step = case.function(case.model.cost, updates=EpochTrainer(case.model, case.alpha).updates)
    close([step(*case.data) for _ in range(100)], case.scale * case.numbers["costs"])
    assert_same(case.model, case.arrays("step100"), 1e-10)


@pytest.mark.parametrize("kind", [EpochTrainer, lambda clf, **k: SGDTrainer(clf, 40, **k)])
def test_100_steps_of_fit(case, kind):
    trainer = kind(case.model, alpha=case.alpha, max_iter=100, backend="native")
    trainer.fit(case.X, case.y, X_val=case.X, y_val=case.y)
    assert (trainer.backend_, trainer.n_iter_, trainer.n_updates_) == ("native", 100, 100)
    close(trainer.history_["train_loss"], case.scale * case.numbers["costs"])
    close(trainer.best_loss_, case.scale * case.numbers["step100_cost"])
    assert_same(case.model, case.arrays("step100"), 1e-10)
    close(trainer.predict(case.X), case.numbers["step100_predict"])
    if case.classifies:
        close(trainer.predict_proba(case.X), case.numbers["step100_probas"])


@pytest.mark.parametrize("name", ["logistic", "mlp"])
def test_penalties_leave_out_biases_and_l2_is_not_zero(name):
    case = Case(name)
    case.move_to("step100")
    penalised = [l1_l2_reg(case.model, 0.01, 0), l1_l2_reg(case.model, 0, 0.01)]
    l1, l2 = case.function(penalised)(*case.data)
    close(l1, case.numbers["step100_cost_l1_0.01"])
    squares = sum((W**2).sum() for W in case.arrays("step100")[::2])
    close(l2, case.numbers["step100_cost"] + 0.01 * squares)


def training_rows(trainer):
    """Fit on 40 numbered rows, and return those that the preprocessor learned from, in order."""
    seen = []

    class Spy(FunctionTransformer):
        def fit(self, X, y=None):
            seen.extend(X[:, 0].astype(int))
            return super().fit(X)

    X = np.tile(np.arange(40.0)[:, None], 4)
    trainer.set_params(preprocessor=Spy(), max_iter=1, alpha=1e-6).fit(X, np.arange(40) % 3)
    return seen


def test_an_int_seed_gives_the_first_split_at_every_fit():
    split = load("split")
    trainer = EpochTrainer(layers.LogisticRegression(4, 3), random=int(split["seed"]))
    assert training_rows(trainer) == training_rows(trainer) == split["first_train"].tolist()


def test_a_random_state_gives_successive_splits():
    split = load("split")
    random = np.random.RandomState(split["seed"])
    trainer = EpochTrainer(layers.LogisticRegression(4, 3), random=random)
    assert training_rows(trainer) == split["first_train"].tolist()
    assert training_rows(trainer) == split["second_train"].tolist()


def test_a_random_state_shared_by_model_and_trainer():
    split = load("split")
    random = np.random.RandomState(split["seed"])
    model = layers.MultiLayerPerceptron(*split["shared_shape"], random)
    np.testing.assert_array_equal(model.params[0].get_value(), split["shared_W0"])
    assert training_rows(EpochTrainer(model, random=random)) == split["shared_train"].tolist()
