"""Joint sparsity: a feature is used by all tasks or by none."""

from dataclasses import dataclass

import numpy as np

from manyfit._convex.penalties.base import Conjugate, Penalty, norm_conjugate
from manyfit._rows.gradients import Gradients
from manyfit._typing import Array


@dataclass(frozen=True)
class JointSparsity(Penalty):
    """`strength` times the sum, over features, of the Euclidean norm across tasks."""

    strength: float

    def value(self, coef: Array) -> float:
        return self.strength * float(np.linalg.norm(coef, axis=0).sum())

    def prox(self, coef: Array, step: float) -> Array:
        norms = np.linalg.norm(coef, axis=0)
        threshold = step * self.strength
        return coef * (1 - threshold / np.maximum(norms, threshold))

    def conjugate(self, gradients: Gradients) -> Conjugate:
        return norm_conjugate(self.strength, np.sqrt(gradients.column_squares.max(initial=0.0)))
