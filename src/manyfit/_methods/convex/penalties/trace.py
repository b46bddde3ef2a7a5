"""The trace norm, the sum of singular values, as a penalty and as a constraint."""

from dataclasses import dataclass

import numpy as np

from manyfit._methods.convex.penalties.base import Conjugate, Penalty, norm_conjugate
from manyfit._methods.numerics.linalg import project_l1, thin_svd
from manyfit._methods.rows.gradients import Gradients
from manyfit._model.per_task.task_linear import Prior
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

    def prior(self, coef: Array, gradients: Gradients) -> Prior:
        return _subspace(coef, self.strength, 0.0)


@dataclass(frozen=True)
class TraceBall(Penalty):
    radius: float
    faint: float  # a constraint that does not bind has no multiplier; new tasks get this ridge
    uses_task_scale = uses_spectrum = True

    def value(self, coef: Array) -> float:
        return 0.0

    def prox(self, coef: Array, step: float) -> Array:
        left, values, right = thin_svd(coef)
        return (left * project_l1(values, self.radius)) @ right

    def conjugate(self, gradients: Gradients) -> Conjugate:
        return Conjugate(linear=self.radius * gradients.operator_norm)

    def prior(self, coef: Array, gradients: Gradients) -> Prior:
        return _subspace(coef, gradients.operator_norm, self.faint)


def _subspace(coef: Array, strength: float, faint: float) -> Prior:
    """The basis in which the penalty, or the constraint's multiplier, acts as a ridge."""
    _, values, right = thin_svd(coef)
    kept = values > 1e-12 * values.max(initial=0.0)
    lengths = np.sqrt(values[kept] / np.maximum(strength, faint * values[kept]))
    return Prior(lengths[:, None] * right[kept], uses_task_scale=True)
