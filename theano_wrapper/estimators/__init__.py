"""Estimators with scikit-learn's interface."""

from theano_wrapper.estimators.classifier import MLPClassifier
from theano_wrapper.estimators.regressor import MLPRegressor
from theano_wrapper.estimators.tabular import TableEncoder, TabularClassifier, TabularRegressor
from theano_wrapper.graph.losses import Huber, Quantile

__all__ = [
    "Huber",
    "MLPClassifier",
    "MLPRegressor",
    "Quantile",
    "TableEncoder",
    "TabularClassifier",
    "TabularRegressor",
]
