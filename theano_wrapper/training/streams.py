"""Chunks that this process reads one after another."""

import operator
import zlib
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from theano_wrapper.training.chunks import Chunk, dense, is_held_out, take
from theano_wrapper.training.feeding import LocalFeed
from theano_wrapper.training.inputs import hold_out
from theano_wrapper.training.parts import Feed, Parts, Task

T = TypeVar("T")
Chunks = Generator[Chunk, None, None]


class LocalParts(Parts):
    """Parts that can be read in this process."""

    # Whether a chunk's arrays may be overwritten when the next chunk is read.
    volatile = False

    @abstractmethod
    def chunks(self, shuffler: np.ndarray | None = None) -> Chunks:
        """Yield the chunks, in an order drawn from ``shuffler`` if there is a choice."""

    def first(self, function: Callable[[Chunk], T]) -> T:
        with closing(self.chunks()) as chunks:
            return function(next(chunks))

    def total(self, function: Callable[[Chunk], T]) -> T:
        with closing(self.chunks()) as chunks:
            return reduce(operator.add, map(function, chunks))

    def fold(self, function: Callable[[T, Chunk], T], value: T) -> T:
        with closing(self.chunks()) as chunks:
            return reduce(function, chunks, value)

    def feed(self, task: Task, name: str) -> Feed:
        return LocalFeed(self.chunks, self.volatile, task, name)


class Stream(LocalParts):
    """The chunks that a user's function gives. ``close`` ends a pass that is under way."""

    volatile = True

    def __init__(self, function: Any, name: str) -> None:
        if not callable(function):
            raise TypeError(
                f"{name} must be a function that returns a fresh iterable of (X, y) each time, "
                f"such as lambda: list_of_pairs, got {type(function).__name__}."
            )
        self._function, self._name, self._passes = function, name, 0
        # A look at the first chunk starts a pass, which the next reader carries on.
        self._begun: tuple[Chunk, Chunks] | None = None

    def _read(self) -> Chunks:
        items, empty = self._function(), True
        if not isinstance(items, Iterable):
            raise TypeError(f"{self._name}() must return an iterable, got {type(items).__name__}.")
        with closing(items) if isinstance(items, Generator) else ExitStack():
            for item in items:
                fields = item if isinstance(item, tuple | list) else [item]
                if not 1 <= len(fields) <= 3:
                    raise ValueError(
                        f"Each item of {self._name}() must be (X, y) or (X, y, sample_weight), "
                        f"got {len(fields)} values."
                    )
                chunk = Chunk.of(*fields)
                if chunk.size:
                    empty = False
                    yield chunk
        if empty and self._passes:
            raise ValueError(
                f"{self._name}() gave no rows when it was called again. It must return a fresh "
                "iterable each time, not an iterator that is used up."
            )
        if empty:
            raise ValueError(f"{self._name}() gave no rows.")
        self._passes += 1

    def _begin(self) -> tuple[Chunk, Chunks]:
        if self._begun is None:
            rest = self._read()
            self._begun = next(rest), rest
        return self._begun

    def first(self, function: Callable[[Chunk], T]) -> T:
        return function(self._begin()[0])

    def chunks(self, shuffler: np.ndarray | None = None) -> Chunks:
        (head, rest), self._begun = self._begin(), None
        with closing(rest):
            yield head
            del head
            yield from rest

    def close(self) -> None:
        if self._begun is not None:
            self._begun[1].close()

    def split(self, task: Task, random: Any) -> tuple[Parts, Parts]:
        seed = draw_seed(random)
        train, valid = (_Share(self, partial(mark, task, seed, held)) for held in (False, True))
        return train, valid


def draw_seed(random: Any) -> int:
    """Draw from a ``RandomState`` or a ``Generator``."""
    return int.from_bytes(random.bytes(4), "little")


def mark(task: Task, seed: int, held: bool, chunk: Chunk) -> Chunk:
    """Keep a chunk's validation rows if ``held``, and otherwise the rest.

    The choice does not depend on where the chunk comes, so a reader may reorder its chunks.
    """
    rows, labels = np.arange(chunk.size), task.labels(chunk)
    # With the same positions in every chunk, small chunks would all round the share one way.
    head = "" if chunk.y is None else repr(dense(take(chunk.y, slice(0, 32))).tolist())
    valid = is_held_out(rows, task.share, seed + zlib.crc32(head.encode()))
    if labels is not None and labels.ndim == 1:
        train, _ = hold_out(np.append(rows[~valid], rows[valid]), int((~valid).sum()), labels)
        valid[train] = False
    return chunk._replace(keep=valid == held)


class _Share(Stream):
    """Some of the rows of each chunk of a stream."""

    def __init__(self, whole: Stream, choose: Callable[[Chunk], Chunk]) -> None:
        self._whole, self._choose = whole, choose

    def first(self, function: Callable[[Chunk], T]) -> T:
        return function(self._whole.first(self._choose))

    def chunks(self, shuffler: np.ndarray | None = None) -> Chunks:
        with closing(self._whole.chunks()) as chunks:
            yield from map(self._choose, chunks)


@contextmanager
def streams(
    chunks: Any, val_chunks: Any, valid: Parts | None
) -> Iterator[tuple[Stream, Parts | None]]:
    """Open the data of a ``fit_stream``. Validation rows are ``val_chunks``, or else ``valid``."""
    if val_chunks is not None and valid is not None:
        raise ValueError("Give X_val or val_chunks, not both.")
    with ExitStack() as stack:
        train = stack.enter_context(closing(Stream(chunks, "chunks")))
        if val_chunks is not None:
            valid = stack.enter_context(closing(Stream(val_chunks, "val_chunks")))
        yield train, valid
