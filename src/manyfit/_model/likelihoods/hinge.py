"""The hinge loss: two classes, which are -1 and +1."""

from dataclasses import dataclass

import numpy as np

from manyfit._model.likelihoods.base import ConvexLoss
from manyfit._typing import Floats


@dataclass(frozen=True)
class Hinge(ConvexLoss):
    name = "hinge"
    has_kink = True
    is_margin = True

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return np.maximum(1 - y * fitted, 0.0)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return -y * (y * fitted < 1)

    def conjugate(self, y: Floats, gradient: Floats) -> Floats:
        return gradient * y

    def prox(self, y: Floats, point: Floats, step: float) -> Floats:
        return point + y * np.clip(1 - y * point, 0.0, step)
