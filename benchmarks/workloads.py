"""The training problems that every library is timed on."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class Workload(NamedTuple):
    """A network and its data. One output means regression."""

    sizes: tuple[int, ...]
    batch: int
    rows: int
    epochs: int
    activation: str = "relu"
    dtype: str = "float32"
    dropout: float = 0.0
    # Stored entries in each row of a sparse X.
    entries: int = 0

    @property
    def regression(self) -> bool:
        return self.sizes[-1] == 1

    @property
    def flops(self) -> int:
        """Operations in the dense matrix products of all the epochs."""
        products = [(3 if i else 2) * m * n for i, (m, n) in enumerate(pairwise(self.sizes))]
        return 2 * sum(products) * self.rows * self.epochs

    def __str__(self) -> str:
        notes = [self.activation, f"batch {self.batch:,}"]
        notes += [f"dropout {self.dropout}"] * bool(self.dropout) + ["sparse"] * bool(self.entries)
        notes += ["float64"] * (self.dtype == "float64")
        return f"{'-'.join(map(str, self.sizes))} {', '.join(notes)}"

    def data(self) -> tuple[Any, np.ndarray]:
        """Return random rows, and targets that a linear teacher gives them."""
        rng, n_in = np.random.default_rng(0), self.sizes[0]
        X = rng.standard_normal((self.rows, self.entries or n_in), self.dtype)
        if self.entries:
            band = n_in // self.entries
            columns = rng.integers(band, size=X.shape) + band * np.arange(self.entries)
            starts = np.arange(0, X.size + 1, self.entries)
            parts = (X.ravel(), columns.ravel().astype("int32"), starts.astype("int32"))
            X = sparse.csr_array(parts, shape=(self.rows, n_in))
        scores = X @ rng.standard_normal((n_in, self.sizes[-1]), self.dtype)
        return X, scores[:, 0] / scores.std() if self.regression else scores.argmax(axis=1)

    def start(self) -> list[np.ndarray]:
        """Return weights and biases for a peer to start from."""
        rng, params = np.random.default_rng(1), []
        for m, n in pairwise(self.sizes):
            limit = np.sqrt(6 / (m + n))
            params += [rng.uniform(-limit, limit, s).astype(self.dtype) for s in ((m, n), n)]
        return params


CORE = [
    Workload((20, 32, 3), 32, 4_000, 30),
    Workload((54, 100, 7), 200, 20_000, 10),
    Workload((54, 100, 7), 200, 20_000, 10, "tanh"),
    Workload((30, 256, 256, 5), 256, 25_600, 4),
    Workload((784, 256, 10), 200, 12_000, 4),
]
VARIED = [
    Workload((37, 71, 43, 11), 50, 10_000, 8),
    Workload((20, 64, 3), 1, 2_000, 3),
    Workload((40, 90, 4), 5_000, 5_000, 60),
    Workload((25, 150, 1), 128, 12_800, 10),
    Workload((64, 128, 1_000), 128, 12_800, 4),
    Workload((13, 12, 12, 12, 12, 12, 12, 2), 64, 12_800, 8),
    Workload((48, 200, 6), 100, 10_000, 8, "gelu"),
    Workload((100, 128, 64, 8), 128, 12_800, 8, dropout=0.2),
    Workload((300, 300, 10), 8, 2_000, 4),
    Workload((512, 1_024, 1_024, 10), 512, 5_120, 3),
    Workload((5_000, 64, 4), 200, 10_000, 5, entries=20),
]
FLOAT64 = [workload._replace(dtype="float64") for workload in CORE]
