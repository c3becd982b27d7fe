"""Training on one chunk while this process reads the next."""

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from theano_wrapper.backends import Rows, cancellation, shuffling
from theano_wrapper.training.chunks import Chunk, gather
from theano_wrapper.training.parts import Descent, Feed, Task, no_rows
from theano_wrapper.training.session import Session

T = TypeVar("T")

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


def _digests(rows: Rows) -> np.ndarray:
    """Return checksums of all of X's rows and of those in use, which ignore the rows' order."""
    X = rows.arrays[0]
    X = (X @ np.sqrt(np.arange(1.0, X.shape[1] + 1)))[:, None] if sparse.issparse(X) else X
    keys = X.view(np.uint32).sum(axis=1, dtype=np.uint32)
    return np.array([keys.sum(dtype=np.uint32), keys[rows.order].sum(dtype=np.uint32)])


class LocalFeed(Feed):
    """Converts ``chunks(shuffler)`` anew in each pass, copying those that are ``volatile``."""

    def __init__(
        self,
        chunks: Callable[..., Generator[Chunk, None, None]],
        volatile: bool,
        task: Task,
        name: str,
    ) -> None:
        self._chunks, self._volatile, self._task, self._name = chunks, volatile, task, name
        self._kept: list[Rows] | None = None
        self._room = KEPT_BYTES if name == "y_val" else 0
        self._digests: np.ndarray | None = None

    def _check_split(self, digests: np.ndarray) -> None:
        """Raise if this pass gave the rows of the last one, but with others held out."""
        last, self._digests = self._digests, digests
        if last is not None and digests[0] == last[0] and digests[1] != last[1]:
            raise ValueError(
                "chunks() shuffled its rows or cut them elsewhere in a later pass, so validation "
                "rows would be trained on. Keep each chunk as it was, since fit_stream shuffles "
                "it, or pass val_chunks, or X_val and y_val."
            )

    def _rows(self, shuffler: np.ndarray | None = None) -> Generator[Rows, None, None]:
        if self._kept is not None:
            yield from self._kept
            return
        kept, empty, digests = [], True, np.zeros(2, np.uint32)
        with closing(self._chunks(shuffler)) as chunks:
            for chunk in chunks:
                rows = self._task.rows(chunk, self._name)
                if self._volatile and chunk.keep is not None:
                    digests += _digests(rows)
                if not len(rows.order):
                    continue
                if self._volatile or self._room > 0:
                    rows = gather([rows])
                self._room -= sum((a.data if sparse.issparse(a) else a).nbytes for a in rows.arrays)
                kept.append(rows)
                if self._room < 0:
                    kept.clear()
                empty = False
                yield rows
        if empty:
            raise no_rows(self._name)
        self._check_split(digests)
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
