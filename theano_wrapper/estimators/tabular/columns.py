"""Deciding what a column holds, and reading it as one float for each row.

A column is described by a dict of plain values:

``name``
``kind``
    "number", "date" (read as seconds since 1970), "category", or "ignored" if it had no values.
``convention``
    How its text was written, which settles cells that can be read two ways: 0 for a decimal point
    or the month first, 1 for a decimal comma or the day first, and -1 if nothing showed it.
``levels``
    For a category, the number (from 1) of each known spelling; any other level is 0. For a number
    or a date, the words that stood for a gap, each with 0.
``labels``
    For a category, the commonest spelling of each numbered level.
"""

import math
import re
from collections import Counter, defaultdict
from typing import Any, NoReturn

import numpy as np

from theano_wrapper.estimators.tabular.frames import Cells
from theano_wrapper.estimators.tabular.spelling import (
    UNREADABLE,
    fold,
    is_gap,
    level_key,
    read_date,
    read_number,
    tidy,
)

Column = dict[str, Any]

# Text is numbers or dates if this share of its cells is, whatever the other cells say.
_MOSTLY = 0.9
# So it is with more distinct values than this, beside a few words.
_FEW_VALUES, _FEW_WORDS = 6, 3
# Declared categories with more distinct fractions than this are measurements.
_MANY_VALUES = 32
# A column is judged on this many of its distinct cells.
_SAMPLE = 1000
# Short codes that differ only in case, such as Aa and AA, stay apart if each has this many rows.
SHORT_CODE, COMMON_CODE = 2, 10

# A quantity that is not one plain number: a bound, one with a unit, or mixed separators.
_QUANTITY = re.compile(r"[<>~≤≥=]+ ?-?[\d.,]+|-?[\d.,]*\d(\+| ?[^\W\d]{1,5}|[.,]\d+)")
# One number with something around it.
_WRAPPED = re.compile(r"(\D{0,4}?)-?\d+(?:,\d{3})*([.,]\d+)?([^\d.,_@-]\D{0,11}[23]?)?")
_MOST_UNITS = 4
# A year and a clock time in a short text.
_MOMENT = re.compile(r"(?=.*(?<!\d)(19|20)\d\d(?!\d))(?=.*\d:\d\d).{,40}|\d{8}t\d{4,6}z?")
_THREE_PAIRS = re.compile(r"(\d\d)[-/.]\d\d[-/.](\d\d)(?!\d)")
_READERS = {"number": read_number, "date": read_date}
_CONVENTIONS = {"number": "decimal mark or a thousands separator", "date": "day or the month first"}


def describe(cells: Cells, max_levels: int, categorical: bool) -> Column:
    """Return the description of a training column."""
    column: Column = {"name": cells.name, "convention": -1, "levels": {}, "labels": []}
    if cells.form in _READERS and not categorical:
        return {**column, "kind": "ignored" if np.isnan(cells.values).all() else cells.form}
    cells = as_text(cells)
    counts = np.bincount(cells.values, minlength=len(cells.distinct))
    kind = "category" if categorical else _kind(cells, counts)
    if kind == "category":
        column["levels"], column["labels"] = _levels(cells, counts, max_levels)
    elif kind != "ignored":
        if kind == "date":
            _check_year_is_last(cells)
        readings = _readings(cells, kind)
        column["convention"] = _convention(cells, readings, kind, -1)
        words = (cells.distinct[i] for i in np.flatnonzero(np.isnan(readings).all(axis=1)))
        column["levels"] = {fold(word): 0 for word in words if isinstance(word, str)}
    return {**column, "kind": kind}


def read(column: Column, cells: Cells) -> np.ndarray:
    """Return a float64 for each cell: its number, seconds or level's number, or NaN for a gap."""
    kind = column["kind"]
    if kind == "category":
        if cells.form in _READERS and _all_words(column) and not np.isnan(cells.values).all():
            raise ValueError(
                f"Column {cells.name!r} held words such as {column['labels'][0]!r} in fit, but "
                f"now has {cells.form}s."
            )
        cells = as_text(cells)
        numbers = [_level_number(column["levels"], item) for item in cells.distinct]
        return np.array(numbers, np.float64)[cells.values]
    if cells.form in _READERS:
        values = cells.values.astype(np.float64)
        if cells.form != kind and not np.isnan(values).all():
            raise ValueError(
                f"Column {cells.name!r} held {kind}s in fit, but now has {cells.form}s."
            )
    else:
        values = _read_text(column, cells)[cells.values]
    if np.isinf(values).any():
        raise ValueError(f"Column {cells.name!r} contains infinity. Use NaN for a missing value.")
    return values


def _all_words(column: Column) -> bool:
    return bool(column["labels"]) and not any(map(str.isdigit, "".join(column["levels"])))


def as_text(cells: Cells) -> Cells:
    """Return the cells with their distinct numbers or dates spelt out."""
    if cells.form not in _READERS:
        return cells
    distinct, values = np.unique(cells.values, return_inverse=True)
    if cells.form == "date":
        items = distinct.astype("datetime64[s]").astype(str).tolist()
    else:
        # NumPy prints a float32 as it was typed, and a long integer in full.
        items = distinct.astype(str).tolist()
    return Cells(cells.name, "category", values, items)


def spelt(item: str | float) -> str:
    """Return one of ``Cells.distinct`` as text."""
    return item if isinstance(item, str) else repr(item)


def _kind(cells: Cells, counts: np.ndarray) -> str:
    # The sample is chosen by the cells themselves, so that the order of the rows has no say.
    ordered = sorted(zip(map(spelt, cells.distinct), counts.tolist(), strict=True))
    sample: Counter[str] = Counter()
    for text, count in ordered[:: -(-len(ordered) // _SAMPLE)]:
        if not is_gap(text := fold(text)):
            sample[text] += count
    if not sample:
        return "ignored"
    if sample.keys() <= {"yes", "no"}:
        return "category"
    for kind, reader in _READERS.items():
        readable = [text for text in sample if not all(map(math.isnan, reader(text)))]
        share = sum(sample[text] for text in readable) / sample.total()
        words = sample.keys() - readable
        fractions = sum(reader(text)[0] % 1 != 0 for text in readable) if kind == "number" else 0
        if cells.form == "category" and kind == "number" and fractions <= _MANY_VALUES:
            continue
        # Punctuation alone, such as a dash, is how people mark an empty cell.
        if readable and not any(char.isalnum() for word in words for char in word):
            return kind
        few_words = len(words) <= _FEW_WORDS and not any(map(_QUANTITY.fullmatch, words))
        mostly = share >= _MOSTLY and len(readable) > 2 * _FEW_VALUES
        measured = share >= 0.5 and fractions > _FEW_VALUES
        varied = len(readable) > max(_MANY_VALUES, _MOSTLY * len(sample))
        if (few_words and len(readable) > _FEW_VALUES) or mostly or measured or varied:
            return kind
    if cells.form != "category":
        _check_labels(cells.name, list(sample))
    return "category"


def _check_labels(name: str, texts: list[str]) -> None:
    """Refuse many distinct ``texts`` that look like quantities with units, or like moments."""
    many = max(_MANY_VALUES, _MOSTLY * len(texts))
    # A whole number after letters, as in "row 12", is a name.
    wrapped = [
        found
        for found in map(_WRAPPED.fullmatch, texts)
        if found and (found[2] or (found[3] and not any(map(str.isalpha, found[1]))))
    ]
    # So is one before the first letters, as in seat 12A.
    seats = all(not found[2] and found[3] in set("abcdef") for found in wrapped)
    units = {found.group(1, 3) for found in wrapped}
    if len(wrapped) > many and len(units) <= _MOST_UNITS and not seats:
        _refuse(name, wrapped[0][0], "is not a plain number")
    if len(moments := list(filter(_MOMENT.fullmatch, texts))) > many:
        _refuse(name, moments[0], "is not a plain date")


def _check_year_is_last(cells: Cells) -> None:
    """Refuse dates such as 21-03-30 if their last part varies more like a day than their first."""
    dates = [date for item in cells.distinct if (date := _THREE_PAIRS.match(spelt(item).strip()))]
    first, last = ({int(date[part]) for date in dates} for part in (1, 2))
    if len(last) > max(12, len(first)) and max(last) <= 31:
        _refuse(cells.name, dates[0].string, "may have the year first")


def _refuse(name: str, cell: str | float, problem: str) -> NoReturn:
    raise ValueError(
        f"Column {name!r} has the cell {cell!r}, which {problem}. Convert the column first (see "
        "thousands, decimal, na_values and date_format in pandas.read_csv), or, if these are "
        f"labels, fit with categorical=[{name!r}]."
    )


def _readings(cells: Cells, kind: str) -> np.ndarray:
    """Return both readings of each distinct cell, in shape (distinct, 2)."""
    reader, numeric = _READERS[kind], kind == "number"
    return np.array(
        [
            reader(fold(item)) if isinstance(item, str) else (item, item) if numeric else UNREADABLE
            for item in cells.distinct
        ],
        np.float64,
    )


def _convention(cells: Cells, readings: np.ndarray, kind: str, known: int) -> int:
    """Return the convention that the cells show, or else ``known``. Refuse to guess."""
    readable = ~np.isnan(readings)
    only = [np.flatnonzero(readable[:, i] & ~readable[:, 1 - i]) for i in (0, 1)]
    if len(only[0]) and len(only[1]):
        first, second = (cells.distinct[rows[0]] for rows in only)
        _refuse(cells.name, second, f"is not written the same way as {first!r}")
    if len(only[0]) or len(only[1]):
        return int(len(only[1]) > 0)
    if known < 0:
        for i in np.flatnonzero(readable[:, 0] & (readings[:, 0] != readings[:, 1])):
            # With no comma in sight, a point is a decimal point, as it is to Python and pandas.
            if kind == "date" or "," in str(cells.distinct[i]):
                _refuse(cells.name, cells.distinct[i], f"may have a {_CONVENTIONS[kind]}")
    return known


def _read_text(column: Column, cells: Cells) -> np.ndarray:
    kind = column["kind"]
    readings = _readings(cells, kind)
    values = readings[:, max(0, _convention(cells, readings, kind, column["convention"]))]
    unread = np.flatnonzero(np.isnan(values))
    for item in (cells.distinct[i] for i in unread):
        text = fold(spelt(item))
        if is_gap(text) or not any(map(str.isalnum, text)):
            continue
        # A cell such as a12 or #DIV/0! holds no quantity, so it loses nothing as a gap.
        label = kind == "number" and text.isalnum() and not _QUANTITY.fullmatch(text)
        lossy = not label and any(map(str.isdigit, text)) and not text.startswith("#")
        # A stray word is a gap, but nothing else in sight means that this is another column.
        if lossy or (len(unread) == len(values) and text not in column["levels"]):
            _refuse(cells.name, item, f"is not a plain {kind} like those that the column holds")
    return values


def _levels(cells: Cells, counts: np.ndarray, max_levels: int) -> tuple[dict[str, int], list[str]]:
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for item, count in zip(cells.distinct, counts.tolist(), strict=True):
        if not is_gap(text := fold(spelt(item))):
            groups[level_key(text)][spelt(item)] += count
    if all(len(key) <= SHORT_CODE for key in groups):
        _split_by_case(groups)
    # A level that occurs once teaches nothing that carries over, unless the table is tiny.
    least = 2 if len(groups) > _FEW_VALUES else 1
    totals = sorted((-group.total(), key) for key, group in groups.items())
    keys = [key for total, key in totals[:max_levels] if -total >= least]
    levels = {text: number for number, key in enumerate(keys, 1) for text in groups[key]}
    levels.update({key: number for number, key in enumerate(keys, 1)})
    return levels, [tidy(max(sorted(groups[key]), key=groups[key].__getitem__)) for key in keys]


def _split_by_case(groups: dict[str, Counter[str]]) -> None:
    for key, group in list(groups.items()):
        common = [text for text, count in group.items() if count >= COMMON_CODE]
        if key.isalpha() and len({tidy(text) for text in common}) > 1:
            for text in common:
                groups[tidy(text)][text] = group.pop(text)
            if not group:
                del groups[key]


def _level_number(levels: dict[str, int], item: str | float) -> float:
    text = spelt(item)
    if text in levels:
        return levels[text]
    if is_gap(folded := fold(text)):
        return math.nan
    return levels.get(tidy(text)) or levels.get(level_key(folded), 0)
