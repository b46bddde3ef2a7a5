"""Which features' effects vary by task, by a score test on a model that has no slopes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from manyfit._default.mixed import Mixed, Slopes
from manyfit._default.study import Study
from manyfit._typing import Floats, Ints

MOST_SLOPES = 10  # that get a variance each; more are left to the kinds of sharing
LEAST_SCORES = 1.0, 3.0  # deviations for a slope to be tried; more beside a far stronger one
OWN_RANGE = 0.6  # of a column's variance; if more lies between tasks, each has its own range
FEW_SLOPES, NEGLIGIBLE = 3, 0.05  # the others do not count if they have this share of their scores
BLOCK_COLUMNS = 4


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

    def strongest(self) -> Ints:
        ranked = np.argsort(-self.scores, kind="stable")[:MOST_SLOPES]
        least = np.clip(self.scores.max() / 100, *LEAST_SCORES)
        return np.sort(ranked[self.scores[ranked] > least])


def weigh_slopes(mixed: Mixed) -> Evidence:
    """A slope's variance shows in tasks whose sums of gradients are larger than chance allows."""
    study, likelihood, fitted = mixed.study, mixed.fit.likelihood, mixed.fit.fitted
    design, y, weight = study.inputs.design, study.y[:, None], study.weight[:, None]
    gradient = weight * likelihood.gradient(y, fitted)
    information = (weight * likelihood.information(y, fitted)).mean(axis=1)
    totals = _summing(study)
    mass = (totals @ information)[:, None] + 1e-300
    scores, within = np.full(design.shape[1], -np.inf), np.zeros(design.shape[1])
    for first in range(1, design.shape[1], BLOCK_COLUMNS):
        block = slice(first, first + BLOCK_COLUMNS)
        columns = design[:, block]
        spread = columns - (totals @ (columns * information[:, None]) / mass)[study.task]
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
    options = [slopes_of(study, columns), about_own_means(study, columns, evidence)]
    # Picking k of p costs about k log(p / k) degrees of freedom, besides one for each variance.
    degrees = len(columns) * (1 + np.log(max(len(evidence.varying) / max(len(columns), 1), 1)))
    degrees *= study.slopes is None
    fits = [
        Mixed.learn(study, intercepts.splits, replace(own, degrees=degrees), intercepts.shared)
        for own in options
        if own
    ]
    return min(fits, key=lambda mixed: mixed.fit.objective, default=intercepts)


def slopes_of(study: Study, columns: Ints) -> Slopes | None:
    """Slopes for these columns of the design. A user's own choice has a full covariance."""
    if not len(columns):
        return None
    basis = np.zeros((len(columns) + 1, study.inputs.design.shape[1]))
    basis[np.arange(len(basis)), [0, *columns]] = 1.0
    return Slopes(basis, "diagonal" if study.slopes is None else "full")


def about_own_means(study: Study, columns: Ints, evidence: Evidence) -> Slopes | None:
    """The same slopes, each turning about its task's mean, if tasks have ranges of their own."""
    slopes, within = slopes_of(study, columns), np.append(1.0, evidence.within[columns])
    own = within < 1 - OWN_RANGE
    if slopes is None or not own.any():
        return None
    basis = slopes.basis / np.where(own, np.sqrt(within), 1.0)[:, None]
    sums = _summing(study) @ (study.inputs.design @ basis.T)
    return Slopes(basis, centers=own * sums / np.maximum(study.task_sizes, 1)[:, None])


def _summing(study: Study) -> sparse.csr_array:
    """The matrix that sums rows by task."""
    rows = np.flatnonzero(study.task >= 0)
    shape = (len(study.task_sizes), len(study))
    return sparse.csr_array((np.ones(len(rows)), (study.task[rows], rows)), shape)
