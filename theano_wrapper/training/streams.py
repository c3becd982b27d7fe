"""Chunks that this process reads one after another, while it trains on the last."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from theano_wrapper.backends import Rows, cancellation, shuffling
from theano_wrapper.training.chunks import Chunk, gather, is_held_out
from theano_wrapper.training.inputs import hold_out
from theano_wrapper.training.parts import Descent, Feed, Parts, Task, no_rows
from theano_wrapper.training.session import Session

T = TypeVar("T")
Chunks = Generator[Chunk, None, None]

# Validation rows of up to this many bytes are read once and kept.
KEPT_BYTES = 2**26


def overlap(items: Generator[T, None, None], work: Callable[[T], None]) -> None:
    """Run ``work`` on each item in a second thread, while this one reads the next.

    Reading stays in the caller's thread, where Ctrl-C reaches it and its connections belong.
    """
    flag, pending = cancellation.Flag(), None

    def run(item: T) -> None:
        with cancellation.cancel_on(flag):
            work(item)

    with closing(items), ThreadPoolExecutor(1, "theano_wrapper") as pool:
        try:
            for item in items:
                cancellation.raise_if_cancelled()
                if pending is not None:
                    pending.result()
                pending = pool.submit(run, item)
            if pending is not None:
                pending.result()
        finally:
            flag.set()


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
        return _LocalFeed(self, task, name)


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
    valid = is_held_out(rows, task.share, seed)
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


class _LocalFeed(Feed):
    def __init__(self, parts: LocalParts, task: Task, name: str) -> None:
        self._parts, self._task, self._name = parts, task, name
        self._kept: list[Rows] | None = None
        self._room = KEPT_BYTES if name == "y_val" else 0

    def _rows(self, shuffler: np.ndarray | None = None) -> Generator[Rows, None, None]:
        if self._kept is not None:
            yield from self._kept
            return
        kept, empty = [], True
        with closing(self._parts.chunks(shuffler)) as chunks:
            for chunk in chunks:
                rows = self._task.rows(chunk, self._name)
                if not len(rows.order):
                    continue
                if self._parts.volatile or self._room > 0:
                    rows = gather([rows])
                self._room -= sum((a.data if sparse.issparse(a) else a).nbytes for a in rows.arrays)
                kept.append(rows)
                if self._room < 0:
                    kept.clear()
                empty = False
                yield rows
        if empty:
            raise no_rows(self._name)
        self._kept = kept or None

    def total(self, function: Callable[[Task, Rows, int], T]) -> T:
        total: Any = 0
        position = 0

        def add(rows: Rows) -> None:
            nonlocal total, position
            with np.errstate(all="ignore"):
                total = total + function(self._task, rows, position)
            position += 1

        overlap(self._rows(), add)
        return total

    def minibatches(self, batch_size: int, shuffle: bool) -> tuple[Session, Descent]:
        def descend(session: Session) -> None:
            shuffler = session.shuffler if shuffle else None
            pieces = _whole_batches(self._rows(shuffler), batch_size, shuffler)
            overlap(pieces, lambda piece: _run(session, batch_size, piece))

        task = self._task
        return task.session(task.objective, task.constants(), task.blank), descend


def _run(session: Session, batch_size: int, pieces: list[Rows]) -> None:
    for rows in pieces:
        session.run(rows, None, batch_size)


def _whole_batches(
    parts: Generator[Rows, None, None], size: int, shuffler: np.ndarray | None
) -> Generator[list[Rows], None, None]:
    """Cut each part to whole batches. The rows left over start the next part's first batch."""
    waiting: list[Rows] = []
    with closing(parts):
        for arrays, order in parts:
            if shuffler is not None:
                shuffling.shuffle(order, shuffler)
            ready = []
            if waiting:
                lacking = size - sum(len(rows.order) for rows in waiting)
                waiting.append(gather([Rows(arrays, order[:lacking])]))
                if len(order) < lacking:
                    continue
                ready, waiting, order = [gather(waiting)], [], order[lacking:]
            whole = len(order) - len(order) % size
            if whole < len(order):
                waiting = [gather([Rows(arrays, order[whole:])])]
            yield [*ready, Rows(arrays, order[:whole])] if whole else ready
    if waiting:
        yield [gather(waiting)]
