"""What every fit of an MLP estimator shares: its start, its objective, and running a solver."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from theano_wrapper.backends import Layout, Rows
from theano_wrapper.estimators import networks, sampling, settings
from theano_wrapper.estimators.history import History
from theano_wrapper.estimators.rows import RowReader
from theano_wrapper.graph.scores import r2_constants
from theano_wrapper.training import lbfgs, loop
from theano_wrapper.training.objective import Objective
from theano_wrapper.training.session import Session, State
from theano_wrapper.training.settings import Recipe
from theano_wrapper.training.sources import Source


class Plan(NamedTuple):
    """What to minimise, the numbers that it reads, and the parameters to start from."""

    template: networks.Template
    numbers: dict[str, Any]
    params: list[np.ndarray]

    @property
    def objective(self) -> Objective:
        return self.template.objective

    def constants(self, share: float = 1.0) -> list[np.ndarray]:
        """Return the objective's constants, for rows that bear ``share`` of the penalties."""
        penalties = {name: share * self.numbers[name] for name in ("half_alpha", "l1")}
        return self.template.constants(self.numbers | penalties)


class SolvingMLP(RowReader):
    """The steps of a fit that are the same wherever its rows are."""

    _losses: Collection[str]
    solver: str
    alpha: float
    l1: float
    max_iter: int
    max_fun: int
    tol: float
    verbose: int
    t_: int
    # The last fit's checkpoint, with the solver and the monitor that it belongs to. The defaults
    # serve a model whose public attributes were copied in from elsewhere.
    _state: Mapping[str, np.ndarray] = MappingProxyType({})
    _state_of: Sequence[str] = ("", "")

    def _recipe(self, has_validation_rows: bool) -> Recipe:
        settings.check_settings(self, self._losses)
        return settings.recipe(self, has_validation_rows)

    def _start(self, dtype: np.dtype, resumed: bool, random: Any = None) -> list[np.ndarray]:
        """Return the parameters to train from."""
        sizes = [self.n_features_in_, *settings.hidden_sizes(self), self.n_outputs_]
        self.n_layers_ = len(sizes)
        if not resumed:
            self.__dict__.pop("_split_state", None)
            self._state, self._state_of = {}, ["", ""]
            return sampling.initial_params(sizes, self.activation, dtype, random)
        params, present = self._parameters()
        if present != sizes:
            raise ValueError(
                f"hidden_layer_sizes is {sizes[1:-1]}, but the network to carry on from has "
                f"{present[1:-1]}. Fit with warm_start=False to start again."
            )
        return params

    def _carry(self, recipe: Recipe, resumed: bool, incremental: bool = False) -> State:
        """Return what a fit takes over from the last: all of it only for ``partial_fit``."""
        if not resumed:
            return {}
        state, (solver, monitor) = self._state, self._state_of
        if state and incremental and solver == self.solver:
            carried = {**state, "seen": np.array(self.t_)}
            if recipe.solver.schedule == "constant":
                del carried["factor"]
        else:
            carried = {"seen": np.array(self.t_)}
            carried.update({name: state[name] for name in ("best", "counter") if name in state})
        if monitor != recipe.monitor or monitor == "loss":
            carried = {k: v for k, v in carried.items() if k not in ("best", "counter")}
        return carried

    def _plan(self, params: list[np.ndarray], train: Rows, valid: Rows | None) -> Plan:
        dtype = params[0].dtype
        activation = networks.freeze(self.activation, 1, dtype)
        self.__dict__.pop("_traced", None)
        if isinstance(activation, networks.Traced):
            self._traced = activation
        problem = networks.Problem(
            networks.Network(len(params) // 2, activation, self.out_activation_, dtype),
            networks.freeze(self.loss, 2, dtype),
            averaged=self.loss == "squared_error" and self.n_outputs_ > 1,
            weighted=len(train.arrays) == 3,
            scored=valid is not None,
            l1=self.l1 > 0,
            dropout=self.dropout > 0,
        )
        numbers: dict[str, Any] = {
            "half_alpha": self.alpha / 2,
            "l1": self.l1,
            "dropout": self.dropout,
            "n_outputs": self.n_outputs_,
        }
        template = networks.training_template(problem)
        if valid is not None and "r2_scale" in template.names.values():
            targets = [array[valid.order] for array in valid.arrays[1:]]
            numbers["r2_share"], numbers["r2_scale"] = r2_constants(*targets)
        return Plan(template, numbers, params)

    def _session(
        self, plan: Plan, recipe: Recipe, train: Rows, shuffler: np.ndarray, state: State
    ) -> Session:
        layouts = [Layout.of_rows(array) for array in train.arrays]
        state = self._with_seed(state, shuffler)
        return Session(
            plan.objective, recipe, plan.params, layouts, shuffler, state, plan.constants()
        )

    def _with_seed(self, state: State, shuffler: np.ndarray) -> State:
        # A warm start with the same seed must not draw the last fit's dropout masks again.
        return {"seed": np.array((int(shuffler[0]) + self.t_) % 2**32), **state}

    def _run(
        self,
        session: Session,
        source: Source,
        history: History,
        resumed: bool = False,
        incremental: bool = False,
    ) -> None:
        """Run the fit loop, for one epoch if ``incremental``, and store its outcome."""
        self.backend_, monitor = session.backend, session.recipe.monitor
        if resumed and monitor == "loss":
            # The rows may be new, so the loss to beat is measured and not remembered.
            session.arrays["best"][...] = source.loss(session, session.start, valid=True)
        epochs = 1 if incremental else self.max_iter
        outcome = loop.fit(session, source, epochs, history.watcher(session))
        history.record(outcome, session)
        self.best_loss_ = session["best"] if monitor == "train" else None
        self._state, self._state_of = outcome.state, [self.solver, monitor]
        if not incremental:
            history.unfinished = (
                f"Stochastic Optimizer: Maximum iterations ({epochs}) reached and the "
                "loss may still be falling. Raise max_iter to train for longer."
            )

    def _run_lbfgs(
        self,
        gradient: lbfgs.Gradient,
        validate: Callable[..., Any] | None,
        params: list[np.ndarray],
        backend: str,
        history: History,
    ) -> None:
        """Run L-BFGS and store its outcome."""
        self.backend_, self._state = backend, {}
        limits = (self.max_iter, self.max_fun, self.tol)
        outcome, loss, why = lbfgs.fit(gradient, params, *limits, history.watcher(None), validate)
        history.record(outcome, None)
        self.loss_ = self.best_loss_ = loss
        history.unfinished = (
            f"lbfgs failed to converge after {outcome.epochs} iterations ({why}). "
            "Raise max_iter or max_fun, or scale the data."
        )
