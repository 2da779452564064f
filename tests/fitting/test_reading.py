"""Frames as the readers of CSV files give them. Nothing here learns a kernel."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxkern as jk
from jaxkern._fitting.reading import read_rows
from jaxkern._model.model import annotated
from jaxkern.sklearn import KernelRegressor
from tests.truth import close

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = np.arange(40)
DAYS = pd.Timestamp("2022-01-01") + pd.to_timedelta(3 * ROWS, "D")
CLEAN = pd.DataFrame(
    {"area": 900.5 + 7 * ROWS, "day": DAYS, "town": np.resize(["York", "Hull"], 40), "y": ROWS / 2}
)
readers = pytest.mark.parametrize("reader", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"])


def written(reader, frame):
    return reader(io.StringIO(frame.to_csv(index=False)))


def rows_of(frame):
    points, y, _, layout = read_rows(frame[["area", "day", "town"]], frame["y"], None)
    return points, np.asarray(y), layout.encoding


POINTS, Y, ENCODING = rows_of(CLEAN)


@readers
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"area": CLEAN.area.map(" {} ".format)},
        {"day": DAYS.strftime("%Y-%m-%dT%H:%M:%S")},
        {"town": CLEAN.town.mask(ROWS == 4, " York")},
    ],
)
def test_text_is_read_as_if_parsed(reader, change):
    frame = written(reader, CLEAN.assign(**change))
    close(rows_of(frame)[0], POINTS)
    close(ENCODING(frame), POINTS)


@readers
@pytest.mark.parametrize(("cell", "count"), [("?", 1), ("unknown", 2), ("-", 15)])
def test_stray_text_is_a_gap(reader, cell, count):
    frame = written(reader, CLEAN.assign(area=CLEAN.area.astype(object).mask(count > ROWS, cell)))
    with pytest.warns(UserWarning, match=rf"'area' of X is read as numbers.*\({count} in all"):
        points = rows_of(frame)[0]
    close(points, rows_of(CLEAN.assign(area=CLEAN.area.mask(count > ROWS)))[0])


@readers
@pytest.mark.parametrize(
    "spelling", ["{}%", "${}", "{} €", "{},5", "1,{}.50", "1 {}", "({})", "−{}", "1'{}"]
)
def test_ambiguous_numbers_are_refused(reader, spelling):
    frame = written(reader, CLEAN.assign(area=[spelling.format(100 + row) for row in ROWS]))
    with pytest.raises(jk.InputError, match=r"'area' of X looks like numbers.*100.*decimal="):
        rows_of(frame)


@pytest.mark.parametrize(
    "spelling", ["%d/%m/%Y", "%m/%d/%y %H:%M", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y"]
)
def test_ambiguous_dates_are_refused(spelling):
    with pytest.raises(jk.InputError, match=r"'day' of X looks like dates.*to_datetime"):
        rows_of(CLEAN.assign(day=DAYS.strftime(spelling)))


@pytest.mark.parametrize(
    "levels",
    [
        ["< 100 DM", "> 1000 DM"],
        ["1Story", "2Story"],
        ["2", "4", "more"],
        ["10-19", "20-29"],
        ["May", "June"],
        pd.Categorical(["1", "2"]),
        pd.Categorical(["$1", "$2"]),
        pd.Categorical(["a", "A"]),
    ],
)
def test_other_text_is_categories(levels):
    frame = CLEAN.assign(town=pd.Series(levels).iloc[ROWS % len(levels)].array)
    assert rows_of(frame)[2].columns[2].levels == tuple(sorted(levels))


@readers
def test_a_row_of_units_is_left_out(reader):
    units = pd.DataFrame([["m2", "date", "name", "EUR"]], columns=CLEAN.columns)
    frame = written(reader, pd.concat([units, CLEAN.astype(str)]))
    with pytest.warns(UserWarning) as seen:
        points, y, encoding = rows_of(frame)
        labels = read_rows(frame[["area", "day"]], frame["town"], None, has_labels=True)[1]
    assert "left out: 1 in all, from row 0" in str(seen[-1].message)
    assert encoding == ENCODING and list(labels) == list(CLEAN.town)
    close(np.c_[points, y], np.c_[POINTS, Y])


def test_blank_text_is_a_gap():
    blank, gap = (
        CLEAN.assign(**{c: CLEAN[c].astype(str).mask(ROWS == 2, cell) for c in ("area", "town")})
        for cell in (" ", None)
    )
    points, _, encoding = rows_of(gap)
    close(rows_of(blank)[0], points)
    close(encoding(blank), points)


def test_spellings_of_a_category_are_one():
    frame = CLEAN.assign(town=CLEAN.town.mask(ROWS == 0, "york "))
    close(ENCODING(frame), POINTS)
    with pytest.warns(UserWarning, match="differ only in case.*'york'"):
        assert rows_of(frame)[2] == ENCODING


@pytest.mark.parametrize(
    ("change", "told"),
    [({"town": "Ely"}, "'Ely'"), ({"area": None}, "never was"), ({"day": pd.NaT}, "never was")],
)
def test_what_training_did_not_have_is_told_once(change, told):
    with pytest.warns(UserWarning, match=told) as seen:
        ENCODING(CLEAN.assign(**change))
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("column", "told"),
    [
        ([f"a{row}" for row in ROWS], "'town' is text that differs"),
        ([f"{row % 38} kg" for row in ROWS], "38 categories, such as '0 kg'"),
        (None, "'town' is empty"),
        (3, "'town' is constant"),
    ],
)
def test_no_column_is_lost_in_silence(column, told):
    with pytest.warns(UserWarning, match=told):
        rows_of(CLEAN.assign(town=column))


def test_labels_that_disagree_are_told():
    series = pd.Series(Y, DAYS)
    for X, y in [
        (DAYS, series[::-1]),
        (DAYS.to_numpy(), series[::-1]),
        (CLEAN.day, series[::-1]),
        (CLEAN.drop(3), CLEAN.y.drop(30)),
    ]:
        with pytest.warns(UserWarning, match="paired by position"):
            read_rows(X, y, None)
    for X, y in (DAYS, series), (DAYS, CLEAN.y), (CLEAN.day, series):
        read_rows(X, y, None)


def test_later_targets_are_checked_against_their_labels():
    X, y = CLEAN[["area"]], pd.DataFrame({"a": Y, "b": -Y})
    model = annotated(jk.ridge(jk.gaussian(), X, y, 1.0), output_names=("a", "b"))
    for call in model.predictive(X).log_prob, lambda y: model.update(X, y):
        call(y)
        with pytest.warns(UserWarning, match="another order"):
            call(y[::-1])
        with pytest.raises(jk.InputError, match=r"outputs are \['a', 'b'\]"):
            call(y[["b", "a"]])


def test_an_estimator_matches_numbered_columns(rng):
    X = pd.DataFrame(rng.normal(size=(40, 3)))
    regressor = KernelRegressor(jk.linear(), penalty=1.0, learn=False).fit(X, X[0])
    close(regressor.predict(X[[2, 0, 1]]), regressor.predict(X))


def test_weights_of_classes_that_are_shares_count_as_rows():
    counts = lambda weights: read_rows(POINTS, Y > 5, weights, has_labels=True)[2]
    close(counts(np.full(40, 1 / 40)), np.ones(40))
    close(counts(np.full(40, 2.0)), np.full(40, 2.0))


@pytest.mark.parametrize("start", ["2022-03-24", "2022-10-27"])
@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame])
def test_cycles_follow_the_local_clock_and_intervals_do_not(start, form):
    times = pd.date_range(start, periods=150, freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"a": times, "b": times + pd.Timedelta("3h")})
    points, *_, layout = read_rows(form(frame), None, None)
    found = pd.DataFrame(points, columns=layout.labels)
    assert found["sin of a in its day"].groupby(times.hour).nunique().max() == 1
    assert found["b − a"].nunique() == 1
    close(layout.encoding(frame.apply(lambda column: column.dt.tz_convert("UTC"))), points)
    # Only the hour that the clock repeats cannot be found again.
    assert np.sum(~np.isclose(np.diff(layout.encoding.values(points)[:, 0]), 1 / 24)) <= 2
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="follow UTC"):
        read_rows(frame.astype(str), None, None)


def test_another_offset_than_that_of_training_is_told():
    winter = pd.DataFrame({"t": [f"2024-03-{day}T{day - 8:02}:00+01:00" for day in range(10, 30)]})
    encoding = read_rows(winter, np.arange(20.0), None)[3].encoding
    assert "UTC+01:00" in str(encoding)
    with pytest.warns(UserWarning, match=r"is in UTC\+02:00, but its cycles follow UTC\+01:00"):
        encoding(pd.DataFrame({"t": ["2024-04-01T12:00+02:00"]}))


@pytest.mark.parametrize("form", ["CHF {}", "{} zł", "{} EUR"])
def test_a_currency_in_letters_is_ambiguous(form):
    X = pd.DataFrame({"price": [form.format(n % 5) for n in range(20)]})
    with pytest.raises(jk.InputError, match="looks like numbers"):
        read_rows(X, np.arange(20.0), None)
