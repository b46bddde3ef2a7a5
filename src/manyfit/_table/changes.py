"""Finding the series that opened late, took a step, or have a season's peak of their own."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from manyfit._model.changes import Change
from manyfit._table.tails import MAD, medians
from manyfit._typing import Bools, Floats, Ints

LEAST_ROWS, LEAST_AFTER = 8, 2  # of a series before a step, and after it
STEP, PEAK = 4.0, 5.0  # the least of each, in deviations of the series from what it usually is
NEAR = 6  # rows on each side, by which a step is measured
RARE = 0.2  # of the tasks; what more of them do is for the members to learn
LEAST_TASKS = 5  # at one time, for their median to be what they share
SEASONS = (4, 7, 12, 24, 52, 365, 168)  # in steps; the last is a week of hours


@dataclass(frozen=True)
class _Series:
    task: int
    time: Floats
    given: Floats  # logarithms if `is_log`
    values: Floats  # less what all series share at each time
    is_log: bool

    def change(self, size: float, start: float, **more: float) -> Change:
        how = {"scale": float(np.exp(size))} if self.is_log else {"shift": size}
        return Change(self.task, start, **how, **more)


def find_changes(y: Floats, task: Ints, time: Floats, features: Floats) -> list[Change]:
    """There are none where a task has several rows at one time, or features explain them."""
    order = np.lexsort((time, task))
    order = order[task[order] >= 0]
    is_same = np.diff(task[order]) == 0
    if not is_same.any() or (np.diff(time[order])[is_same] == 0).any():
        return []
    openings = list(_openings(y[order], task[order], time[order]))
    opened = np.full(task.max() + 1, -np.inf)
    opened[[change.task for change in openings]] = [change.end for change in openings]
    order, is_log = order[time[order] > opened[task[order]]], bool((y >= 0).all())
    if is_log:  # a series that is often 0 has no level to step from
        has_level = np.bincount(task[order], y[order] == 0) <= np.bincount(task[order]) / 20
        order = order[(y[order] > 0) & has_level[task[order]]]
    if len(order) <= LEAST_ROWS:
        return openings
    task, time = task[order], time[order]
    given = np.log(y[order]) if is_log else y[order]
    values = _less_shared(given, task, time)
    gaps = np.diff(np.unique(time))
    step = gaps[np.abs(gaps / np.quantile(gaps, 0.5, method="lower") - 1) < 0.12].mean()
    starts, found = np.searchsorted(task, np.arange(task[-1] + 2)), []
    for number in _suspects(values, task, starts):
        rows = slice(*starts[number : number + 2])
        series = _Series(int(number), time[rows], given[rows], values[rows], is_log)
        beside = features[order[rows]]
        found += list(_step(series, beside)) or list(_peaks(series, beside, step))
    n_tasks = np.count_nonzero(np.diff(starts))
    is_rare = len({change.task for change in found}) <= max(1, RARE * n_tasks)
    return openings + found if is_rare else openings


def _openings(y: Floats, task: Ints, time: Floats) -> Iterator[Change]:
    """Series of zeros that turn at once into ones with none."""
    starts = np.flatnonzero(np.append(True, np.diff(task) != 0))
    sizes, zeros = np.diff(starts, append=len(y)), np.add.reduceat(y == 0, starts)
    is_suspect = (y[starts] == 0) & (zeros > LEAST_AFTER) & (sizes - zeros > LEAST_AFTER)
    for start, first, end in np.array([starts, starts + zeros, starts + sizes]).T[is_suspect]:
        since = y[first:end]
        if since.min() > 0 and 2 * since[:2].max() > np.median(since[:NEAR]) > since[:NEAR].std():
            opened = (time[first - 1] + time[first]) / 2
            yield Change(int(task[start]), -np.inf, opened, scale=0.0)


def _less_shared(values: Floats, task: Ints, time: Floats) -> Floats:
    values = values - medians(values, task, np.bincount(task))[task]
    _, moment, counts = np.unique(time, return_inverse=True, return_counts=True)
    if np.median(counts) >= LEAST_TASKS:
        values = values - medians(values, moment, counts)[moment]
    return values - medians(values, task, np.bincount(task))[task]


def _suspects(values: Floats, task: Ints, starts: Ints) -> Ints:
    """The series with a leap from one row to the next, as a step and a peak both have."""
    leaps, sizes = np.abs(np.diff(values, prepend=0.0)), np.diff(starts)
    leaps[starts[:-1][sizes > 0]] = 0.0
    usual = medians(leaps, task, sizes) / MAD
    return np.unique(task[(leaps > STEP / 2 * usual[task]) & (sizes > LEAST_ROWS)[task]])


def _step(series: _Series, features: Floats) -> Iterator[Change]:
    values, n_rows = series.values, len(series.values)
    before = np.arange(LEAST_ROWS, n_rows - LEAST_AFTER + 1)
    if not len(before):
        return
    gains = np.cumsum(values - values.mean())[before - 1] ** 2 / before / (n_rows - before)
    cut = before[gains.argmax()]
    old, new = values[:cut], values[cut:]
    jump = new.mean() - old.mean()
    spread = np.sqrt((cut * old.var() + len(new) * new.var()) / (n_rows - 2))
    leaps = np.array([new[0] - old[-1], series.given[cut] - series.given[cut - 1]])
    if abs(jump) <= STEP * spread or (leaps / jump).min() < 0.5:
        return
    # Two rows may be a promotion, and must be plainer than six.
    is_sure = abs(jump) > STEP * spread * np.sqrt(NEAR / len(new))
    is_apart = (np.sign(jump) * (new - old.mean())).min() > abs(jump) / 2
    if is_sure and is_apart and not _tell_apart(features, np.arange(n_rows) >= cut):
        size = float(new[:NEAR].mean() - old[-NEAR:].mean())
        start, seen = series.time[cut - 1 : cut + 1].mean(), series.time[cut + LEAST_AFTER - 1]
        yield series.change(size, start, seen=seen)


def _peaks(series: _Series, features: Floats, step: float) -> Iterator[Change]:
    values, time = series.values, series.time
    side = np.sign(values) * (np.abs(values) > PEAK * np.median(np.abs(values)) / MAD)
    side *= side * (series.given - np.median(series.given)) > np.abs(values) / 2
    if np.count_nonzero(side) < LEAST_AFTER or _tell_apart(features, side != 0):
        return
    index = np.rint((time - time[-1]) / step).astype(int)
    for season in SEASONS[: len(SEASONS) - (step >= 1)]:
        place = index % season
        counts = np.bincount(place)
        is_peak = (np.abs(np.bincount(place, side)) == counts) & (counts >= LEAST_AFTER)
        if counts[is_peak].sum() >= 0.8 * np.count_nonzero(side):
            for rows in (place == number for number in np.flatnonzero(is_peak)):
                start = time[rows][-1] - step / 2
                yield series.change(
                    float(values[rows].mean()), start, end=start + step, period=season * step,
                    seen=time[rows][LEAST_AFTER - 1],
                )  # fmt: skip
            return


def _tell_apart(features: Floats, is_changed: Bools) -> bool:
    """Whether some feature leaps between the changed rows and the others."""
    ends = [
        (np.fmin.reduce(x), np.fmax.reduce(x))
        for x in (features[is_changed], features[~is_changed])
    ]
    (low, high), (other_low, other_high) = ends
    return bool(
        (np.maximum(low - other_high, other_low - high) > (other_high - other_low) / 2).any()
    )
