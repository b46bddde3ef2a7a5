"""The beta distribution with a logit link: a share strictly between 0 and 1."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods.base import weighted_moments
from manyfit._model.likelihoods.binomial import Binomial
from manyfit._model.likelihoods.logistic import sigmoid
from manyfit._model.likelihoods.numeric import LogitLink
from manyfit._typing import Bools, Floats

LARGEST_LOGIT = 100.0  # links are cut here, so that a wild trial step stays finite
INSIDE = 1e-3  # how far a share of 0 or 1 is moved in


@dataclass(frozen=True)
class Beta(LogitLink):
    """The variance is mean * (1 - mean) / (1 + precision)."""

    precision: float = 10.0
    name = "beta"
    positive = ("precision",)
    is_convex = False
    requirement = "above 0 and below 1"

    @property
    def noise(self) -> float:
        return self.precision**-0.5

    @property
    def judge(self) -> Binomial:
        """It has the same variance, and is least at the mean even where y is not beta."""
        return Binomial(1 + self.precision)

    def admits(self, y: Floats) -> Bools:
        return (y > 0) & (y < 1)

    def nearest(self, y: Floats) -> Floats:
        return np.where(self.admits(y), y, y.clip(INSIDE, 1 - INSIDE))

    def value(self, y: Floats, fitted: Floats) -> Floats:
        from scipy.special import gammaln

        a, b = self._shapes(fitted)
        return gammaln(a) + gammaln(b) - a * np.log(y) - b * np.log1p(-y)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        from scipy.special import digamma

        a, b = self._shapes(fitted)
        return a * b / self.precision * (digamma(a) - digamma(b) - np.log(y) + np.log1p(-y))

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        return self.information(y, fitted) - self.gradient(y, fitted) * np.tanh(fitted / 2)

    def information(self, y: Floats, fitted: Floats) -> Floats:
        """Fisher's: the mean of the curvature."""
        a, b = self._shapes(fitted)
        return (a * b / self.precision) ** 2 * (_trigamma(a) + _trigamma(b))

    def normalizer(self, y: Floats) -> Floats:
        from scipy.special import gammaln

        return np.log(y) + np.log1p(-y) - gammaln(self.precision)

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        mean, deviation = weighted_moments(y, weight)
        rough = replace(self, precision=max(mean * (1 - mean) / deviation**2 - 1, 0.5))
        return rough, rough.settled(y, weight, offset, super().start(y, weight, offset)[1])

    def scaled(self, ratio: Floats) -> Self:
        return replace(self, precision=self.precision / ratio)  # type: ignore[arg-type]

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        from scipy.special import betainc

        return betainc(*self._shapes(fitted), y.clip(0, 1))

    def _shapes(self, fitted: Floats) -> tuple[Floats, Floats]:
        fitted = fitted.clip(-LARGEST_LOGIT, LARGEST_LOGIT)
        return self.precision * sigmoid(fitted), self.precision * sigmoid(-fitted)


def _trigamma(x: Floats) -> Floats:
    """To nine digits, by recurrence and the asymptotic series; SciPy's is several times slower."""
    inverse = 1 / (x + 6)
    square = inverse * inverse
    series = (
        1 + inverse / 2 + square * (1 / 6 - square * (1 / 30 - square * (1 / 42 - square / 30)))
    )
    return inverse * series + sum(1 / (x + k) ** 2 for k in range(6))
