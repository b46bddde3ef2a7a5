"""Rows that a rough model of the others misses by far more than it misses any other.

A value can be ordinary for its column and still absurd for its task, or given its row's features.
The rough model is linear with an intercept a task, and no single row can move it much.
"""

from dataclasses import dataclass

import numpy as np

from manyfit._model.matrices import Matrix
from manyfit._table.typos import FALSE_ALARMS, beyond_the_tail, find_typos, unexplained
from manyfit._typing import Floats, Ints

DOUBTFUL, LEAST_DOUBTFUL_RATIO = 0.05, 2.0  # the chance of a gap, and the gap, that earn less trust
TRIMMED = 0.01  # at each end of a column
FITTED_ROWS, MOST_FEATURES = 20_000, 200
MOST_ROWS = 200_000  # in a longer table only a value that is far for its whole column does harm
MOST_CELLS = 2**19  # of the features, for a linear fit not to be slowed by reading them here
SUSPECTS = 30  # rows whose tasks get a median in place of a mean
TARGET = -1


@dataclass(frozen=True)
class Misfits:
    rows: Ints
    columns: Ints  # the feature that is to blame, or TARGET
    trust: Floats  # the weight with which the row pulls no harder than the others; 0 for a typo


def find_misfits(values: Floats, z: Floats, levels: Ints, is_log: bool = False) -> Misfits:
    """`values` are numbers or NaN, and z is the target on the link's scale.

    `levels` has a column for each grouping or category, the task first.
    """
    if values.shape[1] > MOST_FEATURES:
        values = values[:, :0]
    task = levels[:, 0] + 1
    weights, low, high = _slopes(values, z, task)
    residual = _within(z - np.where(np.isnan(values), (low + high) / 2, values) @ weights, task)
    for own in levels.T[1:] + 1:
        total = np.bincount(own, residual.clip(*_ends(residual)))
        residual -= (total / (np.bincount(own) + 5))[own]
    # Under a log link a row pulls in proportion to its ratio to the mean.
    distance = np.maximum(np.expm1(residual.clip(max=50)), -residual) if is_log else abs(residual)
    distance[distance < 1e-9 * np.abs(z).max()] = 0.0
    if (is_usual := z == np.median(z)).mean() > 0.5:  # such as the zeros among claims
        distance[is_usual] = 0.0
    far = beyond_the_tail(distance, DOUBTFUL, LEAST_DOUBTFUL_RATIO)
    rows = unexplained(far, levels, values, z)
    if not len(rows):
        return Misfits(rows, rows, np.empty(0))
    # A feature is to blame if the row would fit with that feature in its usual range.
    excess = np.nan_to_num(values[rows] - values[rows].clip(low, high))
    left = np.column_stack([residual[rows] / 2, residual[rows, None] + excess * weights])
    columns = np.abs(left).argmin(axis=1) - 1
    trust = (np.delete(distance, far).max() / distance[rows]) ** 2
    # A far target beside a far feature is more likely real than two typos.
    is_alone = (columns != TARGET) | (np.abs(excess) <= high - low).all(axis=1)
    trust[is_alone & np.isin(rows, beyond_the_tail(distance, FALSE_ALARMS))] = 0.0
    return Misfits(rows, columns, trust)


def _ends(values: Floats) -> Floats:
    """The range of each column without its extremes, or zeros if it is empty."""
    ordered = np.sort(values[:: len(values) // FITTED_ROWS + 1], axis=0)  # NaN goes last
    last = np.maximum((ordered == ordered).sum(axis=0) - 1, 0)
    cut = np.minimum(np.maximum(2, (TRIMMED * last).astype(int)), last // 2)
    return np.nan_to_num(np.take_along_axis(ordered, np.array([cut, last - cut]), 0))


def _slopes(values: Floats, z: Floats, task: Ints) -> tuple[Floats, Floats, Floats]:
    """Ridge regression within tasks on trimmed columns, and the ends at which they were trimmed."""
    low, high = _ends(values)
    if not values.shape[1]:
        return low, low, high
    rows = np.flatnonzero((task - task[0]) % (len(z) // FITTED_ROWS + 1) == 0)  # whole tasks
    rows = rows[:: len(rows) // (2 * FITTED_ROWS) + 1]
    span, own = np.where(high > low, high - low, np.inf), task[rows]
    X = np.ascontiguousarray(((values[rows].clip(low, high) - low) / span).T)
    X[np.isnan(X)] = 0.5
    sizes = np.bincount(own).clip(min=1)
    for column in X:
        column -= (np.bincount(own, column) / sizes)[own]
    target, gram = _within(z[rows], own), X @ X.T
    ridge = np.diag(gram.diagonal() / len(rows) + 1e-6)
    return np.linalg.solve(gram + ridge, X @ target.clip(*_ends(target))) / span, low, high


def _within(values: Floats, task: Ints) -> Floats:
    """Less each task's mean, or its median where a wild value may have moved the mean."""
    sizes = np.bincount(task)
    means = np.bincount(task, values) / sizes.clip(min=1)
    distance = np.abs(values - means[task])
    suspects = np.unique(task[np.argpartition(-distance, min(SUSPECTS, len(task) - 1))[:SUSPECTS]])
    rows, overall = np.flatnonzero(np.isin(task, suspects)), np.median(means[sizes > 0])
    ordered = values[rows[np.lexsort((values[rows], task[rows]))]]
    counts = sizes[suspects]
    starts = np.cumsum(counts) - counts
    means[suspects] = overall.clip(
        ordered[starts + (counts - 1) // 2], ordered[starts + counts // 2]
    )
    return values - means[task]


def mistyped_targets(y: Floats, task: Ints, X: Matrix) -> Ints:
    """The targets that are far beyond the whole column, or beyond what a rough model misses."""
    far = find_typos(y[:, None], task)[0]
    if len(far) or len(y) > MOST_ROWS:
        return far
    is_cheap = isinstance(X, np.ndarray) and X.size <= MOST_CELLS
    found = find_misfits(np.asarray(X) if is_cheap else np.empty((len(y), 0)), y, task[:, None])
    return found.rows[(found.trust == 0) & (found.columns == TARGET)]
