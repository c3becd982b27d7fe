"""A trainer's fit on data that is reached a part at a time."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from theano_wrapper.backends import Rows
from theano_wrapper.backends.shuffling import new_shuffler
from theano_wrapper.trainers.data import (
    TRAINING_SHARE,
    check_labels,
    check_reconstructible,
    hide_weightless_labels,
    model_targets,
)
from theano_wrapper.training import summing
from theano_wrapper.training.chunks import BLOCK_VALUES, Chunk, outline
from theano_wrapper.training.inputs import all_or_nothing
from theano_wrapper.training.objective import Objective
from theano_wrapper.training.parts import Parts, Task


class TrainerTask(Task):
    """The ``Task`` of an ``EpochTrainer`` or an ``SGDTrainer``."""

    share = 1 - TRAINING_SHARE
    _mean_weight = 1.0

    def fit(self, data: Parts, valid: Parts | None, classes: Any = None) -> Any:
        trainer = self.model
        with all_or_nothing(trainer):
            self.recipe, random = trainer._recipe(validated=True), trainer._generator()
            trainer._reset()
            classes, shape = trainer._check_classes(classes), data.first(outline)
            validate_data(trainer, shape.columns, skip_check_array=True)
            trainer._target_ndim = 2 if trainer._view.y is None else len(shape.y_shape)
            self.note_weights(data, valid)
            train, valid = data.split(self, random) if valid is None else (data, valid)

            trainer.preprocessor_ = None
            if trainer.preprocessor is not None:
                trainer.preprocessor_ = self._fit_preprocessor(train)
            if classes is None and trainer._view.kind == "classifier":
                census = data.census(self)
                classes = census.labels[census.totals > 0]
            trainer._learn_outputs(data.first(self._width), classes)
            if self.weighted:
                self._mean_weight = train.census(self).weight / train.census(self).rows
            self.note_layout(data)
            self.start, self.shuffler = trainer._params(self.blank), new_shuffler(random)

            batch_size = self._batch_size(data)
            if batch_size is None:
                self.recipe = replace(self.recipe, backend=data.first(self._check_mean))
            feeds = train.feed(self, "y"), valid.feed(self, "y_val")
            session, source = summing.begin(self, *feeds, batch_size, shuffle=True)
            outcome = trainer._run(session, source, trainer.max_iter)
        return trainer._keep(session, outcome, resumed=False)

    def _fit_preprocessor(self, train: Parts) -> Any:
        preprocessor = clone(self.model.preprocessor)
        if isinstance(preprocessor, FrozenEstimator):
            return preprocessor
        supervised = self.model._view.y is not None
        if not get_tags(preprocessor).requires_fit:
            return train.first(lambda chunk: preprocessor.fit(chunk.X))
        if not hasattr(preprocessor, "partial_fit"):
            raise TypeError(
                f"The preprocessor {type(preprocessor).__name__} has no partial_fit, so it cannot "
                "be fitted on data that is read in parts. Fit it on a sample of the rows, and "
                "pass sklearn.frozen.FrozenEstimator(fitted)."
            )
        return train.fold(partial(_teach, supervised), preprocessor)

    def _width(self, chunk: Chunk) -> int:
        return self.features(chunk.X).shape[1]

    def _batch_size(self, data: Parts) -> int | None:
        trainer = self.model
        if trainer._batch_size(1) is None:
            return None
        if trainer.batch_size is None:
            # A hundredth of the rows would make memory grow with the data.
            most = max(100, BLOCK_VALUES // self.blank.arrays[0].shape[1])
            return min(most, trainer._batch_size(data.size or data.census(self).rows))
        size = trainer._batch_size(1)
        return None if data.size and size >= data.size else size

    def _check_mean(self, chunk: Chunk) -> str:
        """Refuse a cost whose parts do not add up, and return the back end that runs it."""
        arrays, count = self.convert(chunk, "y"), min(chunk.size, 30)
        rows, cut = np.arange(3 * count) % count, count // 2 + 1
        batches = [
            self.full_batch(self.start, Rows.all(*[array[part] for array in arrays]))
            for part in (rows, rows, rows[:cut], rows[cut:])
        ]
        whole, again, head, tail = (float(each(self.start)[0]) for each in batches)
        share = cut / len(rows)
        noisy = bool(self.objective.dropout) or whole != again
        if not noisy and abs(share * head + (1 - share) * tail - whole) > 1e-4 * abs(whole) + 1e-7:
            raise ValueError(
                "Full-batch training on data in parts needs a cost that is a mean over the rows, "
                "plus any penalty, and this cost is not. Use mean() in place of sum(), or use "
                "SGDTrainer."
            )
        return batches[0].backend

    def labels(self, chunk: Chunk) -> np.ndarray | None:
        return check_labels(chunk.X, chunk.y) if self.model._view.kind == "classifier" else None

    def features(self, X: Any) -> Any:
        return self.model._features(X, finite=True)

    def arrays(self, X: Any, y: Any, weights: np.ndarray | None, name: str) -> list[Any]:
        view, classes = self.model._view, getattr(self.model, "classes_", None)
        if weights is None:
            return model_targets(view, X, y, classes, name)
        if classes is not None and not weights.any():
            y = np.full(len(weights), classes[0])
        targets = model_targets(view, X, hide_weightless_labels(view, X, y, weights), classes, name)
        return [*targets, (weights / self._mean_weight).astype(self.objective.data[-1].dtype)]

    def rows(self, chunk: Chunk, name: str) -> Rows:
        rows = super().rows(chunk, name)
        if name == "y":
            check_reconstructible(self.model._view, rows)
        return rows

    def permutation(self, n_rows: int, random: Any) -> tuple[np.ndarray, int]:
        return random.permutation(n_rows), int(TRAINING_SHARE * n_rows)

    @cached_property
    def objective(self) -> Objective:
        return self.model._objective(self.weighted)

    def constants(self, share: float = 1.0) -> list[np.ndarray]:
        # A penalty is added to the mean, so averaging the parts counts it once.
        return [constant.get_value(borrow=True) for constant in self.objective.constants]

    def mass(self, rows: Rows) -> float:
        return len(rows.order)


def _teach(supervised: bool, preprocessor: Any, chunk: Chunk) -> Any:
    """Return ``preprocessor`` after the chunk's training rows."""
    rows = np.flatnonzero(chunk.counts())
    if len(rows):
        chunk = chunk.take(rows)
        preprocessor.partial_fit(chunk.X, chunk.y if supervised else None)
    return preprocessor
