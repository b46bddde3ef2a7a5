"""The gamma distribution with a log link: a positive y whose spread grows with its mean."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods.numeric import Amounts, NumericLikelihood
from manyfit._model.likelihoods.tweedie import Deviance
from manyfit._typing import Floats


@dataclass(frozen=True)
class Gamma(Amounts):
    shape: float = 2.0
    zeros: float = 0.0
    name = "gamma"
    positive = ("shape",)

    @property
    def noise(self) -> float:
        """The coefficient of variation."""
        return self.shape**-0.5

    @property
    def judge(self) -> NumericLikelihood:
        """With zeros it is one that counts them, since they are a part of the mean."""
        return Deviance(1 / self.shape, power=1.9) if self.zeros else self

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return self.curvature(y, fitted) + self.shape * (y > 0) * (fitted - self._log(y) - 1)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return self.shape * (y > 0) - self.curvature(y, fitted)

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        return self.shape * y * self.from_link(-fitted)

    def curvature_gradient(self, y: Floats, fitted: Floats) -> Floats:
        return -self.curvature(y, fitted)

    def normalizer(self, y: Floats) -> Floats:
        constant = math.lgamma(self.shape) + self.shape * (1 - math.log(self.shape))
        return self._with_zeros(y, constant + self._log(y))

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        if not weight @ (y > 0):
            return super().start(y, weight, offset)
        zeros = float(np.average(y <= 0, weights=weight))
        return replace(self, zeros=zeros), super().start(y, weight * (y > 0), offset)[1]

    def scaled(self, ratio: Floats) -> Self:
        return replace(self, shape=self.shape / ratio)  # type: ignore[arg-type]

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        from scipy.special import gammainc

        return self._cdf_with_zeros(y, gammainc(self.shape, self.curvature(y.clip(min=0), fitted)))
