"""Time per call of the bob interface, beside plain NumPy and the real bob.learn.mlp.

Run with ``python -m benchmarks.bob``. Everything is float64 on one thread, with tanh layers and
squared error. The real bob needs Python 3.7, so its times are fixed: they are medians of seven on
a two-core AMD EPYC, and its ratios mean something only on that machine.
"""

import statistics
import timeit

import numpy as np
from threadpoolctl import threadpool_limits

from theano_wrapper import bob

CALLS = ("forward, 1 row", "forward, 10,000 rows", "RProp.train", "BackProp.train")
# Microseconds for each call, by shape and batch size.
REAL_BOB = {
    ((4, 5, 3), 30): (0.62, 1_180, 5.9, 5.5),
    ((64, 100, 10), 200): (4.3, 47_200, 2_370, 2_280),
    ((784, 256, 10), 200): (252, 2_580_000, 111_000, 111_000),
}
ROUNDS = 7
SECONDS_A_ROUND = 0.05


class PlainNumPy:
    """The same machine and trainers, as one would write them without a library."""

    def __init__(self, machine):
        self.subtract, self.divide = machine.input_subtract.copy(), machine.input_divide.copy()
        self.layers = [
            (W.copy(), b.copy()) for W, b in zip(machine.weights, machine.biases, strict=True)
        ]
        self.params = [param for layer in self.layers for param in layer]
        self.previous = [np.zeros_like(param) for param in self.params]
        self.deltas = [np.full_like(param, 0.1) for param in self.params]

    def forward(self, X):
        X = (X - self.subtract) / self.divide
        for W, b in self.layers:
            X = np.tanh(X @ W + b)
        return X

    def derivatives(self, X, target):
        flows, found = [X], []
        for W, b in self.layers:
            flows.append(np.tanh(flows[-1] @ W + b))
        error = (flows[-1] - target) * (1 - flows[-1] ** 2)
        for i in reversed(range(len(self.layers))):
            found[:0] = [flows[i].T @ error / len(X), error.sum(axis=0) / len(X)]
            if i:
                error = error @ self.layers[i][0].T * (1 - flows[i] ** 2)
        return found

    def backprop(self, X, target, rate=0.1, momentum=0.0):
        for i, derivative in enumerate(self.derivatives(X, target)):
            step = rate * derivative
            self.params[i] -= (1 - momentum) * step + momentum * self.previous[i]
            self.previous[i] = step

    def rprop(self, X, target):
        for i, derivative in enumerate(self.derivatives(X, target)):
            agreement, delta = derivative * self.previous[i], self.deltas[i]
            flipped = agreement < 0
            delta *= np.where(flipped, 0.5, np.where(agreement > 0, 1.2, 1.0))
            np.clip(delta, 1e-6, 50.0, out=delta)
            self.previous[i] = np.where(flipped, 0.0, derivative)
            self.params[i] -= np.sign(self.previous[i]) * delta


def contenders(shape, batch_size):
    """Yield our form and NumPy's of each call, checked to agree, and the products in NumPy's."""
    random = np.random.default_rng(0)
    machine = bob.Machine(shape)
    machine.randomize(rng=0)
    many, plain = random.normal(size=(10_000, shape[0])), PlainNumPy(machine)
    X, target = many[:batch_size], random.uniform(-0.9, 0.9, (batch_size, shape[-1]))

    def products(rows, backward=False):
        pairs = []
        for i, W in enumerate(machine.weights):
            error = rows @ W
            pairs.append((rows, W))
            if backward:
                pairs += [(rows.T, error), (error, W.T)] if i else [(rows.T, error)]
            rows = error
        return lambda: [a @ b for a, b in pairs]

    for rows in (many[0], many):
        np.testing.assert_allclose(machine(rows), plain.forward(rows), atol=1e-12)
        yield lambda r=rows: machine.forward(r), lambda r=rows: plain.forward(r), products(rows)
    for kind, rule in ((bob.RProp, PlainNumPy.rprop), (bob.BackProp, PlainNumPy.backprop)):
        ours, theirs = bob.Machine(machine), PlainNumPy(machine)
        trainer = kind(batch_size, bob.SquareError(ours.output_activation), ours)
        pair = (
            lambda t=trainer, m=ours: t.train(m, X, target),
            lambda r=rule, m=theirs: r(m, X, target),
        )
        for call in pair * 3:
            call()
        np.testing.assert_allclose(ours.weights[0], theirs.params[0], atol=1e-9)
        yield *pair, products(X, backward=True)


def microseconds(calls):
    """Return the median time of each call, over rounds in which they take turns."""
    counts = [max(1, int(SECONDS_A_ROUND / min(timeit.repeat(c, number=1)))) for c in calls]
    rounds = [
        [timeit.timeit(call, number=n) / n * 1e6 for call, n in zip(calls, counts, strict=True)]
        for _ in range(ROUNDS)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main():
    print(
        "| Shape, batch | Call | Ours, us | NumPy, us | Its products alone, us | bob, us "
        "| NumPy / ours | bob / ours |\n" + "|---" * 8 + "|"
    )
    with threadpool_limits(1):
        for (shape, batch_size), bob_times in REAL_BOB.items():
            cases = zip(CALLS, contenders(shape, batch_size), bob_times, strict=True)
            for name, calls, real in cases:
                ours, plain, blas = microseconds(calls)
                print(
                    f"| {shape}, {batch_size} | {name} | {ours:,.2f} | {plain:,.2f} | {blas:,.2f} "
                    f"| {real:,} | {plain / ours:.2f} | {real / ours:.2f} |",
                    flush=True,
                )
    for (shape, batch_size), bob_times in list(REAL_BOB.items())[1:]:
        cases = list(zip(contenders(shape, batch_size), bob_times, strict=True))[1:]
        ratios = [f"{real / microseconds(calls[:1])[0]:.0f}" for calls, real in cases]
        print(f"\nbob / ours on all cores, for the last three calls on {shape}:", *ratios)


if __name__ == "__main__":
    main()
