"""A y whose logarithm is normal. The link is the mean of log y."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods.gamma import Gamma
from manyfit._model.likelihoods.numeric import Amounts, NumericLikelihood
from manyfit._model.likelihoods.squared import Squared
from manyfit._typing import Floats


@dataclass(frozen=True)
class Lognormal(Amounts):
    deviation: float = 1.0  # of log y
    zeros: float = 0.0
    name = "lognormal"
    positive = ("deviation",)
    is_normal = True

    @property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        """Solvers take it to mean that all rows have the same curvature, and a zero has none."""
        return not self.zeros

    @property
    def noise(self) -> float:
        return self.deviation

    link_scale = noise

    @property
    def judge(self) -> NumericLikelihood:
        """The squared error of log y would favour the median."""
        return Gamma(self.deviation**-2, self.zeros).judge

    @property
    def _normal(self) -> Squared:
        return Squared(self.deviation)

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return (y > 0) * self._normal.value(self._log(y), fitted)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return (y > 0) * self._normal.gradient(self._log(y), fitted)

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        return (y > 0) * self._normal.curvature(y, fitted)

    def normalizer(self, y: Floats) -> Floats:
        return self._with_zeros(y, self._normal.normalizer(y) + self._log(y))

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        if not weight @ (y > 0):
            return super().start(y, weight, offset)
        normal, intercept = self._normal.start(self._log(y), weight * (y > 0), offset)
        zeros = float(np.average(y <= 0, weights=weight))
        return replace(self, deviation=normal.deviation, zeros=zeros), intercept

    def scaled(self, ratio: Floats) -> Self:
        return replace(self, deviation=self._normal.scaled(ratio).deviation)

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        return super().mean(fitted, variance + self.deviation**2)

    def averaged(self, fitted: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return self._normal.averaged(fitted, variance)

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        from scipy.special import ndtr

        return self._cdf_with_zeros(y, ndtr((self._log(y) - fitted) / self.deviation))

    def score(self, y: Floats, fitted: Floats, variance: Floats, uniform: Floats) -> Floats:
        if self.zeros or (y <= 0).any():
            return super().score(y, fitted, variance, uniform)
        return self._normal.score(np.log(y), fitted, variance, uniform)

    def quantile(self, score: Floats, fitted: Floats, variance: Floats) -> Floats:
        if self.zeros:
            from scipy.special import ndtr, ndtri

            score = ndtri(1 - np.minimum(ndtr(-score) / (1 - self.zeros), 1.0))
        return self.from_link(self._normal.quantile(score, fitted, variance))
