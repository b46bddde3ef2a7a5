"""A y whose logarithm is normal. The link is the mean of log y."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods.gamma import Gamma
from manyfit._model.likelihoods.numeric import LogLink
from manyfit._model.likelihoods.squared import Squared
from manyfit._typing import Floats


@dataclass(frozen=True)
class Lognormal(LogLink):
    deviation: float = 1.0  # of log y
    name = "lognormal"
    positive = ("deviation",)
    is_quadratic = True

    @property
    def noise(self) -> float:
        return self.deviation

    link_scale = noise

    @property
    def judge(self) -> Gamma:
        """The squared error of log y would favour the median."""
        return Gamma(self.deviation**-2)

    @property
    def _normal(self) -> Squared:
        return Squared(self.deviation)

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return self._normal.value(np.log(y), fitted)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return self._normal.gradient(np.log(y), fitted)

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        return self._normal.curvature(y, fitted)

    def normalizer(self, y: Floats) -> Floats:
        return self._normal.normalizer(y) + np.log(y)

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        normal, intercept = self._normal.start(np.log(y), weight, offset)
        return replace(self, deviation=normal.deviation), intercept

    def scaled(self, ratio: Floats) -> Self:
        return replace(self, deviation=self._normal.scaled(ratio).deviation)

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        return super().mean(fitted, variance + self.deviation**2)

    def averaged(self, fitted: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return self._normal.averaged(fitted, variance)

    def score(self, y: Floats, fitted: Floats, variance: Floats, uniform: Floats) -> Floats:
        return self._normal.score(np.log(y), fitted, variance, uniform)

    def quantile(self, score: Floats, fitted: Floats, variance: Floats) -> Floats:
        return self.from_link(self._normal.quantile(score, fitted, variance))
