"""The ways in which a table spells its time, read and written back."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from manyfit._table.features import CALENDAR
from manyfit._table.frames import make_frame
from manyfit._table.table import as_table
from manyfit._table.times import TimeForm

MONTHS = pd.date_range("2018", periods=30, freq="MS")
QUARTERS = pd.date_range("2018", periods=30, freq="QS")
WEEKS = pd.date_range("2020-11-02", periods=30, freq="W-MON")  # 2020 has a week 53
DAYS = pd.date_range("2019-12-20", periods=30)
HOURS = pd.date_range("2019-12-31 10:00", periods=30, freq="h")
ISO = WEEKS.isocalendar().astype(int).reset_index(drop=True)


def days(dates):
    return np.asarray((dates - pd.Timestamp("1970")) / pd.Timedelta(days=1))


def learn(X, task=None):
    table = as_table(X)
    return TimeForm.learn(table, range(table.n_columns), task)


def read(form, X):
    return form.read(as_table(X), range(len(form.columns)))


SPELLINGS = {
    "dates": (DAYS, {"t": DAYS}),
    "objects": (DAYS, {"t": DAYS.date}),
    "text": (HOURS, {"t": HOURS.astype(str)}),
    "periods": (QUARTERS, {"t": QUARTERS.to_period("Q")}),
    "201801": (MONTHS, {"t": MONTHS.strftime("%Y%m").astype(int)}),
    "201801.0": (MONTHS, {"t": MONTHS.strftime("%Y%m").astype(float)}),
    "20180101": (DAYS, {"t": DAYS.strftime("%Y%m%d").astype(int)}),
    "2018010100": (HOURS, {"t": HOURS.strftime("%Y%m%d%H")}),
    "202053": (WEEKS, {"t": 100 * ISO["year"] + ISO["week"]}),
    "20181": (QUARTERS, {"t": 10 * QUARTERS.year + QUARTERS.quarter}),
    "2018-01": (MONTHS, {"t": MONTHS.strftime("%Y-%m")}),
    "2018Q1": (QUARTERS, {"t": QUARTERS.to_period("Q").astype(str)}),
    "2020-W53": (WEEKS, {"t": WEEKS.strftime("%G-W%V")}),
    "year, week": (WEEKS, {"year": ISO["year"], "week": ISO["week"]}),
    "month, year": (MONTHS, {"a": MONTHS.month, "b": MONTHS.year}),
    "year, name": (MONTHS, {"a": MONTHS.year, "b": MONTHS.strftime("%B")}),
    "year, Q1": (QUARTERS, {"a": QUARTERS.year, "b": "Q" + QUARTERS.quarter.astype(str)}),
    "day, month, year": (DAYS, {"a": DAYS.day, "b": DAYS.month, "c": DAYS.year}),
    "date, hour": (HOURS, {"a": HOURS.normalize(), "b": HOURS.hour}),
    "date, clock": (HOURS, {"a": HOURS.date, "b": HOURS.strftime("%H:%M")}),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelled_date_is_read_and_written_back(name):
    dates, X = SPELLINGS[name][0], pd.DataFrame(SPELLINGS[name][1])
    form = learn(X[:25], np.zeros(25, int))
    assert form.is_date
    np.testing.assert_allclose(read(form, X), days(dates))
    written = make_frame(list(X), list(form.write(days(dates)).values()), "pandas")
    np.testing.assert_allclose(read(form, written), days(dates))
    assert written.astype(str).equals(X.astype(str))


def test_a_name_tells_weeks_from_months():
    form = learn({"year": [2024] * 4, "week": [1, 2, 3, 4]})
    np.testing.assert_array_equal(np.diff(read(form, {"year": [2024] * 2, "week": [4, 20]})), 112)


@pytest.mark.parametrize("start", [0, 1990, 20001, 44000, 300000, 1_700_000_000])
def test_a_counter_stays_a_number(start):
    X = {"t": start + np.arange(4 if start == 20001 else 100)}
    form = learn(X, 0 * X["t"])
    assert not form.is_date
    np.testing.assert_array_equal(form.write(read(form, X))[0], X["t"], strict=True)


BERLIN = pd.date_range("2024-03-29 08:00", periods=5, tz="Europe/Berlin")


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"t": BERLIN}),
        pl.from_pandas(pd.DataFrame({"t": BERLIN})),
        pa.table(pd.DataFrame({"t": BERLIN})),
        {"t": list(BERLIN.to_pydatetime())},
        {"t": list(BERLIN.astype(str))},
    ],
    ids=["pandas", "polars", "pyarrow", "objects", "text"],
)
def test_a_time_with_a_zone_follows_the_local_clock(X):
    form, expected = learn(X), days(BERLIN.tz_localize(None))
    np.testing.assert_allclose(read(form, X), expected)
    for library in ("pandas", "polars", "pyarrow"):
        written = make_frame(["t"], [form.write(expected)[0].tolist()], library)
        np.testing.assert_allclose(read(form, written), expected)
    if form.zone:
        np.testing.assert_allclose(
            read(form, pd.DataFrame({"t": BERLIN.tz_convert("UTC")})), expected
        )


def test_only_the_hour_that_the_clock_skips_does_not_exist():
    hours = pd.date_range("2024-03-01", "2024-11-01", freq="h")
    skipped = hours[~learn(pd.DataFrame({"t": BERLIN})).exist(days(hours))]
    assert skipped.tolist() == [pd.Timestamp("2024-03-31 02:00")]


@pytest.mark.parametrize(("step", "unit"), [(1, None), (1 / 12, None), (7, "D"), (1 / 24, "D")])
@pytest.mark.parametrize("n_tasks", [1, 8])
def test_times_a_little_off_a_grid_are_put_on_it(step, unit, n_tasks):
    task, period = np.divmod(np.arange(40 * n_tasks), 40)
    times = 2000 + step * (period + np.random.default_rng(0).uniform(-0.2, 0.2, len(task)))
    X = {"t": pd.to_datetime(times, unit=unit) if unit else times}
    np.testing.assert_allclose(np.diff(read(learn(X, task), X)[:40]), step)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2018", periods=60, freq="BME"),
        pd.date_range("2018", periods=60, freq="B"),
        np.random.default_rng(0).exponential(size=60).cumsum(),
        np.append(np.arange(0, 118, 2), 117),
    ],
    ids=["months' ends", "business days", "at random", "a last visit"],
)
def test_calendars_and_irregular_times_stay_as_they_are(times):
    assert learn({"t": np.tile(times, 3)}, np.repeat(np.arange(3), 60)).grid is None


@pytest.mark.parametrize(
    ("fitted", "given", "message"),
    [
        ({"t": [1990, 1991]}, {"t": DAYS}, "is a date, but the model was fitted on numbers"),
        ({"t": [1990, 1991]}, {"t": ["2020-01-01"]}, "is a date, but the model was fitted on num"),
        ({"t": DAYS}, {"t": [2021]}, "'2021', which is no date"),
        ({"t": DAYS}, {"t": ["2020-01-01", "2020-02-30"]}, "row 1 has '2020-02-30'"),
        ({"t": DAYS}, {"t": [datetime.date(2020, 1, 1), None]}, "row 1 is empty"),
        (SPELLINGS["201801"][1], {"t": [202013]}, "'202013', which is not a date like '202412'"),
        ({"t": [*SPELLINGS["201801"][1]["t"], 201813]}, None, "row 30 has '201813'"),
        ({"year": [2021] * 53, "week": range(1, 54)}, None, "'2021 53'.*ISO 8601"),
        ({"a": [1, 2], "b": [1, 2]}, None, "do not spell dates"),
    ],
)
def test_a_time_that_cannot_be_meant_is_refused(fitted, given, message):
    with pytest.raises(ValueError, match=message):
        read(learn(fitted), given or fitted)


def test_the_calendar_knows_months_ends_and_leap_years():
    dates = days(pd.to_datetime(["2023-02-28", "2024-02-28", "2023-12-25", "2024-12-25"]))
    np.testing.assert_array_equal(CALENDAR["days left in the month"].of(dates), [0, 1, 6, 6])
    np.testing.assert_array_equal(np.diff(CALENDAR["date in the year"].of(dates))[::2], 0)
