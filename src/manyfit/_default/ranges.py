"""Which features to measure from each task's own mean, by Hausman's test on a linear model."""

from dataclasses import replace

import numpy as np

from manyfit._model.design import Design
from manyfit._model.terms.base import Inputs, Term, predict_sum, variance_sum
from manyfit._model.terms.ranges import OwnRanges, UnknownRange, task_means
from manyfit._table.ranges import has_own_range, within_share
from manyfit._typing import Bools, Floats, Ints

LEAST_T_SQUARED = 9.0
LEAST_ROWS, LEAST_TASKS = 3, 3  # the rows are those of the mean task
SAMPLE_ROWS, MOST_FEATURES = 20_000, 200


def find_own_ranges(
    values: Floats, numeric: Ints, task: Ints, n_levels: int, z: Floats
) -> OwnRanges | None:
    """`numeric` says which values may be, and z (n, n_outputs) is y, about on the link's scale.

    A feature qualifies if it acts inside the tasks, and if carrying its slope across them, the
    shared one or each task's own, would at least double the variance of their intercepts.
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
    share = within_share((within**2).sum(axis=0), np.nansum(sample**2, axis=0), len(rows), n_tasks)
    if not len(ranged := np.flatnonzero(has_own_range(share))) or n_tasks < LEAST_TASKS:
        return None

    # A curve that all tasks share must not pass for slopes of their own.
    whole = np.nan_to_num(sample[:, ranged])
    curves = np.hstack([within[:, ranged] ** 2, whole**2, whole**3])
    columns = np.hstack([within * (share > 1e-12), curves - task_means(curves, own, n_tasks)[own]])
    z, freedom = z[rows] - z_means[own], len(rows) - n_tasks
    curved, _, noise = _regress(columns, z, freedom)
    coef, t_squared, _ = _regress(columns[:, : len(numeric) + len(ranged)], z, freedom)
    coef, left = coef[: len(numeric)], z - columns @ curved
    is_acting = t_squared[ranged] + t_squared[len(numeric) :] > LEAST_T_SQUARED
    means, z_means = means - means.mean(axis=0), z_means - z_means.mean(axis=0)
    is_carried = _follows(z_means - means @ coef, means, share < 0.5)[ranged]
    spread = _slope_variances(within[:, ranged], left, own, noise) * means[:, ranged].var(axis=0)
    chosen = ranged[(is_acting & is_carried) | (spread > 2 * z_means.var(axis=0).sum())]
    if not len(chosen):
        return None
    found = task_means(values[:, numeric[chosen]], task, n_levels)
    return OwnRanges(numeric[chosen], found, np.nanmean(found, axis=0), 1 - share[chosen])


def _follows(intercepts: Floats, means: Floats, is_between: Bools) -> Bools:
    """Which of the tasks' means account for half the variance of their intercepts.

    Each is tried alone as well, since features may have their ranges in one pattern.
    """
    found, n_tasks = np.zeros(len(is_between), bool), len(means)
    places = np.flatnonzero(is_between)
    for some in [*places[:, None], *[places] * (1 < len(places) <= n_tasks - LEAST_TASKS)]:
        shift, t_squared, noise = _regress(means[:, some], intercepts, n_tasks - 1)
        doubles = (shift**2).sum(axis=1) * means[:, some].var(axis=0) > noise
        found[some] |= doubles & (t_squared > LEAST_T_SQUARED)
    return found


def _slope_variances(within: Floats, left: Floats, task: Ints, noise: float) -> Floats:
    """Of each column's slopes among the tasks, by moments, less three standard errors."""
    masses = np.array([np.bincount(task, column**2) for column in within.T])
    pulls = np.array([[np.bincount(task, x * z) for z in left.T] for x in within.T])
    surplus, size = ((pulls**2).sum(axis=1) - noise * masses).sum(axis=1), (masses**2).sum(axis=1)
    return (surplus - 3 * noise * np.sqrt(2 * size)) / size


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
    links = [predict_sum(terms, rows) for rows in (placed, guessed)]
    spread = (links[0] - links[1]) ** 2 + variance_sum(terms, placed) - variance_sum(terms, guessed)
    totals = [np.logaddexp.reduce(link[:, 0]) for link in links]
    return UnknownRange(spread.mean(axis=0).clip(min=0), float(totals[0] - totals[1]))
