"""Running exported models in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

from theano_wrapper import to_onnx


def session(proto):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def signature(values):
    return [(value.name, value.type, value.shape) for value in values]


def run(model, X, **options):
    return session(to_onnx(model, **options)).run(None, {"X": X})


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_predicts_alike(outputs, model, X, tolerance=1e-5):
    expected = model.predict(X)
    if not hasattr(model, "classes_"):
        (variable,) = outputs
        return assert_close(variable, expected.reshape(len(expected), -1), tolerance)
    assert outputs[0].tolist() == expected.tolist()
    assert len(outputs) == 1 + hasattr(model, "predict_proba")
    for probabilities in outputs[1:]:
        assert_close(probabilities, model.predict_proba(X), tolerance)
