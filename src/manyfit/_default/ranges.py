"""Which features to measure from each task's own mean, by Hausman's test on a linear model."""

from dataclasses import replace

import numpy as np

from manyfit._model.design import Design
from manyfit._model.terms.base import Inputs, Term, predict_sum, variance_sum
from manyfit._model.terms.ranges import OwnRanges, UnknownRange, task_means
from manyfit._typing import Floats, Ints

LEAST_BETWEEN = 0.5  # of a feature's variance, for tasks to have ranges of their own
LEAST_T_SQUARED = 9.0
LEAST_ROWS = 3  # in the mean task
SAMPLE_ROWS, MOST_FEATURES = 20_000, 200


def find_own_ranges(
    values: Floats, numeric: Ints, task: Ints, n_levels: int, z: Floats
) -> OwnRanges | None:
    """`numeric` says which values may be, and z (n, n_outputs) is y, about on the link's scale.

    A feature qualifies if it acts inside the tasks, and if carrying that slope across them would
    at least double the variance of their intercepts.
    """
    rows = np.flatnonzero(task % (len(task) // SAMPLE_ROWS + 1) == 0)  # whole tasks
    rows = rows[:: len(rows) // (2 * SAMPLE_ROWS) + 1]
    own = np.unique(task[rows], return_inverse=True)[1]
    n_tasks = own.max(initial=0) + 1
    if len(rows) < LEAST_ROWS * n_tasks or not 0 < len(numeric) <= MOST_FEATURES:
        return None
    sample = np.ma.masked_invalid(values[np.ix_(rows, numeric)])
    sample = ((sample - sample.mean(axis=0)) / sample.std(axis=0)).filled(np.nan)
    means, z_means = task_means(sample, own, n_tasks), task_means(z[rows], own, n_tasks)
    within, means = np.nan_to_num(sample - means[own]), np.nan_to_num(means)
    between = 1 - (within**2).sum(axis=0) / (len(rows) - n_tasks)
    varies = between < 1 - 1e-12
    ranged = np.flatnonzero(varies & (between > LEAST_BETWEEN))
    if not len(ranged) or n_tasks < np.count_nonzero(between > LEAST_BETWEEN) + 3:
        return None

    squares = within[:, ranged] ** 2
    columns = np.hstack([within * varies, squares - task_means(squares, own, n_tasks)[own]])
    coef, t_squared, _ = _regress(columns, z[rows] - z_means[own], len(rows) - n_tasks)
    acts = t_squared[ranged] + t_squared[len(numeric) :] > LEAST_T_SQUARED
    intercepts, means = z_means - means @ coef[: len(numeric)], means - means.mean(axis=0)
    shift, t_squared, noise = _regress(
        means * (between > LEAST_BETWEEN), intercepts - intercepts.mean(axis=0), n_tasks - 1
    )
    doubles = (shift**2).sum(axis=1) * means.var(axis=0) > noise
    chosen = ranged[acts & (doubles & (t_squared > LEAST_T_SQUARED))[ranged]]
    if not len(chosen):
        return None
    found = task_means(values[:, numeric[chosen]], task, n_levels)
    return OwnRanges(numeric[chosen], found, np.nanmean(found, axis=0), between[chosen])


def _regress(X: Floats, z: Floats, freedom: int) -> tuple[Floats, Floats, float]:
    """Least squares: the weights, each column's squared t, and the noise summed over outputs."""
    norms = np.linalg.norm(X, axis=0)
    scale = np.where(norms > 0, norms, np.inf)
    X = X / scale
    inverse = np.linalg.inv(X.T @ X + 1e-8 * np.eye(len(scale)))
    coef = inverse @ (X.T @ z)
    noise = ((z - X @ coef) ** 2).sum() / max(freedom - np.count_nonzero(norms), 1) + 1e-100
    return coef / scale[:, None], (coef**2).sum(axis=1) / inverse.diagonal() / noise, noise


def unknown_range(ranges: OwnRanges, design: Design, inputs: Inputs, terms: list[Term]) -> Term:
    """What these terms owe to the tasks' means, which validation knows and a new task does not."""
    placed = inputs.take(slice(None, None, len(inputs) // 2000 + 1)).as_new()
    values = ranges.split(ranges.joined(placed.values), placed.levels[:, 0])
    guessed = replace(placed, values=values, design=design.matrix(values))
    spread = (predict_sum(terms, placed) - predict_sum(terms, guessed)) ** 2
    spread = spread + variance_sum(terms, placed) - variance_sum(terms, guessed)
    return UnknownRange(spread.mean(axis=0).clip(min=0))
