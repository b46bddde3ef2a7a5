"""The rows as series on the periods of their calendar, for the members that need nothing else."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._methods.time.seasons import CALENDAR, find_seasons
from manyfit._model.certain import Closures
from manyfit._model.recent import Recent
from manyfit._model.seasons import Seasons, ratio
from manyfit._model.series import series_groupings, series_of
from manyfit._model.terms.base import Inputs
from manyfit._model.timetable import Timetable
from manyfit._typing import Bools, Floats

LEAST_WIDTH, TURNS = 48, 8  # of a window: in periods, and in turns of the longest season
LONG_WIDTH, LEAST_TURNS = 1200, 3.1  # a season for which that is too long has fewer
WIDTHS = 4  # the history from which trees learn, in windows
UNLIKE = 0.35  # the deviation of the logarithms of the series' means
FURTHER_SEASONS = (24.0, 168.0)  # in periods; or those of the calendar
MONTH = 365.25 / 12
LEAST_LENGTH = 3  # rows, in the median series
MOST_CELLS_A_ROW = 20  # with more, the rows follow no grid


@dataclass(frozen=True)
class Grid:
    inputs: Inputs
    y: Floats
    weight: Floats
    history: Recent
    seasons: Seasons
    width: int  # of the windows that a model keeps
    closures: Closures  # whose rows are left out

    @classmethod
    def of(cls, inputs: Inputs, y: Floats, weight: Floats, closures: Closures) -> Self | None:
        """None if the series are too short, or their times too irregular."""
        assert inputs.time is not None
        groupings = series_groupings(inputs.levels, inputs.time)
        series = series_of(inputs.levels, groupings)
        sizes, timetable = np.bincount(series), Timetable.learn(series, inputs.time)
        period, first = timetable.periods(inputs.time), np.full(len(sizes), np.inf)
        np.minimum.at(first, series, period)
        span = int((period - first[series]).max()) + 1
        if np.median(sizes) < LEAST_LENGTH or span * len(sizes) > MOST_CELLS_A_ROW * len(y):
            return None
        history = Recent.empty(timetable, groupings, span).with_rows(inputs, y, weight)
        if not len(history.last):
            return None
        lengths = _season_lengths(history)
        longest = max(lengths, default=0)
        width = int(max(LEAST_WIDTH, min(TURNS * longest, LONG_WIDTH), LEAST_TURNS * longest))
        seasons = Seasons.learn(lengths, history.values[:, -width:], history.last)
        return cls(
            inputs, y, weight, history.latest(min(span, WIDTHS * width)), seasons, width, closures
        )

    def of_rows(self, rows: Bools) -> Self:
        """With the same calendar and lengths of seasons."""
        inputs, y, weight, old = (
            self.inputs.take(rows),
            self.y[rows],
            self.weight[rows],
            self.history,
        )
        history = Recent.empty(old.timetable, old.groupings, old.width).with_rows(inputs, y, weight)
        seasons = Seasons.learn(
            self.seasons.lengths, history.values[:, -self.width :], history.last
        )
        return replace(self, inputs=inputs, y=y, weight=weight, history=history, seasons=seasons)

    @property
    def recent(self) -> Recent:
        return self.history.latest(self.width)

    @property
    def has_unlike_sizes(self) -> bool:
        means = np.nanmean(self.history.values, axis=1)
        return not self.seasons.shift and means.any() and np.log(means[means > 0]).std() > UNLIKE

    @property
    def overall(self) -> float:
        return float(self.weight @ self.y / (self.weight @ np.exp(self.inputs.offset)))


def _season_lengths(history: Recent) -> tuple[float, ...]:
    """Every series has an equal say, whatever its size."""
    series, column = np.nonzero(~np.isnan(history.values))
    values = ratio(history.values, np.nanstd(history.values, axis=1, keepdims=True))
    timetable = history.timetable
    step = timetable.step * (MONTH / len(timetable.days) if timetable.days else 1)
    time = (history.last[series] + column).astype(float)
    found, _ = find_seasons(series, time, values[series, column], step)
    usual = np.append(np.array(CALENDAR) / step, FURTHER_SEASONS)
    found = found[:1] + [own for own in found[1:] if np.isclose(own, usual, 0.005).any()]
    return tuple(sorted({float(own) for own in found if own < history.width}))
