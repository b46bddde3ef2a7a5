"""Negative binomial counts, of which any is replaced by 0 with one probability."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods.logistic import sigmoid, softplus
from manyfit._model.likelihoods.negative_binomial import NegativeBinomial
from manyfit._model.likelihoods.numeric import Counts
from manyfit._typing import Floats


@dataclass(frozen=True)
class ZeroInflated(Counts):
    """The link is the logarithm of the mean of the counts that were not replaced."""

    size: float = 2.0
    odds: float = 0.25  # of an extra zero
    name = "zero_inflated"
    positive = ("size", "odds")
    is_convex = False

    @property
    def noise(self) -> float:
        return self._counts.noise

    @property
    def _counts(self) -> NegativeBinomial:
        return NegativeBinomial(self.size)

    judge = _counts

    def value(self, y: Floats, fitted: Floats) -> Floats:
        value = self._counts.value(y, fitted)
        return np.where(y > 0, value, -softplus(-value - np.log(self.odds)) - np.log(self.odds))

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return self._counted(y, fitted) * self._counts.gradient(y, fitted)

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        counted, gradient = self._counted(y, fitted), self._counts.gradient(y, fitted)
        return counted * (self._counts.curvature(y, fitted) - (1 - counted) * gradient**2)

    def information(self, y: Floats, fitted: Floats) -> Floats:
        """The curvature if it were known which zeros are extra, as in the EM algorithm."""
        return self._counted(y, fitted) * self._counts.curvature(y, fitted)

    def normalizer(self, y: Floats) -> Floats:
        return self._counts.normalizer(y) + np.log1p(self.odds)

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        extra = float(np.average(y == 0, weights=weight)) / 2 + 1e-3
        rough = replace(self, odds=extra / (1 - extra))
        return rough, rough.settled(y, weight, offset, super().start(y, weight, offset)[1])

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        return super().mean(fitted, variance) / (1 + self.odds)

    def scaled(self, ratio: Floats) -> Self:
        return replace(self, size=self._counts.scaled(ratio).size)

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        return (self.odds * (y >= 0) + self._counts.cdf(y, fitted)) / (1 + self.odds)

    def _counted(self, y: Floats, fitted: Floats) -> Floats:
        """The probability that y is a count, and not an extra zero."""
        log_odds = -self.size * softplus(fitted - np.log(self.size)) - np.log(self.odds)
        return np.where(y > 0, 1.0, sigmoid(log_odds))
