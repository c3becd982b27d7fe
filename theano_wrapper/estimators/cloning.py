"""Letting scikit-learn clone an estimator whose settings are PyTensor ops."""

import copy
from typing import Any, Self

from pytensor.graph.op import Op
from sklearn.base import BaseEstimator


class SymbolicEstimator(BaseEstimator):
    """An estimator whose settings may be ops such as ``pt.tanh``, but not other estimators.

    An op has a ``get_params`` that means something else, so scikit-learn takes it for an estimator.
    """

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, none of which is an estimator."""
        return super().get_params(deep=False)

    def __sklearn_clone__(self) -> Self:
        ops = {name: value for name, value in self.get_params().items() if isinstance(value, Op)}
        plain = copy.copy(self).set_params(**dict.fromkeys(ops)) if ops else self
        return BaseEstimator.__sklearn_clone__(plain).set_params(**ops)
