"""Checking an MLP estimator's parameters, and reading them as settings of the fit loop."""

import math
import warnings
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from theano_wrapper.backends import BACKENDS
from theano_wrapper.checks import check_choice, check_count, check_number
from theano_wrapper.graph.activations import ACTIVATIONS
from theano_wrapper.graph.schedules import SCHEDULES
from theano_wrapper.training.settings import Plateau, Recipe, Solver

SOLVERS = ("adam", "sgd", "lbfgs", "adamw", "rprop")
_FLAGS = ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping")
_AUTO_BATCH = 200


def check_settings(mlp: Any, losses: Collection[str]) -> None:
    """Check the parameters that ``recipe`` and ``hidden_sizes`` do not."""
    for name, choices in (("activation", ACTIVATIONS), ("loss", losses)):
        if not callable(getattr(mlp, name)):
            check_choice(name, getattr(mlp, name), choices)
    for name in _FLAGS:
        if not isinstance(getattr(mlp, name), bool | np.bool_):
            raise ValueError(f"{name} must be True or False, got {getattr(mlp, name)!r}.")
    if not isinstance(mlp.verbose, bool | np.bool_):
        check_count("verbose", mlp.verbose, 0)
    if not (isinstance(mlp.batch_size, str) and mlp.batch_size == "auto"):
        check_count('batch_size, unless it is "auto",', mlp.batch_size)
    check_number("alpha", mlp.alpha)
    check_number("l1", mlp.l1)
    check_number("dropout", mlp.dropout, 0, 1)
    check_number("validation_fraction", mlp.validation_fraction, 0, 1)
    check_count("max_fun", mlp.max_fun)
    if mlp.solver == "lbfgs" and (mlp.dropout or mlp.clip_norm is not None):
        raise ValueError(
            'solver="lbfgs" needs exact gradients, so it takes neither dropout nor clip_norm.'
        )


def hidden_sizes(mlp: Any) -> list[int]:
    """Return the width of each hidden layer."""
    sizes = mlp.hidden_layer_sizes
    sizes = sizes if isinstance(sizes, Iterable) else [sizes]
    return [check_count("Each of hidden_layer_sizes", size) for size in sizes]


def recipe(mlp: Any, has_validation_rows: bool) -> Recipe:
    """Return the settings of the fit loop. For "lbfgs", the update rule in them is unused."""
    name = check_choice("solver", mlp.solver, SOLVERS)
    schedule = check_choice("learning_rate", mlp.learning_rate, SCHEDULES)
    # scikit-learn's own schedules act on "sgd" alone.
    applies = name == "sgd" or (schedule == "cosine" and name in ("adam", "adamw"))
    solver = Solver(
        "gd" if name == "lbfgs" else name,
        schedule=schedule if applies else "constant",
        momentum=mlp.momentum,
        nesterov=mlp.nesterovs_momentum,
        beta_1=mlp.beta_1,
        beta_2=mlp.beta_2,
        epsilon=mlp.epsilon,
        weight_decay=mlp.weight_decay,
        power_t=mlp.power_t,
        clip_norm=mlp.clip_norm,
    )
    if mlp.n_iter_no_change != math.inf:
        check_count("n_iter_no_change", mlp.n_iter_no_change)
    monitor = check_choice("monitor", mlp.monitor, ("loss", "score"))
    if has_validation_rows and name == "lbfgs" and mlp.early_stopping:
        raise ValueError('solver="lbfgs" cannot stop early on X_val. Use another solver.')
    stops_early = mlp.early_stopping and name != "lbfgs"
    return Recipe(
        solver,
        check_number("learning_rate_init", mlp.learning_rate_init, ends="()"),
        check_count("max_iter", mlp.max_iter),
        Plateau(check_number("tol", mlp.tol), mlp.n_iter_no_change),
        monitor if stops_early else "train",
        check_choice("backend", mlp.backend, BACKENDS),
        validate=has_validation_rows,
    )


def batch_size(mlp: Any, n_rows: int) -> int:
    """Return the rows in a batch, when ``n_rows`` are trained on."""
    if mlp.batch_size == "auto":
        return n_rows if mlp.solver == "rprop" else min(_AUTO_BATCH, n_rows)
    if mlp.batch_size > n_rows:
        warnings.warn(
            f"Got `batch_size`={mlp.batch_size}, which is clipped to the {n_rows} training rows.",
            stacklevel=2,
        )
    return min(int(mlp.batch_size), n_rows)
