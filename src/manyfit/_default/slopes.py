"""Which features' effects vary by level, by a score test on a model that lacks those slopes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from manyfit._default.mixed import Mixed, Slopes
from manyfit._default.study import Study
from manyfit._table.ranges import has_own_range, within_share
from manyfit._typing import Floats, Ints

MOST_SLOPES = 10  # that get a variance each; more are left to the kinds of sharing
LEAST_SCORES = 1.0, 3.0  # deviations for a slope to be tried; more beside a far stronger one
FEW_SLOPES, NEGLIGIBLE = 3, 0.05  # the others do not count if they have this share of their scores
BLOCK_COLUMNS = 4
TASKS_AN_ENTRY = 4
FACTOR_SCORE = 4.0  # for a factor, whose slopes are dearer and are sought in every column


@dataclass(frozen=True)
class Evidence:
    """For each column of the design. One that is constant inside each task has the score -inf."""

    scores: Floats
    within: Floats  # the share of its variance that lies inside tasks

    @property
    def varying(self) -> Ints:
        return np.flatnonzero(np.isfinite(self.scores))

    @property
    def overall(self) -> float:
        """The score for one variance that all slopes share."""
        return float(self.scores[self.varying].sum() / np.sqrt(max(len(self.varying), 1)))

    @property
    def is_narrow(self) -> bool:
        """Whether a few of many slopes account for all that varies."""
        others, few = np.split(np.sort(self.scores[self.varying]), [-FEW_SLOPES])
        slack = np.sqrt(len(others)) + NEGLIGIBLE * few.sum()
        return len(self.varying) > MOST_SLOPES and bool(others.sum() < slack)

    def degrees(self, count: int) -> float:
        """Picking k of p costs about k log(p / k) of freedom, besides one for each variance."""
        return count * (1 + float(np.log(max(len(self.varying) / max(count, 1), 1))))

    def strongest(self, most: int = MOST_SLOPES, least: float = 0.0) -> Ints:
        ranked = np.argsort(-self.scores, kind="stable")[:most]
        least = max(least, np.clip(self.scores.max() / 100, *LEAST_SCORES))
        return np.sort(ranked[self.scores[ranked] > least])


def weigh_slopes(mixed: Mixed, grouping: int = 0) -> Evidence:
    """A slope's variance shows in levels whose sums of gradients are larger than chance allows."""
    study, likelihood, fitted = mixed.study, mixed.fit.likelihood, mixed.fit.fitted
    design, y, weight = study.inputs.design, study.y[:, None], study.weight[:, None]
    gradient = weight * likelihood.gradient(y, fitted)
    information = (weight * likelihood.information(y, fitted)).mean(axis=1)
    totals, level = _summing(study, grouping), study.inputs.levels[:, grouping]
    mass = (totals @ information)[:, None] + 1e-300
    scores, within = np.full(design.shape[1], -np.inf), np.zeros(design.shape[1])
    for first in range(1, design.shape[1], BLOCK_COLUMNS):
        block = slice(first, first + BLOCK_COLUMNS)
        columns = design[:, block]
        spread = columns - (totals @ (columns * information[:, None]) / mass)[level]
        expected = totals @ (spread**2 * information[:, None])
        within[block] = expected.sum(axis=0) / (information @ columns**2 + 1e-300)
        surplus = sum((totals @ (spread * own[:, None])) ** 2 - expected for own in gradient.T)
        scale = np.sqrt(2 * study.n_outputs * (expected**2).sum(axis=0)) + 1e-300
        scores[block] = np.where(within[block] > 1e-12, np.sum(surplus, axis=0) / scale, -np.inf)
    return Evidence(scores, within)


def with_slopes(intercepts: Mixed, evidence: Evidence) -> Mixed:
    """The same model with the slopes that the user named, or else those that the data show."""
    study = intercepts.study
    columns = evidence.strongest() if study.slopes is None else study.slopes
    named = study.varying.get(0)
    options = [named or slopes_of(study, columns), about_own_means(study, columns, evidence)]
    degrees = 0.0 if named else evidence.degrees(len(columns))
    fits = [
        Mixed.learn(study, intercepts.splits, replace(own, degrees=degrees), intercepts.shared)
        for own in options
        if own
    ]
    return min(fits, key=lambda mixed: mixed.fit.objective, default=intercepts)


def with_factor_slopes(mixed: Mixed) -> Study | None:
    """Its study with the slopes by factor that it leaves plain to see, if there are any."""
    study, found = mixed.study, {}
    for g in range(1, len(study.n_levels)):
        evidence = weigh_slopes(mixed, g)
        if slopes := slopes_of(study, evidence.strongest(FEW_SLOPES, FACTOR_SCORE)):
            found[g] = replace(slopes, degrees=evidence.degrees(len(slopes.basis) - 1))
    return replace(study, varying=found) if found else None


def slopes_of(study: Study, columns: Ints) -> Slopes | None:
    """Independent slopes for these columns of the design."""
    if not len(columns):
        return None
    basis = np.zeros((len(columns) + 1, study.inputs.design.shape[1]))
    basis[np.arange(len(basis)), [0, *columns]] = 1.0
    return Slopes(basis)


def correlated_slopes(study: Study, columns: Ints) -> Slopes | None:
    """With a full covariance, if there are tasks enough to learn one without a prior."""
    entries = (len(columns) + 1) * (len(columns) + 2) // 2
    is_rich = (study.task_sizes > 1).sum() >= TASKS_AN_ENTRY * entries
    slopes = slopes_of(study, columns) if is_rich and len(columns) <= MOST_SLOPES else None
    return slopes and replace(slopes, structure="full", degrees=entries)


def about_own_means(study: Study, columns: Ints, evidence: Evidence) -> Slopes | None:
    """The same slopes, each turning about its task's mean, if tasks have ranges of their own."""
    slopes, within = slopes_of(study, columns), np.append(1.0, evidence.within[columns])
    n_tasks = int(np.count_nonzero(study.task_sizes))
    own = has_own_range(within_share(within, np.ones(len(within)), len(study), n_tasks))
    if slopes is None or not own.any():
        return None
    basis = slopes.basis / np.where(own, np.sqrt(within), 1.0)[:, None]
    sums = _summing(study, 0) @ (study.inputs.design @ basis.T)
    return Slopes(basis, centers=own * sums / np.maximum(study.task_sizes, 1)[:, None])


def _summing(study: Study, grouping: int) -> sparse.csr_array:
    """The matrix that sums rows by level."""
    level = study.inputs.levels[:, grouping]
    rows, shape = np.flatnonzero(level >= 0), (study.n_levels[grouping], len(study))
    return sparse.csr_array((np.ones(len(rows)), (level[rows], rows)), shape)
