"""Values that lie so far beyond all others that no tail explains them.

Sort a column's distances from its median. In a tail that falls as a power, or faster, the logarithm
of the ratio of neighbours among the largest is at most exponential, with a mean that the next
distances estimate (Hill's estimator). A typo stands beyond a ratio that is too large for that.
"""

import warnings
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from manyfit._model.matrices import Matrix, as_dense, is_sparse
from manyfit._typing import Array, Floats, Ints

FALSE_ALARMS = 1e-3  # the chance of one in a table whose every column has a power's tail
LEAST_RATIO = 6.0
LEAST_RATIO_OVER_TIES = 20.0  # a few distinct values, such as small counts, say little of a tail
MOST_SHARE = 0.02  # of a column's cells; more such values are a part of the data
TAIL, LEAST_TAIL = 30, 4  # distances from which the tail is estimated
SCREENED_ROWS, MOST_SPARSE_COLUMNS = 1024, 200
NAMED = 3  # cells in a warning


class TypoWarning(UserWarning):
    """A target or a feature lies so far from all the others that it is probably mistyped."""


def find_typos(values: Matrix, task: Ints | None = None) -> tuple[Ints, Ints]:
    """The rows and columns of such cells in (n, d) `values`. NaN is skipped.

    `task` numbers each row's task. Values are no typos where most of their task's rows are as far.
    """
    chance = FALSE_ALARMS / max(values.shape[1], 10)
    rows, columns = [np.empty(0, int)], [np.empty(0, int)]
    for column in _sparse_suspects(values) if is_sparse(values) else _suspects(values):
        far = _beyond_the_tail(as_dense(values[:, [column]])[:, 0].astype(float), chance)
        if task is not None and len(far):
            own = np.bincount(task[far])[task[far]]
            far = far[(own < 2) | (2 * own <= np.bincount(task)[task[far]])]
        rows.append(far)
        columns.append(np.full(len(far), column))
    return np.concatenate(rows), np.concatenate(columns)


def warn_of_typos(
    values: Matrix, typos: tuple[Ints, Ints], describe: Callable[[int], str], outcome: str = ""
) -> None:
    """`describe` names a column of `values`, and `outcome` says what the fit does about them."""
    _warn([(values[i, j], describe(j), i) for i, j in zip(*typos, strict=True)], outcome)


def warn_of_target_typos(
    y: Floats, rows: Ints, task: Ints | None, columns: list[object] | None = None
) -> None:
    """`rows` is where each target stands in the user's y; `columns` are a wide y's, one a task."""
    if columns is None or task is None:
        _warn([(y[i], "the target y", rows[i]) for i in find_typos(y[:, None], task)[0]])
        return
    # Each column may have units of its own. The targets come column after column.
    starts = np.searchsorted(task, np.arange(len(columns) + 1))
    chance = FALSE_ALARMS / max(len(columns), 10)
    found = [start + _beyond_the_tail(y[start:end], chance) for start, end in pairwise(starts)]
    _warn([(y[i], f"y's column {columns[task[i]]!r}", rows[i]) for i in np.concatenate(found)])


def _warn(cells: list[tuple[float, str, int]], outcome: str = "") -> None:
    if not cells:
        return
    named = "; ".join(f"{value:.10g} in {where}, row {row}" for value, where, row in cells[:NAMED])
    more = f"; and {len(cells) - NAMED:,} more" if len(cells) > NAMED else ""
    outcome = outcome or "One such value can spoil every task's model."
    warnings.warn(
        f"Possibly mistyped, being far beyond all the other values: {named}{more} (rows count "
        f"from 0). {outcome} Correct it or drop the row, or, if it is right, take logarithms.",
        TypoWarning,
        stacklevel=7,
    )


def _suspects(values: Array) -> Ints:
    """The columns whose extremes lie far from a sample of their cells."""
    if not values.size:
        return np.empty(0, int)
    low, high = np.fmin.reduce(values).astype(float), np.fmax.reduce(values).astype(float)
    sample = np.sort(values[:: len(values) // SCREENED_ROWS + 1], axis=0)  # NaN goes last
    last = np.maximum((sample == sample).sum(axis=0) - 1, 0)
    lower, upper = (sample[(last * q).round().astype(int), range(len(low))] for q in (0.25, 0.75))
    is_far = np.maximum(high - upper, lower - low) > (LEAST_RATIO - 1) * (upper - lower) / 2
    return np.flatnonzero(is_far & ((low != 0) | (high != 1)))


def _sparse_suspects(values: Matrix) -> Ints:
    """The columns in which the largest stored value most outweighs the others."""
    sizes = abs(values)
    largest = as_dense(sizes.max(axis=0)).ravel()
    stored = np.bincount(values.indices, minlength=values.shape[1])
    ratios = largest * stored / np.maximum(sizes.sum(axis=0) - largest, 1e-300)
    suspects = np.flatnonzero((stored > 2 * LEAST_TAIL) & (ratios > LEAST_RATIO))
    return np.sort(suspects[np.argsort(-ratios[suspects])[:MOST_SPARSE_COLUMNS]])


def _beyond_the_tail(column: Floats, chance: float) -> Ints:
    if len(column) <= 2 * LEAST_TAIL:
        return np.empty(0, int)
    distance = np.abs(column - np.median(column[~np.isnan(column)]))
    apart = distance[distance > 0]  # where most cells are 0, the others are judged among themselves
    most = max(2, int(MOST_SHARE * len(apart)))
    tail = min(TAIL, (len(apart) - most) // 2)
    if tail < LEAST_TAIL:
        return np.empty(0, int)
    logs = np.log(-np.sort(np.partition(-apart, most + tail)[: most + tail + 1]))
    gaps = logs[:most] - logs[1 : most + 1]
    for last in np.flatnonzero(gaps > np.log(LEAST_RATIO))[::-1]:
        below = logs[last + 1 : last + tail + 2]
        # The gap over the estimate of its mean has an F distribution.
        least = (below[:-1] - below[-1]).mean() * tail * (chance ** (-1 / tail) - 1)
        if 2 * len(np.unique(below)) <= tail:
            least = max(least, np.log(LEAST_RATIO_OVER_TIES))
        if gaps[last] > least:
            return np.flatnonzero(distance > np.exp(logs[last] - gaps[last] / 2))
    return np.empty(0, int)
