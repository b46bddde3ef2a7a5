"""The change from the user's units to those in which weights are penalised, and back."""

from dataclasses import dataclass

import numpy as np

from manyfit._model.per_task.sparse_rows import SparseRows
from manyfit._model.per_task.weights import Weights
from manyfit._model.records import storable
from manyfit._typing import Array


@storable("scaling")
@dataclass(frozen=True)
class Scaling:
    """Solvers see (x - center) * factor and y - y_center. A constant column's factor is 0.

    Under a log link y stays as it is, and y_center joins the rows' offsets.
    """

    center: Array
    factor: Array
    y_center: float = 0.0

    @classmethod
    def identity(cls, n_features: int) -> "Scaling":
        return cls(np.zeros(n_features), np.ones(n_features))

    @classmethod
    def standard(cls, mean: Array, variance: Array, *, center: bool) -> "Scaling":
        """Divide by the standard deviation, and centre if there is an intercept to undo it."""
        spread = np.sqrt(variance)
        constant = spread <= 1e-14 * np.abs(mean)
        if center:
            return cls(mean, 1 / np.where(constant, np.inf, spread))
        # With no intercept a constant column plays its part, so it stays.
        spread = np.where(constant, np.abs(mean), spread)
        return cls(np.zeros_like(mean), 1 / np.where(spread > 0, spread, np.inf))

    def restore_models(self, models: Array) -> Array:
        """Rows of [weights, intercept] in the user's units."""
        coef = models[:, :-1] * self.factor
        return np.column_stack([coef, models[:, -1] - coef @ self.center + self.y_center])

    def restore(self, weights: Weights) -> Weights:
        """All weights in the user's units. No task's rounding depends on the others."""
        if isinstance(weights.codes, SparseRows):
            rows = weights.codes.scaled(self.factor)
            intercepts = weights.intercepts - rows.times(self.center)
            return Weights(self.restore_models(weights.shared), rows, None, intercepts)
        if weights.basis is None:
            codes, basis, center = weights.codes * self.factor, None, self.center
        else:
            codes, basis = weights.codes, weights.basis * self.factor
            center = basis @ self.center
        intercepts = weights.intercepts - (codes * center).sum(axis=1)
        return Weights(self.restore_models(weights.shared), codes, basis, intercepts)
