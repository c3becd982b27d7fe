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
from theano_wrapper.training.lbfgs import FullBatch
from theano_wrapper.training.objective import Objective
from theano_wrapper.training.parts import Descent, Feed, Task, no_rows
from theano_wrapper.training.session import Session, State

T = TypeVar("T")

# The arrays that steps change, and the counters that they read.
_STEPPED = ("param/", "solver", "average/")
_READ = ("step", "factor", "start_loss")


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
        report = plain.cost if plain.report is None else plain.report
        return replace(plain, cost=plain.cost + tilt, report=report), slopes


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


def _local_steps(turn: _Turn, *parts: _Part) -> tuple[State, list[np.ndarray] | None] | None:
    """Take a round's steps. Return the new state, and a sample of the gradient at the start."""
    trainee, random = parts[0].trainee, np.random.default_rng(turn.seed)
    task, rows = trainee.task, gather([_draw(part.rows, turn, random) for part in parts])
    if not len(rows.order):
        return None
    random = np.random.default_rng([*turn.seed, turn.round])
    random.shuffle(rows.order)
    batch_size, constants = math.ceil(len(rows.order) / turn.steps), task.constants(turn.share)
    params = [turn.state[f"param/{i}"] for i in range(len(task.start))]
    objective, gradients = task.objective, None
    if turn.steering is not None:
        sample = Rows(rows.arrays, rows.order[-batch_size:])
        probe = FullBatch(objective, params, constants, sample, task.recipe.backend)
        gradients = probe(params, random.integers(2**32))[2:]
        values = dict(zip(objective.constants, constants, strict=True))
        objective, slopes = trainee.steered
        values.update(zip(slopes, turn.steering, strict=True))
        constants = [values[constant] for constant in objective.constants]
    layouts, shuffler = list(map(Layout.of_rows, rows.arrays)), new_shuffler(random)
    session = Session(objective, task.recipe, params, layouts, shuffler, turn.state, constants)
    session.run(rows, None, batch_size)
    changed = (*_STEPPED, "start_loss", "train_")
    return {k: a for k, a in session.arrays.items() if k.startswith(changed)}, gradients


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
        self._steering: list[Any] = [None]
        if len(self._shards) > 1:
            self._steering = [list(map(np.zeros_like, task.start))] * len(self._shards)

    def _run(self, functions: Sequence[Callable[..., T]]) -> list[T]:
        raise_if_cancelled()
        jobs = zip(functions, self._shards, strict=True)
        return self._client.gather([submit(self._client, f, *shard.futures) for f, shard in jobs])

    def total(self, function: Callable[[Task, Rows, int], T]) -> T:
        totals: Any = self._run([partial(_total, function, s.positions) for s in self._shards])
        with np.errstate(all="ignore"):
            return sum(totals)

    def minibatches(self, batch_size: int, shuffle: bool) -> tuple[Session, Descent]:
        return summing.stand_in_session(self._task), partial(self._epoch, batch_size)

    def _epoch(self, batch_size: int, session: Session) -> None:
        """Take as many steps as one process would. Each shard has its share of every batch."""
        steps = math.ceil(sum(shard.rows for shard in self._shards) / batch_size)
        rounds, mass = math.ceil(steps / self._interval), sum(s.mass for s in self._shards)
        seed = int(session["seed"]) + 2**32 * int(session["seen"])
        for number in range(rounds):
            length = (number + 1) * steps // rounds - number * steps // rounds
            state = {
                k: a for k, a in session.arrays.items() if k.startswith(_STEPPED) or k in _READ
            }
            turns = [
                _Turn(state, steering, (seed, i), number, rounds, length, shard.mass / mass)
                for i, (shard, steering) in enumerate(
                    zip(self._shards, self._steering, strict=True)
                )
            ]
            self._merge(session, self._run([partial(_local_steps, turn) for turn in turns]))
            session.arrays["step"] += length

    def _merge(self, session: Session, results: list[Any]) -> None:
        active = [i for i, result in enumerate(results) if result is not None]
        if not active:
            return
        states, gradients = zip(*[results[i] for i in active], strict=True)
        masses = [self._shards[i].mass for i in active]
        for name in states[0]:
            values = [state[name] for state in states]
            if name.startswith("train_"):
                session.arrays[name] += sum(values)
            else:
                session.arrays[name][...] = _mean(values, masses)
        if gradients[0] is not None:
            # A shard whose rows are unlike the rest would pull away between averagings. Its next
            # steps add the difference between everyone's gradient and its own.
            common = [_mean(each, masses) for each in zip(*gradients, strict=True)]
            for i, own in zip(active, gradients, strict=True):
                self._steering[i] = [c - g for c, g in zip(common, own, strict=True)]
