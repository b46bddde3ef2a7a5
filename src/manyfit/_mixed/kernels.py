"""The loops over rows and levels that NumPy cannot do without large temporaries."""

import numpy as np

from manyfit._numerics.compiled import jit
from manyfit._typing import Floats, Ints

PIECE = 4096  # rows
TINY = 36  # entries of a matrix for which a call of BLAS costs more than the product


def cross_products(X: Floats, weight: Floats) -> Floats:
    """X' diag(weight) X, in pieces that stay in the cache."""
    parts = ((X[rows].T * weight[rows]) @ X[rows] for rows in pieces(len(X)))
    return sum(parts, np.zeros((X.shape[1], X.shape[1])))


def pieces(size: int) -> list[slice]:
    return [slice(start, start + PIECE) for start in range(0, size, PIECE)]


def level_sums(codes: Ints, n_levels: int, left: Floats, weight: Floats, right: Floats) -> Floats:
    """Each level's left' diag(weight) right, over its rows: (n_levels, a, b)."""
    sums = np.zeros((n_levels, left.shape[1], right.shape[1]))
    _add_outer_products(codes, left, np.ascontiguousarray(weight), right, sums)
    return sums


def level_totals(codes: Ints, n_levels: int, values: Floats) -> Floats:
    """The sum over each level's rows of `values`, which may have further axes."""
    totals = np.empty((n_levels, values[0].size))
    for k, column in enumerate(values.reshape(len(codes), -1).T):
        totals[:, k] = np.bincount(codes, column, n_levels)
    return totals.reshape(n_levels, *values.shape[1:])


def by_row(codes: Ints, left: Floats, blocks: Floats) -> Floats:
    """Each row of `left` (n, a) times its level's block (a, b): (n, b)."""
    products = np.zeros((len(codes), blocks.shape[2]))
    _multiply_rows(codes, left, np.ascontiguousarray(blocks), products)
    return products


def whiteners(blocks: Floats) -> Floats:
    """For each block B, the lower triangle R with R (I + B) R' = I."""
    triangles = np.zeros(blocks.shape)
    if not _invert_factors(np.ascontiguousarray(blocks), triangles):
        raise np.linalg.LinAlgError("A level's precision is not positive definite.")
    return triangles


def times(left: Floats, right: Floats) -> Floats:
    """`left @ right` for stacks of small matrices, sparing BLAS's overhead where it can."""
    if left.shape[-1] == 1:
        return left * right
    if right.ndim == 2:
        return (left.reshape(-1, len(right)) @ right).reshape(*left.shape[:-1], right.shape[1])
    if left.ndim == 2 or left[0].size > TINY:
        return left @ right
    rows = np.ascontiguousarray(left).reshape(-1, left.shape[2])
    return by_row(np.arange(len(left)).repeat(left.shape[1]), rows, right).reshape(
        *left.shape[:2], -1
    )


@jit
def _add_outer_products(
    codes: Ints, left: Floats, weight: Floats, right: Floats, sums: Floats
) -> None:
    for i in range(len(codes)):
        level = codes[i]
        for a in range(left.shape[1]):
            factor = weight[i] * left[i, a]
            for b in range(right.shape[1]):
                sums[level, a, b] += factor * right[i, b]


@jit
def _multiply_rows(codes: Ints, left: Floats, blocks: Floats, products: Floats) -> None:
    for i in range(len(codes)):
        level = codes[i]
        for a in range(left.shape[1]):
            factor = left[i, a]
            for b in range(blocks.shape[2]):
                products[i, b] += factor * blocks[level, a, b]


@jit
def _invert_factors(blocks: Floats, triangles: Floats) -> bool:
    size = blocks.shape[1]
    for j in range(len(blocks)):
        for a in range(size):
            pivot = 1.0 + blocks[j, a, a]
            for b in range(a):
                entry = 0.0  # of the Cholesky factor, in row a and column b
                for c in range(b + 1):
                    entry += triangles[j, b, c] * blocks[j, a, c]
                pivot -= entry * entry
                for c in range(b + 1):
                    triangles[j, a, c] -= entry * triangles[j, b, c]
            if not 0.0 < pivot < np.inf:
                return False
            triangles[j, a, a] = 1.0
            scale = 1.0 / np.sqrt(pivot)
            for c in range(a + 1):
                triangles[j, a, c] *= scale
    return True


@jit
def sample_product(
    starts: Ints, places: Ints, data: Floats, dense: Floats, rows: Ints, columns: Ints, out: Floats
) -> None:
    """Single entries of a CSR matrix times the transpose of a dense one."""
    for k in range(len(rows)):
        total, column = 0.0, columns[k]
        for entry in range(starts[rows[k]], starts[rows[k] + 1]):
            total += data[entry] * dense[column, places[entry]]
        out[k] = total
