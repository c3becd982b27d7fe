"""The base of trainers: forward and backward steps, and the arrays that they fill."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from theano_wrapper.backends.cache import cached
from theano_wrapper.bob import steps
from theano_wrapper.bob.arrays import (
    Arrays,
    Shape,
    as_shaped,
    check_finite,
    check_flag,
    check_size,
    copies,
    filled,
)
from theano_wrapper.bob.compiling import Into
from theano_wrapper.bob.costs import Cost, check_cost
from theano_wrapper.bob.machine import Machine, check_machine
from theano_wrapper.bob.network import Network, bias_shapes, weight_shapes
from theano_wrapper.bob.per_layer import PerLayer
from theano_wrapper.checks import check_count
from theano_wrapper.errors import NonFiniteError, ShapeError


class Call(NamedTuple):
    """A step with its arguments laid out, good while the network and the cost stay the same."""

    network: Network | None
    cost: Hashable
    into: Into
    arrays: Arrays
    n_outputs: int
    # A finite check, and what it takes after the batch.
    check: Any = None
    checked: Arrays = ()


class Trainer:
    """Computes outputs, errors and derivatives for a batch. Subclass it to add an update rule.

    A trainer does not apply the machine's input normalisation: give it normalised rows.

    Parameters
    ----------
    batch_size : int or Trainer
        The number of rows in every batch; or, alone, a trainer to copy (also as ``other=``).
    cost : Cost
        Its activation must be the machine's output activation.
    machine : Machine, optional
        Gives the shape to train (also as ``trainer=``). Without it, call ``initialize``.
    train_biases : bool, default=True

    Examples
    --------
    >>> from theano_wrapper.bob import Machine, SquareError, Trainer
    >>> machine = Machine((2, 1))
    >>> trainer = Trainer(1, SquareError(machine.output_activation), machine)
    >>> trainer.forward_step(machine, [[1.0, 2.0]])
    >>> trainer.backward_step(machine, [[1.0, 2.0]], [[0.5]])
    >>> trainer.derivatives[0].ravel(), trainer.cost([[0.5]])
    (array([-0.5, -1. ]), 0.125)
    """

    output = PerLayer("Each layer's outputs, of shape (batch_size, n_out).")
    error = PerLayer("Each row's derivatives with respect to a layer before its activation.")
    derivatives = PerLayer("The batch's mean derivatives with respect to the weights.")
    bias_derivatives = PerLayer("The batch's mean derivatives with respect to the biases.")
    set_output = output.layer_setter()
    set_error = error.layer_setter()
    set_derivative = derivatives.layer_setter()
    set_bias_derivative = bias_derivatives.layer_setter()

    def __init__(
        self,
        batch_size: Any = None,
        cost: Cost | None = None,
        machine: Machine | None = None,
        train_biases: bool = True,
        *,
        trainer: Machine | None = None,
        other: "Trainer | None" = None,
    ) -> None:
        if isinstance(batch_size, Trainer) and other is None:
            batch_size, other = None, batch_size
        if machine is not None and trainer is not None:
            raise TypeError("machine and trainer are two names of one argument. Give one.")
        machine = trainer if machine is None else machine
        self._calls: dict[str, Call] = {}
        self._arrays: dict[str, Arrays] = self._settings()
        if other is None:
            self.cost_object, self.train_biases = cost, train_biases  # type: ignore[assignment]
            self._allocate(batch_size, () if machine is None else check_machine(machine).shape)
        elif isinstance(other, Trainer) and batch_size is cost is machine is None:
            self.cost_object, self.train_biases = copy.deepcopy(other._cost), other._train_biases
            self._allocate(other._batch_size, other._shape)
            shared = self._arrays.keys() & other._arrays.keys()
            self._arrays.update({name: copies(other._arrays[name]) for name in shared})
        else:
            raise TypeError("To copy a trainer, give that trainer and nothing else.")

    def _settings(self) -> dict[str, Arrays]:
        """Return the scalars that a new trainer starts with."""
        return {"total": filled([()])}

    def _states(self, shape: Shape) -> dict[str, Arrays]:
        """Return the arrays shaped like parameters that a new trainer starts with."""
        return {
            "derivatives": filled(weight_shapes(shape)),
            "bias_derivatives": filled(bias_shapes(shape)),
        }

    def _allocate(self, batch_size: Any, shape: Shape, keep_states: bool = False) -> None:
        batch_size = check_count("batch_size", batch_size)
        rows: list[Shape] = [(batch_size, size) for size in shape[1:]]
        check_size("The outputs of a batch", rows)
        arrays = {} if keep_states else self._states(shape)
        arrays.update(output=filled(rows), error=filled(rows), logits=filled(rows[-1:]))
        self._arrays.update(arrays)
        self._batch_size, self._shape, self._calls = batch_size, shape, {}
        self._input_shape = (batch_size, *shape[:1])
        self._target_shape = (batch_size, *shape[-1:])

    @property
    def batch_size(self) -> int:
        """The number of rows in every batch. Assigning it clears ``output`` and ``error``."""
        return self._batch_size

    @batch_size.setter
    def batch_size(self, value: int) -> None:
        self._allocate(value, self._shape, keep_states=True)

    @property
    def cost_object(self) -> Cost:
        """The cost that is evaluated and differentiated."""
        return self._cost

    @cost_object.setter
    def cost_object(self, value: Cost) -> None:
        self._cost, self._calls = check_cost(value), {}

    @property
    def train_biases(self) -> bool:
        """Whether training changes the biases. Their derivatives are computed either way."""
        return self._train_biases

    @train_biases.setter
    def train_biases(self, value: bool) -> None:
        self._train_biases, self._calls = check_flag("train_biases", value), {}

    def initialize(self, machine: Machine) -> None:
        """Start afresh, for machines of this one's shape."""
        self._allocate(self._batch_size, check_machine(machine).shape)

    def is_compatible(self, machine: Machine) -> bool:
        """Tell whether the machine has the shape that this trainer was initialised for."""
        return check_machine(machine).shape == self._shape

    def hidden_layers(self) -> int:
        """Return the number of hidden layers that this trainer was initialised for."""
        return len(self._shape[1:-1])

    def forward_step(self, machine: Machine, input: ArrayLike) -> None:
        """Fill ``output`` from an input of shape (batch_size, n_in)."""
        self._run("forward", machine, input)

    def backward_step(self, machine: Machine, input: ArrayLike, target: ArrayLike) -> None:
        """Fill ``error`` and the derivatives from ``output``, which ``forward_step`` has filled.

        ``target`` has shape (batch_size, n_out).
        """
        self._run("backward", machine, input, target)

    def cost(self, machine: Any = None, input: Any = None, target: Any = None) -> float:
        """Return the cost of a batch, summed over outputs and averaged over rows.

        ``cost(target)`` uses ``output`` as it is. ``cost(machine, input, target)`` fills it first.
        """
        if input is None and target is None and not isinstance(machine, Machine):
            machine, target = None, machine
        if target is None or (machine is None) != (input is None):
            raise TypeError("cost takes a target, or a machine, an input and a target.")
        if machine is not None:
            self._network_of(machine, with_cost=True)
        _, _, into, arrays, n_outputs, _, _ = self._cost_call()
        target = as_shaped("target", target, self._target_shape)
        if machine is not None:
            self._run("forward", machine, input)
        into((target, *arrays), n_outputs)
        return float(arrays[-1])

    def _run(self, name: str, machine: Machine, input: Any, target: Any = None) -> np.ndarray:
        """Run a step on a batch, and return the last array that it fills."""
        call = self._calls.get(name)
        if (
            call is None
            or not isinstance(machine, Machine)
            or call.network is not machine._current()
            or call.cost != self._cost.key()
        ):
            call = self._calls[name] = self._batch_call(name, machine)
        rows = as_shaped("input", input, self._input_shape)
        if name == "forward":
            batch: Arrays = (rows,)
        else:
            batch = (rows, as_shaped("target", target, self._target_shape))
        _, _, into, arrays, n_outputs, check, checked = call
        try:
            check(batch + checked, 1)
        except NonFiniteError:
            for label, array in zip(("input", "target"), batch, strict=False):
                check_finite(label, array)
            raise NonFiniteError("The trainer's output has NaN or infinity.") from None
        into(batch + arrays, n_outputs)
        return arrays[-1]

    def _batch_call(self, name: str, machine: Machine) -> Call:
        network = self._network_of(machine, with_cost=name != "forward")
        stored = self._arrays["output"] if name == "backward" else ()
        batch = (network.n_in,) if name == "forward" else (network.n_in, network.n_out)
        widths = (*batch, *[array.shape[1] for array in stored])
        check = cached((steps.finite_check, widths), lambda: steps.finite_check(widths))
        call = self._bind(name, network, *self._step(name, network))
        return call._replace(check=check, checked=(*stored, *filled([()])))

    def _cost_call(self) -> Call:
        call, cost = self._calls.get("cost"), self._cost
        if call is not None and call.cost == cost.key():
            return call
        if not self._shape:
            raise ShapeError("This trainer has no shape yet. Call initialize(machine) first.")
        n_out = self._shape[-1]
        key = (n_out, cost.graph_key())
        self._calls["cost"] = self._bind("cost", None, key, lambda: steps.cost_step(n_out, cost))
        return self._calls["cost"]

    def _step(self, name: str, network: Network) -> tuple[Hashable, Callable[[], steps.Step]]:
        """Return all that a step's code depends on, and how to compile it."""
        if name == "forward":
            return network.architecture, lambda: steps.forward_step(network.architecture)
        key = (network.architecture, self._cost.graph_key())
        return key, lambda: steps.backward_step(network.shape, network.hidden, self._cost)

    def _bind(
        self, name: str, network: Network | None, key: Hashable, build: Callable[[], steps.Step]
    ) -> Call:
        into, groups, n_outputs = cached((Trainer, name, key), build)
        known = {**self._arrays, "last_output": self._arrays["output"][-1:]}
        if network is not None:
            known.update(weights=network.parts.weights, biases=network.parts.biases)
        arrays = tuple([array for group in groups for array in known[group]])
        return Call(network, self._cost.key(), into, arrays, n_outputs)

    def _network_of(self, machine: Machine, with_cost: bool) -> Network:
        network = check_machine(machine)._current()
        if network.shape != self._shape:
            raise ShapeError(
                f"The machine has shape {network.shape}, but this trainer was initialised for "
                f"{self._shape or 'none'}. Call initialize(machine) first."
            )
        if with_cost and self._cost.activation.function != network.output_function:
            raise ShapeError(
                f"The cost was made for {self._cost.activation!r}, but the machine's output "
                f"activation is {network.output!r}."
            )
        return network

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_calls": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._arrays = {name: copies(arrays) for name, arrays in state["_arrays"].items()}

    def __repr__(self) -> str:
        shape = "-".join(map(str, self._shape)) or "uninitialised"
        return f"<{type(self).__name__} {shape}, batches of {self._batch_size}, {self._cost!r}>"
