"""What the measured targets of a row say of its others.

Each target has a normal score in its own predictive distribution, and a row's scores are
correlated (a Gaussian copula). A label or a count gives only a range for its score. That stands
in as a noisy reading with the same mean and variance, as in one step of expectation propagation.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyfit._model.likelihoods.normal import normal_level, normal_score, truncated_moments
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.matrices import row_chunks
from manyfit._model.model import Model
from manyfit._model.predictive import Predictive
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.drift import track_levels
from manyfit._typing import Bools, Floats, Ints

FARTHEST = 6.0  # score, so that one wild value cannot carry its row's other targets away


@dataclass(frozen=True)
class Readings:
    """The mean and variance of each score, given its own target: (n_rows, n_targets).

    An empty cell has the mean 0 and the variance 1.
    """

    mean: Floats
    variance: Floats

    @classmethod
    def empty(cls, n_rows: int, n_targets: int) -> Self:
        return cls(np.zeros((n_rows, n_targets)), np.ones((n_rows, n_targets)))

    def take(self, rows: Ints) -> Self:
        return type(self)(self.mean[rows], self.variance[rows])

    def add(self, rows: Ints, target: int | Ints, low: Floats, high: Floats) -> None:
        ends = (end.clip(-FARTHEST, FARTHEST) for end in (low, high))
        self.mean[rows, target], self.variance[rows, target] = truncated_moments(*ends)

    def given_others(self, correlation: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of every score, given the other targets of its row."""
        mean, variance = np.zeros(self.mean.shape), np.ones(self.mean.shape)
        for rows, known in self._patterns():
            cells, diagonal = (rows[:, None], known), np.arange(known.shape[1])
            certainty = 1 - self.variance[cells]
            value, noise = self.mean[cells] / certainty, self.variance[cells] / certainty
            among = correlation[known[:, :, None], known[:, None]]
            among[:, diagonal, diagonal] += noise
            inverse, towards = np.linalg.inv(among), correlation[known]
            weights, own = (inverse @ value[..., None])[..., 0], inverse[:, diagonal, diagonal]
            mean[rows] = (weights[:, None] @ towards)[:, 0]
            variance[rows] -= (towards * (inverse @ towards)).sum(axis=1)
            mean[cells], variance[cells] = value - weights / own, 1 / own - noise
        return mean, variance.clip(1e-6, 1.0)

    def _patterns(self) -> Iterator[tuple[Ints, Ints]]:
        """Rows that have equally many readings, and the targets that those are of."""
        is_known = self.variance < 1 - 1e-6
        counts = is_known.sum(axis=1)
        for count in np.unique(counts[counts > 0]).tolist():
            rows = np.flatnonzero(counts == count)
            for chunk in row_chunks(len(rows), count * is_known.shape[1]):
                yield rows[chunk], np.nonzero(is_known[rows[chunk]])[1].reshape(-1, count)


def score_ranges(model: Model, inputs: Inputs, y: Floats) -> tuple[Floats, Floats]:
    """Of labels as 0 and 1, or of numbers. One that the loss rules out counts as the nearest."""
    if not isinstance(model.likelihood, NumericLikelihood):
        return label_scores(y > 0, model.mean(inputs)[:, 1])
    y, predictive = (
        model.likelihood.nearest(y) if inputs.trials is None else y,
        Predictive(model, inputs),
    )
    return predictive.scores(y, np.ones(len(y))), predictive.scores(y, np.zeros(len(y)))


def label_scores(is_yes: Bools, chance: Floats) -> tuple[Floats, Floats]:
    """The range of each label's score."""
    threshold = -normal_score(chance)
    return np.where(is_yes, threshold, -np.inf), np.where(is_yes, np.inf, threshold)


def moved_chance(chance: Floats, mean: Floats, variance: Floats) -> Floats:
    """That of a yes, once its score has this mean and variance."""
    moved = normal_level((normal_score(chance) + mean) / np.sqrt(variance))
    return np.where(variance < 1, moved, chance)


@dataclass(frozen=True)
class Conditional(Predictive):
    """The distribution of a number whose score has this mean and variance, each (n_rows, 1)."""

    mean: Floats
    variance: Floats

    def means(self) -> Floats:
        """A score counts as a step along the link, which is exact for a normal or lognormal y."""
        model, (likelihood, link, variance) = self.model, self._parts
        before = likelihood.mean(link, variance)
        noise = 1 / np.broadcast_to(likelihood.information(before, link), link.shape).clip(1e-12)
        noise = (
            np.log1p(noise) if likelihood.link == "log" and not likelihood.is_quadratic else noise
        )
        whole = variance + noise
        trials = 1.0 if self.inputs.trials is None else self.inputs.trials.clip(min=1)[:, None]
        link = likelihood.link_around(before / trials, whole * (1 - self.variance))
        move = likelihood.mean(link + np.sqrt(whole) * self.mean, 0 * link) - before
        size = 1.0 if model.sizes is None else model.sizes.of(track_levels(self.inputs, 0))
        return model.range.clip(model.mean(self.inputs) + size * move * (self.variance < 1))

    def _calibrated(self, scores: Floats) -> Floats:
        return self.mean + np.sqrt(self.variance) * super()._calibrated(scores)
