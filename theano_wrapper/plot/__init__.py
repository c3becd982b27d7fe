"""Pictures of a model. Each function draws on ``ax``, or in a new figure, and returns the axes."""

from theano_wrapper.plot.curves import learning_curves
from theano_wrapper.plot.diagram import network
from theano_wrapper.plot.images import weights

__all__ = ["learning_curves", "network", "weights"]
