"""The absolute loss, whose minimiser is a median."""

from dataclasses import dataclass

import numpy as np

from manyfit._model.likelihoods.base import ConvexLoss
from manyfit._typing import Floats


@dataclass(frozen=True)
class Absolute(ConvexLoss):
    name = "absolute"
    has_kink = True

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return np.abs(fitted - y)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return np.sign(fitted - y)

    def conjugate(self, y: Floats, gradient: Floats) -> Floats:
        return gradient * y

    def prox(self, y: Floats, point: Floats, step: float) -> Floats:
        return point - np.clip(point - y, -step, step)

    def typical_curvature(self, spread: float) -> float:
        return 1 / spread
