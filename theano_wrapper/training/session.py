"""The arrays of one fit in progress, bound to compiled code."""

from collections.abc import Mapping, Sequence

import numpy as np

from theano_wrapper.backends import Layout, Rows
from theano_wrapper.backends.memory import aligned_copy
from theano_wrapper.training.fullbatch import FullBatch
from theano_wrapper.training.objective import Objective
from theano_wrapper.training.program import COUNTERS, companions, compile_program
from theano_wrapper.training.settings import Recipe

State = dict[str, np.ndarray]

# Loss is measured on slices of about this many values, which are gathered into a copy.
_SLICE_VALUES = 2**20


class Session:
    """A fit's own copy of the parameters, with the solver's and stopping rule's state.

    Nothing that it is given is changed, so a fit that fails leaves the model whole.

    Parameters
    ----------
    objective : Objective
    recipe : Recipe
    params : arrays
        Starting values, one for each of ``objective.params``.
    data : Layouts
        One for each of ``objective.data``.
    shuffler : array
        From ``backends.shuffling.new_shuffler``. It also seeds dropout.
    state : mapping, optional
        What ``checkpoint`` returned, or part of it, to carry on from.
    constants : arrays, optional
        Values for ``objective.constants``, in place of those that they hold.
    """

    def __init__(
        self,
        objective: Objective,
        recipe: Recipe,
        params: Sequence[np.ndarray],
        data: Sequence[Layout],
        shuffler: np.ndarray,
        state: Mapping[str, np.ndarray] | None = None,
        constants: Sequence[np.ndarray] | None = None,
    ) -> None:
        self.objective, self.recipe = objective, recipe
        self.start = [np.asarray(v, p.dtype) for v, p in zip(params, objective.params, strict=True)]
        if constants is None:
            constants = [constant.get_value(borrow=True) for constant in objective.constants]
        self.constants = [
            np.require(value, constant.dtype, ["C", "A", "E"]).view(constant.dtype)
            for value, constant in zip(constants, objective.constants, strict=True)
        ]
        shapes = [array.shape for array in (*self.start, *self.constants)]
        self.program = compile_program(objective, recipe, shapes, data)

        state = state or {}
        self.shuffler = np.array(state.get("shuffler", shuffler), np.uint32)
        counters = {**COUNTERS, "seed": self.shuffler[0]}
        scalars = {name: state.get(name, start) for name, start in counters.items()}
        scalars.update(recipe.numbers())
        self.arrays: State = {name: np.array(value, np.float64) for name, value in scalars.items()}
        for kind, start in {"param": "param", **companions(recipe)}.items():
            fill = recipe.rate if start == "rate" else start
            for i, param in enumerate(self.start):
                value = state.get(f"{kind}/{i}", param if start == "param" else fill)
                self.arrays[f"{kind}/{i}"] = aligned_copy(value, param.shape, param.dtype)
        self.arrays.update({f"constant/{i}": value for i, value in enumerate(self.constants)})
        self.first_step = self["step"]
        self._ordered = [self.arrays[name] for name in self.program.names]

    @property
    def backend(self) -> str:
        return self.program.loop.backend

    def __getitem__(self, name: str) -> float:
        return float(self.arrays[name])

    def group(self, kind: str) -> list[np.ndarray]:
        """Return the live arrays of one kind, such as "param", or "kept" for the best so far."""
        return [self.arrays[f"{kind}/{i}"] for i in range(len(self.start))]

    @property
    def params(self) -> list[np.ndarray]:
        """The live parameters to predict with: their moving average, if the solver keeps one."""
        return self.group("param" if self.recipe.solver.average is None else "average")

    def run(
        self,
        train: Rows | None = None,
        valid: Rows | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        records: np.ndarray | None = None,
    ) -> None:
        """Run an epoch for each row of ``records``, or without it a part of one epoch."""
        shuffler = self.shuffler if shuffle else None
        self.program.loop.run(self._ordered, train, valid, batch_size, shuffler, records)

    def measure(self, params: Sequence[np.ndarray], rows: Rows) -> np.ndarray:
        """Return the objective's ``validation_totals`` for ``params`` on ``rows``."""
        size = max(1, _SLICE_VALUES // rows.arrays[0].shape[1])
        slices = np.split(rows.order, range(size, len(rows.order), size))
        fixed = (self.objective, params, self.constants)
        batches = (FullBatch(*fixed, Rows(rows.arrays, s), self.backend, True) for s in slices)
        return np.sum([batch(params) for batch in batches], 0)

    def checkpoint(self) -> State:
        """Return the plain arrays that a later session needs to carry on exactly."""
        resumable = ("solver", "param") if self.recipe.solver.average is not None else ("solver",)
        return {
            "shuffler": self.shuffler,
            **{name: self.arrays[name] for name in COUNTERS},
            **{name: a for name, a in self.arrays.items() if name.startswith(resumable)},
        }
