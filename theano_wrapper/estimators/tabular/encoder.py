"""The transformer from a raw table to a matrix of features."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from theano_wrapper.checks import check_count
from theano_wrapper.estimators.tabular.columns import describe, read
from theano_wrapper.estimators.tabular.effects import (
    FEW_VALUES,
    MOST_LEVELS,
    POSING_STRIDE,
    find_effects,
    look_up,
)
from theano_wrapper.estimators.tabular.features import (
    Code,
    Feature,
    count_bins,
    date_parts,
    effect_features,
    gap_features,
    level_features,
    number_features,
)
from theano_wrapper.estimators.tabular.frames import Table, read_table
from theano_wrapper.estimators.tabular.graphs import ENCODING
from theano_wrapper.estimators.tabular.spelling import fold
from theano_wrapper.graph.encoding import FIELDS, GAP
from theano_wrapper.training.inputs import all_or_nothing


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a raw table into bounded float32 features for a neural network.

    A number becomes its robustly scaled and smoothly clipped value, and a ramp from 0 to 1 across
    each quantile bin. A date becomes four such numbers: the time, weekday, season and hour. A
    category becomes a flag for each common level, and a column with gaps gets a flag for them.
    Text that spells numbers or dates is read as such, or refused if it can be read in two ways.

    Parameters
    ----------
    n_bins : int, optional
        The most bins for a number. By default it depends on the table's size.
    max_levels : int, default=64
        The most flags for a category. Rare and new levels raise none.
    categorical : list of names or positions, optional
        Columns to take as categories whatever they look like, such as numeric identifiers.

    Attributes
    ----------
    columns_ : list of dict
        Each column's ``name``, its ``kind`` ("number", "date", "category" or "ignored"), and for a
        category its ``labels`` and ``levels``, the number of each spelling.
    coding_ : dict of arrays of shape (n_codes,)
        How ``codes`` scales the values: ``column``, ``unit``, ``period``, ``centre``, ``scale``.
    encoding_ : dict of arrays of shape (n_features_out,)
        What ``theano_wrapper.graph.encoding.encode`` takes.
    effects_ : list of dict
        Codes that first replace a value among ``keys`` by one of ``values``, and others by 0.
        Only the encoder inside a tabular estimator has any, since they come from the target.
    suffixes_ : list of str
        The end of each feature's name.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features_in_,)
        Present if X was a frame. Later frames are matched by name, and other columns are ignored.

    Examples
    --------
    >>> from theano_wrapper import TableEncoder
    >>> table = [["red", "1.5"], ["Red ", "?"], ["blue", "4"], [None, "2.5"]]
    >>> encoder = TableEncoder().fit(table)
    >>> [column["kind"] for column in encoder.columns_]
    ['category', 'number']
    >>> encoder.transform([["green", 3]]).shape
    (1, 7)
    """

    def __init__(
        self,
        n_bins: int | None = None,
        max_levels: int = 64,
        categorical: Sequence[str | int] | None = None,
    ) -> None:
        self.n_bins = n_bins
        self.max_levels = max_levels
        self.categorical = categorical

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind, scale, bins and levels from X, of shape (rows, columns)."""
        with all_or_nothing(self):
            return self._fit(read_table(X))

    def _fit(self, table: Table) -> Self:
        max_levels, forced = check_count("max_levels", self.max_levels), self._categorical(table)
        self.columns_ = [
            describe(cells, max_levels, j in forced) for j, cells in enumerate(table.columns)
        ]
        self.n_features_in_ = len(self.columns_)
        self.__dict__.pop("feature_names_in_", None)
        if table.named:
            self.feature_names_in_ = np.array([cells.name for cells in table.columns], object)

        self.coding_ = {name: np.array([value])[:0] for name, value in Code(0)._asdict().items()}
        self.encoding_ = {name: np.zeros(0, dtype) for name, dtype in FIELDS.items()}
        self.suffixes_: list[str] = []
        self.effects_: list[dict[str, Any]] = []
        n_bins, plans = self._bins(table.shape[0]), []
        for j, (column, cells) in enumerate(zip(self.columns_, table.columns, strict=True)):
            if column["kind"] == "ignored":
                continue
            values = read(column, cells)
            if column["kind"] == "category":
                code, features = Code(j), level_features(values, column["labels"])
            else:
                code, features = number_features(Code(j), values, n_bins)
            plans.append((code, features + gap_features(values)))
            if column["kind"] == "date":
                plans += [number_features(part, values, n_bins) for part in date_parts(j)]
        # A table with nothing to tell still gets one feature, which is always 0.
        self._extend([plan for plan in plans if plan[1]] or [(Code(-1), [Feature("none", GAP)])])
        return self

    def _fit_effects(
        self, table: Table, codes: np.ndarray, rows: np.ndarray, y: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Add a code for each effect, and turn the table's ``codes`` into those to train on.

        ``rows`` lists the table's rows in random order. ``y`` and ``weights`` follow it.
        """
        added = []
        for j, (column, cells) in enumerate(zip(self.columns_, table.columns, strict=True)):
            category = column["kind"] == "category"
            if column["kind"] == "ignored" or (category and len(column["labels"]) <= FEW_VALUES):
                continue
            if category and len(column["labels"]) == self.max_levels:
                column = describe(cells, MOST_LEVELS, categorical=True)
            values = read(column, cells)[rows]
            if category:
                values[values == 0] = np.nan
            # These rows pose as new values, so the members learn to fall back on other columns.
            posing = rows[j % POSING_STRIDE :: POSING_STRIDE]
            for effect in find_effects(values, not category, y, weights):
                if category:
                    codes[posing, self.coding_["column"].tolist().index(j)] = 0
                self.columns_[j], place = column, len(self.coding_["column"])
                self.effects_.append({"code": place, "keys": effect.keys, "values": effect.values})
                guesses = np.empty(len(rows))
                guesses[rows] = effect.out_of_fold
                guesses[posing] = 0
                code, features = effect_features(Code(j, f"effect{place}"), guesses)
                self._extend([(code, features)])
                added.append(code(guesses))
        return np.column_stack([codes, *added]) if added else codes

    def _categorical(self, table: Table) -> set[int]:
        names = [cells.name for cells in table.columns]
        chosen = [] if self.categorical is None else self.categorical
        if isinstance(chosen, str) or not np.iterable(chosen):
            raise ValueError(f"categorical must be a list of columns, got {chosen!r}.")
        positions = set()
        for item in chosen:
            if str(item) in names:
                positions.add(names.index(str(item)))
            elif isinstance(item, Integral) and type(item) is not bool and 0 <= item < len(names):
                positions.add(int(item))
            else:
                raise ValueError(f"categorical has {item!r}, which is not a column of X.")
        return positions

    def _bins(self, rows: int) -> int:
        if self.n_bins is not None:
            return check_count("n_bins", self.n_bins)
        numbers = sum(column["kind"] in ("number", "date") for column in self.columns_)
        return count_bins(rows, numbers)

    def _extend(self, plans: list[tuple[Code, list[Feature]]]) -> None:
        numbered = enumerate(plans, len(self.coding_["column"]))
        rows = [{"source": i, **f._asdict()} for i, (_, features) in numbered for f in features]
        for name, old in self.coding_.items():
            self.coding_[name] = np.append(old, [getattr(code, name) for code, _ in plans])
        for name, old in self.encoding_.items():
            self.encoding_[name] = np.append(old, np.array([row[name] for row in rows], old.dtype))
        self.suffixes_ += [row["name"] for row in rows]

    def codes(self, X: Any) -> np.ndarray:
        """Return the float32 matrix of shape (rows, n_codes) that the features are made from.

        It holds scaled numbers and the numbers of levels, with NaN for gaps.
        """
        check_is_fitted(self)
        return self._codes(self._read(X, type(self).__name__))

    def _read(self, X: Any, owner: str) -> Table:
        named = hasattr(self, "feature_names_in_")
        table = read_table(X, self._match if named else None)
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if named and not table.named and self.columns_[0]["name"] != "0":
            message = f"X does not have valid feature names, but {owner} was fitted with them."
            warnings.warn(f"{message} Its columns are taken in order.", UserWarning, stacklevel=4)
        return table

    def _match(self, present: list[Any]) -> list[Any]:
        """Return the name in ``present`` of each training column. Case and spaces may differ."""
        exact, names = {str(name): name for name in present}, set(self.feature_names_in_)
        loose: dict[str, list[Any]] = {}
        for text in exact.keys() - names:
            loose.setdefault(fold(text), []).append(exact[text])
        for text in names - exact.keys():
            if len(loose.get(fold(text), ())) == 1:
                exact[text] = loose.pop(fold(text))[0]
        if missing := [name for name in self.feature_names_in_ if name not in exact]:
            raise ValueError(f"X lacks columns that were there in fit: {missing}.")
        return [exact[name] for name in self.feature_names_in_]

    def _codes(self, table: Table) -> np.ndarray:
        rows = zip(*[self.coding_[name].tolist() for name in Code._fields], strict=True)
        matrix = np.zeros((table.shape[0], len(self.coding_["column"])), np.float32)
        effects = {effect["code"]: effect for effect in self.effects_}
        column, values = -1, None
        for i, code in enumerate(map(Code._make, rows)):
            if code.column != column:
                column = code.column
                values = read(self.columns_[column], table.columns[column])
            if values is not None and i in effects:
                matrix[:, i] = code(look_up(effects[i]["keys"], effects[i]["values"], values))
            elif values is not None:
                matrix[:, i] = code(values)
        return matrix

    def transform(self, X: Any) -> np.ndarray:
        """Return the features of X, as a finite float32 array of shape (rows, n_features_out)."""
        codes, fields = self.codes(X), [self.encoding_[name] for name in FIELDS]
        return ENCODING(codes, fields, "auto")[0]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return a name for each feature, such as "age", "age_bin2" or "colour_red"."""
        check_is_fitted(self)
        names = _check_feature_names_in(self, input_features)
        sources = self.encoding_["source"]
        columns, parts = self.coding_["column"][sources], self.coding_["part"][sources]
        pieces = zip(names[columns], parts, self.suffixes_, strict=True)
        return np.array(["_".join(filter(None, piece)) for piece in pieces], object)
