"""Small data sets. Tests share their shapes, so that they share compiled code."""

import numpy as np
import pytest


@pytest.fixture
def blobs():
    """120 rows of 4 columns, in three classes that barely overlap."""
    y = np.arange(120) % 3
    return np.random.default_rng(0).normal(size=(120, 4)) * 0.6 + 2 * np.eye(3, 4)[y], y


@pytest.fixture
def line():
    """120 rows of 4 columns, and a nearly linear target."""
    random = np.random.default_rng(1)
    X = random.normal(size=(120, 4))
    return X, X @ [1.0, -2.0, 0.5, 0.0] + 0.3 + 0.05 * random.normal(size=120)
