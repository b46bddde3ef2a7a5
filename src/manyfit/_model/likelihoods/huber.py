"""The Huber loss."""

from dataclasses import dataclass

import numpy as np

from manyfit._model.likelihoods.base import ConvexLoss
from manyfit._typing import Floats


@dataclass(frozen=True)
class Huber(ConvexLoss):
    """Squared up to a residual of `delta`, and linear beyond."""

    delta: float = 1.0
    name = "huber"

    @property
    def largest_gradient(self) -> float:
        return self.delta

    def value(self, y: Floats, fitted: Floats) -> Floats:
        gradient = self.gradient(y, fitted)
        return gradient * (fitted - y - gradient / 2)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return np.clip(fitted - y, -self.delta, self.delta)

    def conjugate(self, y: Floats, gradient: Floats) -> Floats:
        return gradient * (y + gradient / 2)

    def prox(self, y: Floats, point: Floats, step: float) -> Floats:
        return point - step * np.clip((point - y) / (1 + step), -self.delta, self.delta)

    def typical_curvature(self, spread: float) -> float:
        return min(1.0, self.delta / spread)
