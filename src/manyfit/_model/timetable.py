"""A table's own calendar: the periods that its times follow, and those in which it has no rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._typing import Bools, Floats, Ints

FOLLOWING = 0.9  # the share of the times that must follow a rule
OFF_GRID = 0.12  # of a step, by which a gap may differ from a whole number of them
MOST_DIVISOR = 4  # the usual gap is at most so many steps, as from a Monday to a Thursday
MOST_DAYS_A_MONTH = 3
NUMBERED_CYCLES = (7, 12, 24, 168)  # in steps, where the times are plain numbers
MOST_PERIODS = 20_000  # the latest, in which a cycle is looked for
MONTH_END = 30


@storable("timetable")
@dataclass(frozen=True)
class Timetable:
    """Periods are numbered evenly, closed ones included. Dates are days since 1970."""

    origin: float  # the time of period 0, or its month if there are `days`
    step: float  # in the same unit
    days: tuple[float, ...] = ()  # since a month's start; one past its end means its last day
    roll: str | None = None  # which way such a day moves when it falls on a weekend
    is_open: tuple[bool, ...] = (True,)  # for each period of a cycle, such as a week

    @classmethod
    def learn(cls, series: Ints, time: Floats, is_date: bool = True) -> Self:
        moments, order = np.unique(time), np.lexsort((time, series))
        gaps = np.diff(time[order])[np.diff(series[order]) == 0]
        gaps = gaps[gaps > 0] if gaps.any() else np.diff(moments)
        found = (is_date and cls._by_months(moments)) or cls._by_steps(moments, gaps)
        if found.days:
            cycles = [12 * len(found.days) / found.step]
        else:
            cycles = [1 / found.step, 7 / found.step] if is_date else list(NUMBERED_CYCLES)
        return replace(found, is_open=_opening(np.unique(found.periods(moments)), cycles))

    @classmethod
    def _by_steps(cls, moments: Floats, gaps: Floats) -> Self:
        if not len(gaps):
            return cls(float(moments[-1]), 1.0)
        steps = usual_gap(gaps) / np.arange(1, MOST_DIVISOR + 1)
        fits = [np.mean(np.abs((gaps / step + 0.5) % 1 - 0.5) < OFF_GRID) for step in steps]
        step = steps[np.argmax(np.array(fits) >= FOLLOWING)]
        counts = np.rint(gaps / step)
        step = gaps[counts > 0].sum() / counts.sum()
        if not (moments % 1).any():
            return cls(float(moments[-1]), max(round(step), 1.0))
        phase = np.angle(np.exp(2j * np.pi * (moments - moments[-1]) / step).sum()) / (2 * np.pi)
        return cls(float(moments[-1] + round(phase, 3) * step), float(step))

    @classmethod
    def _by_months(cls, moments: Floats) -> Self | None:
        gaps = np.diff(moments)
        if not len(gaps) or np.median(gaps) < 9 or np.abs(moments).max() > 1e6:
            return None
        month = _months(moments)
        day = moments - _first_day(month)
        is_last = np.floor(moments) == _first_day(month + 1) - 1
        per_month = int(np.median(np.unique(month, return_counts=True)[1]))
        if per_month > MOST_DAYS_A_MONTH:
            return None
        step = int(np.gcd.reduce(np.diff(month))) or 1
        for named in np.where(is_last, MONTH_END + day % 1, day), day:
            days, counts = np.unique(named.round(6), return_counts=True)
            days = np.sort(days[np.argsort(-counts, kind="stable")[:per_month]])
            for roll in None, "following", "preceding":
                rule = cls(float(month[-1]), float(step), tuple(days.tolist()), roll)
                if np.mean(np.abs(rule.times(rule.periods(moments)) - moments) < 1e-5) >= FOLLOWING:
                    return rule
        return None

    def periods(self, time: Floats) -> Ints:
        """The nearest period of each time."""
        if not self.days:
            return np.rint((time - self.origin) / self.step).clip(-1e15, 1e15).astype(int)
        moments, moment = np.unique(time.clip(-1e9, 1e9), return_inverse=True)
        first = (_months(moments) - int(self.origin)) // int(self.step) * len(self.days)
        near = first[:, None] + np.arange(-1, len(self.days) + 1)
        nearest = np.abs(self.times(near) - moments[:, None]).argmin(axis=1)
        return (first + nearest - 1)[moment]

    def times(self, periods: Ints) -> Floats:
        if not self.days:
            return self.origin + self.step * periods
        turn, place = np.divmod(periods, len(self.days))
        month, day = int(self.origin) + int(self.step) * turn, np.array(self.days)[place]
        date = np.minimum(_first_day(month) + day.astype(int), _first_day(month + 1) - 1)
        if self.roll:
            date = np.busday_offset(date.astype("M8[D]"), 0, self.roll).astype(int)  # type: ignore[call-overload]
        return date + day % 1

    def opens(self, periods: Ints) -> Bools:
        return np.array(self.is_open)[periods % len(self.is_open)]

    def following(self, time: float, count: int) -> Floats:
        """The times of the next open periods."""
        first, cycle = self.periods(np.array([time]))[0] + 1, len(self.is_open)
        periods = first + np.arange((count // sum(self.is_open) + 1) * cycle)
        return self.times(periods[self.opens(periods)][:count])


def usual_gap(gaps: Floats) -> float:
    """The mean of the gaps near their median, so that a month is 30.4 days; 0 with none."""
    gaps = np.sort(gaps[gaps > 0])
    if not len(gaps):
        return 0.0
    return float(gaps[np.abs(gaps / gaps[len(gaps) // 2] - 1) < OFF_GRID].mean())


def _months(days: Floats) -> Ints:
    return np.floor(days).astype(int).astype("M8[D]").astype("M8[M]").astype(int)


def _first_day(months: Ints) -> Ints:
    return months.astype("M8[M]").astype("M8[D]").astype(int)


def _opening(periods: Ints, cycles: list[float]) -> tuple[bool, ...]:
    """The cycle that describes most briefly which periods have rows."""
    every = np.arange(max(periods[0], periods[-1] - MOST_PERIODS), periods[-1] + 1)
    has_rows = np.isin(every, periods)

    def length(is_open: Bools) -> float:
        counts = np.bincount(2 * is_open[every % len(is_open)] + has_rows, minlength=4)
        chances = counts / counts.reshape(2, 2).sum(axis=1).repeat(2).clip(min=1)
        changes = np.count_nonzero(is_open != np.roll(is_open, 1))
        return float(changes * np.log(len(is_open)) - counts @ np.log(chances + (counts == 0)))

    patterns = [np.ones(1, bool)]
    for cycle in cycles:
        if 1.5 < cycle <= len(every) / 1.5 and abs(cycle - round(cycle)) < 0.01:
            place = every % round(cycle)
            share = np.bincount(place, has_rows) / np.bincount(place)
            patterns.append(share > share.max() / 3)
    return tuple(min(patterns, key=length).tolist())
