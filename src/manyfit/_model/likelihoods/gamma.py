"""The gamma distribution with a log link: a positive y whose spread grows with its mean."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods.numeric import LogLink
from manyfit._typing import Floats


@dataclass(frozen=True)
class Gamma(LogLink):
    shape: float = 2.0
    name = "gamma"
    positive = ("shape",)

    @property
    def noise(self) -> float:
        """The coefficient of variation."""
        return self.shape**-0.5

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return self.curvature(y, fitted) + self.shape * (fitted - np.log(y) - 1)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return self.shape - self.curvature(y, fitted)

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        return self.shape * y * self.from_link(-fitted)

    def curvature_gradient(self, y: Floats, fitted: Floats) -> Floats:
        return -self.curvature(y, fitted)

    def normalizer(self, y: Floats) -> Floats:
        return math.lgamma(self.shape) + self.shape * (1 - math.log(self.shape)) + np.log(y)

    def scaled(self, ratio: Floats) -> Self:
        return replace(self, shape=self.shape / ratio)  # type: ignore[arg-type]

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        from scipy.special import gammainc

        return gammainc(self.shape, self.curvature(y, fitted))
