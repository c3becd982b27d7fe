"""What every stored class has in common. Its record is a dict of named values."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

Record = dict[str, Any]


class Kind(NamedTuple):
    """A class that files may hold, with ``describe(instance)`` and ``build(cls, record)``."""

    cls: type
    describe: Callable[[Any], Record]
    build: Callable[[Any, Record], Any]


class Unstorable(TypeError):
    """Part of a model is code, or is unknown. The message names it."""


def refuse_extras(model: Any, known: Collection[str]) -> None:
    """Raise if the model has an attribute that its record would drop."""
    for name in vars(model):
        if name not in known:
            raise Unstorable(f"has an attribute {name!r} that the format has no place for")


def check_names(record: Record, expected: Iterable[str]) -> None:
    """Raise unless a record has exactly the fields ``expected``."""
    if odd := record.keys() ^ set(expected):
        raise ValueError(f"These fields are missing or unknown: {sorted(odd)[:10]}.")


def require(condition: Any, problem: str) -> None:
    """Raise a ``ValueError`` that states ``problem``, unless ``condition`` holds."""
    if not condition:
        raise ValueError(problem)
