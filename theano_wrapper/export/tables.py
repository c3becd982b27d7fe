"""A ``TableEncoder``'s reading of raw columns, from one input each to its matrix of codes."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import takewhile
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
_NUMBER = re.compile(r"(-?)([0-9]+)(\.[0-9]+)?")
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
            cells = columns.as_text(cells)
            values = np.array(list(map(columns.spelt, cells.distinct)), object)[cells.values]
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
    codes, effects = [], {effect["code"]: effect for effect in encoder.effects_}
    rows = zip(*[encoder.coding_[name] for name in Code._fields], strict=True)
    for i, code in enumerate(map(Code._make, rows)):
        value = _look_up(effects[i], values[code.column]) if i in effects else values[code.column]
        if code.column < 0:
            value = apply("Expand", constant(0.0), shape(inputs[0]))
        if code.period:
            value = modulo(floor(value / code.unit), constant(code.period))
        codes.append(value)
    centre, scale = encoder.coding_["centre"], encoder.coding_["scale"]
    return ((apply("Concat", *codes, axis=1) - centre) / scale).cast("float32")


def _look_up(effect: Mapping[str, Any], value: Value) -> Value:
    """Return the effect of each whole number among the keys, and 0 for any other value."""
    whole = value.cast("int64")
    table = {"keys_int64s": effect["keys"].tolist(), "values_floats": effect["values"].tolist()}
    found = apply("LabelEncoder", whole, dtype="float32", default_float=0.0, **table)
    # Casting NaN or a huge number could give any integer, so the cast is checked.
    return where(whole.cast("float64").equals(value), found, 0).cast("float64")


def _spellings(levels: Mapping[str, int]) -> Iterator[str]:
    """List the texts whose meaning is known, apart from changes of spacing and case."""
    yield from (*levels, *sorted(spelling.GAPS), *spelling.TRUTHS)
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
        for form in (item.lower() if item.isascii() else item, spelling.fold(item)):
            loose[form] = usual
        if number > 0 and number != usual:
            strict[item] = number

    exact = apply(
        "LabelEncoder",
        text,
        dtype="float32",
        keys_strings=list(known),
        values_floats=list(known.values()),
        default_float=-1.0,
    )

    def search(rest: Value) -> Value:
        numbers = _search(rest, loose, "(?i)")
        if not strict:
            return numbers
        cased = _search(rest, strict, "")
        return where(cased > 0, cased, numbers)

    # Only the cells that are spelt in a new way need the slower search.
    return _revise(exact, exact < 0, text, search).cast("float64")


def _revise(numbers: Value, chosen: Value, text: Value, read: Callable[[Value], Value]) -> Value:
    """Replace the chosen rows of ``numbers`` by what ``read`` makes of their text alone."""
    chosen = apply("Reshape", chosen, constant([-1]))
    rows = apply("Transpose", apply("NonZero", chosen, dtype="int64"))
    new = read(apply("Compress", text, chosen, axis=0))
    return apply("ScatterElements", numbers, rows, new, axis=0)


def _pattern(text: str) -> str:
    """Return a regular expression, in RE2's syntax, for the ways to write a tidy text."""
    number = _NUMBER.fullmatch(text)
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


def _shared(a: str, b: str) -> int:
    """Count the characters that both texts begin with."""
    return sum(takewhile(bool, map(str.__eq__, a, b)))


def _marks(forms: Iterable[str]) -> dict[str, str]:
    """Return short patterns that tell texts apart, for a cell that is known to spell one of them.

    A long identifier needs only its first few characters. Numbers and text beyond ASCII can begin
    in several ways, so a column with any of those keeps its whole patterns.
    """
    marks = {form: _pattern(form) for form in sorted(forms)}
    if all(form.isascii() and not _NUMBER.fullmatch(form) for form in marks):
        padded = ["", *marks, ""]
        for before, form, after in zip(padded, padded[1:], padded[2:], strict=False):
            length = 1 + max(_shared(form, other) for other in (before, after))
            # A space alone could be one that trails a shorter text.
            length += form[length - 1 : length] == " "
            if length < len(form):
                marks[form] = "".join(map(_letter, form[:length])) + "(?s:.*)"
    return marks


def _search(text: Value, numbers: Mapping[str, float], flags: str) -> Value:
    """Return the number of the tidy text that each cell spells, or 0 if it spells none."""
    levels = {form: int(number) for form, number in numbers.items() if number > 0}
    marks = _marks(levels)

    def zeros(cells: Value) -> Value:
        return apply("Expand", constant(0, "float32"), shape(cells))

    def identify(cells: Value) -> Value:
        """Find the number one binary digit at a time, so that many levels need few searches."""
        found = zeros(cells)
        for bit in range(max(levels.values()).bit_length()):
            if patterns := [marks[form] for form, number in levels.items() if number >> bit & 1]:
                found = where(_matches(cells, patterns, flags), found + 2**bit, found)
        return found

    found = zeros(text)
    if levels:
        found = _revise(found, _matches(text, list(map(_pattern, levels)), flags), text, identify)
    gaps = [_pattern(form) for form, number in numbers.items() if math.isnan(number)]
    return where(_matches(text, gaps, flags), math.nan, found) if gaps else found


def _matches(text: Value, patterns: list[str], flags: str) -> Value:
    # In sorted order, the runtime shares the patterns' common beginnings.
    patterns = sorted(patterns)
    either = "|".join(patterns)
    if len(either) > _LONGEST_PATTERN and len(patterns) > 1:
        half = len(patterns) // 2
        return apply("Or", *[_matches(text, p, flags) for p in (patterns[:half], patterns[half:])])
    return apply("RegexFullMatch", text, dtype="bool", pattern=f"{flags}{_EDGE}(?:{either}){_EDGE}")
