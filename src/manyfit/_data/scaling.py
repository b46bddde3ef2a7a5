"""The change from the user's units to those in which weights are penalised, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from manyfit._data.design import DenseDesign, Design, SparseDesign
from manyfit._data.weights import CHUNK, Weights
from manyfit._storage.records import storable
from manyfit._typing import Array


@storable("scaling")
@dataclass(frozen=True)
class Scaling:
    """Solvers see (x - center) * factor and y - y_center. A constant column's factor is 0."""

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

    def design(self, X: Any, starts: Array) -> Design:
        """Scale rows that are sorted by task."""
        if sparse.issparse(X):
            parts = [X @ sparse.diags_array(self.factor), np.ones((X.shape[0], 1))]
            matrix = sparse.csr_array(sparse.hstack(parts, format="csr"))
            return SparseDesign(matrix, starts, np.append(self.center * self.factor, 0.0))
        matrix = np.empty((len(X), X.shape[1] + 1))
        np.subtract(X, self.center, out=matrix[:, :-1])
        matrix[:, -1] = 1.0
        matrix *= np.append(self.factor, 1.0)
        return DenseDesign(matrix, starts)

    def restore_models(self, models: Array) -> Array:
        """Rows of [weights, intercept] in the user's units."""
        coef = models[:, :-1] * self.factor
        return np.column_stack([coef, models[:, -1] - coef @ self.center + self.y_center])

    def restore(self, weights: Weights) -> Weights:
        """All weights in the user's units. No task's rounding depends on the others."""
        if weights.basis is None:
            codes, basis, center = weights.codes * self.factor, None, self.center
        else:
            codes, basis = weights.codes, weights.basis * self.factor
            center = basis @ self.center
        intercepts = weights.intercepts - (codes * center).sum(axis=1)
        return Weights(self.restore_models(weights.shared), codes, basis, intercepts)


def moments(X: Any, count: Array) -> tuple[Array, Array]:
    """Each column's weighted mean and variance, with no copy of X and no cancellation."""
    share = count / count.sum()
    if sparse.issparse(X):
        entries = X.tocoo()
        row_share, width = share[entries.row], X.shape[1]
        mean = np.bincount(entries.col, row_share * entries.data, width)
        stored = np.bincount(
            entries.col, row_share * (entries.data - mean[entries.col]) ** 2, width
        )
        full = np.bincount(entries.col, minlength=width) == len(share)
        zeros = np.where(full, 0.0, 1 - np.bincount(entries.col, row_share, width))
        residue = np.bincount(entries.col, row_share * (entries.data - mean[entries.col]), width)
        variance = stored + zeros * mean**2 - np.where(full, residue**2, 0.0)
        return mean, np.maximum(variance, 0.0)
    step = max(1, CHUNK // 8 // max(1, X.shape[1]))
    chunks = [slice(start, start + step) for start in range(0, len(X), step)]
    origin = X[0].astype(float)  # measured from a row of its own, a constant column is exactly 0
    mean = origin + sum(share[rows] @ (X[rows] - origin) for rows in chunks)
    return mean, np.asarray(sum(share[rows] @ (X[rows] - mean) ** 2 for rows in chunks))
