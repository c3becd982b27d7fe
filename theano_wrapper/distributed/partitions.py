"""Dask collections as ``Parts``."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import dask
import dask.array as da
import numpy as np
from distributed import futures_of, wait

from theano_wrapper.distributed.rounds import Shards, share, submit
from theano_wrapper.training.chunks import Chunk, dense, sliceable
from theano_wrapper.training.inputs import check_length
from theano_wrapper.training.parts import Feed, Parts, Task
from theano_wrapper.training.streams import draw_seed, mark

T = TypeVar("T")

# Up to this many rows are split as in one process, for which the client draws a permutation.
SAME_SPLIT_ROWS = 2**24


class Piece(NamedTuple):
    """The future of a ``Chunk``, its row count, and a name for the worker that holds it."""

    future: Any
    size: int
    home: Any


def by_rows(values: Any) -> Any:
    """Return a collection whose partitions hold whole rows."""
    if isinstance(values, da.Array) and max(values.numblocks[1:], default=1) > 1:
        return values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
    return values


def _lengths(values: Any) -> tuple[int, ...]:
    if not isinstance(values, da.Array):
        return tuple(values.map_partitions(len).compute())
    known = not np.isnan(values.shape[0])
    return (values if known else values.copy().compute_chunk_sizes()).chunks[0]


def _aligned(X: Any, values: Any, name: str) -> Any:
    """Return ``values`` in partitions that match those of X."""
    if not dask.is_dask_collection(values):
        values = dense(sliceable(values, name))
        values = values if values.ndim else np.full(sum(_lengths(X)), values)
        values = da.from_array(values, -1, name=False)
    values = by_rows(values)
    is_array = isinstance(values, da.Array)
    if not is_array and not isinstance(X, da.Array) and values.divisions == X.divisions:
        return values
    lengths, own = _lengths(X), _lengths(values)
    check_length(sum(lengths), sum(own), name)
    if own == lengths:
        return values
    array = values.copy().compute_chunk_sizes() if is_array else values.to_dask_array(own)
    return array.rechunk({0: lengths})


def load(client: Any, X: Any, y: Any, weights: Any = None) -> list[Piece]:
    """Compute the partitions on the workers, and return those that have rows."""
    client.wait_for_workers(1)
    workers = sorted(client.nthreads())
    if not dask.is_dask_collection(X):
        partitions = [dask.delayed(partial(Chunk.of, X, y, weights))()]
        placed = False
    else:
        X, placed = by_rows(X), bool(futures_of(X))
        columns: list[Any] = [np.ravel(X.to_delayed())]
        for name, values in (("y", y), ("sample_weight", weights)):
            absent = [None] * len(columns[0])
            columns.append(
                absent if values is None else np.ravel(_aligned(X, values, name).to_delayed())
            )
        partitions = [dask.delayed(Chunk.of)(*fields) for fields in zip(*columns, strict=True)]
    return _place(client, partitions, None if placed else workers)


def _place(client: Any, partitions: list[Any], workers: list[str] | None) -> list[Piece]:
    """Deal partitions out to ``workers`` in turn, or with None leave them where they are."""
    futures, homes = list(partitions), list(partitions)
    if workers is None:
        futures = client.compute(partitions)
        wait(futures)
        holders = client.who_has(futures)
        homes = [min(holders.get(future.key, ()), default="") for future in futures]
    for i, worker in enumerate((workers or [])[: len(partitions)]):
        turn = slice(i, None, len(workers or ()))
        futures[turn] = client.compute(partitions[turn], workers=[worker], allow_other_workers=True)
        homes[turn] = [i] * len(futures[turn])
    sizes = client.gather([submit(client, operator.attrgetter("size"), f) for f in futures])
    return [Piece(*fields) for fields in zip(futures, sizes, homes, strict=True) if fields[1]]


class Partitions(Parts):
    """Chunks on the workers, in the order of their rows."""

    def __init__(self, client: Any, pieces: Sequence[Piece], interval: int) -> None:
        if not pieces:
            raise ValueError("X has no rows.")
        self._client, self._pieces, self._interval = client, pieces, interval
        self._futures = [piece.future for piece in pieces]
        self.size = sum(piece.size for piece in pieces)

    def _each(self, function: Callable[[Chunk], T]) -> list[T]:
        shared = share(self._client, function)
        futures = [submit(self._client, operator.call, shared, f) for f in self._futures]
        return self._client.gather(futures)

    def first(self, function: Callable[[Chunk], T]) -> T:
        return submit(self._client, function, self._futures[0]).result()

    def total(self, function: Callable[[Chunk], T]) -> T:
        return reduce(operator.add, self._each(function))

    def fold(self, function: Callable[[T, Chunk], T], value: T) -> T:
        for future in self._futures:
            value = submit(self._client, partial(function, value), future).result()
        return value

    def _with(self, functions: Sequence[Callable[[Chunk], Chunk]]) -> "Partitions":
        pieces = [
            piece._replace(future=submit(self._client, function, piece.future))
            for piece, function in zip(self._pieces, functions, strict=True)
        ]
        twin = Partitions(self._client, pieces, self._interval)
        twin.size = sum(twin._each(_count))
        return twin

    def split(self, task: Task, random: Any) -> tuple[Parts, Parts]:
        counts = self._each(_count)
        if sum(counts) > SAME_SPLIT_ROWS:
            seed = draw_seed(random)
            sides = [[partial(mark, task, seed, held)] * len(counts) for held in (False, True)]
        else:
            masks = self._held_out(task, counts, random)
            sides = [[partial(_keep, mask == held) for mask in masks] for held in (False, True)]
        return self._with(sides[0]), self._with(sides[1])

    def _held_out(self, task: Task, counts: list[int], random: Any) -> list[np.ndarray]:
        """Mask the validation rows among those that count. A class's first row is trained on."""
        shuffled, n_train = task.permutation(sum(counts), random)
        ranks = np.empty(len(shuffled), np.int32)
        ranks[shuffled] = np.arange(len(shuffled))
        ends = np.cumsum(counts)[:-1]
        jobs = zip(np.split(ranks, ends), self._futures, strict=True)
        futures = [submit(self._client, partial(_first_ranks, task, own), f) for own, f in jobs]
        firsts: dict[Any, int] = {}
        for found in self._client.gather(futures):
            firsts |= {label: min(rank, firsts.get(label, rank)) for label, rank in found.items()}
        held = ranks >= n_train
        held[shuffled[list(firsts.values())]] = False
        return np.split(held, ends)

    def feed(self, task: Task, name: str) -> Feed:
        homes = [piece.home for piece in self._pieces]
        return Shards(self._client, task, name, self._futures, homes, self._interval)


def _count(chunk: Chunk) -> int:
    return int(np.count_nonzero(chunk.counts()))


def _keep(mask: np.ndarray, chunk: Chunk) -> Chunk:
    keep = chunk.counts() > 0
    keep[np.flatnonzero(keep)] = mask
    return chunk._replace(keep=keep)


def _first_ranks(task: Task, ranks: np.ndarray, chunk: Chunk) -> dict[Any, int]:
    labels = task.labels(chunk)
    if labels is None or labels.ndim == 2:
        return {}
    order = ranks.argsort()
    found, where = np.unique(labels[chunk.counts() > 0][order], return_index=True)
    return dict(zip(found.tolist(), ranks[order[where]].tolist(), strict=True))
