"""The trace norm, the sum of singular values, as a penalty and as a constraint."""

from dataclasses import dataclass

import numpy as np

from manyfit._convex.penalties.base import Conjugate, Penalty, norm_conjugate
from manyfit._numerics.linalg import project_l1, thin_svd
from manyfit._rows.gradients import Gradients
from manyfit._typing import Array


@dataclass(frozen=True)
class TracePenalty(Penalty):
    strength: float
    uses_task_scale = uses_spectrum = True

    def value(self, coef: Array) -> float:
        return self.strength * float(np.linalg.svd(coef, compute_uv=False).sum())

    def prox(self, coef: Array, step: float) -> Array:
        left, values, right = thin_svd(coef)
        return (left * np.maximum(values - step * self.strength, 0.0)) @ right

    def conjugate(self, gradients: Gradients) -> Conjugate:
        return norm_conjugate(self.strength, gradients.operator_norm)


@dataclass(frozen=True)
class TraceBall(Penalty):
    radius: float
    uses_task_scale = uses_spectrum = True

    def value(self, coef: Array) -> float:
        return 0.0

    def prox(self, coef: Array, step: float) -> Array:
        left, values, right = thin_svd(coef)
        return (left * project_l1(values, self.radius)) @ right

    def conjugate(self, gradients: Gradients) -> Conjugate:
        return Conjugate(linear=self.radius * gradients.operator_norm)
