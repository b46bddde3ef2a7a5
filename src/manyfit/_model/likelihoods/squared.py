"""The squared loss: a normal y."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods.base import ConvexLoss, weighted_moments
from manyfit._model.likelihoods.numeric import IdentityLink
from manyfit._typing import Floats


@dataclass(frozen=True)
class Squared(IdentityLink, ConvexLoss):
    deviation: float = 1.0
    name = "squared"
    positive = ("deviation",)
    is_quadratic = True
    has_newton_solve = True

    @property
    def largest_gradient(self) -> float:
        return np.inf

    @property
    def noise(self) -> float:
        return self.deviation

    link_scale = noise

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return (fitted - y) ** 2 / (2 * self.deviation**2)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return (fitted - y) / self.deviation**2

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        return np.full(fitted.shape, self.deviation**-2)

    def normalizer(self, y: Floats) -> Floats:
        return np.full(y.shape, np.log(2 * np.pi * self.deviation**2) / 2)

    def conjugate(self, y: Floats, gradient: Floats) -> Floats:
        return gradient * (y + gradient * (self.deviation**2 / 2))

    def prox(self, y: Floats, point: Floats, step: float) -> Floats:
        step = step / self.deviation**2
        return (point + step * y) / (1 + step)

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        mean, deviation = weighted_moments(y - offset, weight)
        return replace(self, deviation=deviation), np.array([mean])

    def scaled(self, ratio: Floats) -> Self:
        return replace(self, deviation=self.deviation * np.sqrt(ratio))  # type: ignore[arg-type]

    def score(self, y: Floats, fitted: Floats, variance: Floats, uniform: Floats) -> Floats:
        return (y - fitted) / np.sqrt(variance + self.deviation**2)

    def quantile(self, score: Floats, fitted: Floats, variance: Floats) -> Floats:
        return fitted + score * np.sqrt(variance + self.deviation**2)
