"""Tables as people hold them give the features of the clean table, or a message."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from theano_wrapper import TableEncoder
from theano_wrapper.estimators.tabular.spelling import fold, read_date, read_number


def clean_table(rows=40):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "price": random.integers(-400_000, 900_000, rows) / 4,
            "rooms": random.integers(1, 5, rows),
            "town": random.choice(["Ayr", "Ely", "St Ives"], rows),
            "sold": random.random(rows) < 0.4,
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 900, rows), "D"),
        }
    )
    frame.loc[[3, 17], ["price", "town", "day"]] = None
    return frame


CLEAN = clean_table()
CODES = TableEncoder().fit(CLEAN).codes(CLEAN)


def respelt(name, spell, gap=""):
    frame = CLEAN.assign(**{name: [gap if pd.isna(v) else spell(v) for v in CLEAN[name]]})
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)))


def continental(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


VARIANTS = {
    "csv": respelt("rooms", str),
    "nullable": CLEAN.convert_dtypes(),
    "arrow": CLEAN.convert_dtypes(dtype_backend="pyarrow"),
    "objects": CLEAN.astype(object),
    "categories": CLEAN.astype({"town": "category"}),
    "polars": pl.from_pandas(CLEAN),
    "polars dates": pl.from_pandas(CLEAN).cast({"day": pl.Date, "town": pl.Categorical}),
    "polars text": pl.read_csv(CLEAN.to_csv(index=False).encode(), infer_schema=False),
    "time zone": CLEAN.assign(day=CLEAN.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "decimals": CLEAN.assign(price=CLEAN.price.map(Decimal)),
    "question marks": respelt("price", " {} ".format, " ?"),
    "dashes": respelt("price", str, "-"),
    "words": respelt("price", str, "unknown"),
    "thousands": respelt("price", "{:,.2f}".format),
    "decimal comma": respelt("price", continental),
    "spaces": respelt("price", lambda v: f"{v:,.2f}".replace(",", "\N{NO-BREAK SPACE}")),
    "money": respelt("price", lambda v: f"${v:,.2f}" if v > 0 else f"(${-v:,.2f})"),
    "sign last": respelt("price", lambda v: f"EUR {v}" if v > 0 else f"{-v}-", "#DIV/0!"),
    "minus sign": respelt("price", lambda v: str(v).replace("-", "\N{MINUS SIGN}")),
    "per cent": respelt("price", lambda v: f"{100 * v}%"),
    "upper case": respelt("town", lambda v: f" {v.upper()}  ", "N/A "),
    "truth": respelt("sold", lambda v: " TRUE" if v else "false "),
    "month first": respelt("day", "{:%m/%d/%Y}".format),
    "day first": respelt("day", "{:%d.%m.%Y}".format, "?"),
    "month names": respelt("day", "{:%d-%b-%y}".format),
    "offset": respelt("day", lambda v: f"{v - pd.Timedelta('210min'):%a, %d %b %Y %H:%M} -0330"),
    "no separators": respelt("day", "{:%d%b%Y}".format),
    "chinese": respelt("day", lambda v: f"{v.year}年{v.month}月{v.day}日"),
    "durations": respelt("price", lambda v: str(pd.Timedelta(seconds=v))),
    "long dates": respelt("day", "{:%A, %B %d, %Y 12:00 AM}".format),
}


@pytest.mark.parametrize("frame", VARIANTS.values(), ids=VARIANTS)
def test_a_variant_means_the_same_in_fit_and_in_predict(frame):
    assert_array_equal(TableEncoder().fit(frame).codes(frame), CODES)
    assert_array_equal(TableEncoder().fit(CLEAN).codes(frame), CODES)
    assert_array_equal(TableEncoder().fit(frame).codes(CLEAN), CODES)


def test_the_codes_are_scaled_by_median_and_quartiles():
    low, median, high = np.nanquantile(CLEAN.price, [0.25, 0.5, 0.75], method="nearest")
    assert_allclose(CODES[:, 0], (CLEAN.price - median) / (high - low), rtol=1e-6)


def column(*cells):
    return pd.DataFrame({"amount": pd.Series(cells, dtype=object)})


@pytest.mark.parametrize(
    ("cells", "example"),
    [
        (["1,234", "12", "999"], "1,234"),
        (["1.5", "2,5", "3"], "2,5"),
        (["01/02/2024", "03/04/2024"], "01/02/2024"),
        (["13/02/2024", "02/14/2024"], "13/02/2024"),
        ([*map(str, range(50)), "<5"], "<5"),
        ([*map(str, range(50)), "12 kg"], "12 kg"),
        ([*map(str, range(50)), "about 12"], "about 12"),
        ([f"{i}.5" if i % 3 else f"{i}-{i + 1}" for i in range(50)], "0-1"),
        ([f"{i} kg" for i in range(50)], "0 kg"),
        ([*(f"2024-01-{i:02}" for i in range(1, 30)), "2024-02-30"], "2024-02-30"),
        ([*map(str, range(50)), *["<5"] * 20], "<5"),
        ([f"{i} months" for i in range(50)], "0 months"),
        ([f"${i}.5{'kMB'[i % 3]}" for i in range(50)], "0.5k"),
        ([f"{i}.5 km/h" for i in range(50)], "0.5 km/h"),
        ([f"2024-01-01 10:{i:02} EST" for i in range(50)], "10:00 est"),
        ([f"21-03-{i:02}" for i in range(1, 30)], "21-03-01.*year first"),
        ([1.0, np.inf], "infinity"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_column_and_an_example(cells, example):
    with pytest.raises(ValueError, match=f"'amount'.*{example}"):
        TableEncoder().fit(column(*cells))
    assert (
        TableEncoder(categorical=["amount"]).fit(column(*cells)).columns_[0]["kind"] == "category"
    )


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (pd.Categorical(range(100)), "category"),
        ([f"10.0.0.{i}" for i in range(100)], "category"),
        ([f"{i}{'AB'[i % 2]}" for i in range(100)], "category"),
        ([f"{i}:30:00" for i in range(80, 120)], "number"),
        ([f"#{i}" for i in range(100)], "category"),
        ([f"{i}.png" for i in range(100)], "category"),
        ([*map(str, range(100)), *["refused", "unsure", "away", "other"] * 20], "number"),
    ],
)
def test_names_stay_names_and_numbers_numbers(cells, kind):
    assert TableEncoder().fit(pd.DataFrame({"a": cells})).columns_[0]["kind"] == kind


@pytest.mark.parametrize("form", ["%Y-%m", "%m/%Y", "%b-%Y", "%B %Y"])
def test_a_month_is_its_first_day(form):
    months = pd.date_range("2019-11-01", periods=30, freq="MS")
    expected = TableEncoder().fit_transform(column(*months))
    assert_array_equal(TableEncoder().fit_transform(column(*months.strftime(form))), expected)


def test_long_identifiers_stay_apart_beside_gaps():
    cells = [2**60, 2**60 + 1, None]
    for frame in (
        pd.DataFrame({"a": pd.array(cells, "Int64")}),
        pl.DataFrame({"a": cells}),
        pl.DataFrame({"a": cells}, {"a": pl.Int128}),
    ):
        codes = TableEncoder(categorical=["a"]).fit(frame).codes(frame)
        assert_array_equal(codes[:, 0], [1, 2, np.nan])


def test_masked_cells_are_gaps():
    X = np.ma.masked_equal([[1.0], [2.0], [-999.0], [4.0]], -999)
    expected = TableEncoder().fit_transform(X.filled(np.nan))
    assert_array_equal(TableEncoder().fit_transform(X), expected)


def test_the_training_text_settles_a_later_ambiguous_cell():
    for cells, text, value in [
        (["1,000.5", "7", "2.5"], "1,234", 1234),
        (["1000,5", "7", "2,5"], "1,234", 1.234),
        (["13/02/2024", "01/01/2024"], "01/02/2024", datetime.date(2024, 2, 1)),
        (["02/13/2024", "01/01/2024"], "01/02/2024", datetime.date(2024, 1, 2)),
    ]:
        encoder = TableEncoder().fit(column(*cells))
        assert_array_equal(encoder.codes(column(text)), encoder.codes(column(value)))
    with pytest.raises(ValueError, match="'1,234'"):
        TableEncoder().fit(column(1.5, 2000.0)).codes(column("1,234"))


@pytest.mark.parametrize("categorical", [None, ["amount"]])
def test_three_is_three_in_any_dtype(categorical):
    forms = [pd.DataFrame({"amount": v}) for v in ([3, 7], [3.0, 7.0], ["3", "7"], [" 3.0", "07"])]
    for fitted in forms:
        encoder = TableEncoder(categorical=categorical).fit(fitted)
        assert len({encoder.codes(frame).tobytes() for frame in forms}) == 1
        assert len(np.unique(encoder.codes(fitted))) == 2


def test_a_category_of_numbers_and_words_reads_numbers_alone():
    encoder = TableEncoder().fit(column("1", "2", "2", "3+", "3+", "3+"))
    assert encoder.columns_[0]["labels"] == ["3+", "2", "1"]
    assert_array_equal(encoder.codes(pd.DataFrame({"amount": [1, 2, None]}))[:, 0], [3, 2, np.nan])


def test_short_codes_keep_their_case_only_when_each_is_common():
    assert len(TableEncoder().fit(column(*["AA", "Aa", "aa"] * 20)).columns_[0]["labels"]) == 3
    assert TableEncoder().fit(column(*"MF" * 20, "m", "m")).columns_[0]["labels"] == ["M", "F"]


def test_a_column_of_another_kind_is_refused():
    encoder = TableEncoder().fit(CLEAN)
    for name, other in [("price", "town"), ("price", "day"), ("day", "rooms"), ("town", "rooms")]:
        with pytest.raises(ValueError, match=repr(name)):
            encoder.codes(CLEAN.assign(**{name: CLEAN[other]}))


@pytest.mark.parametrize("empty", [None, np.nan, pd.NaT, pd.NA, ""])
def test_a_row_of_gaps_reads_in_any_dtype(empty):
    row = pd.DataFrame({name: [empty] for name in CLEAN})
    assert np.isnan(TableEncoder().fit(CLEAN).codes(row)).all()


def test_columns_are_matched_by_name():
    encoder = TableEncoder().fit(CLEAN)
    shuffled = CLEAN.iloc[:, ::-1].assign(extra=[[1]] * len(CLEAN))
    assert_array_equal(encoder.codes(shuffled), CODES)
    assert_array_equal(encoder.codes(shuffled.rename(columns={"town": " Town"})), CODES)
    with pytest.raises(ValueError, match=r"lacks columns.*'town'"):
        encoder.codes(CLEAN.drop(columns="town"))
    with pytest.warns(UserWarning, match="taken in order"):
        assert_array_equal(encoder.codes(CLEAN.to_numpy()), CODES)
    with pytest.raises(ValueError, match="unique"):
        encoder.fit(CLEAN[["town", "town"]])
    with pytest.raises(ValueError, match="unique"):
        encoder.fit(pd.DataFrame({1: [1], "1": [2]}))
    with pytest.raises(ValueError, match="separator"):
        encoder.fit(pd.read_csv(io.StringIO(CLEAN.to_csv(sep=";"))))
    numbered = CLEAN.set_axis(range(5), axis=1)
    assert_array_equal(TableEncoder().fit(numbered).codes(numbered.iloc[:, ::-1]), CODES)


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.floats(allow_nan=False), st.datetimes(datetime.datetime(1000, 1, 1)))
def test_numbers_and_dates_read_back(number, moment):
    assert read_number(repr(number))[0] == number
    seconds = (moment - datetime.datetime(1970, 1, 1)).total_seconds()
    assert read_date(fold(str(moment))) == (seconds, seconds)
    assert read_date(f"{moment:%d/%m/%Y %H:%M:%S.%f}")[1] == pytest.approx(seconds, abs=1e-3)


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("019.,-+e/: %$(²a?", max_size=10) | st.floats() | st.none(), min_size=1))
def test_any_cells_are_read_or_refused_by_name(cells):
    try:
        codes = TableEncoder().fit(column(*cells)).codes(column(*cells))
    except ValueError as error:
        assert "'amount'" in str(error)
    else:
        assert len(codes) == len(cells)


def test_a_spreadsheets_separator_hint_is_refused():
    frame = pd.read_csv(io.StringIO("sep=,\ntown,area,price\nAyr,40,1\nEly,50,2\n"))
    with pytest.raises(ValueError, match="skiprows=1"):
        TableEncoder().fit(frame)
