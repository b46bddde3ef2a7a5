"""The loops over rows and levels that NumPy cannot do without large temporaries.

A small table gets NumPy's form of each, and so never waits for the compiler.
"""

import numpy as np

from manyfit._methods.numerics.compiled import jit
from manyfit._model.matrices import sums_by
from manyfit._typing import Floats, Ints

PIECE = 4096  # rows
SMALL = 4096  # cells of the temporary array that NumPy's form makes
TINY = 36  # entries of a matrix for which a call of BLAS costs more than the product


def cross_products(X: Floats, weight: Floats) -> Floats:
    """X' diag(weight) X, in pieces that stay in the cache."""
    if X.shape[1] > 32 and weight.min() >= 0:  # BLAS halves the work of a matrix times itself
        halves = (X[rows] * np.sqrt(weight[rows, None]) for rows in pieces(len(X)))
        parts = (half.T @ half for half in halves)
    else:
        parts = ((X[rows].T * weight[rows]) @ X[rows] for rows in pieces(len(X)))
    return sum(parts, np.zeros((X.shape[1], X.shape[1])))


def pieces(size: int) -> list[slice]:
    return [slice(start, start + PIECE) for start in range(0, size, PIECE)]


def level_sums(codes: Ints, n_levels: int, left: Floats, weight: Floats, right: Floats) -> Floats:
    """Each level's left' diag(weight) right, over its rows: (n_levels, a, b)."""
    if left.shape[1] == right.shape[1] == 1:
        return sums_by(codes, weight * left[:, 0] * right[:, 0], n_levels)[:, None, None]
    sums = np.zeros((n_levels, left.shape[1], right.shape[1]))
    if len(codes) * sums[0].size <= SMALL:
        places = np.arange(sums.size).reshape(sums.shape)[codes].ravel()
        products = (left * weight[:, None])[:, :, None] * right[:, None]
        return sums_by(places, products.ravel(), sums.size).reshape(sums.shape)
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
    if left.shape[1] == 1:
        return left * blocks[:, 0].take(codes, axis=0)
    if left.size * blocks.shape[2] <= SMALL:
        return np.einsum("ia,iab->ib", left, blocks[codes])
    products = np.empty((len(codes), blocks.shape[2]))
    _multiply_rows(codes, left, np.ascontiguousarray(blocks), products)
    return products


def whiteners(blocks: Floats) -> Floats:
    """For each block B, the lower triangle R with R (I + B) R' = I."""
    if blocks.shape[1] == 1 and blocks.min() > -1:
        return 1 / np.sqrt(1 + blocks)
    if blocks.size <= SMALL // 4:
        return np.linalg.inv(np.linalg.cholesky(np.eye(blocks.shape[1]) + blocks))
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
    if left.ndim == 2 or left[0].size > TINY or left.size <= SMALL:
        return left @ right
    rows = np.ascontiguousarray(left).reshape(-1, left.shape[2])
    products = by_row(np.arange(len(left)).repeat(left.shape[1]), rows, right)
    return products.reshape(*left.shape[:2], -1)


def block_diagonal(*blocks: Floats) -> Floats:
    """SciPy's takes longer than the rest of a small fit's step."""
    heights, widths = zip(*(block.shape for block in blocks), strict=True)
    matrix, top, left = np.zeros((sum(heights), sum(widths))), 0, 0
    for block, height, width in zip(blocks, heights, widths, strict=True):
        matrix[top : top + height, left : left + width] = block
        top, left = top + height, left + width
    return matrix


@jit
def _add_outer_products(
    codes: Ints, left: Floats, weight: Floats, right: Floats, sums: Floats
) -> None:
    for i in range(len(codes)):
        level = np.uintp(codes[i])  # which spares the test for a negative index
        for a in range(left.shape[1]):
            factor = weight[i] * left[i, a]
            for b in range(right.shape[1]):
                sums[level, a, b] += factor * right[i, b]


@jit
def _multiply_rows(codes: Ints, left: Floats, blocks: Floats, products: Floats) -> None:
    for i in range(len(codes)):
        level = np.uintp(codes[i])  # which spares the test for a negative index
        for b in range(blocks.shape[2]):
            total = 0.0
            for a in range(left.shape[1]):
                total += left[i, a] * blocks[level, a, b]
            products[i, b] = total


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
