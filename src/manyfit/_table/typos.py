"""Values that lie so far beyond all others that no tail explains them.

Sort a column's distances from its median. In a tail that falls as a power, or faster, the logarithm
of the ratio of neighbours among the largest is at most exponential, with a mean that the next
distances estimate (Hill's estimator). A typo stands beyond a ratio that is too large for that.
"""

from typing import NamedTuple

import numpy as np

from manyfit._checks import warn
from manyfit._model.matrices import Matrix, as_dense, is_sparse
from manyfit._typing import Array, Floats, Ints

FALSE_ALARMS = 1e-3  # the chance of one in a table whose every column has a power's tail
LEAST_RATIO = 6.0
LEAST_RATIO_OVER_TIES = 20.0  # a few distinct values, such as small counts, say little of a tail
MOST_SHARE = 0.02  # of a column's cells; more such values are a part of the data
MOST_DISTINCT = 10  # and so are more different ones, whereas a code such as -999 may recur
TAIL, LEAST_TAIL = 30, 4  # distances from which the tail is estimated
SCREENED_ROWS, MOST_SPARSE_COLUMNS = 256, 200
NAMED = 3  # cells in a warning


class TypoWarning(UserWarning):
    """A target or a feature lies so far from all the others that it is probably mistyped."""


class Cell(NamedTuple):
    value: float
    column: str
    row: int

    def __str__(self) -> str:
        return f"{self.value:.10g} in {self.column}, row {self.row}"


def find_typos(
    values: Matrix, levels: Ints | None = None, n_columns: int = 10
) -> tuple[Ints, Ints]:
    """The rows and columns of such cells in (n, d) `values`. NaN is skipped.

    `levels` numbers each row's task, or has a column for each grouping, as in `unexplained`.
    `n_columns` is how many are searched in all.
    """
    chance = FALSE_ALARMS / max(values.shape[1], n_columns, 10)
    rows, columns = [np.empty(0, int)], [np.empty(0, int)]
    for place in _sparse_suspects(values) if is_sparse(values) else _suspects(values):
        column = as_dense(values[:, [place]])[:, 0].astype(float)
        distance = np.abs(column - np.median(column[~np.isnan(column)]))
        far = beyond_the_tail(distance, chance)
        rows.append(far if levels is None else unexplained(far, levels))
        columns.append(np.full(len(rows[-1]), place))
    return np.concatenate(rows), np.concatenate(columns)


def unexplained(
    far: Ints, levels: Ints, features: Floats | None = None, y: Floats | None = None
) -> Ints:
    """Far rows are no typos where they are several, and most of those with some level.

    The same goes for a value of one of the `features`, unless the rows are copies with one `y`.
    """
    if len(far) < 2:
        return far
    columns = [*np.atleast_2d(levels.T)]
    if features is not None and y is not None and np.ptp(y[far]):
        columns += [*features.T]
    is_odd = np.ones(len(far), bool)
    for column in columns:
        shared, counts = np.unique(column[far], return_counts=True, equal_nan=False)
        for value, count in zip(shared[counts > 1], counts[counts > 1], strict=True):
            if 2 * count > np.count_nonzero(column == value):
                is_odd &= column[far] != value
    return far[is_odd]


def warn_of_cells(cells: list[Cell], outcome: str = "") -> None:
    """`outcome` says what the fit does about them."""
    if not cells:
        return
    more = f"; and {len(cells) - NAMED:,} more" if len(cells) > NAMED else ""
    warn(
        f"Possibly mistyped, being far beyond what the other rows suggest: "
        f"{'; '.join(map(str, cells[:NAMED]))}{more} (rows count from 0). "
        f"{outcome or 'One such value can spoil the model of every task.'} "
        "Correct it or drop the row, or, if it is right, take logarithms.",
        TypoWarning,
    )


def _suspects(values: Array) -> Ints:
    """The columns whose extremes lie far from a sample of their cells."""
    if not values.size:
        return np.empty(0, int)
    low, high = np.fmin.reduce(values).astype(float), np.fmax.reduce(values).astype(float)
    sample = np.sort(values[:: len(values) // SCREENED_ROWS + 1], axis=0)  # NaN goes last
    last = np.maximum((sample == sample).sum(axis=0) - 1, 0)
    share = np.where(last < 100, 0.25, 0.1)  # well above that of typos
    places = (last * np.array([share, 1 - share])).round().astype(int)
    lower, upper = np.take_along_axis(sample, places, axis=0)
    is_far = np.maximum(high - upper, lower - low) > (LEAST_RATIO - 1) * (upper - lower) / 2
    return np.flatnonzero(is_far & ((low != 0) | (high != 1)))


def _sparse_suspects(values: Matrix) -> Ints:
    """The columns in which the largest stored value most outweighs the others."""
    sizes = abs(values)
    largest = as_dense(sizes.max(axis=0)).ravel()
    stored = np.bincount(sizes.nonzero()[1], minlength=values.shape[1])
    ratios = largest * stored / np.maximum(sizes.sum(axis=0) - largest, 1e-300)
    suspects = np.flatnonzero((stored > 2 * LEAST_TAIL) & (ratios > LEAST_RATIO))
    return np.sort(suspects[np.argsort(-ratios[suspects])[:MOST_SPARSE_COLUMNS]])


def beyond_the_tail(distance: Floats, chance: float, least_ratio: float = LEAST_RATIO) -> Ints:
    """The rows past a gap that a tail would leave with at most this chance."""
    apart = distance[distance > 0]  # where most cells are 0, the others are judged among themselves
    most = max(2, int(MOST_SHARE * len(apart)))
    tail = min(TAIL, (len(apart) - most) // 2)
    if tail < LEAST_TAIL:
        return np.empty(0, int)
    logs = np.log(-np.sort(np.partition(-apart, most + tail)[: most + tail + 1]))
    gaps = logs[:most] - logs[1 : most + 1]
    for last in np.flatnonzero(gaps > np.log(least_ratio))[::-1]:
        below = logs[last + 1 : last + tail + 2]
        # The gap over the estimate of its mean has an F distribution.
        least = (below[:-1] - below[-1]).mean() * tail * (chance ** (-1 / tail) - 1)
        if 2 * len(np.unique(below)) <= tail:
            least = max(least, np.log(LEAST_RATIO_OVER_TIES))
        if gaps[last] > least and len(np.unique(logs[: last + 1])) <= MOST_DISTINCT:
            return np.flatnonzero(distance > np.exp(logs[last] - gaps[last] / 2))
    return np.empty(0, int)
