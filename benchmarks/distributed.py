"""Two one-thread workers against one on a large job, and the bytes that a round sends."""

import argparse
import warnings

import cloudpickle
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from sklearn.exceptions import ConvergenceWarning

from benchmarks.timing import header, race, row
from theano_wrapper import MLPClassifier, distributed
from theano_wrapper.distributed.rounds import Shards

JOBS = {"adam": {"batch_size": 4096, "max_iter": 8}, "lbfgs": {"max_iter": 4}}


def cluster(n_workers: int) -> LocalCluster:
    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=local,
    )


def fit(client: Client, solver: str, n_rows: int) -> MLPClassifier:
    X = da.random.default_rng(0).random((n_rows, 64), np.float32, chunks=(n_rows // 4, -1))
    model = MLPClassifier((512, 512), solver=solver, random_state=0, **JOBS[solver])
    return distributed.fit(model, X, X[:, :10].argmax(axis=1), client)


def show_bytes(client: Client) -> None:
    """Print the pickled size of a worker's message and of its reply."""
    run, sizes = Shards._run, []

    def measured(shards: Shards, functions: list) -> list:
        results = run(shards, functions)
        sizes[:] = [len(cloudpickle.dumps(each[0])) for each in (functions, results)]
        return results

    header("Solver", "Parameters, bytes", "To a worker", "From a worker")
    Shards._run = measured
    try:
        for solver in JOBS:
            model = fit(client, solver, 8192)
            row([solver, sum(p.nbytes for p in (*model.coefs_, *model.intercepts_)), *sizes])
    finally:
        Shards._run = run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2**18)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    with cluster(1) as small, cluster(2) as large, Client(small) as one, Client(large) as two:
        show_bytes(two)
        header("Solver", "One worker, s", "Two workers, s", "Ratio")
        for solver in JOBS if options.rounds else ():
            fits = {
                name: lambda client=client, solver=solver: fit(client, solver, options.rows)
                for name, client in {"one": one, "two": two}.items()
            }
            first, second = race(fits, options.rounds).values()
            row([solver, f"{first:.1f}", f"{second:.1f}", f"{first / second:.2f}x"])


if __name__ == "__main__":
    main()
