"""The negative binomial distribution with a log link: counts of variance mean + mean^2 / size."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods.logistic import sigmoid, softplus
from manyfit._model.likelihoods.numeric import Counts
from manyfit._typing import Floats


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    size: float = 2.0
    name = "negative_binomial"
    positive = ("size",)

    @property
    def noise(self) -> float:
        """The coefficient of variation of a large count."""
        return self.size**-0.5

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return (y + self.size) * softplus(fitted - np.log(self.size)) - y * fitted

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return (y + self.size) * self._share(fitted) - y

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        share = self._share(fitted)
        return (y + self.size) * share * (1 - share)

    def curvature_gradient(self, y: Floats, fitted: Floats) -> Floats:
        return self.curvature(y, fitted) * (1 - 2 * self._share(fitted))

    def normalizer(self, y: Floats) -> Floats:
        from scipy.special import betaln

        return betaln(self.size, y + 1) + np.log(y + self.size) + y * np.log(self.size)

    def scaled(self, ratio: Floats) -> Self:
        return replace(self, size=self.size / ratio)  # type: ignore[arg-type]

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        from scipy.special import betainc

        chance = sigmoid(np.log(self.size) - fitted)
        return np.where(y < 0, 0.0, betainc(self.size, np.maximum(y, 0) + 1, chance))

    def _share(self, fitted: Floats) -> Floats:
        """mean / (mean + size)"""
        return sigmoid(fitted - np.log(self.size))
