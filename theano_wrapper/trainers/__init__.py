"""Trainers, which fit symbolic models and are scikit-learn estimators."""

from theano_wrapper.trainers.gradient import EpochTrainer, SGDTrainer
from theano_wrapper.trainers.regularizers import L1L2, l1_l2_reg
from theano_wrapper.training.settings import Solver

__all__ = ["L1L2", "EpochTrainer", "SGDTrainer", "Solver", "l1_l2_reg"]
