"""A ``TableEncoder``'s reading of raw columns, from one input each to its matrix of codes."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from theano_wrapper.estimators.tabular import columns, spelling
from theano_wrapper.estimators.tabular.encoder import TableEncoder
from theano_wrapper.estimators.tabular.features import Code
from theano_wrapper.estimators.tabular.frames import Cells
from theano_wrapper.export.elementwise import floor, modulo
from theano_wrapper.export.proto import unique
from theano_wrapper.export.values import TEXT, Value, apply, constant, placeholder, shape, where

_DOCS = {
    "category": "Text. An empty string is a gap.",
    "date": "Seconds since 1970-01-01 UTC. NaN is a gap.",
    "number": "A number. NaN is a gap.",
    "ignored": "Not used: any number, or NaN.",
}
_SPACE = r"[\s\pZ\x0b\x1c-\x1f\x{85}]"
_EDGE = rf"(?:{_SPACE}|[\x00\x{{200b}}\x{{feff}}])*"
# A runtime limits the size of a regular expression. Longer levels match only as they were seen.
_LONGEST_LEVEL, _LONGEST_PATTERN = 500, 20_000


def table_inputs(encoder: TableEncoder, dtype: str) -> list[Value]:
    """Return an input of shape (rows, 1) for each column. Dates are always float64."""
    inputs, taken = [], {column["name"] for column in encoder.columns_}
    names: set[str] = set()
    for j, column in enumerate(encoder.columns_):
        name, kind = column["name"], column["kind"]
        if not name or name in names:
            name = unique(name or f"x{j}", taken)
        names.add(name)
        held = {"category": TEXT, "date": "float64"}.get(kind, dtype)
        inputs.append(placeholder(name, held, 1, _DOCS[kind]))
    return inputs


def table_feed(encoder: TableEncoder, X: Any, dtype: str) -> dict[str, np.ndarray]:
    """Return the array for each of ``table_inputs``, from any table that the encoder can read."""
    feed, table = {}, encoder._read(X, type(encoder).__name__)
    inputs = table_inputs(encoder, dtype)
    for x, column, cells in zip(inputs, encoder.columns_, table.columns, strict=True):
        if column["kind"] == "category":
            cells = columns._as_text(cells)
            values = np.array(list(map(columns._spelt, cells.distinct)), object)[cells.values]
        elif column["kind"] == "ignored":
            values = np.full(table.shape[0], np.nan)
        else:
            values = columns.read(column, cells)
        feed[x.attributes["name"]] = values.astype(x.dtype)[:, None]
    return feed


def table_codes(encoder: TableEncoder, inputs: list[Value]) -> Value:
    """Return what ``encoder.codes`` does."""
    values = [
        _level_numbers(column, x) if column["kind"] == "category" else x.cast("float64")
        for column, x in zip(encoder.columns_, inputs, strict=True)
    ]
    codes = []
    for code in map(Code._make, zip(*[encoder.coding_[f] for f in Code._fields], strict=True)):
        value = values[code.column]
        if code.column < 0:
            value = apply("Expand", constant(0.0), shape(inputs[0]))
        if code.period:
            value = modulo(floor(value / code.unit), constant(code.period))
        codes.append(value)
    centre, scale = encoder.coding_["centre"], encoder.coding_["scale"]
    return ((apply("Concat", *codes, axis=1) - centre) / scale).cast("float32")


def _spellings(levels: Mapping[str, int]) -> Iterator[str]:
    """List the texts whose meaning is known, apart from changes of spacing and case."""
    yield from (*levels, *sorted(spelling._GAPS), *spelling._TRUTHS)
    for key in levels:
        if re.fullmatch(r"-?\d{1,10} s", key):
            moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=int(key[:-2]))
            yield from (f"{moment:%Y-%m-%d{time}}" for time in ("", " %H:%M:%S", "T%H:%M:%S"))


def _read(column: columns.Column, texts: list[str]) -> dict[str, float]:
    """Ask the encoder what each text means, so that its rules are not repeated here."""
    cells = Cells(column["name"], "text", np.arange(len(texts)), list(texts))
    return dict(zip(texts, columns.read(column, cells).tolist(), strict=True))


def _level_numbers(column: columns.Column, text: Value) -> Value:
    """Return each cell's level, or 0 if it is unknown, or NaN for a gap."""
    known = _read(column, list(_spellings(column["levels"])))
    short = [item for item in known if len(item) <= _LONGEST_LEVEL]
    tidied = _read(column, [spelling.tidy(item) for item in short])
    folded = _read(column, [spelling.fold(item) for item in short])
    loose, strict = {}, {}
    for item, number in tidied.items():
        usual = folded[spelling.fold(item)]
        loose[f"(?i:{_pattern(item)})"] = loose[f"(?i:{_pattern(spelling.fold(item))})"] = usual
        if number > 0 and number != usual:
            strict[_pattern(item)] = number

    exact = apply(
        "LabelEncoder",
        text,
        dtype="float32",
        keys_strings=list(known),
        values_floats=list(known.values()),
        default_float=-1.0,
    )
    # Only the cells that are spelt in a new way need the slower search.
    missed = apply("Reshape", exact < 0, constant([-1]))
    rest = apply("Compress", text, missed, axis=0)
    numbers = _search(rest, loose)
    if strict:
        cased = _search(rest, strict)
        numbers = where(cased > 0, cased, numbers)
    rows = apply("Transpose", apply("NonZero", missed, dtype="int64"))
    return apply("ScatterElements", exact, rows, numbers, axis=0).cast("float64")


def _pattern(text: str) -> str:
    """Return a regular expression, in RE2's syntax, for the ways to write a tidy text."""
    number = re.fullmatch(r"(-?)([0-9]+)(\.[0-9]+)?", text)
    if number and spelling.level_key(text) == text:
        fraction = rf"\{number[3]}0*" if number[3] else r"(?:\.0*)?"
        return rf"\+?{number[1]}0*{number[2]}{fraction}"
    return "".join(map(_letter, text))


def _letter(char: str) -> str:
    if char == " ":
        return _SPACE + "+"
    if char.isascii() and char.isalnum():
        return char
    forms = [char, *{"'": "\u2019", "-": "\u2013\u2212"}.get(char, "")]
    forms.append(unicodedata.normalize("NFD", char))
    escaped = ["".join(rf"\x{{{ord(part):x}}}" for part in form) for form in dict.fromkeys(forms)]
    return f"(?:{'|'.join(escaped)})"


def _search(text: Value, numbers: Mapping[str, float]) -> Value:
    """Return the number of the pattern that each cell matches, found one binary digit at a time."""
    levels = {pattern: int(number) for pattern, number in numbers.items() if number > 0}
    found = apply("Expand", constant(0, "float32"), shape(text))
    for bit in range(max(levels.values(), default=0).bit_length()):
        if patterns := [pattern for pattern, number in levels.items() if number >> bit & 1]:
            found = where(_matches(text, patterns), found + 2**bit, found)
    gaps = [pattern for pattern, number in numbers.items() if math.isnan(number)]
    return where(_matches(text, gaps), math.nan, found) if gaps else found


def _matches(text: Value, patterns: list[str]) -> Value:
    either = "|".join(patterns)
    if len(either) > _LONGEST_PATTERN and len(patterns) > 1:
        half = len(patterns) // 2
        return apply("Or", _matches(text, patterns[:half]), _matches(text, patterns[half:]))
    return apply("RegexFullMatch", text, dtype="bool", pattern=f"{_EDGE}(?:{either}){_EDGE}")
