"""Series in their own units: sizes far apart, zeros, closed days and gaps."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from manyfit import ManyfitRegressor, plot
from manyfit._methods.time.seasons import find_seasons
from manyfit._model.certain import Closures
from manyfit._model.recent import Recent
from manyfit._model.seasons import Seasons
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.drift import LATEST, OLDER, History
from manyfit._model.terms.theta import FADING, SLOPE_SHARE, Theta
from manyfit._model.timetable import Timetable

TASK, MONTH = np.divmod(np.arange(16 * 60), 60)
X = pd.DataFrame({"shop": TASK, "t": pd.date_range("2019", periods=60, freq="MS")[MONTH]})
X["open"] = np.random.default_rng(1).random(len(X)) > 0.04
MEAN = np.logspace(1, 5, 16)[TASK] * (1 + 0.3 * np.sin(MONTH * np.pi / 6))
MEAN = np.select([TASK == 0, TASK == 1, (TASK == 9) & (MONTH > 36)], [7.0, 0, 0], MEAN) * X["open"]
Y = MEAN * np.where(TASK, np.random.default_rng(0).lognormal(0, 0.05, len(X)), 1)
PAST, STILL = MONTH < 48, np.isin(TASK, [0, 1, 9]) | ~X["open"]


@pytest.fixture(scope="module")
def model():
    return ManyfitRegressor("shop", time="t", cv=2, n_jobs=1).fit(X[PAST], Y[PAST])


def test_small_and_large_series_are_forecast_and_covered_alike(model):
    for size in TASK < 8, TASK >= 8:
        rows = ~PAST & ~STILL & size
        assert np.mean(np.abs(model.predict(X[rows]) / MEAN[rows] - 1)) < 0.035
        low, high = model.predict_interval(X[rows]).T
        assert np.mean((low < Y[rows]) & (Y[rows] < high)) > 0.8
        assert np.mean((high - low) / MEAN[rows]) < 0.35  # the noise alone needs 0.16


def test_constant_ended_and_closed_rows_are_exact_until_they_move(model):
    rows = ~PAST & STILL
    found = np.column_stack([model.predict(X[rows]), model.predict_interval(X[rows])])
    np.testing.assert_allclose(found, np.tile(Y[rows], (3, 1)).T)
    news = (TASK == 9) & (MONTH >= 48) & (MONTH < 52)
    reopened = model.update(X[news].assign(open=True), [2000.0, 2100, 1900, 2050])
    assert reopened.predict(X[(TASK == 9) & (MONTH == 52)].assign(open=True)) > 500


def test_the_plot_draws_the_history_and_the_forecast(model):
    ax = plot.forecast(model, X, Y, 6, {"open": True}, tasks=[12], ax=Figure().subplots())
    history, later, ahead, _ = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose(np.append(history, later), Y[TASK == 12][12:])
    np.testing.assert_allclose(ahead, model.forecast(6, {"open": True})["prediction"][72:78])
    with pytest.raises(ValueError, match="no task 99"):
        plot.forecast(model, X, Y, 6, {"open": True}, tasks=[99])


def one_series(time):
    time = np.asarray(time, float)
    return Inputs(*np.zeros((2, len(time), 0)), np.zeros((len(time), 1), int), 0 * time, time)


def theta(y, lengths=()):
    empty = Recent.empty(Timetable(0.0, 1.0), [0], len(y))
    recent = empty.with_rows(one_series(range(len(y))), y, np.ones(len(y)))
    seasons = Seasons.learn(lengths, recent.values, recent.last)
    return Theta(recent, seasons, 0.0, Closures(np.empty(0, int), np.empty(0)))


def test_theta_continues_a_season_and_a_part_of_a_line():
    season = np.tile([0.0, 30, 50, 20], 10)
    np.testing.assert_allclose(
        theta(season, (4.0,)).predict(one_series(range(40, 44)))[:, 0], season[:4], atol=1e-4
    )
    found = theta(10 + 2.0 * np.arange(40)).predict(one_series([40]))
    assert found.item() == pytest.approx(88 + 2 * SLOPE_SHARE * FADING, abs=0.01)


def test_theta_is_the_less_sure_the_further_a_walk_goes_and_the_larger_it_is():
    walk, ahead = 100 + np.random.default_rng(0).normal(size=200).cumsum(), one_series([200, 215])
    near, far = theta(walk).variance(ahead)[:, 0]
    assert 0.5 < near < 2 and 10 < far / near <= 16
    np.testing.assert_allclose(theta(10 * walk).variance(ahead)[:, 0], [100 * near, 100 * far])


def test_a_window_is_the_same_however_its_rows_arrive():
    rng = np.random.default_rng(0)
    time, y = np.sort(rng.integers(30, size=60)), rng.normal(size=60)
    found = Recent.empty(Timetable(0.0, 1.0), [0], 10)
    for rows in np.split(np.arange(60), 12):
        found = found.with_rows(one_series(time[rows]), y[rows], np.ones(5))
    means = pd.Series(y).groupby(time).mean().reindex(range(time[-1] - 9, time[-1] + 1))
    np.testing.assert_allclose(found.values[0], means)


def test_the_drift_keeps_a_bounded_history_that_spans_the_past():
    time = np.arange(-50_000.0, 0)
    kept = History(np.zeros(len(time), int), time, np.empty((len(time), 0)), time, time).thinned()
    np.testing.assert_array_equal(kept.time[-LATEST:], time[-LATEST:])
    assert kept.time[0] == time[0] and OLDER / 2 <= len(kept.time) - LATEST <= OLDER + 1


def test_a_sharp_season_is_found_in_two_turns_and_none_in_a_walk():
    task, time = np.divmod(np.arange(12 * 26), 26)
    noise = np.random.default_rng(0).normal(size=(12, 26))
    assert find_seasons(task, 1.0 * time, 20 * (time % 12 == 11) + noise.ravel(), 1.0)[0] == [12]
    assert find_seasons(task, 1.0 * time, noise.cumsum(axis=1).ravel(), 1.0)[0] == []
