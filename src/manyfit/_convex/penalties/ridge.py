"""Each task kept small by itself."""

from dataclasses import dataclass

import numpy as np

from manyfit._convex.penalties.base import Conjugate, Penalty
from manyfit._rows.gradients import Gradients
from manyfit._typing import Array


@dataclass(frozen=True)
class Ridge(Penalty):
    """strength/2 times the sum of squares. An infinite strength holds V at 0."""

    strength: float

    def value(self, coef: Array) -> float:
        return self.strength / 2 * float(np.vdot(coef, coef)) if coef.any() else 0.0

    def prox(self, coef: Array, step: float) -> Array:
        return coef / (1 + step * self.strength)

    def conjugate(self, gradients: Gradients) -> Conjugate:
        return Conjugate(quadratic=gradients.column_squares.sum() / (2 * self.strength))


class ScaledRidge(Ridge):
    """The same penalty on SV."""

    uses_task_scale = True


@dataclass(frozen=True)
class TaskBalls(Penalty):
    """Every task's norm is at most `radius`."""

    radius: float

    def value(self, coef: Array) -> float:
        return 0.0

    def prox(self, coef: Array, step: float) -> Array:
        norms = np.linalg.norm(coef, axis=1, keepdims=True)
        return coef * (self.radius / np.maximum(norms, self.radius))

    def conjugate(self, gradients: Gradients) -> Conjugate:
        return Conjugate(linear=self.radius * np.linalg.norm(gradients.dense(), axis=1).sum())
