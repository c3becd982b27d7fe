"""Random graphs with their data, for comparing back ends."""

from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy import sparse

from theano_wrapper.backends import Layout
from theano_wrapper.graph import activations
from theano_wrapper.graph.dropout import Dropout, drop
from theano_wrapper.graph.structure import like, walk

EDGES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 81, 127, 129, 257, 300]
ROW_COUNTS = [1, 2, 3, 5, 7, 13, 16, 17, 31, 33, 50, 101, 255, 256, 257, 301, 515]

# Each keeps moderate values moderate, so that rounding errors stay comparable.
SMOOTH = [
    pt.tanh,
    pt.sigmoid,
    pt.softplus,
    pt.erf,
    pt.sin,
    pt.neg,
    activations.gelu,
    activations.silu,
    activations.elu,
    lambda x: pt.exp(-pt.sqr(x)),
    lambda x: pt.expm1(pt.tanh(x)),
    lambda x: pt.log(1 + x**2),
    lambda x: pt.log1p(pt.sqr(x)),
    lambda x: pt.sqrt(1 + x * x),
    lambda x: (2 + pt.tanh(x)) ** like(x, 1.5),
    lambda x: pt.gammaln(2 + pt.tanh(x)),
    lambda x: pt.log1mexp(pt.tanh(x) - like(x, 1.25)),
    lambda x: x.astype("float64").astype(x.dtype),
]
# These jump, or their gradients do, so they only get operands that are free of rounding error.
KINKED = [
    activations.relu,
    pt.abs,
    pt.sign,
    pt.floor,
    lambda x: pt.maximum(x, 0),
    lambda x: pt.minimum(x, like(x, 0.5)),
    lambda x: pt.clip(x, -1, 1),
    lambda x: pt.switch(x > 0, x, x * 2),
    lambda x: ((x >= 0) & ~pt.isnan(x)).astype(x.dtype) * x,
]


class Term(NamedTuple):
    """A matrix in the graph. A length of None is the row count."""

    x: object
    shape: tuple
    exact: bool = False


class RandomGraph:
    """A graph's ``inputs``, ``outputs`` and ``updates``, and ``values`` to call it on."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype = self.pick(["float32", "float64"])
        self.rows = self.pick(ROW_COUNTS)
        self.csr = rng.random() < 0.12
        self.special = not self.csr and rng.random() < 0.2
        self.inputs, self.values, self.floats = {}, [], []
        self.terms = [self.leaf((None, self.width()), self.csr)]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        for move in rng.choice([*moves, self.grow_dense, self.grow_smooth], rng.integers(1, 8)):
            term = self.terms[-1] if rng.random() < 0.7 else self.pick(self.terms)
            self.terms.append(move(term) or term)

        last = self.terms[-1].x
        self.outputs, self.updates = [last, self.pick(self.terms).x], {}
        exact = self.pick([term for term in self.terms if term.exact]).x
        self.outputs.append(self.pick([exact.argmax(axis=1), exact.min(), (exact > 0).sum(axis=0)]))
        if rng.random() < 0.6:
            self.differentiate(pt.tanh(last).sum(axis=1).mean())
        else:
            del self.outputs[rng.integers(1, 4) :]

    def differentiate(self, cost):
        used = set(walk([cost]))
        wanted = [x for x in self.floats if x in used]
        gradients = pytensor.grad(cost, wanted, disconnected_inputs="ignore")
        self.outputs.append(cost)
        for x, g in zip(wanted, gradients, strict=True):
            if self.inputs[x].has_rows or self.rng.random() < 0.3:
                self.outputs.append(g)
            elif self.rng.random() < 0.5:
                self.updates[x] = x - g
            else:
                # A velocity and a rate, whose updates read each other's old values.
                velocity, rate = self.array(self.inputs[x].shape), self.array(())
                self.updates[x] = x + rate * velocity
                self.updates[velocity] = velocity * rate - g + x
                self.updates[rate] = rate + 1

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def width(self):
        return self.pick(EDGES) if self.rng.random() < 0.7 else int(self.rng.integers(1, 301))

    def concrete(self, shape):
        return tuple(self.rows if size is None else size for size in shape)

    def register(self, value, shape, csr=False):
        static = [1 if size == 1 else None for size in shape]
        x = pt.tensor(f"x{len(self.inputs)}", dtype=value.dtype.name, shape=static)
        self.inputs[x] = Layout(shape, csr)
        self.values.append(sparse.csr_array(value) if csr else value)
        return x

    def array(self, shape, csr=False):
        """Add an input of eighths, whose sums and products are exact."""
        value = np.array(self.rng.integers(-12, 13, self.concrete(shape)) / 8, self.dtype)
        if csr:
            value *= self.rng.random(value.shape) < 0.2
        if self.special and value.size > 20 and self.rng.random() < 0.5:
            value.flat[self.rng.integers(value.size)] = self.pick([np.nan, np.inf, -np.inf])
        x = self.register(value, shape, csr)
        self.floats.append(x)
        return x

    def leaf(self, shape, csr=False):
        return Term(self.array(shape, csr), shape, exact=True)

    def positions(self, length, size):
        dtype = self.pick([np.int32, np.int64])
        values = self.rng.integers(-size, size, self.concrete([length]), dtype)
        return self.register(values, (length,))

    def grow_dense(self, term):
        (rows, k), n = term.shape, self.width()
        W = self.array((k, n)) if self.rng.random() < 0.6 else self.array((n, k)).T
        product = term.x @ W if self.rng.random() < 0.5 else pt.dot(term.x, W)
        exact = term.x.owner is None
        scale = like(W, 2.0 ** -int(np.log2(k) / 2))
        return Term(product * scale + self.array((n,)), (rows, n), exact)

    def grow_gram(self, term):
        other = self.pick([t for t in self.terms if t.shape[0] == term.shape[0]])
        gram = pt.dot(term.x.T, other.x) / term.x.shape[0].astype(self.dtype)
        return Term(pt.tanh(gram), (term.shape[1], other.shape[1]))

    def grow_smooth(self, term):
        return Term(self.pick(SMOOTH)(term.x), term.shape)

    def grow_kinked(self, term):
        return Term(self.pick(KINKED)(term.x), term.shape, True) if term.exact else None

    def grow_binary(self, term):
        rows, k = term.shape
        fitting = [t for t in self.terms if t.shape[0] in (rows, 1) and t.shape[1] in (k, 1)]
        shape = self.pick([(rows, k), (rows, 1), (1, k), (1, 1)])
        other = self.pick(fitting) if self.rng.random() < 0.5 else self.leaf(shape)
        a, b = term.x, pt.specify_shape(other.x, [1 if n == 1 else None for n in other.shape])
        choices = [a + b, b - a, a * pt.tanh(b), a / (1 + b * b)]
        if term.exact and other.exact:
            choices += [pt.maximum(a, b), pt.switch(a < b, a, -b)]
        return Term(self.pick(choices), term.shape)

    def grow_reduce(self, term):
        axis = self.pick([0, 1, None])
        reduction = self.pick([pt.mean, pt.mean, pt.max, pt.min]) if term.exact else pt.mean
        reduced = reduction(term.x, axis=axis, keepdims=True)
        if self.rng.random() < 0.5:
            return Term(term.x - reduced, term.shape)
        return Term(reduced, tuple(1 if axis in (a, None) else term.shape[a] for a in (0, 1)))

    def grow_fill(self, term):
        (rows, k), n = term.shape, self.width()
        source = self.leaf(self.pick([(rows, 1), (1, n), (1, 1)]))
        filled = pt.alloc(source.x, term.x.shape[0], n)
        spread = pt.dot(filled, self.array((n, k))) / n + filled.mean(axis=1, keepdims=True)
        return Term(term.x + spread, term.shape)

    def grow_integers(self, term):
        if self.special or not term.exact:
            return None
        whole = pt.clip(term.x * 8, -99, 99).astype(self.pick(["int8", "int32", "int64"]))
        mixed = self.pick([whole // 3, whole % 5, abs(whole) & 6, pt.maximum(whole, 2) ^ 1])
        return Term(term.x + mixed.astype(self.dtype) / 8, term.shape, True)

    def grow_logic(self, term):
        if not term.exact:
            return None
        flags, labels = term.x > 1, self.positions(*term.shape)
        matched = pt.dot(flags, self.array((term.shape[1],)) > 0)
        picked = flags[pt.arange(term.x.shape[0]), labels]
        chosen = self.pick([matched, picked, flags.any(axis=1), (~flags).all(axis=1)])
        return Term(pt.switch(chosen[:, None], term.x, -term.x), term.shape, True)

    def grow_softmax(self, term):
        if self.special:
            return Term(activations.softmax(term.x), term.shape)
        function = self.pick([pt.special.softmax, pt.special.log_softmax])
        return Term(function(term.x, axis=self.pick([0, 1, 1])), term.shape)

    def grow_pick(self, term):
        labels = self.positions(*term.shape)
        if self.rng.random() < 0.3:
            picked = pt.take_along_axis(term.x, labels[:, None], axis=1)
            return Term(pt.specify_shape(picked, (None, 1)), (term.shape[0], 1), term.exact)
        picked = term.x[pt.arange(term.x.shape[0]), labels]
        return Term(picked[:, None], (term.shape[0], 1), term.exact)

    def grow_slice(self, term):
        rows, k = term.shape
        start = int(self.rng.integers(k))
        stop = int(self.rng.integers(start, k)) + 1
        if self.rng.random() < 0.3:
            return Term(term.x[:, start - k][:, None], (rows, 1), term.exact)
        step = self.pick([1, 1, 2, 3, -1, -2])
        run = slice(start, stop, step) if step > 0 else slice(stop - 1, None, step)
        return Term(term.x[:, run], (rows, len(range(k)[run])), term.exact)

    def grow_running(self, term):
        axis = 1 if term.shape[0] is None else self.pick([0, 1])
        share = pt.tanh(term.x) / term.shape[axis]
        choices = [pt.cumsum(share, axis), share + pt.prod(1 + share / 2, axis, keepdims=True)]
        return Term(self.pick([*choices, pt.cumprod(1 + share / 2, axis)]), term.shape)

    def grow_diagonal(self, term):
        if term.shape[0] is None:
            return None
        offset = int(self.rng.integers(1 - term.shape[0], term.shape[1]))
        length = len(np.diagonal(np.empty(term.shape), offset))
        return Term(pt.diagonal(term.x, offset)[None], (1, length), term.exact)

    def grow_join(self, term):
        other = self.pick([t for t in self.terms if t.shape[0] == term.shape[0]])
        shape = (term.shape[0], term.shape[1] + other.shape[1])
        return Term(pt.concatenate([term.x, other.x], axis=1), shape, term.exact and other.exact)

    def grow_take(self, term):
        n = self.width()
        taken = term.x[:, self.positions(n, term.shape[1])]
        return Term(taken, (term.shape[0], n), term.exact)

    def grow_lookup(self, term):
        size = self.width()
        looked_up = self.array((size, term.shape[1]))[self.positions(term.shape[0], size)]
        return Term(term.x + looked_up, term.shape)

    def grow_dropout(self, term):
        key = self.register(np.array(self.rng.integers(2**32), np.uint32), ())
        return Term(drop(term.x, Dropout(0.5), key), term.shape, term.exact)

    def grow_rearrange(self, term):
        rows, k = term.shape
        if rows is None:
            return Term(pt.tanh(term.x.T).T + pt.dot(term.x, self.array((k,)))[:, None], term.shape)
        flipped = term.x.T if self.rng.random() < 0.6 else term.x.reshape((k, rows))
        return Term(flipped, (k, rows), term.exact)
