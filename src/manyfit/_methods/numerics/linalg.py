"""Dense linear algebra that several layers need."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from manyfit._typing import Array

LANCZOS_FROM = 500  # rows; a smaller matrix is reduced faster by LAPACK


def top_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues of a positive semi-definite matrix, and their vectors as rows."""
    size = len(matrix)
    count = min(count, size)
    values = np.empty(0)
    if size > LANCZOS_FROM and 0 < count < size // 50:
        with suppress(ArpackError):
            return lanczos(matrix.dot, size, count, width=40, most_restarts=10)
    if size > 64 and count < size // 4:
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(size - count, size - 1))
    if len(values) < max(count, 1):  # LAPACK's subset drivers can come back short on a cluster
        values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[::-1][:count], 0.0), vectors.T[::-1][:count]


def lanczos(
    multiply: Callable[[Array], Array], size: int, count: int, width: int = 100,
    most_restarts: int | None = None,
) -> tuple[Array, Array]:  # fmt: skip
    """`top_eigenpairs` from products alone. Equal eigenvalues stall a small Krylov `width`."""
    start = np.random.default_rng(0).standard_normal(size)
    if not multiply(start).any():
        return np.zeros(count), np.eye(count, size)
    values, vectors = eigsh(
        LinearOperator((size, size), multiply, dtype=float), count, v0=start,
        ncv=max(2 * count + 1, width), tol=1e-10, maxiter=most_restarts,
    )  # fmt: skip
    return np.maximum(values[::-1], 0.0), vectors.T[::-1]


def is_below(matrix: Array, level: float) -> bool:
    """Whether a symmetric matrix's eigenvalues are under `level`; far quicker than finding them."""
    return bool(scipy.linalg.lapack.dpotrf(level * np.eye(len(matrix)) - matrix)[1] == 0)


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    if len(matrix) and matrix.shape[1] > max(4096, 20 * len(matrix)):
        with suppress(np.linalg.LinAlgError):
            return _wide_svd(matrix)
    try:
        return tuple(np.linalg.svd(matrix, full_matrices=False))  # type: ignore[return-value]
    except np.linalg.LinAlgError:  # divide and conquer fails on rare, harmless matrices
        return scipy.linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")


def _wide_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """By matrix products alone: on such a shape LAPACK's reflections are far slower.

    The Gram matrix's eigenvectors make the rows nearly orthogonal, whatever their lengths, and a
    Cholesky factor finishes that.
    """
    turn = np.linalg.eigh(matrix @ matrix.T)[1]
    rows = turn.T @ matrix
    gram = rows @ rows.T
    lengths = np.sqrt(gram.diagonal())
    if not lengths.all() or np.linalg.cond(gram / np.outer(lengths, lengths)) > 100:
        raise np.linalg.LinAlgError("The rows are nearly dependent.")
    factor = np.linalg.cholesky(gram / np.outer(lengths, lengths))
    left, values, right = np.linalg.svd(lengths[:, None] * factor)
    return turn @ left, values, (right @ np.linalg.inv(factor) / lengths) @ rows


def pseudo_inverse(matrix: Array, diagonal: Array, cutoff: float = 1e-12) -> Array:
    """Invert a positive semi-definite matrix, leaving out directions lost to rounding.

    `diagonal` gives each coordinate's natural size, so that columns in different units count alike.
    """
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    values, vectors = np.linalg.eigh(matrix * scale * scale[:, None])
    kept = values > cutoff
    vectors = vectors[:, kept] * scale[:, None]
    return (vectors / values[kept]) @ vectors.T


def project_l1(values: Array, radius: float) -> Array:
    """The nearest point to non-negative `values` whose entries sum to at most `radius`."""
    if values.sum() <= radius:
        return values
    ordered = np.sort(values)[::-1]
    level = ((np.cumsum(ordered) - radius) / np.arange(1, len(values) + 1)).max()
    return np.maximum(values - level, 0.0)


def by_size(starts: Array, least: int = 1) -> Iterator[tuple[Array, Array]]:
    """Tasks of equal size, for batched LAPACK: their numbers (m,) and their rows (m, size)."""
    sizes = np.diff(starts)
    for size in np.unique(sizes[sizes >= least]):
        tasks = np.flatnonzero(sizes == size)
        yield tasks, starts[tasks, None] + np.arange(size)


def by_like_size(starts: Array, ratio: float) -> Iterator[tuple[Array, Array]]:
    """As `by_size`, for sizes within this ratio. Short tasks are padded with the row -1."""
    sizes = np.diff(starts)
    bins = np.where(sizes > 0, np.ceil(np.log(np.maximum(sizes, 4)) / np.log(ratio)), 0)
    for number in np.unique(bins[bins > 0]):
        tasks = np.flatnonzero(bins == number)
        place = np.arange(sizes[tasks].max())
        yield tasks, np.where(place < sizes[tasks, None], starts[tasks, None] + place, -1)
