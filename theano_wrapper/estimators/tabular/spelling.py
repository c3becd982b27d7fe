"""What one cell of text means: a gap, a number, a date or a level.

Numbers and dates are written in two conventions each, so a cell has two readings. Either is NaN
where the cell makes no sense that way.
"""

import calendar
import math
import re
import unicodedata
from datetime import UTC, datetime

Readings = tuple[float, float]
UNREADABLE: Readings = (math.nan, math.nan)

GAPS = {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "#n/a", "#na"}
TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_CURRENCY = r"(?: ?(?:[$€£¥₹]|usd|eur|gbp|chf) ?)?"
_AMOUNT = re.compile(rf"([-+]?){_CURRENCY}([-+]?)([\d.,' ]*?\d[.,]?)(e[-+]?\d+)?{_CURRENCY}( ?%)?")
# With a decimal point, then with a decimal comma. Indian grouping has pairs before the last three.
_DIGITS = [
    re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})(?:[{mark}](\d*))?"
    )
    for mark, group in (".,", ",.")
]
_CLOCK = r"(\d{1,3}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?"
_TIME = re.compile(_CLOCK)
# As pandas writes a duration.
_DURATION = re.compile(rf"(-?\d{{1,9}}) days?(?:,? \+?({_CLOCK}))?")
_OFFSET = re.compile(r"(.*\d:\d\d(?:\.\d+)?(?: ?[ap]m)?) ?(?:utc|gmt)?([-+])(\d\d):?(\d\d)?")
# Other ways to write a date, each with its rewriting. A month stands for its first day.
_DATE_FORMS = [
    (re.compile(pattern), form)
    for pattern, form in {
        r"^([12]\d{3})[-/](\d\d)$": r"\1/\2/1",
        r"^(\d\d|[a-z]{3,9})[-/ ]((?:19|20)\d\d)$": r"\2/\1/1",
        r"^(\d\d?)([a-z]{3})(\d{4})\b": r"\3/\2/\1",
        r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]": r"\1/\2/\3",
    }.items()
]
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/. ]) ?(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?"
    rf"(?:\2|[,.] )(\d{{1,4}})(?:,?[ t]({_CLOCK})(?: ?(?:z|utc|gmt))?)?"
)
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)
}


def tidy(text: str) -> str:
    """Return ``text`` with plain characters, single spaces, and none at either end."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = text.translate({0x2212: "-", 0x2013: "-", 0x2019: "'", 0x200B: None, 0xFEFF: None})
    return " ".join(text.replace("\0", "").split())


def fold(text: str) -> str:
    """Return ``text`` tidied and without letter case, as the functions below take it."""
    return tidy(text).casefold()


def is_gap(text: str) -> bool:
    """Tell whether the cell stands for a missing value."""
    return text in GAPS


def read_number(text: str) -> Readings:
    """Read a number with a decimal point, and with a decimal comma. Times are in seconds."""
    if text in TRUTHS:
        return TRUTHS[text], TRUTHS[text]
    if _TIME.fullmatch(text):
        return _seconds(text), _seconds(text)
    if duration := _DURATION.fullmatch(text):
        seconds = 86400 * int(duration[1]) + _seconds(duration[2])
        return seconds, seconds
    if text in ("inf", "+inf", "-inf", "infinity", "-infinity"):
        return float(text), float(text)
    # Accountants bracket a negative amount or put its sign last. Spreadsheets mark text with '.
    text = f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text.removeprefix("'")
    text = f"-{text[:-1]}" if text.endswith("-") else text
    amount = _AMOUNT.fullmatch(text) if len(text) < 100 else None
    if amount is None or (amount[1] and amount[2]):
        return UNREADABLE

    def value(digits: re.Match[str] | None) -> float:
        if digits is None:
            return math.nan
        whole = "".join(filter(str.isdigit, digits[1]))
        exponent = int((amount[4] or "e0")[1:]) - 2 * bool(amount[5])
        return float(f"{amount[1]}{amount[2]}{whole}.{digits[2] or 0}e{exponent}")

    return value(_DIGITS[0].fullmatch(amount[3])), value(_DIGITS[1].fullmatch(amount[3]))


def _seconds(clock: str | None) -> float:
    if not (time := _TIME.fullmatch(clock or "")):
        return 0.0
    hour = int(time[1]) % 12 + 12 * (time[4] == "pm") if time[4] else int(time[1])
    return 3600 * hour + 60 * int(time[2]) + float(time[3] or 0)


def read_date(text: str) -> Readings:
    """Read a date as seconds since 1970 in UTC, with the month first, and with the day first."""
    if text[4:5] == "-" == text[7:8]:
        try:
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            pass  # It may still be a date with a twelve-hour clock.
        else:
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            return seconds, seconds
    ahead = 0
    if len(text) < 100 and (zoned := _OFFSET.fullmatch(text)):
        text, sign, hours, minutes = zoned.groups("0")
        ahead = 3600 * int(sign + hours) + 60 * int(sign + minutes)
    for pattern, form in _DATE_FORMS:
        text = pattern.sub(form, text)
    date = _DATE.fullmatch(text)
    if date is None:
        return UNREADABLE
    first, second, third = date[1], date[3], date[4]
    if first.isdigit() and len(first) == 4:
        orders = [(first, second, third)] * 2
    elif first in _MONTHS or second in _MONTHS:
        orders = [(third, first, second) if first in _MONTHS else (third, second, first)] * 2
    elif len(third) < 4 and date[2] != "/" and min(len(first), len(second)) < 2:
        return UNREADABLE  # A version or a code, such as 1.2.10.
    else:
        orders = [(third, first, second), (third, second, first)]
    seconds = _seconds(date[5]) - ahead
    return _midnight(*orders[0]) + seconds, _midnight(*orders[1]) + seconds


def _midnight(year: str, month: str, day: str) -> float:
    if len(year) not in (2, 4):
        return math.nan
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    try:
        date = datetime(century + int(year), _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return math.nan
    return calendar.timegm(date.timetuple())


def level_key(text: str) -> str:
    """Return the name of a level, which is the same for 3, 3.0 and "3", or for True and "yes"."""
    if text in TRUTHS:
        return str(int(TRUTHS[text]))
    number = re.fullmatch(r"\+?(-?)0*(\d+?)(?:\.(\d*?)0*)?", text) if len(text) < 100 else None
    if number:
        return number[1] + number[2] + (f".{number[3]}" if number[3] else "")
    if text[:1].isdigit() and not math.isnan(seconds := read_date(text)[0]) and text[4:5] == "-":
        return f"{seconds:.0f} s"
    return text
