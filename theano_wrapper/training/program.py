"""An epoch of training as a graph: the step, validation, the stopping rule and the schedule."""

from collections.abc import Sequence
from typing import NamedTuple

import pytensor.tensor as pt

from theano_wrapper import backends
from theano_wrapper.backends import Layout, Loop, LoopGraph
from theano_wrapper.backends.cache import cached
from theano_wrapper.graph.schedules import SCHEDULES, SMALLEST_RATE
from theano_wrapper.graph.stopping import STOPPING
from theano_wrapper.graph.structure import Tensor, like, replace
from theano_wrapper.graph.updates import moving_average
from theano_wrapper.training.objective import Objective, descend
from theano_wrapper.training.settings import Recipe

# Each epoch's record holds a sum of these flags, then the training loss, and the validation
# loss and score.
STALLED, SURGED, NOT_FINITE = 1, 2, 4
RECORD_WIDTH = 4

# A training loss counts as divergence above this many times the loss at the start, or above that
# many times SURGE if the start is lower. Unscaled data often jumps by less, and then recovers.
SURGE = 1e3

# The sums that an epoch gathers. They add up across parts of the data.
TOTALS = ("train_loss", "train_rows", "valid_loss", "valid_score", "valid_weight")

# The scalars that training carries along, with their starting values.
COUNTERS = {
    **dict.fromkeys(TOTALS, 0.0),
    "step": 0.0,
    "epoch": 0.0,
    "seen": 0.0,
    "seed": 0.0,
    "factor": 1.0,
    "best": float("inf"),
    "best_epoch": 0.0,
    "counter": 0.0,
    "start_loss": 0.0,
}


class Program(NamedTuple):
    """A compiled loop, and the names of its state arrays in calling order."""

    loop: Loop
    names: tuple[str, ...]


def companions(recipe: Recipe) -> dict[str, str | int]:
    """Name the arrays kept beside each parameter, with the start of each (see ``Rule``)."""
    kept = {f"solver{i}": start for i, start in enumerate(recipe.solver.rule.starts)}
    if recipe.solver.average is not None:
        kept["average"] = "param"
    return {**kept, "kept": "param"}


class _Epoch:
    """The symbolic state of a fit, and the updates of each stage."""

    def __init__(self, objective: Objective, recipe: Recipe) -> None:
        self.objective, self.recipe = objective, recipe
        self.scalars = {name: pt.dscalar(name) for name in [*COUNTERS, *recipe.numbers()]}
        self.arrays = {
            kind: [p.type(f"{kind}/{i}") for i, p in enumerate(objective.params)]
            for kind in companions(recipe)
        }
        self.arrays["param"] = list(objective.params)
        self.judged = self.arrays.get("average", self.arrays["param"])
        self.rate = self.scalars["first_rate"] * self.scalars["factor"]

    def step(self) -> dict[Tensor, Tensor]:
        now, params, solver = self.scalars, self.objective.params, self.recipe.solver
        _, loss, *gradients = self.objective.differentiate(now["seed"], now["step"])
        slots = [self.arrays[f"solver{i}"] for i in range(len(solver.rule.starts))]
        states = [tuple(slot[i] for slot in slots) for i in range(len(params))]
        step, rows = now["step"] + 1, self.objective.data[0].shape[0]
        moved = descend(solver, params, gradients, states, {**now, "step": step, "rate": self.rate})

        updates: dict[Tensor, Tensor] = {}
        for p, state, (new_p, new_state) in zip(params, states, moved, strict=True):
            updates.update(zip((p, *state), (new_p, *new_state), strict=True))
        if solver.average is not None:
            # Early averages forget quickly, or the random start would linger in them.
            decay = pt.minimum(now["average"], step / (step + 9))
            for p, average in zip(params, self.judged, strict=True):
                updates[average] = moving_average(average, updates[p], decay)
        start = now["start_loss"]
        return {
            **updates,
            now["step"]: step,
            now["train_loss"]: now["train_loss"] + loss.astype("float64") * rows,
            now["train_rows"]: now["train_rows"] + rows,
            start: pt.switch(start > 0, start, pt.maximum(pt.abs(loss), 1)),
        }

    def validate(self) -> dict[Tensor, Tensor]:
        if not self.recipe.validates:
            return {}
        totals = self.objective.validation_totals()
        judged = dict(zip(self.objective.params, self.judged, strict=True))
        sums = replace(list(totals.values()), judged)
        return {self.scalars[k]: self.scalars[k] + v for k, v in zip(totals, sums, strict=True)}

    def finish(self) -> tuple[dict[Tensor, Tensor], list[Tensor]]:
        now, recipe = self.scalars, self.recipe
        train = now["train_loss"] / now["train_rows"]
        loss, score = (now[name] / now["valid_weight"] for name in ("valid_loss", "valid_score"))
        watched = {"train": train, "loss": loss, "score": -score}[recipe.monitor]

        # x - x is NaN just when x is not finite.
        finite = ~pt.isnan(pt.add(train - train, *[(p - p).sum() for p in self.judged]))
        surged = train > SURGE * pt.maximum(now["start_loss"], SURGE)
        improved = finite & (watched < now["best"])
        keep = finite & ~surged if recipe.monitor == "train" else improved

        rule = STOPPING[recipe.stopping.name]
        stalled, counter, reprieve = rule(watched, now["best"], now["counter"], now)
        stop, epoch, seen = stalled, now["epoch"] + 1, now["seen"] + now["train_rows"]
        if recipe.solver.schedule == "adaptive":
            stalled = stalled & (self.rate > SMALLEST_RATE)
            stop, counter = stop & ~stalled, pt.switch(stalled, reprieve, counter)
        progress = {**now, "epoch": epoch, "seen": seen, "stalled": stalled}

        scalars = {
            **{name: pt.constant(like(train, 0)) for name in TOTALS},
            "epoch": epoch,
            "seen": seen,
            "counter": counter,
            "factor": SCHEDULES[recipe.solver.schedule](progress),
            "best": pt.switch(improved, watched, now["best"]),
            "best_epoch": pt.switch(improved, epoch, now["best_epoch"]),
        }
        updates = {now[name]: value for name, value in scalars.items()}
        for kept, p in zip(self.arrays["kept"], self.judged, strict=True):
            updates[kept] = pt.switch(keep, p, kept)
        flags = stop * STALLED + surged * SURGED + ~finite * NOT_FINITE
        return updates, [flags.astype("float64"), train, loss, score]


def compile_program(
    objective: Objective, recipe: Recipe, shapes: Sequence[tuple[int, ...]], data: Sequence[Layout]
) -> Program:
    """Return the compiled loop for the ``shapes`` of the parameters, then of the constants."""

    def build() -> Program:
        epoch, n_params = _Epoch(objective, recipe), len(objective.params)
        state = {name: (scalar, Layout(())) for name, scalar in epoch.scalars.items()}
        groups = [(kind, arrays, shapes[:n_params]) for kind, arrays in epoch.arrays.items()]
        for kind, arrays, sizes in [*groups, ("constant", objective.constants, shapes[n_params:])]:
            for i, (array, shape) in enumerate(zip(arrays, sizes, strict=True)):
                state[f"{kind}/{i}"] = (array, Layout(shape))
        inputs = dict(zip(objective.data, data, strict=True))
        with backends.preparing(recipe.backend, objective.params[0].dtype):
            graph = LoopGraph(
                dict(state.values()), inputs, epoch.step(), epoch.validate(), *epoch.finish()
            )
            return Program(backends.loop(graph, recipe.backend), tuple(state))

    return cached((objective.key, recipe.structure(), recipe.backend, *shapes, *data), build)
