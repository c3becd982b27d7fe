"""Symbolic models. Their attributes are ordinary PyTensor variables; trainers fit them."""

from theano_wrapper.layers.autoencoders import AutoEncoder, TiedAutoEncoder
from theano_wrapper.layers.base import Layer, Model
from theano_wrapper.layers.single import HiddenLayer, LinearRegression, LogisticRegression
from theano_wrapper.layers.stacks import DenseStack, MultiLayerPerceptron, MultiLayerRegression

__all__ = [
    "AutoEncoder",
    "DenseStack",
    "HiddenLayer",
    "Layer",
    "LinearRegression",
    "LogisticRegression",
    "Model",
    "MultiLayerPerceptron",
    "MultiLayerRegression",
    "TiedAutoEncoder",
]
