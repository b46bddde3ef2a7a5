"""Prediction intervals: a model of how errors vary, scaled to the errors that were seen.

A row's error has the variance  noise * (1 + v(n) * size(x)).  v(n) is the posterior variance of a
prediction after n rows of its task, under the sharing's prior and if the task's rows are like all
rows; `size` has the mean 1 and grows with the row's distance from the others. Residuals over the
root of that variance give a `Calibration`, so neither the noise's level nor its shape is assumed.
Each column of a wide y has a noise of its own.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from manyfit._model.calibration import Calibration
from manyfit._model.likelihoods import Poisson
from manyfit._model.per_task.spread import Spread
from manyfit._model.records import storable
from manyfit._typing import Array


@storable("intervals")
@dataclass(frozen=True)
class Intervals:
    """In solvers' units, which for y are the user's."""

    task_counts: Array
    signals: Array  # rows of the prior's variances, over the noise's, and how often each occurs
    scale: Array  # this and the next two are the fields of `size`
    directions: Array
    floor: float
    seen: Calibration | Array = field(default_factory=Calibration)
    unseen: Calibration | Array = field(default_factory=Calibration)
    unit: float | Array = 1.0  # of both, in those of y: one for all tasks, or one for each

    def posterior_variance(self, counts: Array) -> Array:
        return np.interp(counts, *self._variances)

    @cached_property
    def _variances(self) -> tuple[Array, Array]:
        """A task's rows never point just where a new row does, so each counts for less than 1."""
        grid = np.append(0.0, np.geomspace(0.5, 2**24, 76))
        signals, repeats = self.signals
        variance = np.full(len(grid), signals @ repeats)
        for _ in range(20):
            variance = (signals / (1 + np.outer(grid / (1 + variance), signals))) @ repeats
        return grid, variance

    @property
    def size(self) -> Spread:
        return Spread(self.scale, self.directions, self.floor)

    def half_widths(self, size: Array, task: Array, coverage: float) -> Array:
        """For rows of these sizes and tasks, which broadcast; -1 is an unseen task."""
        counts = self.task_counts
        fewest, n_tasks = counts[counts > 0].min(), np.count_nonzero(counts)
        variance = self.posterior_variance(np.append(counts, fewest))
        seen = _quantile(self.seen, coverage) * np.sqrt(1 + variance[task] * size)
        unseen = _quantile(self.unseen, coverage) * np.sqrt(
            1 + self.posterior_variance(np.zeros(1)) * size
        )
        # The shared model was fitted to these tasks, and a new one lies further from it.
        unseen = np.maximum(unseen, seen) * np.sqrt(1 + 2 / n_tasks)
        return np.where(task < 0, unseen, seen) * np.broadcast_to(self.unit, len(counts))[task]

    def merged(self, task_counts: Array, source: Array) -> "Intervals":
        return replace(self, task_counts=np.append(self.task_counts, task_counts)[source])


def even_calibration(coverages: Array, half_widths: Array) -> Calibration:
    """From the widths that hold these shares of the residuals, of which the first is 0."""
    scores = np.array([NormalDist().inv_cdf((1 + own) / 2) for own in coverages])
    return Calibration(*(tuple(np.append(-x[:0:-1], x).tolist()) for x in (scores, half_widths)))


def _quantile(calibration: Calibration | Array, coverage: float) -> float:
    if isinstance(calibration, np.ndarray):  # as files of formats 1 and 2 hold it
        calibration = even_calibration(*calibration)
    return float(calibration.scores(coverage)[1])


@storable("count_intervals")
@dataclass(frozen=True)
class CountIntervals:
    """A count is Poisson, and the logarithm of its mean is normal around the model's.

    One event says as much about that logarithm as a row with a noise of 1 does about a number. So
    `effects` serves as it is, with each task's events in place of its rows, and has no quantiles.
    """

    effects: Intervals
    dispersion: float  # the variance that a row keeps however much is known of its task

    @property
    def size(self) -> Spread:
        return self.effects.size

    def variance(self, size: Array, events: Array) -> Array:
        return self.dispersion + self.effects.posterior_variance(events) * size

    def ends(self, link: Array, size: Array, task: Array, coverage: float) -> Array:
        """Whole numbers, along a new last axis. `link` is the logarithm of the mean."""
        variance = self.variance(size, np.append(self.effects.task_counts, 0.0)[task]).ravel()
        score, median = NormalDist().inv_cdf((1 + coverage) / 2), link.ravel() - variance / 2
        ends = [Poisson().quantile(np.array(z), median, variance) for z in (-score, score)]
        return np.stack(ends, axis=-1).reshape(*link.shape, 2)

    def merged(self, events: Array, source: Array) -> "CountIntervals":
        return replace(self, effects=self.effects.merged(events, source))
