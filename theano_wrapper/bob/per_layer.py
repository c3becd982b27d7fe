"""A trainer's attributes that hold an array for each layer."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

from numpy.typing import ArrayLike

from theano_wrapper.bob.arrays import assign, assign_layers
from theano_wrapper.errors import ShapeError


class PerLayer:
    """A trainer's tuple of live arrays, one for each layer. Assigning copies values in."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, trainer: Any, owner: type | None = None) -> Any:
        return self if trainer is None else trainer._arrays[self.name]

    def __set__(self, trainer: Any, values: Any) -> None:
        assign_layers(self.name, trainer._arrays[self.name], values)

    def layer_setter(self) -> Callable[[Any, ArrayLike, int], None]:
        """Return a method that sets the array of one layer."""

        def set_layer(trainer: Any, array: ArrayLike, layer: int) -> None:
            """Copy ``array`` into the layer with this index, counted from 0."""
            arrays = trainer._arrays[self.name]
            if not isinstance(layer, Integral) or not 0 <= layer < len(arrays):
                raise ShapeError(f"{self.name} has {len(arrays)} layers, and no layer {layer!r}.")
            assign(f"{self.name}[{layer}]", arrays[layer], array)

        return set_layer
