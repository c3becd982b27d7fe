"""Rounds of work on the shards. A shard is the partitions that one worker holds.

Each task is a pure function of its message and its partitions, so Dask can run it again anywhere.
"""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import dask
import numpy as np
from dask.sizeof import sizeof
from dask.utils import funcname

from theano_wrapper.backends import Layout, Rows
from theano_wrapper.backends.cancellation import raise_if_cancelled
from theano_wrapper.backends.shuffling import new_shuffler
from theano_wrapper.training import summing
from theano_wrapper.training.chunks import Chunk, gather
from theano_wrapper.training.fullbatch import unpack
from theano_wrapper.training.objective import Objective
from theano_wrapper.training.parts import Descent, Feed, Task, no_rows
from theano_wrapper.training.session import Session, State

T = TypeVar("T")

# The arrays that steps change, and the counters that they read.
_STEPPED = ("param/", "solver", "average/")
_READ = ("step", "factor", "start_loss")

# A shard's gradient is estimated on this many rows.
_SAMPLE_ROWS = 256
# Shards are unlike if their gradients vary this many times more than samples of one shard do.
_UNLIKE = 3
# Unlike shards are averaged this many times more often.
_HASTE = 4


def submit(client: Any, function: Callable[..., Any], *futures: Any) -> Any:
    """Run ``function`` of some futures on the cluster. Other arguments go in a ``partial``."""
    # Dask takes a message that holds a large network for a user's mistake.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        return client.submit(function, *futures, key=f"{funcname(function)}-{uuid.uuid4().hex}")


def share(client: Any, value: Any) -> Any:
    """Send ``value`` once. Unlike scattered data, the future survives the loss of a worker."""
    return submit(client, partial(cloudpickle.loads, cloudpickle.dumps(value)))


class _Trainee:
    """A worker's copy of the task, with the graph that it builds once."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __reduce__(self) -> tuple[Any, ...]:
        return _Trainee, (self.task,)

    @cached_property
    def steered(self) -> tuple[Objective, list[Any]]:
        """The objective with a slope added to its cost, and the constants of the slope."""
        plain = self.task.objective
        tilt, slopes = summing.slope(plain.params)
        return replace(plain, cost=plain.cost + tilt, report=plain.recorded), slopes


@dataclass
class _Part:
    """A partition's checked rows. It carries the trainee, so that no round has to fetch that."""

    trainee: _Trainee
    rows: Rows

    def __sizeof__(self) -> int:
        return sizeof(list(self.rows.arrays))


def _prepare(name: str, trainee: _Trainee, chunk: Chunk) -> _Part:
    rows = trainee.task.rows(chunk, name)
    return _Part(trainee, rows if len(rows.order) == chunk.size else gather([rows]))


def _weigh(part: _Part) -> tuple[int, float]:
    return len(part.rows.order), part.trainee.task.mass(part.rows)


def _total(function: Callable[..., Any], positions: list[int], *parts: _Part) -> Any:
    pairs = zip(parts, positions, strict=True)
    with np.errstate(all="ignore"):
        return sum(function(part.trainee.task, part.rows, position) for part, position in pairs)


class _Shard(NamedTuple):
    futures: list[Any]
    positions: list[int]
    rows: int
    mass: float


class _Turn(NamedTuple):
    """What a shard is told in a round. ``share`` is its part of the mass of all the data."""

    state: State
    steering: list[np.ndarray] | None
    seed: tuple[int, int]
    round: int
    rounds: int
    steps: int
    share: float


def _draw(rows: Rows, turn: _Turn, random: np.random.Generator) -> Rows:
    """Return this round's stretch of the epoch's permutation, without making all of that."""
    n = len(rows.order)
    stride, offset = random.integers(n, size=2).tolist()
    while math.gcd(stride, n) != 1:
        stride += 1
    places = np.arange(turn.round * n // turn.rounds, (turn.round + 1) * n // turn.rounds)
    return Rows(rows.arrays, np.sort((places * stride + offset) % n))


def _sample_gradient(params: list[np.ndarray], seed: list[int], *parts: _Part) -> np.ndarray:
    """Return the flat gradient of the loss on random rows of a shard."""
    task, random = parts[0].trainee.task, np.random.default_rng(seed)
    sizes = np.array([len(part.rows.order) for part in parts])
    draws = zip(parts, sizes, random.multinomial(_SAMPLE_ROWS, sizes / sizes.sum()), strict=True)
    rows = gather([Rows(part.rows.arrays, random.integers(n, size=k)) for part, n, k in draws])
    batch = task.full_batch(params, rows, share=0)
    return np.concatenate(batch(params, int(random.integers(2**32)))[2:], axis=None)


def _local_steps(turn: _Turn, *parts: _Part) -> State | None:
    """Take a round's steps, and return the new state, or None if the round has no rows here."""
    trainee, random = parts[0].trainee, np.random.default_rng(turn.seed)
    task, rows = trainee.task, gather([_draw(part.rows, turn, random) for part in parts])
    if not len(rows.order):
        return None
    objective, constants = task.objective, task.constants(turn.share)
    if turn.steering is not None:
        values = dict(zip(objective.constants, constants, strict=True))
        objective, slopes = trainee.steered
        values.update(zip(slopes, turn.steering, strict=True))
        constants = [values[constant] for constant in objective.constants]
    layouts = list(map(Layout.of_rows, rows.arrays))
    shuffler = new_shuffler(np.random.default_rng([*turn.seed, turn.round]))
    session = Session(objective, task.recipe, task.start, layouts, shuffler, turn.state, constants)
    session.run(rows, None, math.ceil(len(rows.order) / turn.steps), shuffle=True)
    changed = (*_STEPPED, "start_loss", "train_")
    return {name: array for name, array in session.arrays.items() if name.startswith(changed)}


def _mean(arrays: Sequence[np.ndarray], weights: Sequence[float]) -> Any:
    with np.errstate(all="ignore"):
        return sum(array * (w / sum(weights)) for array, w in zip(arrays, weights, strict=True))


class Shards(Feed):
    """Checked partitions, which stay where they are from one round to the next."""

    def __init__(
        self, client: Any, task: Task, name: str, chunks: list[Any], homes: list[Any], interval: int
    ) -> None:
        self._client, self._task, self._interval = client, task, interval
        trainee = share(client, _Trainee(task))
        futures = [submit(client, partial(_prepare, name), trainee, chunk) for chunk in chunks]
        weights = client.gather([submit(client, _weigh, future) for future in futures])
        used = [entry for entry in zip(homes, futures, weights, strict=True) if entry[2][0]]
        if not used:
            raise no_rows(name)
        self._shards = []
        for home in dict.fromkeys(entry[0] for entry in used):
            own = [i for i, entry in enumerate(used) if entry[0] == home]
            rows, mass = np.sum([used[i][2] for i in own], axis=0).tolist()
            self._shards.append(_Shard([used[i][1] for i in own], own, int(rows), mass))

    def _run(self, functions: Sequence[Callable[..., T]]) -> list[T]:
        raise_if_cancelled()
        jobs = zip(functions, self._shards, strict=True)
        return self._client.gather([submit(self._client, f, *shard.futures) for f, shard in jobs])

    def total(self, function: Callable[[Task, Rows, int], T]) -> T:
        totals: Any = self._run([partial(_total, function, s.positions) for s in self._shards])
        with np.errstate(all="ignore"):
            return sum(totals[1:], totals[0])

    def minibatches(self, batch_size: int, shuffle: bool) -> tuple[Session, Descent]:
        return summing.stand_in_session(self._task), partial(self._epoch, batch_size)

    def _sample(self, params: list[np.ndarray], *seed: int) -> np.ndarray:
        numbers = range(len(self._shards))
        return np.array(self._run([partial(_sample_gradient, params, [*seed, i]) for i in numbers]))

    @cached_property
    def _unlike(self) -> bool:
        """Whether the shards hold different kinds of rows, as when the data is sorted."""
        if len(self._shards) == 1:
            return False
        first, second = (self._sample(self._task.start, seed) for seed in range(2))
        with np.errstate(all="ignore"):
            between = (first + second).var(axis=0, ddof=1).sum()
            return bool(between > _UNLIKE * ((first - second) ** 2).mean(axis=0).sum())

    def _steering(self, params: list[np.ndarray], *seed: int) -> list[Any]:
        """Return what each shard adds to its gradients, to keep it from pulling its own way."""
        if not self._unlike:
            return [None] * len(self._shards)
        gradients = self._sample(params, *seed)
        common = _mean(list(gradients), [shard.mass for shard in self._shards])
        with np.errstate(all="ignore"):
            return [unpack(common - own, params) for own in gradients]

    def _epoch(self, batch_size: int, session: Session) -> None:
        """Take as many steps as one process would. Each shard has its share of every batch."""
        steps = math.ceil(sum(shard.rows for shard in self._shards) / batch_size)
        interval = math.ceil(self._interval / _HASTE) if self._unlike else self._interval
        rounds, mass = math.ceil(steps / interval), sum(shard.mass for shard in self._shards)
        seed = int(session["seed"]) + 2**32 * int(session["seen"])
        state = {k: a for k, a in session.arrays.items() if k.startswith(_STEPPED) or k in _READ}
        for number in range(rounds):
            length = (number + 1) * steps // rounds - number * steps // rounds
            steering = self._steering(session.group("param"), seed, number)
            turns = [
                _Turn(state, steering[i], (seed, i), number, rounds, length, shard.mass / mass)
                for i, shard in enumerate(self._shards)
            ]
            self._merge(session, self._run([partial(_local_steps, turn) for turn in turns]))
            session.arrays["step"] += length

    def _merge(self, session: Session, states: list[Any]) -> None:
        """Add up the shards' losses, and average the rest."""
        masses = [shard.mass for shard, state in zip(self._shards, states, strict=True) if state]
        states = [state for state in states if state]
        for name in states[0] if states else ():
            values = [state[name] for state in states]
            if name.startswith("train_"):
                session.arrays[name] += sum(values)
            else:
                session.arrays[name][...] = _mean(values, masses)
