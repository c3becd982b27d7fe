"""How to train: the solver, and the rule for stopping."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from theano_wrapper.checks import check_choice, check_number
from theano_wrapper.graph.schedules import SCHEDULES
from theano_wrapper.graph.updates import RPROP_DEFAULTS, RULES, Rule

SOLVERS = ("gd", "sgd", "adam", "adamw", "rprop")


@dataclass(frozen=True)
class Solver:
    """An update rule with its settings. The learning rate is given separately.

    Parameters
    ----------
    name : {"gd", "sgd", "adam", "adamw", "rprop"}, default="gd"
        "gd" is plain gradient descent and "sgd" adds momentum. For "rprop", which wants large
        batches, the learning rate is the first step size, and schedules have no effect.
    schedule : {"constant", "invscaling", "adaptive", "cosine"}, default="constant"
        How the rate changes after each epoch. "invscaling" divides the first rate by
        ``(rows seen + 1)**power_t``; "adaptive" divides the rate by 5 instead of stopping, down
        to 1e-6; "cosine" falls to 0 at ``max_iter``.
    momentum : float, default=0.9
    nesterov : bool, default=True
        For "sgd".
    beta_1, beta_2, epsilon : float, default=0.9, 0.999, 1e-8
        For "adam" and "adamw".
    weight_decay : float, default=0.01
        For "adamw": each step shrinks weights, not biases, by ``rate * weight_decay``.
    power_t : float, default=0.5
    clip_norm : float, optional
        The largest Euclidean norm of all gradients together.
    average : float, optional
        The decay, per update, of a moving average of the parameters. The average is what is
        validated and returned.

    Examples
    --------
    >>> from theano_wrapper.trainers import Solver
    >>> Solver("adam", schedule="cosine", clip_norm=1.0).name
    'adam'
    """

    name: str = "gd"
    _: KW_ONLY
    schedule: str = "constant"
    momentum: float = 0.9
    nesterov: bool = True
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.01
    power_t: float = 0.5
    clip_norm: float | None = None
    average: float | None = None

    def __post_init__(self) -> None:
        check_choice("solver", self.name, SOLVERS)
        check_choice("schedule", self.schedule, SCHEDULES)
        check_number("momentum", self.momentum, 0, 1, "[]")
        check_number("beta_1", self.beta_1, 0, 1)
        check_number("beta_2", self.beta_2, 0, 1)
        check_number("epsilon", self.epsilon, ends="()")
        check_number("weight_decay", self.weight_decay)
        check_number("power_t", self.power_t)
        if self.clip_norm is not None:
            check_number("clip_norm", self.clip_norm, ends="()")
        if self.average is not None:
            check_number("average", self.average, 0, 1)

    @property
    def rule(self) -> Rule:
        return RULES["nesterov" if self.name == "sgd" and self.nesterov else self.name]

    def numbers(self) -> dict[str, float]:
        """Return the settings that compiled code reads, so that changing them compiles nothing."""
        own = {k: v for k, v in vars(self).items() if not isinstance(v, str) and k != "nesterov"}
        return {**RPROP_DEFAULTS, **{name: value or 0.0 for name, value in own.items()}}


@dataclass(frozen=True)
class Patience:
    """Settings of ``graph.stopping.patience``."""

    name: ClassVar[str] = "patience"
    patience: float = 5000
    p_inc: float = 2.0
    imp_thresh: float = 0.995

    def __post_init__(self) -> None:
        check_number("patience", self.patience, ends="[]")
        check_number("p_inc", self.p_inc)
        check_number("imp_thresh", self.imp_thresh)


@dataclass(frozen=True)
class Plateau:
    """Settings of ``graph.stopping.plateau``. By default it never stops."""

    name: ClassVar[str] = "plateau"
    tol: float = 0.0
    n_iter_no_change: float = math.inf


@dataclass(frozen=True)
class Recipe:
    """Everything about a fit except the model and the data.

    ``monitor`` is what the stopping rule watches: "train", "loss" or "score". The last two need
    validation rows, and the fit then ends with the parameters of the best epoch. ``validate``
    records validation losses even though the training loss is watched.
    """

    solver: Solver
    rate: float
    max_epochs: int
    stopping: Patience | Plateau
    monitor: str = "loss"
    backend: str = "auto"
    validate: bool = False

    @property
    def validates(self) -> bool:
        return self.validate or self.monitor != "train"

    def structure(self) -> tuple[object, ...]:
        """Return what decides the compiled code."""
        solver = self.solver
        options = (solver.clip_norm is None, solver.average is None, self.validates)
        return (solver.rule, solver.schedule, *options, self.stopping.name, self.monitor)

    def numbers(self) -> dict[str, float]:
        """Return the settings that compiled code reads."""
        return {
            **self.solver.numbers(),
            **vars(self.stopping),
            "first_rate": self.rate,
            "max_epochs": self.max_epochs,
        }
