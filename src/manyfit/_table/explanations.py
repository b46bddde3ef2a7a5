"""Whether something else in a table accounts for far values.

Slips fall on rows at random. Real changes lie together: in a task or a level, at high values of a
feature, in a run of times, or in one season. So put the rows in each such order, and look for
stretches that hold more far rows than chance would put there.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from manyfit._model.matrices import Matrix, Sparse, as_dense, is_sparse
from manyfit._typing import Array, Bools, Floats, Ints

CHANCE = 0.03  # that a grouping or a run seems to explain slips; the features share a third of it
STRETCHES = (2, 3, 4, 6, 8, 12)  # far rows
SEASONS = (4, 7, 12, 24, 52, 168, 364, 365)  # in steps
MOST_FEATURES = 200
UNLIKE = 4.0  # a row that is this many times as far as the next in its stretch is not one of them


@dataclass(frozen=True)
class Circumstances:
    """What a table says of its rows."""

    levels: (
        Ints  # (n, n_groupings): the task first, if there is one, and categories too; -1 if empty
    )
    features: Matrix  # numbers, or NaN
    time: Floats | None = None
    more: "Sparse | None" = None  # further features, whose own values are not judged

    @property
    def task(self) -> Ints:
        """From 0."""
        return self.levels[:, 0] + 1 if self.levels.shape[1] else np.zeros(len(self.levels), int)

    def take(self, rows: Ints) -> Self:
        if len(rows) == len(self.levels):
            return self
        parts = ((field.name, getattr(self, field.name)) for field in fields(self))
        return replace(self, **{name: part[rows] for name, part in parts if part is not None})

    def explain(self, far: Ints, deviation: Floats, values: Floats) -> Bools:
        """Which of the `far` rows are real. Many at one exact value need most of their stretch."""
        _, place, counts = np.unique(values[far], return_inverse=True, return_counts=True)
        is_tied, is_real = (counts[place] > 2) & (values[far] != 0), np.zeros(len(far), bool)
        for side in (deviation[far] > 0, deviation[far] < 0):
            distance = np.abs(deviation[far])
            for group, is_code in ((side & is_tied, True), (side & ~is_tied, False)):
                if group.sum() > 1:
                    is_real[group] = self._together(far[group], distance[group], is_code)
            if 2 * (is_real & side).sum() > side.sum():  # the others do not stand alone
                is_real |= side & ~is_tied & (distance < 2 * distance[is_real & side].max())
        return is_real

    def _together(self, far: Ints, distance: Floats, is_code: bool) -> Bools:
        n_rows, found = len(self.levels), np.zeros(len(far), bool)
        log_factorial = np.append(0.0, np.log(np.arange(1, n_rows + 1)).cumsum())
        log_rate = np.log((len(far) - 1) / (n_rows - 1))
        for rows, group, key, chance in self._orders(far, is_code):
            is_far = np.isin(rows, far)
            places, marks = np.searchsorted(far, rows[is_far]), np.zeros(len(far), bool)
            for order, start, end, size in _stretches(group, key, is_far):
                count = end - start
                ways = log_factorial[size - 1] - log_factorial[count - 1]
                ways -= log_factorial[size - count]
                is_odd = ways + (count - 1) * log_rate < np.log(chance / len(far))
                is_odd &= (count > 1) & (2 * count > size * is_code)
                edges = np.bincount(start[is_odd], minlength=len(order) + 1)
                edges -= np.bincount(end[is_odd], minlength=len(order) + 1)
                marks[places[order[edges.cumsum()[:-1] > 0]]] = True
            if marks.any():
                found |= marks & (distance <= _last_alike(np.sort(distance[marks])))
            if found.all():
                break
        return found

    def _orders(self, far: Ints, is_code: bool) -> Iterator[tuple[Ints, Ints, Array, float]]:
        """Some rows, their groups, a key by which each group is sorted, and the chance allowed."""
        everyone, task = np.arange(len(self.levels)), self.task
        for codes in self.levels.T:
            rows = np.flatnonzero(np.isin(codes, codes[far]) & (codes >= 0))
            yield rows, codes[rows], np.zeros(len(rows)), CHANCE
        mates = np.flatnonzero(np.bincount(task[far], minlength=task.max() + 1)[task] > 1)
        if self.time is not None and not is_code:  # a broken meter gives a run of codes
            yield everyone, 0 * task, self.time, CHANCE
            yield mates, task[mates], self.time[mates], CHANCE
            moments = np.unique(self.time)
            steps = np.searchsorted(moments, self.time)
            for season in (season for season in SEASONS if season < len(moments)):
                yield mates, task[mates] * season + steps[mates] % season, 0.0 * mates, CHANCE
                yield everyone, steps % season, 0.0 * task, CHANCE / len(SEASONS)
        for X in (X for X in (self.features, self.more) if X is not None):
            columns = np.unique(X[far].indices) if is_sparse(X) else np.arange(X.shape[1])
            chance = CHANCE / 6 / np.clip(len(columns), 1, MOST_FEATURES)
            for j in columns[:MOST_FEATURES]:
                column = np.nan_to_num(as_dense(X[:, [j]])[:, 0], nan=np.inf)
                yield everyone, 0 * task, column, chance
                yield mates, task[mates], column[mates], chance


def _last_alike(distance: Floats) -> float:
    """Of sorted distances, the last before a leap in their upper half."""
    upper = distance[len(distance) // 2 :]
    return float(upper[np.append(upper[1:] > UNLIKE * upper[:-1], True).argmax()])


def _stretches(group: Ints, key: Array, is_far: Bools) -> Iterator[tuple[Ints, Ints, Ints, Ints]]:
    """The far rows' order; where in it each stretch starts and ends; and how many rows it holds.

    A stretch lies in one group, and takes in all rows with the keys of its ends.
    """
    marks = np.unique(key[is_far])
    rank = np.searchsorted(marks, key) + np.searchsorted(marks, key, "right")
    place = group * (2 * len(marks) + 1) + rank
    order = np.argsort(place[is_far], kind="stable")
    far, groups, everyone = place[is_far][order], group[is_far][order], np.sort(place)
    for length in (length for length in STRETCHES if length <= len(far)):
        is_inside = groups[length - 1 :] == groups[: len(far) - length + 1]
        low, high = far[: len(far) - length + 1][is_inside], far[length - 1 :][is_inside]
        size = np.searchsorted(everyone, high, "right") - np.searchsorted(everyone, low)
        yield order, np.searchsorted(far, low), np.searchsorted(far, high, "right"), size
