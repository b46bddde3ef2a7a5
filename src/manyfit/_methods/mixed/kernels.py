"""The loops over rows and levels that NumPy cannot do without large temporaries.

A small table gets NumPy's form of each, and so never waits for the compiler.
"""

import numpy as np
from scipy.sparse import csc_array

from manyfit._methods.numerics.compiled import jit
from manyfit._model.matrices import sums_by
from manyfit._typing import Floats, Ints

PIECE = 4096  # rows
SMALL = 2**15  # cells of the temporary array that NumPy's form makes
MANY_LEVELS = 1024  # fewer are left to `matmul`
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
    shape = (n_levels, left.shape[1], right.shape[1])
    if right.size * left.shape[1] <= SMALL:
        summing = csc_array((weight, codes, np.arange(len(codes) + 1)), (n_levels, len(codes)))
        products = np.einsum("ia,ib->iab", left, right).reshape(len(codes), -1)
        return (summing @ products).reshape(shape)
    sums = np.zeros(shape)
    left, weight, right = map(np.ascontiguousarray, (left, weight, right))  # or it compiles anew
    _add_outer_products(codes, left, weight, right, sums)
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
        return np.einsum("ia,iab->ib", left, blocks.take(codes, axis=0))
    products = np.empty((len(codes), blocks.shape[2]))
    _multiply_rows(codes, np.ascontiguousarray(left), np.ascontiguousarray(blocks), products)
    return products


def whiteners(blocks: Floats) -> Floats:
    """For each block B, the lower triangle R with R (I + B) R' = I."""
    if blocks.shape[1] == 1 and blocks.min() > -1:
        return 1 / np.sqrt(1 + blocks)
    size = blocks.shape[1]
    if len(blocks) <= 4 * size:
        return np.linalg.inv(np.linalg.cholesky(np.eye(size) + blocks))
    triangles = np.zeros(blocks.shape)
    for levels in pieces(len(blocks)):  # row by row of R, with the levels along the last axis
        B = blocks[levels].transpose(1, 2, 0).copy()
        R = np.zeros(B.shape)
        for a in range(size):
            entries = np.einsum("bcj,cj->bj", R[:a, :a], B[a, :a])  # of the Cholesky factor
            pivot = 1 + B[a, a] - np.einsum("bj,bj->j", entries, entries)
            if not 0 < pivot.min() <= pivot.max() < np.inf:
                raise np.linalg.LinAlgError("A level's precision is not positive definite.")
            R[a, a] = pivot**-0.5
            R[a, :a] = np.einsum("bj,bcj->cj", entries * -R[a, a], R[:a, :a])
        triangles[levels] = R.transpose(2, 0, 1)
    return triangles


def times(left: Floats, right: Floats) -> Floats:
    """`left @ right` for stacks of small matrices, sparing BLAS's overhead where it can."""
    if left.shape[-1] == 1:
        return left * right
    if right.ndim == 2:
        return (left.reshape(-1, len(right)) @ right).reshape(*left.shape[:-1], right.shape[1])
    if left.ndim == 2 or left[0].size > TINY or len(left) <= MANY_LEVELS:
        return left @ right
    is_turned = not left.flags.c_contiguous
    stack = np.ascontiguousarray(left.mT) if is_turned else left
    products = np.empty((*left.shape[:2], right.shape[2]))
    _multiply_stacks(stack, is_turned, np.ascontiguousarray(right), (0,) * right.shape[1], products)
    return products


def sandwiched(blocks: Floats, matrix: Floats) -> Floats:
    """matrix' B matrix for each symmetric block B."""
    if not 1 < matrix.size <= TINY:
        return times(times(blocks, matrix).mT, matrix)
    both = np.multiply.outer(matrix, matrix).swapaxes(1, 2).reshape(matrix.size, -1)
    return (blocks.reshape(len(blocks), -1) @ both).reshape(blocks.shape)


def paired(columns: Floats) -> Floats:
    """For (n_levels, q, p), the sum over levels of the products of every two: (q, p, q, p)."""
    flat = columns.reshape(len(columns), -1)
    return (flat.T @ flat).reshape(columns.shape[1:] * 2)


def inner(left: Floats, right: Floats) -> Floats:
    """The sum over levels of left right', for two of the shape (n_levels, q, p)."""
    if left is right and left[0].size <= TINY:  # which spares a copy of each
        return paired(left).trace(axis1=1, axis2=3)
    return np.tensordot(left, right, ((0, 2), (0, 2)))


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
def _multiply_stacks(
    left: Floats, is_turned: bool, right: Floats, terms: tuple[int, ...], products: Floats
) -> None:
    """The length of `terms` is that of each sum, which the compiler then knows and unrolls."""
    for j in range(len(left)):
        for a in range(products.shape[1]):
            for b in range(products.shape[2]):
                total = 0.0
                for c in range(len(terms)):
                    total += (left[j, c, a] if is_turned else left[j, a, c]) * right[j, c, b]
                products[j, a, b] = total
