"""What a fit minimises, and the symbolic step that minimises it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from theano_wrapper.graph.dropout import Dropout, with_dropout
from theano_wrapper.graph.stability import differentiate, stabilise
from theano_wrapper.graph.structure import Tensor, fingerprint, free_inputs, shared_tensors
from theano_wrapper.graph.updates import Settings, State, Update, clip_by_norm
from theano_wrapper.training.settings import Solver


@dataclass(eq=False)
class Objective:
    """The graphs of one training problem. Making one differentiates and compiles nothing.

    Attributes
    ----------
    data : tensors
        The inputs that have rows, X first.
    params : tensors
        What training changes.
    cost : scalar
        What is differentiated, for one batch.
    losses : vector of shape (rows,), or scalar
        The unpenalised loss, for validation.
    weights : vector of shape (rows,), optional
        The member of ``data`` that weighs ``losses`` and ``scores``.
    scores : vector of shape (rows,), optional
        Values whose mean is the validation score. Higher is better.
    report : scalar, optional
        What to record as the training loss, in place of ``cost``.
    dropout : mapping from a matrix in ``cost`` to its ``Dropout``
    """

    data: Sequence[Tensor]
    params: Sequence[Tensor]
    cost: Tensor
    losses: Tensor
    weights: Tensor | None = None
    scores: Tensor | None = None
    report: Tensor | None = None
    dropout: Mapping[Tensor, Dropout] = field(default_factory=dict)

    def __post_init__(self) -> None:
        missing = free_inputs(self._graphs, [*self.data, *self.params])
        if missing:
            raise ValueError(
                f"The cost depends on {', '.join(map(str, missing))}, which is not this model's "
                "X or y. Was it built from another model?"
            )

    @property
    def recorded(self) -> Tensor:
        """The training loss to record."""
        return self.cost if self.report is None else self.report

    @cached_property
    def _graphs(self) -> list[Tensor]:
        rates = [rate for rate, _ in self.dropout.values() if isinstance(rate, Tensor)]
        optional = [self.weights, self.scores, self.report]
        present = [graph for graph in optional if graph is not None]
        return [self.cost, self.losses, *present, *self.dropout, *rates]

    @cached_property
    def constants(self) -> list[Tensor]:
        """The shared arrays that the graphs read and training leaves alone."""
        return shared_tensors(self._graphs, [*self.data, *self.params])

    @cached_property
    def key(self) -> Hashable:
        """A value that is equal for objectives of the same structure."""
        structure = fingerprint(self._graphs, [*self.data, *self.params, *self.constants])
        noise = [(None if isinstance(r, Tensor) else r, up) for r, up in self.dropout.values()]
        absent = [graph is None for graph in (self.weights, self.scores, self.report)]
        # As a frozenset, the key remembers its hash.
        return frozenset([(structure, len(self.data), len(self.params), *absent, *noise)])

    def differentiate(self, seed: Tensor, step: Tensor) -> list[Tensor]:
        """Return the cost, the loss to record and each parameter's gradient, with dropout on."""
        graphs = [self.cost, self.recorded]
        cost, report = stabilise(with_dropout(graphs, self.dropout, seed, step))
        return [cost, report, *differentiate(cost, self.params)]

    def validation_totals(self) -> dict[str, Tensor]:
        """Return the weighted sum of the rows' losses, their weight, and any sum of scores."""
        weights = self.weights
        weight = self.data[0].shape[0].astype("float64") if weights is None else weights.sum()

        def total(values: Tensor) -> Tensor:
            if values.ndim == 0:
                return values * weight
            return (values if weights is None else values * weights).astype("float64").sum()

        totals = {"valid_loss": total(stabilise([self.losses])[0]), "valid_weight": weight}
        if self.scores is not None:
            totals["valid_score"] = total(self.scores)
        return totals


def descend(
    solver: Solver,
    params: Sequence[Tensor],
    gradients: Sequence[Tensor],
    states: Sequence[State],
    settings: Settings,
) -> list[Update]:
    """Return each parameter's new value and new solver state."""
    gradients = [g.astype(p.dtype) for p, g in zip(params, gradients, strict=True)]
    if solver.clip_norm is not None:
        gradients = clip_by_norm(gradients, settings["clip_norm"])
    return [
        solver.rule.update(p, g, state, settings)
        for p, g, state in zip(params, gradients, states, strict=True)
    ]
