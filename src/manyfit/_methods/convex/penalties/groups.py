"""Sums of Euclidean norms, which set whole groups of weights to exactly 0."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from manyfit._methods.convex.penalties.base import Conjugate, Penalty, norm_conjugate
from manyfit._methods.rows.gradients import Gradients
from manyfit._model.per_task.task_linear import Prior
from manyfit._typing import Floats


@dataclass(frozen=True)
class GroupNorms(Penalty):
    """`strength` times the sum of the groups' norms."""

    strength: float
    axis: ClassVar[tuple[int, ...]]  # along which a group extends

    def norms(self, coef: Floats) -> Floats:
        return np.sqrt((coef**2).sum(axis=self.axis, keepdims=True))

    def value(self, coef: Floats) -> float:
        return self.strength * float(self.norms(coef).sum())

    def prox(self, coef: Floats, step: float) -> Floats:
        threshold = step * self.strength
        return coef * (1 - threshold / np.maximum(self.norms(coef), threshold))

    def conjugate(self, gradients: Gradients) -> Conjugate:
        return norm_conjugate(self.strength, self.norms(gradients.dense()).max(initial=0.0))


class EntryNorms(GroupNorms):
    axis = ()


class TaskNorms(GroupNorms):
    axis = (1,)


class FeatureNorms(GroupNorms):
    axis = (0,)

    def conjugate(self, gradients: Gradients) -> Conjugate:
        """By sums over blocks, so that the gradients are never gathered."""
        return norm_conjugate(self.strength, np.sqrt(gradients.column_squares.max(initial=0.0)))

    def prior(self, coef: Floats, gradients: Gradients) -> Prior:
        return Prior.diagonal(np.sqrt(self.norms(coef)[0] / self.strength))
