"""The Poisson distribution with a log link: counts whose variance is their mean."""

from dataclasses import dataclass

import numpy as np

from manyfit._likelihoods.numeric import Counts
from manyfit._typing import Floats


@dataclass(frozen=True)
class Poisson(Counts):
    name = "poisson"

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return self.from_link(fitted) - y * fitted

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return self.from_link(fitted) - y

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        return self.from_link(fitted)

    curvature_gradient = curvature

    def normalizer(self, y: Floats) -> Floats:
        from scipy.special import gammaln

        return gammaln(y + 1)

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        from scipy.special import gammaincc

        return np.where(y < 0, 0.0, gammaincc(np.maximum(y, 0) + 1, self.from_link(fitted)))
