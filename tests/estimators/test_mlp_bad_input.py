"""Whatever a call is given, it works or raises a clear error and changes nothing."""

import contextlib
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.estimators.cases import flat, mlp, unconverged
from tests.trainers.test_bad_input import ARRAYS, SCALARS, X, Y, call, seeded
from theano_wrapper import DivergenceError

pytestmark = [unconverged, pytest.mark.filterwarnings("ignore:Got `batch_size`")]
kinds = st.sampled_from(["multiclass", "single"])
CALLS = {
    "fit": {"X": X, "y": Y, "sample_weight": None, "X_val": X, "y_val": Y, "callback": None},
    "fit_stream": {"X": X, "y": Y, "sample_weight": None, "classes": None, "val_chunks": None},
    "partial_fit": {"X": X, "y": Y, "sample_weight": None},
    "score": {"X": X, "y": Y, "sample_weight": None},
    "hidden_features": {"X": X, "layer": 0},
    "input_gradients": {"X": X, "output": 0},
    **{name: {"X": X} for name in ("predict", "predict_proba", "predict_log_proba")},
}


def fitted(kind):
    return mlp(kind, max_iter=1).fit(X, Y)


@contextlib.contextmanager
def works_or_changes_nothing(model):
    before = pickle.dumps(model)
    try:
        yield
    except DivergenceError:
        pass
    except (ValueError, TypeError):
        assert pickle.dumps(model) == before
    assert np.isfinite(flat(model)).all()


@seeded
@given(kinds, st.sampled_from(ARRAYS), st.data())
def test_any_argument_of_any_method(kind, value, data):
    model = fitted(kind)
    method = data.draw(st.sampled_from([name for name in CALLS if hasattr(model, name)]))
    name = data.draw(st.sampled_from(list(CALLS[method])))
    with works_or_changes_nothing(model):
        call(model, method, {**CALLS[method], name: value})
    assert len(model.predict(X)) == 12


@seeded
@given(
    kinds,
    st.sampled_from(SCALARS),
    st.sampled_from(["fit", "fit_stream", "partial_fit"]),
    st.data(),
)
def test_any_setting(kind, value, method, data):
    model = fitted(kind)
    setattr(model, data.draw(st.sampled_from(sorted(model.get_params()))), value)
    with works_or_changes_nothing(model):
        call(model, method, {"X": X, "y": Y})


@pytest.mark.parametrize("method", CALLS)
def test_a_parameter_replaced_by_another_shape(method):
    model = fitted("multiclass").set_params(warm_start=True)
    for arrays in (model.coefs_, model.intercepts_):
        for i, good in enumerate(arrays):
            for bad in (good[:0], good[:1], good[..., :1], good[None], good[0], np.r_[good, good]):
                arrays[i] = bad
                before = pickle.dumps(model)
                with pytest.raises(ValueError, match="shapes"):
                    call(model, method, CALLS[method])
                assert pickle.dumps(model) == before
            arrays[i] = good
