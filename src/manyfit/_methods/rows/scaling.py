"""The features' moments, and their rows in the units in which weights are penalised."""

import numpy as np
from scipy import sparse

from manyfit._methods.rows.design import DenseDesign, Design, SparseDesign
from manyfit._model.matrices import CHUNK, Matrix, as_dense
from manyfit._model.per_task.scaling import Scaling
from manyfit._table.cells import ROUNDING, varies_by_rounding
from manyfit._threads import parallel_stream
from manyfit._typing import Array


def scaled_design(scaling: Scaling, X: Matrix, starts: Array) -> Design:
    """Scale rows that are sorted by task."""
    if sparse.issparse(X):
        parts = [X @ sparse.diags_array(scaling.factor), np.ones((X.shape[0], 1))]
        matrix = sparse.csr_array(sparse.hstack(parts, format="csr"))
        return SparseDesign(matrix, starts, np.append(scaling.center * scaling.factor, 0.0))
    matrix = np.empty((len(X), X.shape[1] + 1))
    matrix[:, :-1], matrix[:, -1] = X, 1.0
    if scaling.center.any():  # on whole rows, which NumPy runs through fastest
        matrix -= np.append(scaling.center, 0.0)
    if (scaling.factor != 1).any():
        matrix *= np.append(scaling.factor, 1.0)
    return DenseDesign(matrix, starts)


def moments(X: Matrix, count: Array) -> tuple[Array, Array]:
    """Each column's weighted mean and variance. A variance that is mere rounding is 0."""
    mean, variance = _moments(X, count)
    for j in np.flatnonzero((variance > 0) & (np.sqrt(variance) <= ROUNDING * np.abs(mean))):
        if varies_by_rounding(as_dense(X[:, [j]])[count > 0, 0]):
            variance[j] = 0.0
    return mean, variance


def _moments(X: Matrix, count: Array) -> tuple[Array, Array]:
    """With no copy of X and no cancellation."""
    share = count / count.sum()
    mean: Array
    variance: Array
    if not isinstance(X, np.ndarray):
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
