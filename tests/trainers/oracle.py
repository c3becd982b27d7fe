"""Training written out in NumPy, and helpers for comparing models."""

from itertools import count

import numpy as np
from scipy.special import log_softmax, softmax


def values(model):
    return [param.get_value() for param in model.params]


def assert_same(first, second, tolerance=0.0):
    """Compare the parameters of two models, or lists of arrays."""
    first, second = (x if isinstance(x, list) else values(x) for x in (first, second))
    for a, b in zip(first, second, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance)


def log_loss(params, X, y, weights=None):
    losses = -log_softmax(X @ params[0] + params[1], axis=1)[np.arange(len(y)), y]
    return np.average(losses, weights=weights)


def log_loss_gradients(params, X, y, weights=None):
    error = softmax(X @ params[0] + params[1], axis=1) - np.eye(len(params[1]))[y]
    error *= 1 / len(y) if weights is None else (weights / weights.sum())[:, None]
    return [X.T @ error, error.sum(axis=0)]


def descend(X, y, rate, steps, l1=0.0, l2=0.0, weights=None):
    """Return a three-class logistic regression after some steps of plain gradient descent."""
    W, b = np.zeros((X.shape[1], 3)), np.zeros(3)
    for _ in range(steps):
        dW, db = log_loss_gradients([W, b], X, y, weights)
        W, b = W - rate * (dW + l1 * np.sign(W) + 2 * l2 * W), b - rate * db
    return [W, b]


def patient_fit(X, y, seed, batch_size, rate, patience, p_inc, imp_thresh):
    """Split, descend and stop. Return the best parameters, validation losses and update count."""
    random = np.random.RandomState(seed)
    train, valid = np.split(random.permutation(len(X)), [int(0.8 * len(X))])
    params, losses, updates = [np.zeros((X.shape[1], 3)), np.zeros(3)], [], 0
    for epoch in count():
        if batch_size:
            random.shuffle(train)
        size = batch_size or len(train)
        for rows in np.split(train, range(size, len(train), size)):
            gradients = log_loss_gradients(params, X[rows], y[rows])
            params = [p - rate * g for p, g in zip(params, gradients, strict=True)]
            updates += 1
        loss = log_loss(params, X[valid], y[valid])
        if not epoch or loss < imp_thresh * min(losses):
            patience = max(patience, updates * p_inc)
        if not epoch or loss < min(losses):
            best = params
        losses.append(loss)
        if updates >= patience:
            return best, losses, updates
