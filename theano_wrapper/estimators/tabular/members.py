"""Training the members of an ensemble side by side."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import pairwise
from threading import Event
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from theano_wrapper.backends import Layout, Rows, cancellation
from theano_wrapper.backends.native.resources import thread_limit
from theano_wrapper.backends.shuffling import new_shuffler
from theano_wrapper.estimators.tabular import folds, graphs
from theano_wrapper.graph.encoding import gate
from theano_wrapper.graph.losses import Loss
from theano_wrapper.layers.single import glorot_uniform
from theano_wrapper.training import loop
from theano_wrapper.training.session import Session
from theano_wrapper.training.settings import Patience, Recipe
from theano_wrapper.training.sources import InMemory

_GATE_SPREAD, _BIAS_SPREAD = 0.04, 0.3
# Multiples of Glorot's range.
_HIDDEN_GAIN, _OUTPUT_GAIN = 2.0, 0.5
# The last epochs, as a share of those that led to the best one, and their share of the rate.
_FINAL_SHARE, _FINAL_RATE = 0.3, 0.5
_NEVER = Patience(math.inf)


@dataclass
class Plan:
    """All that the members of one fit have in common, as values that can go to another process.

    Without ``valid``, ``train.order`` is cut into ``n_folds`` as ``folds.split`` does.
    """

    sizes: Sequence[int]
    output: str
    loss: Loss
    numbers: Mapping[str, Any]
    bias: np.ndarray
    recipe: Recipe
    batch_size: int
    train: Rows
    valid: Rows | None
    n_folds: int
    seeds: Sequence[int]

    def start(self, member: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Return a member's first parameters and its shuffler."""
        random = np.random.RandomState(self.seeds[member])
        # Uneven gates make each member favour other features.
        params = [random.normal(0, _GATE_SPREAD, self.sizes[0])]
        for n_in, n_out in pairwise(self.sizes[:-1]):
            W = _HIDDEN_GAIN * glorot_uniform(n_in, n_out, random)
            params += [W, random.normal(0, _BIAS_SPREAD, n_out)]
        W = _OUTPUT_GAIN * glorot_uniform(self.sizes[-2], self.sizes[-1], random)
        return [*params, W, self.bias], new_shuffler(random)

    def session(
        self, recipe: Recipe, params: list[np.ndarray], shuffler: np.ndarray, **changes: float
    ) -> Session:
        """Return a fit that is ready to run from ``params``, with ``changes`` to ``numbers``."""
        depth, dropout = len(self.sizes) - 1, self.numbers["dropout"] > 0
        template = graphs.training(depth, self.output, self.loss, dropout)
        layouts = [Layout.of_rows(array) for array in self.train.arrays]
        constants = template.constants({**self.numbers, **changes})
        return Session(template.objective, recipe, params, layouts, shuffler, None, constants)

    def fit(self, member: int, stop: cancellation.Flag | None = None) -> loop.Outcome:
        """Train one member, until it is done or ``stop`` is set."""
        arrays, order, valid = self.train.arrays, self.train.order.copy(), self.valid
        if valid is None:
            labels = arrays[1] if self.output == "softmax" else None
            order, held_out = folds.split(order, self.n_folds, member, labels)
            valid = Rows(arrays, held_out)
        source = InMemory(Rows(arrays, order), valid, self.batch_size, shuffle=True)
        session = self.session(self.recipe, *self.start(member))
        with cancellation.cancel_on(stop or cancellation.Flag()):
            outcome = loop.fit(session, source, self.recipe.max_epochs)
            if self.valid is None and outcome.error is None:
                self._finish(outcome, session, Rows(arrays, valid.order[:1]))
        outcome.state = {}
        return outcome

    def _finish(self, outcome: loop.Outcome, session: Session, token: Rows) -> None:
        """Go on briefly from the best parameters, with all the rows and without dropout's noise.

        The compiled loop always validates, so it gets a ``token`` row, which decides nothing.
        """
        recipe = replace(self.recipe, rate=_FINAL_RATE * self.recipe.rate, stopping=_NEVER)
        last = self.session(recipe, outcome.params, session.shuffler, dropout=0)
        rows = Rows(self.train.arrays, self.train.order.copy())
        epochs = math.ceil(_FINAL_SHARE * session["best_epoch"])
        outcome.error = loop.fit(last, InMemory(rows, token, self.batch_size, True), epochs).error
        if outcome.error is None:
            outcome.params = last.params


def layers(params: Sequence[np.ndarray], width: int) -> list[np.ndarray]:
    """Return a member's matrices and biases in turn for ``width`` features, gates folded in."""
    opening, first, *rest = params
    return [gate(opening[:width, None]) * first[:width], *[np.array(param) for param in rest]]


def fit_members(plan: Plan, n_jobs: int | None) -> tuple[list[loop.Outcome], BaseException | None]:
    """Return the outcomes of the members, and the error that cut training short, if one did.

    After Ctrl-C they are those that got anywhere, or else one that is untrained.
    """
    joblib_backend, configured = get_active_backend(prefer="threads")
    n_jobs = configured if n_jobs is None else n_jobs
    outcomes: list[loop.Outcome] = []
    # This compiles the loop, here where Ctrl-C can reach it.
    untrained = loop.Outcome(plan.session(plan.recipe, *plan.start(0)).start)
    try:
        if getattr(joblib_backend, "uses_threads", False):
            threads = thread_limit() if n_jobs is None else effective_n_jobs(n_jobs)
            _in_threads(plan, threads, outcomes)
        else:
            form = "generator" if joblib_backend.supports_return_generator else "list"
            jobs = (delayed(plan.fit)(member) for member in range(len(plan.seeds)))
            outcomes.extend(Parallel(n_jobs or -1, return_as=form)(jobs))
    except KeyboardInterrupt as error:
        return [outcome for outcome in outcomes if outcome.epochs] or [untrained], error
    return outcomes, next((outcome.error for outcome in outcomes if outcome.error), None)


def _in_threads(plan: Plan, threads: int, outcomes: list[loop.Outcome]) -> None:
    """Fill ``outcomes``. joblib's own threads would run on after Ctrl-C, and drop their results."""
    stop, ready, futures = cancellation.Flag(), Event(), []
    # The pool loses a thread that Ctrl-C catches starting, so none works until all have started.
    pool = ThreadPoolExecutor(threads, initializer=ready.wait)
    try:
        for member in range(len(plan.seeds)):
            futures.append(pool.submit(plan.fit, member, stop))
        ready.set()
        # A wait without a limit is deaf to a signal that another thread receives.
        while wait(futures, 0.05).not_done:
            pass
    finally:
        stop.set()
        ready.set()
        pool.shutdown(cancel_futures=True)
        outcomes += [f.result() for f in futures if not f.cancelled() and not f.exception()]
    for future in futures:
        future.result()
