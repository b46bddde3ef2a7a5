"""Likelihoods of a number, which have quantiles.

A level is given as a normal score z, standing for the probability Phi(z). Scores keep their digits
far into the tails, and for a normal y they need no special function.
"""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np

from manyfit._model.likelihoods.base import Likelihood, weighted_moments
from manyfit._typing import Bools, Floats

# An even grid, since Gauss-Hermite points are too far apart where the noise is small beside the
# link's own uncertainty.
SPACING = 0.25
GRID = SPACING * np.arange(-17, 17)
LARGEST_LOG = 300.0  # links are cut here before `exp`, so that a wild trial step stays finite


class NumericLikelihood(Likelihood):
    is_discrete: ClassVar[bool] = False
    metric = "root mean squared error"

    @property
    def judge(self) -> "NumericLikelihood":
        """One that scores means: its `value` at `link_for(m)` is least where m is the true mean."""
        return self

    def targets(self, y: Floats) -> Floats:
        return y[:, None]

    def error(self, y: Floats, mean: Floats, weight: Floats) -> float:
        return float(np.sqrt(np.average((y - mean[:, 0]) ** 2, weights=weight)))

    @property
    def noise(self) -> float | None:
        """The parameter that says how far y lies from its mean; None if the mean fixes that."""
        return None

    def scaled(self, ratio: Floats) -> Self:
        """The likelihood whose noise has `ratio` times the variance, row by row."""
        return self

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        """P(Y <= y) at a known link. Not needed where `score` and `quantile` have closed forms."""
        raise NotImplementedError

    @abstractmethod
    def from_link(self, fitted: Floats) -> Floats:
        """The inverse of the link function."""

    def centre(self, averaged: Floats, variance: Floats) -> Floats:
        """The link's mean, from the link that `averaged` gave."""
        return 2 * averaged - self.averaged(averaged, variance)[0]

    def link_around(self, mean: Floats, variance: Floats) -> Floats:
        """The mean of a link that has this variance, and gives y this mean."""
        link = self.link_for(mean)
        return 2 * link - self.link_for(self.mean(link, variance))

    def score(self, y: Floats, fitted: Floats, variance: Floats, uniform: Floats) -> Floats:
        """Where y lies in its predictive distribution. `uniform` places it inside a jump."""
        from scipy.special import ndtri

        level = self._mixed_cdf(y, fitted, variance)
        if self.is_discrete:
            level -= uniform * (level - self._mixed_cdf(y - 1, fitted, variance))
        return ndtri(level.clip(1e-12, 1 - 1e-12))

    def quantile(self, score: Floats, fitted: Floats, variance: Floats) -> Floats:
        """The y at this score when the link is normal, by bisection along the link."""
        from scipy.special import ndtr

        level, scale = ndtr(score), np.sqrt(variance + self.link_scale**2)
        low, high = np.full(fitted.shape, -16.0), np.full(fitted.shape, 16.0)
        for _ in range(22):
            middle = (low + high) / 2
            y = self._at(middle, fitted, scale)
            reached = self._mixed_cdf(y, fitted, variance) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return self._at(high, fitted, scale)

    def _at(self, position: Floats, fitted: Floats, scale: Floats) -> Floats:
        y = self.from_link(fitted + scale * np.sinh(position))
        return np.floor(y) if self.is_discrete else y

    def _mixed_cdf(self, y: Floats, fitted: Floats, variance: Floats) -> Floats:
        # With little noise the integrand is a step at y's own link. Put that between two points.
        own = np.log(np.maximum(y + self.is_discrete / 2, 1e-300)) if self.link == "log" else y
        spread = np.sqrt(variance)
        points = np.add.outer(GRID, ((own - fitted) / (spread + 1e-12) + SPACING / 2) % SPACING)
        mass = np.exp(-(points**2) / 2)
        return (mass * self.cdf(y, fitted + spread * points)).sum(axis=0) / mass.sum(axis=0)


class IdentityLink(NumericLikelihood):
    def from_link(self, fitted: Floats) -> Floats:
        return fitted

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        return fitted


class LogLink(NumericLikelihood):
    link = "log"
    requirement = "above 0"

    def admits(self, y: Floats) -> Bools:
        return np.isfinite(y) & (y > 0)

    def from_link(self, fitted: Floats) -> Floats:
        return np.exp(np.minimum(fitted, LARGEST_LOG))

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        return self.from_link(fitted + variance / 2)

    def averaged(self, fitted: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return fitted + variance / 2, np.zeros(variance.shape)

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        total, exposure = (weighted_moments(values, weight)[0] for values in (y, np.exp(offset)))
        return self, np.log([(total or 0.1 / len(y)) / exposure])


class Counts(LogLink):
    is_discrete = True
    requirement = "a whole number of 0 or more"

    def admits(self, y: Floats) -> Bools:
        return np.isfinite(y) & (y >= 0) & (y == np.floor(y))
