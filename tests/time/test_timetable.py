"""The calendar that is found in a table's times, against pandas' own."""

import numpy as np
import pandas as pd
import pytest

from manyfit._model.timetable import Timetable


def days(dates):
    return ((dates - pd.Timestamp("1970")) / pd.Timedelta(days=1)).to_numpy()


def continued(times, count, is_date=True):
    return Timetable.learn(np.zeros(len(times), int), times, is_date).following(times[-1], count)


@pytest.mark.parametrize("has_holes", [False, True])
@pytest.mark.parametrize(
    "frequency",
    ["D", "B", "W-WED", "2W", "MS", "ME", "BMS", "BME", "SMS", "SME", "QS", "QE", "YS", "YE", "h",
     "15min", "bh", pd.offsets.CustomBusinessDay(weekmask="Mon Wed Fri"), pd.DateOffset(months=1)],
    ids=str,
)  # fmt: skip
def test_dates_go_on_as_in_pandas(frequency, has_holes):
    times = days(pd.date_range("1900-01-28", periods=200, freq=frequency))
    past = np.delete(times[:160], [7, 50, 51, 99] if has_holes else [])
    np.testing.assert_allclose(continued(past, 40), times[160:], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "times",
    [np.arange(1950.0, 2050, 5), 2000 + np.arange(60) / 12, 365.0 * np.arange(13),
     np.flatnonzero(np.arange(50) % 7 < 5).astype(float)],
)  # fmt: skip
def test_numbers_go_on(times):
    np.testing.assert_allclose(continued(times[:-10], 10, is_date=False), times[-10:])


def test_random_gaps_close_no_day():
    times = np.flatnonzero(np.random.default_rng(0).random(200) < 0.7).astype(float)
    np.testing.assert_array_equal(continued(times, 14), times[-1] + np.arange(1, 15))


def test_times_a_little_off_the_grid_get_their_own_periods():
    series, period = np.divmod(np.arange(12 * 48), 48)
    time = period + np.random.default_rng(0).uniform(-0.2, 0.2, len(period))
    assert np.ptp(Timetable.learn(series, time, False).periods(time) - period) == 0
