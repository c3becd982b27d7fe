"""The trainers that update a machine: BackProp and RProp."""

import math
from collections.abc import Callable, Hashable
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from theano_wrapper.bob import steps
from theano_wrapper.bob.arrays import Arrays, Shape, filled
from theano_wrapper.bob.machine import Machine
from theano_wrapper.bob.network import Network, bias_shapes, weight_shapes
from theano_wrapper.bob.per_layer import PerLayer
from theano_wrapper.bob.trainer import Trainer
from theano_wrapper.checks import check_number
from theano_wrapper.errors import DivergenceError
from theano_wrapper.graph.updates import RPROP_DEFAULTS, blended_descent, rprop


def _setting(name: str, key: str, doc: str, high: float = math.inf, ends: str = "[)") -> Any:
    """Return a property for a number that compiled code reads, under ``key``, at each call."""

    def read(trainer: Trainer) -> float:
        return float(trainer._arrays[key][0])

    def write(trainer: Trainer, value: float) -> None:
        trainer._arrays[key][0][...] = check_number(name, value, 0, high, ends)

    return property(read, write, doc=doc)


class RuleTrainer(Trainer):
    """A trainer that applies an update rule, which remembers the previous derivatives."""

    _rule: ClassVar[steps.Rule]
    _defaults: ClassVar[dict[str, float]]

    previous_derivatives = PerLayer("What the rule remembers of the weights' derivatives.")
    previous_bias_derivatives = PerLayer("What the rule remembers of the biases' derivatives.")
    set_previous_derivative = previous_derivatives.layer_setter()
    set_previous_bias_derivative = previous_bias_derivatives.layer_setter()

    def train(self, machine: Machine, input: ArrayLike, target: ArrayLike) -> None:
        """Update the machine once, from arrays of shapes (batch_size, n_in), (batch_size, n_out).

        Afterwards ``output``, ``error`` and the derivatives are those from before the update.
        """
        if not math.isfinite(self._run("train", machine, input, target)):
            raise DivergenceError(
                "Training diverged: the derivatives overflow or are NaN, so the machine was left "
                "as it was. Normalise the input or take smaller steps, from finite weights."
            )

    def reset(self) -> None:
        """Forget all earlier steps, so as to train another machine."""
        fresh = self._states(self._shape)
        for name in (*self._rule.weight_states, *self._rule.bias_states):
            for array, start in zip(self._arrays[name], fresh[name], strict=True):
                array[...] = start

    def _settings(self) -> dict[str, Arrays]:
        defaults = {name: filled([()], value) for name, value in self._defaults.items()}
        return {**super()._settings(), **defaults}

    def _states(self, shape: Shape) -> dict[str, Arrays]:
        return {
            **super()._states(shape),
            "previous_derivatives": filled(weight_shapes(shape)),
            "previous_bias_derivatives": filled(bias_shapes(shape)),
        }

    def _step(self, name: str, network: Network) -> tuple[Hashable, Callable[[], steps.Step]]:
        if name != "train":
            return super()._step(name, network)
        architecture, cost, train_biases = network.architecture, self._cost, self._train_biases
        key = (architecture, cost.graph_key(), self._rule, train_biases)
        return key, lambda: steps.train_step(architecture, cost, self._rule, train_biases)


class BackProp(RuleTrainer):
    """Gradient descent: each step is ``(1 - momentum) * d + momentum * previous d``.

    Here ``d`` is ``learning_rate`` times the derivative, and ``previous_derivatives`` holds the
    last ``d``. See ``Trainer`` for the arguments.

    Examples
    --------
    >>> from theano_wrapper.bob import BackProp, Machine, SquareError
    >>> machine = Machine((2, 1))
    >>> trainer = BackProp(1, SquareError(machine.output_activation), machine)
    >>> trainer.train(machine, [[1.0, 2.0]], [[0.5]])
    >>> machine.weights[0].ravel()
    array([0.05, 0.1 ])
    """

    _defaults: ClassVar = {"rate": 0.1, "momentum": 0.0}
    _rule = steps.Rule(
        blended_descent, (*_defaults,), ("previous_derivatives",), ("previous_bias_derivatives",)
    )

    learning_rate = _setting("learning_rate", "rate", "The factor on derivatives, at first 0.1.")
    momentum = _setting("momentum", "momentum", "The previous step's share, at first 0.", 1, "[]")


class RProp(RuleTrainer):
    """Resilient back-propagation (iRprop-), in which every parameter has its own step size.

    A step size grows while its derivative keeps its sign. When the sign changes, it shrinks, the
    parameter stays, and the previous derivative becomes 0. See ``Trainer`` for the arguments.

    Examples
    --------
    >>> from theano_wrapper.bob import Machine, RProp, SquareError
    >>> machine = Machine((2, 1))
    >>> trainer = RProp(1, SquareError(machine.output_activation), machine)
    >>> trainer.train(machine, [[1.0, -2.0]], [[0.5]])
    >>> machine.weights[0].ravel()
    array([ 0.1, -0.1])
    """

    _defaults: ClassVar = {**RPROP_DEFAULTS, "delta_zero": 0.1}
    _rule = steps.Rule(
        rprop,
        (*RPROP_DEFAULTS,),
        ("deltas", "previous_derivatives"),
        ("bias_deltas", "previous_bias_derivatives"),
    )

    eta_minus = _setting("eta_minus", "eta_minus", "The factor that shrinks a step, at first 0.5.")
    eta_plus = _setting("eta_plus", "eta_plus", "The factor that grows a step, at first 1.2.")
    delta_min = _setting("delta_min", "delta_min", "The smallest step, at first 1e-6.")
    delta_max = _setting("delta_max", "delta_max", "The largest step, at first 50.", ends="[]")
    delta_zero = _setting(
        "delta_zero", "delta_zero", "The step that ``reset`` and ``initialize`` set, at first 0.1."
    )

    deltas = PerLayer("The step size of each weight.")
    bias_deltas = PerLayer("The step size of each bias.")
    set_delta = deltas.layer_setter()
    set_bias_delta = bias_deltas.layer_setter()

    def _states(self, shape: Shape) -> dict[str, Arrays]:
        return {
            **super()._states(shape),
            "deltas": filled(weight_shapes(shape), self.delta_zero),
            "bias_deltas": filled(bias_shapes(shape), self.delta_zero),
        }
