"""The change from the user's units to those in which weights are penalised, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from manyfit._model.records import storable
from manyfit._rows.design import DenseDesign, Design, SparseDesign
from manyfit._rows.sparse_rows import SparseRows
from manyfit._rows.weights import CHUNK, Weights
from manyfit._threads import parallel_stream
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
        if (self.factor != 1).any():
            matrix *= np.append(self.factor, 1.0)
        return DenseDesign(matrix, starts)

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


def moments(X: Any, count: Array) -> tuple[Array, Array]:
    """Each column's weighted mean and variance, with no copy of X and no cancellation."""
    share = count / count.sum()
    mean: Array
    variance: Array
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
    origin = X[0].astype(float)  # measured from a row of its own, a constant column is exactly 0

    def chunk_moments(start: int) -> tuple[float, Array, Array]:
        own, rows = share[start : start + step], X[start : start + step] - origin
        mass = own.sum()
        mean = own @ rows / (mass or 1.0)
        rows -= mean
        return mass, mean, own @ np.square(rows, out=rows)

    mass, mean, variance = 0.0, np.zeros(len(origin)), np.zeros(len(origin))
    for more, own_mean, spread in parallel_stream(chunk_moments, range(0, len(X), step)):
        if more:
            move = (own_mean - mean) * (more / (mass + more))
            variance += spread + mass * move * (own_mean - mean)
            mass, mean = mass + more, mean + move
    return origin + mean, variance
