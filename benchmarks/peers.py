"""Each library's fastest way to train a workload with Adam, shuffling every epoch.

Each function returns a callable that trains from scratch and gives the last epoch's mean loss, or
None if the library cannot run the workload. Peers compile once, outside the timing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import theano_wrapper
from benchmarks.workloads import Workload

Fit = Callable[[], float]


def _estimator(module: Any, w: Workload, X: Any, y: Any, **options: Any) -> Fit:
    kind = module.MLPRegressor if w.regression else module.MLPClassifier
    model = kind(
        hidden_layer_sizes=w.sizes[1:-1],
        activation=w.activation,
        batch_size=w.batch,
        max_iter=w.epochs,
        n_iter_no_change=w.epochs,
        random_state=0,
        **options,
    )
    return lambda: model.fit(X, y).loss_


def ours(w: Workload, X: Any, y: Any, **options: Any) -> Fit:
    return _estimator(theano_wrapper, w, X, y, dropout=w.dropout, **options)


def scikit_learn(w: Workload, X: Any, y: Any, **options: Any) -> Fit | None:
    from sklearn import neural_network

    if w.dropout or w.activation == "gelu":
        return None
    return _estimator(neural_network, w, X, y, **options)


def _arrays(w: Workload, X: Any, y: Any) -> list[np.ndarray]:
    """Sparse rows all have the same length, so a peer can treat them as an embedding lookup."""
    if not w.entries:
        return [X, y]
    return [X.indices.reshape(w.rows, -1), X.data.reshape(w.rows, -1), y]


def pytorch(w: Workload, X: Any, y: Any) -> Fit:
    import torch
    from torch.nn import functional

    activation = getattr(functional, w.activation)

    def fit() -> float:
        data = [torch.from_numpy(array) for array in _arrays(w, X, y)]
        params = [torch.tensor(p, requires_grad=True) for p in w.start()]
        optimiser = torch.optim.Adam(params, fused=True)
        for _ in range(w.epochs):
            losses = []
            for rows in torch.randperm(w.rows).split(w.batch):
                *x, target = (array.index_select(0, rows) for array in data)
                if w.entries:
                    bag = {"mode": "sum", "per_sample_weights": x[1]}
                    z = functional.embedding_bag(x[0], params[0], **bag) + params[1]
                else:
                    z = torch.addmm(params[1], x[0], params[0])
                for W, b in zip(params[2::2], params[3::2], strict=True):
                    h = functional.dropout(activation(z), w.dropout) if w.dropout else activation(z)
                    z = torch.addmm(b, h, W)
                if w.regression:
                    loss = functional.mse_loss(z[:, 0], target) / 2
                else:
                    loss = functional.cross_entropy(z, target)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                losses.append(loss.detach())
        return float(torch.stack(losses).mean())

    return fit


def jax_scan(w: Workload, X: Any, y: Any) -> Fit:
    import jax
    import optax

    optimiser = optax.adam(1e-3)
    exact_gelu = lambda z: jax.nn.gelu(z, approximate=False)  # noqa: E731
    activation = exact_gelu if w.activation == "gelu" else getattr(jax.nn, w.activation)

    def cost(params: list[Any], batch: list[Any], key: Any) -> Any:
        *x, target = batch
        z = (params[0][x[0]] * x[1][..., None]).sum(axis=1) if w.entries else x[0] @ params[0]
        z += params[1]
        for i, (W, b) in enumerate(zip(params[2::2], params[3::2], strict=True)):
            h = activation(z)
            if w.dropout:
                kept = jax.random.bernoulli(jax.random.fold_in(key, i), 1 - w.dropout, h.shape)
                h = h * kept / (1 - w.dropout)
            z = h @ W + b
        if w.regression:
            return optax.l2_loss(z[:, 0], target).mean()
        return optax.softmax_cross_entropy_with_integer_labels(z, target).mean()

    @jax.jit
    def epoch(state: Any, data: list[Any], batches: Any) -> Any:
        def step(state: Any, rows: Any) -> Any:
            params, moments = state
            key = jax.random.key(moments[0].count) if w.dropout else None
            loss, gradients = jax.value_and_grad(cost)(params, [a[rows] for a in data], key)
            changes, moments = optimiser.update(gradients, moments)
            return (optax.apply_updates(params, changes), moments), loss

        state, losses = jax.lax.scan(step, state, batches)
        return state, losses.mean()

    start = jax.jit(lambda params: (params, optimiser.init(params)))

    def fit() -> float:
        rng = np.random.default_rng(0)
        with jax.enable_x64(w.dtype == "float64"):
            data, state = jax.device_put(_arrays(w, X, y)), start(w.start())
            for _ in range(w.epochs):
                state, loss = epoch(state, data, rng.permutation(w.rows).reshape(-1, w.batch))
            return float(loss)

    return fit


def pytensor_numba(w: Workload, X: Any, y: Any) -> Fit | None:
    import pytensor
    import pytensor.tensor as pt

    from theano_wrapper.graph.updates import adam
    from theano_wrapper.layers import DenseStack
    from theano_wrapper.trainers import Solver

    if w.dropout or w.entries:
        return None
    head = ("identity", "squared_error") if w.regression else ("softmax", "log_loss")
    with pytensor.config.change_flags(floatX=w.dtype):
        model, step = DenseStack(w.sizes, w.activation, *head), pytensor.shared(np.float64(1))
        numbers = {**Solver().numbers(), "rate": 1e-3}
        settings = {"step": step, **{k: pt.constant(np.float64(v)) for k, v in numbers.items()}}
        updates = {step: step + 1}
        for p, g in zip(model.params, pytensor.grad(model.cost, model.params), strict=True):
            state = tuple(pytensor.shared(np.zeros_like(p.get_value())) for _ in range(2))
            new_p, new_state = adam(p, g, state, settings)
            updates.update(zip((p, *state), (new_p, *new_state), strict=True))
        train = pytensor.function(
            [model.X, model.y], model.cost, updates=updates, mode="NUMBA", trust_input=True
        )
    target = y[:, None] if w.regression else y

    def fit() -> float:
        rng = np.random.default_rng(0)
        for variable in updates:
            variable.set_value(variable.get_value() * 0 + (variable is step))
        for p, value in zip(model.params, w.start(), strict=True):
            p.set_value(value)
        for _ in range(w.epochs):
            batches = rng.permutation(w.rows).reshape(-1, w.batch)
            losses = [train(X[rows], target[rows]) for rows in batches]
        return float(np.mean(losses))

    return fit


PEERS = {
    "scikit-learn": scikit_learn,
    "PyTorch": pytorch,
    "JAX": jax_scan,
    "PyTensor + Numba": pytensor_numba,
}
