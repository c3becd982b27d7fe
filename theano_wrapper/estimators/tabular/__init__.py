"""Estimators that take a raw table."""

from theano_wrapper.estimators.tabular.encoder import TableEncoder
from theano_wrapper.estimators.tabular.models import TabularClassifier, TabularRegressor

__all__ = ["TableEncoder", "TabularClassifier", "TabularRegressor"]
