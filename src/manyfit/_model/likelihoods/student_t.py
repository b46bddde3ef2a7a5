"""Student's t distribution, for a y with heavy tails. It is not convex."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from manyfit._model.likelihoods.base import weighted_moments
from manyfit._model.likelihoods.numeric import IdentityLink
from manyfit._typing import Floats


@dataclass(frozen=True)
class StudentT(IdentityLink):
    scale: float = 1.0
    degrees: float = 5.0  # of freedom
    name = "student_t"
    positive = ("scale", "degrees")
    is_convex = False

    @property
    def noise(self) -> float:
        return self.scale

    link_scale = noise

    @property
    def parameters(self) -> Floats:
        """The degrees stay above 1. Below that y has no mean, and a few ties would rule the fit."""
        return np.log([self.scale, self.degrees - 1])

    def with_parameters(self, parameters: Floats) -> Self:
        scale, excess = np.exp(parameters).tolist()
        return replace(self, scale=scale, degrees=1 + excess)

    @property
    def _width(self) -> float:
        return self.degrees * self.scale**2

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return (self.degrees + 1) / 2 * np.log1p((fitted - y) ** 2 / self._width)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return (fitted - y) * self.information(y, fitted)

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        square = (fitted - y) ** 2
        return self.information(y, fitted) * (self._width - square) / (self._width + square)

    def information(self, y: Floats, fitted: Floats) -> Floats:
        """The curvature of the parabola that touches the loss from above."""
        return (self.degrees + 1) / (self._width + (fitted - y) ** 2)

    def normalizer(self, y: Floats) -> Floats:
        gammas = math.lgamma(self.degrees / 2) - math.lgamma((self.degrees + 1) / 2)
        return np.full(y.shape, gammas + np.log(np.pi * self._width) / 2)

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        median = partial(np.quantile, q=0.5, weights=weight, method="inverted_cdf")
        middle = median(y - offset)
        scale = float(median(np.abs(y - offset - middle))) or weighted_moments(y, weight)[1]
        return replace(self, scale=1.3 * scale), np.array([middle])

    def scaled(self, ratio: Floats) -> Self:
        return replace(self, scale=self.scale * np.sqrt(ratio))  # type: ignore[arg-type]

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        from scipy.special import stdtr

        return stdtr(self.degrees, (y - fitted) / self.scale)
