"""Our pictures show the model's own numbers, and scikit-learn's displays accept our models."""

import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from matplotlib import pyplot
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from sklearn import inspection, metrics
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from theano_wrapper import (
    MLPClassifier,
    MLPRegressor,
    TabularClassifier,
    TabularRegressor,
    bob,
    layers,
    plot,
)
from theano_wrapper.trainers import SGDTrainer

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(120, 2)), columns=["signal", "noise"])
TARGET = X["signal"].to_numpy() + 0.3 * RANDOM.normal(size=120)
LABELS = np.where(TARGET > 0, "up", "down")
SMALL = {"hidden_layer_sizes": 6, "learning_rate_init": 0.05, "max_iter": 40, "random_state": 0}


def trainer(model, **options):
    return SGDTrainer(model, 16, 0.05, max_iter=40, random=0, solver="adam", **options)


CLASSIFIERS = {
    "trainer": lambda: trainer(layers.MultiLayerPerceptron(2, 6, 2, random=0)),
    "mlp": lambda: MLPClassifier(early_stopping=True, **SMALL),
    "tabular": lambda: TabularClassifier(n_members=2, **SMALL),
}
REGRESSORS = {
    "trainer": lambda: trainer(layers.MultiLayerRegression(2, 6, 1, random=0)),
    "mlp": lambda: MLPRegressor(**SMALL),
    "tabular": lambda: TabularRegressor(n_members=2, **SMALL),
}


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def captions(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def edges(ax):
    return [c for c in ax.collections if isinstance(c, LineCollection)]


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_curves_hold_the_history_and_mark_the_best_epoch(kind, ax):
    model = CLASSIFIERS[kind]().fit(X, LABELS)
    if kind == "trainer":
        runs = [(model.history_["train_loss"], model.history_["val_loss"])]
    elif kind == "mlp":
        runs = [(model.loss_curve_, model.validation_loss_curve_)]
    else:
        runs = list(zip(model.loss_curves_, model.validation_loss_curves_, strict=True))
    assert plot.learning_curves(model, ax=ax) is ax
    *curves, marks = ax.lines
    assert [list(line.get_ydata()) for line in curves] == [curve for run in runs for curve in run]
    assert marks.get_xydata().tolist() == [[v.index(min(v)) + 1, min(v)] for _, v in runs]
    assert not pyplot.get_fignums()


def test_the_mark_follows_what_the_fit_watched():
    scored = MLPClassifier(early_stopping=True, monitor="score", **SMALL).fit(X, LABELS)
    epoch = np.argmax(scored.validation_scores_)
    assert epoch != np.argmin(scored.validation_loss_curve_)
    assert plot.learning_curves(scored).lines[-1].get_xdata() == [epoch + 1]

    plain = make_pipeline(StandardScaler(), MLPRegressor(**SMALL)).fit(X, TARGET)
    _, mark = plot.learning_curves(plain).lines
    assert mark.get_ydata() == [min(plain[-1].loss_curve_)]

    resumed = REGRESSORS["trainer"]().fit(X, TARGET).partial_fit(X, TARGET)
    assert plot.learning_curves(resumed).lines[-1].get_ydata() == [
        pytest.approx(resumed.best_loss_)
    ]


@pytest.mark.parametrize(
    ("kind", "last"),
    [
        ("trainer", ["6\ntanh", "2\nsoftmax"]),
        ("mlp", ["6\nrelu", "1\nlogistic"]),
        ("tabular", ["6\nrelu", "2\nsoftmax"]),
    ],
)
def test_diagrams_and_heat_maps_of_fitted_models(kind, last):
    # Read as mathematics, this name would fail to draw.
    model = CLASSIFIERS[kind]().fit(X.set_axis(["signal", r"$\no$"], axis=1), LABELS)
    diagram, heat_map = plot.network(model), plot.weights(model)
    assert captions(diagram)[1:] == last
    assert diagram.texts[0].get_text() == heat_map.get_yticklabels()[0].get_text() == "signal"
    first = {
        "trainer": lambda: model.clf.params[0].get_value(),
        "mlp": lambda: model.coefs_[0],
        "tabular": lambda: model.members_[0][0],
    }
    np.testing.assert_array_equal(heat_map.images[0].get_array(), first[kind]())
    for picture in (diagram, heat_map):
        picture.figure.canvas.draw()


def test_edges_are_red_for_positive_weights_and_blue_for_negative(ax):
    machine = bob.Machine((2, 1))
    machine.weights[0][:, 0] = 2, -1
    (lines,) = edges(plot.network(machine, ax=ax))
    colours = {
        s[0, 1] > 0: c for s, c in zip(lines.get_segments(), lines.get_colors(), strict=True)
    }
    assert colours[True][0] > colours[True][2]
    assert colours[False][0] < colours[False][2]
    assert captions(ax) == ["2\ninput", "1\ntanh"]


def test_layers_are_read_from_the_graph():
    below = layers.HiddenLayer(4, 8, pt.softplus)
    top = layers.LogisticRegression(shape=(8, 3), X=below.output)
    assert captions(plot.network(below)) == ["4\ninput", "8\nsoftplus"]
    assert captions(plot.network(top)) == ["4\ninput", "8\n", "3\nsoftmax"]
    assert plot.network(layers.TiedAutoEncoder(9, 2)).get_title() == "9-2-9"
    np.testing.assert_array_equal(plot.weights(top).images[0].get_array(), below.W.get_value())


def test_a_wide_and_deep_diagram_stays_small_and_its_captions_apart():
    ax = plot.network(layers.DenseStack([2000, *[50] * 40, 1], "leaky_relu", random=0))
    assert sum(len(lines.get_segments()) for lines in edges(ax)) <= 10 * 12 * 12
    assert captions(ax)[0] == "2,000\ninput"
    assert ax.texts[0].get_text().split() == ["30", "more", "layers"]
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.parametrize(("n_in", "shape", "size"), [(36, None, (6, 6)), (6, (2, 3), (2, 3))])
def test_each_unit_is_an_image(n_in, shape, size, ax):
    layer = layers.HiddenLayer(n_in, 9, random=0)
    image = plot.weights(layer, shape, max_units=5, ax=ax).images[0]
    pixels, (height, width) = image.get_array(), size
    second = pixels[:height, width + 1 : 2 * width + 1]
    np.testing.assert_array_equal(second, layer.W.get_value()[:, 1].reshape(size))
    assert pixels.count() == 5 * n_in
    assert -image.norm.vmin == image.norm.vmax == abs(pixels).max()
    assert "5 of 9" in ax.get_title()


class Residual:
    def __init__(self):
        self.X, self.params = pt.matrix(), [pytensor.shared(np.eye(2)) for _ in range(2)]
        self.output = (self.X + pt.tanh(self.X @ self.params[0])) @ self.params[1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plot.learning_curves(bob.Machine((2, 1))), TypeError, "Machine keeps no history"),
        (lambda: plot.learning_curves(MLPClassifier()), NotFittedError, "not fitted"),
        (lambda: plot.network(TabularRegressor()), NotFittedError, "not fitted"),
        (lambda: plot.network(StandardScaler()), TypeError, "StandardScaler is not a network"),
        (lambda: plot.network(layers.LinearRegression()), ValueError, "no size yet"),
        (lambda: plot.network(Residual()), ValueError, "branches"),
        (lambda: plot.network(bob.Machine((2, 1)), member=1), ValueError, "member=1"),
        (lambda: plot.weights(bob.Machine((6, 1)), (2, 2)), ValueError, "6 pixels"),
        (lambda: plot.weights(bob.Machine((6, 1)), max_units=0), ValueError, "max_units"),
    ],
)
def test_errors_name_the_cause_and_open_no_figure(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not pyplot.get_fignums()


def assert_only_the_signal_matters(model, y, ax):
    found = inspection.permutation_importance(model, X, y, n_repeats=2, random_state=0)
    assert found.importances_mean[0] > 0.25 > abs(found.importances_mean[1])
    display = inspection.PartialDependenceDisplay.from_estimator(
        model, X, ["signal"], grid_resolution=5, ax=ax
    )
    (curve,) = display.pd_results[0].average
    assert curve[-1] - curve[0] > 0.5


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_scikit_learn_displays_a_classifier(kind, ax):
    model = CLASSIFIERS[kind]().fit(X, LABELS)
    confusion = metrics.ConfusionMatrixDisplay.from_estimator(model, X, LABELS)
    assert np.trace(confusion.confusion_matrix) == (model.predict(X) == LABELS).sum()
    assert metrics.RocCurveDisplay.from_estimator(model, X, LABELS).roc_auc > 0.9
    boundary = inspection.DecisionBoundaryDisplay.from_estimator(model, X, grid_resolution=10)
    assert boundary.response[:, 0].mean() < 0.5 < boundary.response[:, -1].mean()
    assert_only_the_signal_matters(model, LABELS, ax)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_scikit_learn_displays_a_regressor(kind, ax):
    model = REGRESSORS[kind]().fit(X, TARGET)
    errors = metrics.PredictionErrorDisplay.from_estimator(model, X, TARGET)
    assert metrics.r2_score(errors.y_true, errors.y_pred) > 0.8
    assert_only_the_signal_matters(model, TARGET, ax)


@pytest.mark.parametrize("draw", [plot.network, plot.weights])
def test_odd_names_stay_text_in_a_valid_picture(draw, ax):
    model = MLPRegressor(**SMALL).fit(X.set_axis(["$x^{$", "a\0<b>"], axis=1), TARGET)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw(model, ax=ax).figure.savefig(picture := io.BytesIO(), format="svg")
    assert {"$x^{$", "a\ufffd<b>"} <= set(ElementTree.fromstring(picture.getvalue()).itertext())


@pytest.mark.parametrize("monitor", ["loss", "score"])
def test_validation_that_began_in_a_warm_start_is_drawn_at_its_epochs(monitor, ax):
    model = MLPRegressor(warm_start=True, monitor=monitor, **SMALL).fit(X, TARGET)
    before = len(model.loss_curve_)
    model.set_params(early_stopping=True).fit(X, TARGET)
    _, valid, mark = plot.learning_curves(model, ax=ax).lines
    assert valid.get_ydata()[before:].tolist() == model.validation_loss_curve_
    assert mark.get_xdata()[0] == before + 1 + np.argmin(model.validation_loss_curve_)
