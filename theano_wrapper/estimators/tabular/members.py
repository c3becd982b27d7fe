"""Training the members of an ensemble side by side."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from theano_wrapper.backends import Layout, Rows, cancellation
from theano_wrapper.backends.native.resources import thread_limit
from theano_wrapper.backends.shuffling import new_shuffler
from theano_wrapper.estimators.tabular import folds, graphs
from theano_wrapper.graph.losses import Loss
from theano_wrapper.layers.single import glorot_uniform
from theano_wrapper.training import loop
from theano_wrapper.training.session import Session
from theano_wrapper.training.settings import Recipe
from theano_wrapper.training.sources import InMemory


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

    def session(self, member: int) -> Session:
        """Return a member ready to train. It starts by predicting ``bias`` for every row."""
        random = np.random.RandomState(self.seeds[member])
        params = [np.ones(self.sizes[0])]
        for n_in, n_out in pairwise(self.sizes[:-1]):
            params += [glorot_uniform(n_in, n_out, random), np.zeros(n_out)]
        params += [np.zeros(self.sizes[-2:]), self.bias]
        depth, dropout = len(self.sizes) - 1, self.numbers["dropout"] > 0
        template = graphs.training(depth, self.output, self.loss, dropout)
        layouts = [Layout.of_rows(array) for array in self.train.arrays]
        constants, shuffler = template.constants(self.numbers), new_shuffler(random)
        return Session(template.objective, self.recipe, params, layouts, shuffler, None, constants)

    def fit(self, member: int, stop: cancellation.Flag | None = None) -> loop.Outcome:
        """Train one member, until it is done or ``stop`` is set."""
        arrays, order, valid = self.train.arrays, self.train.order.copy(), self.valid
        if valid is None:
            labels = arrays[1] if self.output == "softmax" else None
            order, held_out = folds.split(order, self.n_folds, member, labels)
            valid = Rows(arrays, held_out)
        source = InMemory(Rows(arrays, order), valid, self.batch_size, shuffle=True)
        session = self.session(member)
        with cancellation.cancel_on(stop or cancellation.Flag()):
            outcome = loop.fit(session, source, self.recipe.max_epochs)
        outcome.state = {}
        return outcome


def layers(params: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return a member's matrices and biases in turn, with the features' scales folded in."""
    gate, first, *rest = params
    return [gate[:, None] * first, *[np.array(param) for param in rest]]


def fit_members(plan: Plan, n_jobs: int | None) -> tuple[list[loop.Outcome], BaseException | None]:
    """Return the outcomes of the members, and the error that cut training short, if one did.

    After Ctrl-C they are those that got anywhere, or else one that predicts the average.
    """
    joblib_backend, configured = get_active_backend(prefer="threads")
    n_jobs = configured if n_jobs is None else n_jobs
    outcomes: list[loop.Outcome] = []
    # This compiles the loop, here where Ctrl-C can reach it.
    untrained = loop.Outcome(plan.session(0).start)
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
    stop, pool, futures = cancellation.Flag(), ThreadPoolExecutor(threads), []
    try:
        for member in range(len(plan.seeds)):
            futures.append(pool.submit(plan.fit, member, stop))
        # A wait without a limit is deaf to a signal that another thread receives.
        while wait(futures, 0.05).not_done:
            pass
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
        outcomes += [f.result() for f in futures if not f.cancelled() and not f.exception()]
    for future in futures:
        future.result()
