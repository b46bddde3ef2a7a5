"""Likelihoods of a number, which have quantiles.

A level is given as a normal score z, standing for the probability Phi(z). Scores keep their digits
far into the tails, and for a normal y they need no special function.
"""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np

from manyfit._model.likelihoods.base import Likelihood, weighted_moments
from manyfit._model.likelihoods.logistic import mean_sigmoid, sigmoid
from manyfit._typing import Bools, Floats

# An even grid, since Gauss-Hermite points are too far apart where the noise is small beside the
# link's own uncertainty.
SPACING = 0.25
GRID = SPACING * np.arange(-17, 17)
LARGEST_LOG = 300.0  # links are cut here before `exp`, so that a wild trial step stays finite
EDGE = 1e-9  # the nearest that a mean share comes to 0 or 1


class NumericLikelihood(Likelihood):
    is_discrete: ClassVar[bool] = False
    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # the ends of the range of y
    metric = "root mean squared error"

    def nearest(self, y: Floats) -> Floats:
        """The closest targets that can be fitted, which a count of 2.5 can though none is drawn."""
        return y.clip(*self.support)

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

    def of_trials(self, trials: Floats | None) -> Self:
        """That of the successes in so many trials, if this is that of their share."""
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
        if (below := self.below(y)) is not y:
            level -= uniform * (level - self._mixed_cdf(below, fitted, variance))
        return ndtri(level.clip(1e-12, 1 - 1e-12))

    def below(self, y: Floats) -> Floats:
        """Where `cdf` is P(Y < y): y itself, unless single values have a chance of their own."""
        return y

    def quantile(self, score: Floats, fitted: Floats, variance: Floats) -> Floats:
        """The y at this score when the link is normal, by bisection along the link."""
        from scipy.special import ndtr

        level, scale = ndtr(score), np.sqrt(variance + self.link_scale**2)
        low, high = np.full(fitted.shape, -16.0), np.full(fitted.shape, 16.0)
        for _ in range(22):
            middle = (low + high) / 2
            y = self._at(fitted + scale * np.sinh(middle))
            reached = self._mixed_cdf(y, fitted, variance) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return self._at(fitted + scale * np.sinh(high))

    def _at(self, link: Floats) -> Floats:
        """A y that can be drawn. It runs through them all as the link rises."""
        return self.from_link(link)

    def _step(self, y: Floats) -> Floats:
        """The link at which `cdf` falls fastest."""
        return self.link_for(y)

    def settled(self, y: Floats, weight: Floats, offset: Floats, intercept: Floats) -> Floats:
        """A rough intercept, after a few steps of Newton's method."""
        for _ in range(5):
            link = offset + intercept
            step = weight @ self.gradient(y, link) / (weight @ self.information(y, link))
            intercept = self.towards(intercept, intercept - step)
        return intercept

    def _mixed_cdf(self, y: Floats, fitted: Floats, variance: Floats) -> Floats:
        if not np.any(variance):
            return self.cdf(y, fitted + variance)
        # With little noise the integrand is a step at y's own link. Put that between two points.
        spread = np.sqrt(variance)
        step = (self._step(y) - fitted) / (spread + 1e-12)
        points = np.add.outer(GRID, (step + SPACING / 2) % SPACING)
        mass = np.exp(-(points**2) / 2)
        return (mass * self.cdf(y, fitted + spread * points)).sum(axis=0) / mass.sum(axis=0)


class IdentityLink(NumericLikelihood):
    def from_link(self, fitted: Floats) -> Floats:
        return fitted

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        return fitted


class LogLink(NumericLikelihood):
    link = "log"
    support = (0.0, np.inf)
    is_normal: ClassVar[bool] = False  # log y is, and so then is the posterior of a link
    requirement = "0 or more"

    def admits(self, y: Floats) -> Bools:
        return np.isfinite(y) & (y >= 0)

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

    def below(self, y: Floats) -> Floats:
        return y - 1

    def _at(self, link: Floats) -> Floats:
        return np.floor(self.from_link(link))

    def _step(self, y: Floats) -> Floats:
        return self.link_for(y + 0.5)


class Amounts(LogLink):
    """A positive y, or else 0 by an accident that says nothing of the link: a closed shop, say."""

    zeros: float  # the chance of that
    requirement = "above 0"

    def admits(self, y: Floats) -> Bools:
        return super().admits(y) & ((y > 0) | (self.zeros > 0))

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        return (1 - self.zeros) * super().mean(fitted, variance)

    def below(self, y: Floats) -> Floats:
        return y - (y == 0) if self.zeros else y

    def _with_zeros(self, y: Floats, normalizer: Floats) -> Floats:
        return np.where(y > 0, normalizer - np.log1p(-self.zeros), -np.log(self.zeros or EDGE))

    def _cdf_with_zeros(self, y: Floats, cdf: Floats) -> Floats:
        return self.zeros * (y >= 0) + (1 - self.zeros) * cdf * (y > 0)

    @staticmethod
    def _log(y: Floats) -> Floats:
        """0 where y has no logarithm."""
        return np.log(np.where(y > 0, y, 1.0))


class LogitLink(NumericLikelihood):
    link = "logit"
    support = (0.0, 1.0)

    def from_link(self, fitted: Floats) -> Floats:
        return sigmoid(fitted)

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        return mean_sigmoid(fitted, variance)

    def link_of_mean(self, mean: Floats) -> Floats:
        mean = mean.clip(EDGE, 1 - EDGE)
        return np.log(mean / (1 - mean))

    def averaged(self, fitted: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return self.link_for(mean_sigmoid(fitted, variance)), np.zeros(variance.shape)

    def link_around(self, mean: Floats, variance: Floats) -> Floats:
        wanted, stretch = self.link_for(mean), np.sqrt(1 + np.pi / 8 * variance)
        link = wanted
        for _ in range(6):
            link = link + stretch**0.5 * (wanted - self.averaged(link, variance)[0])
        return link

    def link_noise(self, y: Floats, fitted: Floats) -> float:
        return float(1 / self.information(y, fitted).mean())

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        mean = np.array([weighted_moments(y, weight)[0]])
        return self, self.link_for(mean.clip(1e-6, 1 - 1e-6)) - np.average(offset, weights=weight)
