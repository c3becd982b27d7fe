"""Turning a value into JSON and a list of arrays, and back.

Null, booleans, finite numbers, text and lists are themselves. Anything else is ``{tag: content}``.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from theano_wrapper.layers import Layer
from theano_wrapper.storage.kinds import FUNCTIONS, KINDS, NAMES
from theano_wrapper.storage.networks import check_rebuilt
from theano_wrapper.storage.records import Unstorable, require

MAX_DEPTH = 32
# NumPy pads text to the longest entry, so a few bytes of JSON can declare a vast array.
MAX_PADDED_BYTES = 2**27

_DTYPE = re.compile(r"[<>|][biufSUMm]\d+(\[\w+\])?|\|O|T")
_PLAIN = (type(None), bool, int, str)
_COLLECTIONS = {"tuple": tuple, "set": set}
_TOO_DEEP = f"Values are nested more than {MAX_DEPTH} deep."


def name_of(value: Any) -> str:
    """Name a function, class, expression or object for an error message."""
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    if type(value).__module__.startswith("pytensor"):
        return f"the PyTensor {'function' if callable(value) else 'expression'} {value}"
    return f"a {type(value).__module__}.{type(value).__qualname__}"


def refusal(where: str, problem: object) -> TypeError:
    """Return the error for a part of a model that files cannot hold."""
    return TypeError(
        f"Cannot save this model: {where} {problem}. A model file holds only data, and the "
        "classes listed in docs/saving.md. Use joblib.dump for this one."
    )


class Encoder:
    """Encodes values, and gathers the ``arrays`` that they refer to by position."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def __call__(self, value: Any, where: str, depth: int = 0) -> Any:
        if type(value) in _PLAIN:
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        require(depth < MAX_DEPTH, _TOO_DEEP)
        try:
            return self._compound(value, where, depth + 1)
        except Unstorable as problem:
            raise refusal(where, problem) from None

    def _compound(self, value: Any, where: str, depth: int) -> Any:
        cls = type(value)
        if cls in NAMES:
            return {NAMES[cls]: self._instance(value, where, depth)}
        if isinstance(value, np.generic):
            return {"scalar": self._array(np.asarray(value), where, depth)}
        if cls in (np.ndarray, np.memmap):
            return {"array": self._array(np.asarray(value), where, depth)}
        if cls is list and set(map(type, value)) == {float}:
            return {"floats": self._keep(np.array(value))}
        if cls in _COLLECTIONS.values():
            return {cls.__name__: [self(item, where, depth) for item in value]}
        # Column names often come as a pandas Index.
        if cls in (list, range) or cls.__name__ == "Index":
            return [self(item, where, depth) for item in value]
        if isinstance(value, Mapping):
            if all(type(key) is str for key in value):
                return {"dict": self._fields(value, where, depth)}
            return {"pairs": [[self(x, where, depth) for x in pair] for pair in value.items()]}
        for name, function in FUNCTIONS.items():
            if cls is type(function) and value == function:
                return {"function": name}
        raise Unstorable(f"is {name_of(value)}")

    def _instance(self, value: Any, where: str, depth: int) -> dict[str, Any]:
        kind = KINDS[NAMES[type(value)]]
        record = kind.describe(value)
        fields = self._fields(record, where, depth)
        # Only now is it known that rebuilding calls none of the user's functions.
        if isinstance(value, Layer):
            check_rebuilt(value, kind.build(kind.cls, record))
        return fields

    def _fields(self, record: Mapping[str, Any], where: str, depth: int) -> dict[str, Any]:
        return {name: self(item, f"{where}.{name}", depth) for name, item in record.items()}

    def _array(self, array: np.ndarray, where: str, depth: int) -> dict[str, Any]:
        dtype = array.dtype
        code = "T" if dtype == np.dtypes.StringDType() else dtype.str
        if not _DTYPE.fullmatch(code):
            raise Unstorable(f"is an array of {dtype}")
        header = {"dtype": code, "shape": list(array.shape)}
        if dtype.kind in "UOT" or (not array.ndim and dtype.kind in "biuf" and dtype.itemsize <= 8):
            return {**header, "items": [self(x, where, depth) for x in array.ravel().tolist()]}
        stored = array.astype(np.int64) if dtype.kind in "Mm" else array
        return {**header, "dataset": self._keep(stored)}

    def _keep(self, array: np.ndarray) -> int:
        # This also adds an axis to a scalar, whose padding h5py would not read back.
        self.arrays.append(np.ascontiguousarray(array))
        return len(self.arrays) - 1


class Decoder:
    """Decodes what an ``Encoder`` gave. Each array serves once, so a file cannot multiply it."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self._arrays, self._padded = dict(enumerate(arrays)), 0

    def __call__(self, node: Any, depth: int = 0) -> Any:
        if type(node) not in (list, dict):
            return node
        if type(node) is dict and node.keys() == {"float"}:
            return float(node["float"])
        require(depth < MAX_DEPTH, _TOO_DEEP)
        if type(node) is list:
            return self._items(node, depth + 1)
        require(len(node) == 1, "A value must have exactly one tag.")
        ((tag, content),) = node.items()
        return self._tagged(tag, content, depth + 1)

    def _tagged(self, tag: str, content: Any, depth: int) -> Any:
        if tag in KINDS or tag == "dict":
            fields = {name: self(item, depth) for name, item in content.items()}
            return fields if tag == "dict" else KINDS[tag].build(KINDS[tag].cls, fields)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self._items(content, depth))
        match tag:
            case "pairs":
                return dict(self._items(pair, depth) for pair in content)
            case "array":
                return self._array(content, depth)
            case "scalar":
                return self._array(content, depth)[()]
            case "floats":
                return self._arrays.pop(content).tolist()
            case "function":
                return FUNCTIONS[content]
        raise ValueError(f"It names {tag[:100]!r}, which is not something that files may hold.")

    def _items(self, nodes: list[Any], depth: int) -> list[Any]:
        return [self(node, depth) for node in nodes]

    def _array(self, content: dict[str, Any], depth: int) -> np.ndarray:
        require(_DTYPE.fullmatch(content["dtype"]), "An array's dtype is unknown.")
        dtype = np.dtype(content["dtype"])
        if "dataset" in content:
            array = self._arrays.pop(content["dataset"])
            expected = np.int64 if dtype.kind in "Mm" else dtype
            require(array.dtype == expected, "An array is not of its declared dtype.")
            return array.astype(dtype, copy=False).reshape(content["shape"])
        items = self._items(content["items"], depth)
        self._padded += max(1, len(items)) * dtype.itemsize
        require(
            self._padded <= MAX_PADDED_BYTES,
            f"Its arrays of text take more than the limit of {MAX_PADDED_BYTES:,} bytes.",
        )
        # NumPy would turn anything into text, at whatever length that takes.
        require(dtype.kind not in "UT" or set(map(type, items)) <= {str}, "Text was expected.")
        return np.fromiter(items, dtype, len(items)).reshape(content["shape"])
