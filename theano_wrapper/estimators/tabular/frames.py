"""Taking the columns out of a data frame or an array."""

import datetime
import re
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array


class Cells(NamedTuple):
    """One column. ``form`` is "number", "date", "text" or "category".

    Numbers are in ``values``, and so are dates, as seconds since 1970. For the other forms,
    ``values`` holds positions in ``distinct``, whose items are text or floats. NaN is a gap.
    """

    name: str
    form: str
    values: np.ndarray
    distinct: list[str | float]

    def take(self, rows: np.ndarray) -> "Cells":
        """Return the cells in ``rows``, keeping no trace of the others."""
        if self.form in ("number", "date"):
            return self._replace(values=self.values[rows])
        used, values = np.unique(self.values[rows], return_inverse=True)
        return self._replace(values=values, distinct=[self.distinct[i] for i in used])


class Table(NamedTuple):
    """Columns of one length. Unless ``named``, their names are made up from their positions."""

    columns: list[Cells]
    named: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0].values), len(self.columns)

    def take(self, rows: np.ndarray) -> "Table":
        """Return the rows with the distinct numbers ``rows``, in any order."""
        if len(rows) == self.shape[0]:
            return self
        return self._replace(columns=[cells.take(rows) for cells in self.columns])


def read_table(X: Any, wanted: Callable[[list[Any]], list[Any]] | None = None) -> Table:
    """Return the columns of a frame, array or list of rows.

    ``wanted`` maps a frame's column names to those that are to be read.
    """
    if nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        if 0 in frame.shape:
            raise ValueError(f"X needs at least one row and one column, got shape {frame.shape}.")
        if frame.shape[1] == 1 and re.search("[;\t]", str(frame.columns[0])):
            raise ValueError(
                f"X has the one column {frame.columns[0]!r}. Was it read with the wrong separator?"
            )
        if str(frame.columns[0]).startswith("sep="):
            raise ValueError("X has a spreadsheet's 'sep=' line for a header. Use skiprows=1.")
        if len(set(map(str, frame.columns))) < frame.shape[1]:
            raise ValueError(f"X needs column names that are unique as text, got {frame.columns}.")
        names = frame.columns if wanted is None else wanted(frame.columns)
        return Table([_from_series(str(name), frame.get_column(name)) for name in names], True)
    if np.ma.is_masked(X):
        X = X.tolist()  # Masked cells become None.
    if isinstance(X, list | tuple):
        # NumPy would turn the numbers in rows of mixed types into text.
        X = np.array(X, object)
    X = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return Table([_from_array(f"x{j}", X[:, j]) for j in range(X.shape[1])], False)


def _from_series(name: str, series: Any) -> Cells:
    dtype = series.dtype
    if dtype == nw.Datetime and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if (dtype.is_numeric() and dtype != nw.Int128) or dtype == nw.Boolean:
        values = series.to_numpy()
        if values.dtype.kind not in "fiub":
            values = series.cast(nw.Float64).to_numpy()
        # Gaps turn integers into floats, in which long identifiers would run together.
        if not (values.dtype.kind == "f" and dtype.is_integer() and (abs(values) >= 2**53).any()):
            return _from_array(name, values)
    if dtype in (nw.Datetime, nw.Duration):
        return _from_array(name, series.to_numpy())
    cells = _from_objects(name, series.to_list(), series.is_null().to_numpy())
    return cells._replace(form="category") if dtype in (nw.Categorical, nw.Enum) else cells


def _from_array(name: str, values: np.ndarray) -> Cells:
    kind = values.dtype.kind
    if kind in "fiub":
        return Cells(name, "number", values, [])
    if kind in "mM":
        elapsed = values - np.datetime64(0, "s") if kind == "M" else values
        return Cells(
            name, "date" if kind == "M" else "number", elapsed / np.timedelta64(1, "s"), []
        )
    return _from_objects(name, values.tolist(), None)


def _from_objects(name: str, items: list[Any], gaps: np.ndarray | None) -> Cells:
    for row in () if gaps is None else np.flatnonzero(gaps).tolist():
        items[row] = None
    try:
        positions = {item: i for i, item in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise _not_a_cell(name, error) from None
    values = np.fromiter(map(positions.__getitem__, items), np.intp, len(items))
    return Cells(name, "text", values, [_plain(name, item) for item in positions])


def _plain(name: str, item: Any) -> str | float:
    if isinstance(item, str):
        return str(item)
    if item is None:
        return np.nan
    if isinstance(item, datetime.timedelta):
        return item.total_seconds()
    if isinstance(item, int) and abs(item) > 2**53:
        return str(item)  # As floats, long identifiers would run together.
    if isinstance(item, Real | Decimal | np.bool_):
        return float(item)
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    if isinstance(item, complex | tuple | frozenset):
        raise _not_a_cell(name, repr(item))
    return str(item)


def _not_a_cell(name: str, found: object) -> TypeError:
    return TypeError(
        f"Each cell of the X argument must be a string, a date or a real number, but column "
        f"{name!r} holds something else ({found})."
    )
