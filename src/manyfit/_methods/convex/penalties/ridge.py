"""Each task kept small by itself."""

from dataclasses import dataclass

import numpy as np

from manyfit._methods.convex.penalties.base import Conjugate, Penalty
from manyfit._methods.numerics.linalg import thin_svd
from manyfit._methods.rows.gradients import Gradients
from manyfit._model.per_task.task_linear import Prior
from manyfit._typing import Floats


@dataclass(frozen=True)
class Ridge(Penalty):
    """strength/2 times the sum of squares. An infinite strength holds V at 0."""

    strength: float

    def value(self, coef: Floats) -> float:
        return self.strength / 2 * float(np.vdot(coef, coef)) if coef.any() else 0.0

    def prox(self, coef: Floats, step: float) -> Floats:
        return coef / (1 + step * self.strength)

    def conjugate(self, gradients: Gradients) -> Conjugate:
        return Conjugate(quadratic=gradients.column_squares.sum() / (2 * self.strength))

    def prior(self, coef: Floats, gradients: Gradients) -> Prior:
        return Prior.ridge(gradients.data.n_features, self.strength)


@dataclass(frozen=True)
class Springs(Penalty):
    """Task t pays strength[t]/2 times its squared distance from anchors[t]."""

    strength: Floats
    anchors: Floats

    def value(self, coef: Floats) -> float:
        return float(self.strength @ ((coef - self.anchors) ** 2).sum(axis=1)) / 2

    def prox(self, coef: Floats, step: float) -> Floats:
        return self.anchors + (coef - self.anchors) / (1 + step * self.strength[:, None])

    def conjugate(self, gradients: Gradients) -> Conjugate:
        values = gradients.dense()
        quadratic = (values**2).sum(axis=1) @ (0.5 / self.strength)
        return Conjugate(linear=-float(np.vdot(values, self.anchors)), quadratic=quadratic)


class PriorCost(Penalty):
    """Each task pays the cost of a prior that has a basis or a diagonal, but not both."""

    def __init__(self, prior: Prior) -> None:
        self.axes: Floats | None = None
        if prior.scale is None:
            _, self.spread, self.axes = thin_svd(prior.basis)
        else:
            self.spread = prior.scale

    def _along(self, coef: Floats) -> Floats:
        return coef if self.axes is None else coef @ self.axes.T

    def value(self, coef: Floats) -> float:
        codes = self._along(coef) / np.where(self.spread > 0, self.spread, np.inf)
        return float(np.vdot(codes, codes)) / 2

    def prox(self, coef: Floats, step: float) -> Floats:
        kept = self._along(coef) * (self.spread**2 / (self.spread**2 + step))
        return kept if self.axes is None else kept @ self.axes

    def conjugate(self, gradients: Gradients) -> Conjugate:
        pulls = self._along(gradients.dense()) * self.spread
        return Conjugate(quadratic=float(np.vdot(pulls, pulls)) / 2)


class ScaledPriorCost(PriorCost):
    uses_task_scale = True


@dataclass(frozen=True)
class TaskBalls(Penalty):
    """Every task's norm is at most `radius`."""

    radius: float

    def value(self, coef: Floats) -> float:
        return 0.0

    def prox(self, coef: Floats, step: float) -> Floats:
        norms = np.linalg.norm(coef, axis=1, keepdims=True)
        return coef * (self.radius / np.maximum(norms, self.radius))

    def conjugate(self, gradients: Gradients) -> Conjugate:
        return Conjugate(linear=self.radius * np.linalg.norm(gradients.dense(), axis=1).sum())
