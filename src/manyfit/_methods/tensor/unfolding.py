"""A dense tensor seen one mode at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from manyfit._typing import Array

WIDE_SLAB = 16  # from this width on, a product for each slab is faster than copying to unfold


def _slabs(tensor: Array, mode: int) -> Array:
    return tensor.reshape(math.prod(tensor.shape[:mode]), tensor.shape[mode], -1)


def unfold(tensor: Array, mode: int) -> Array:
    """The matrix with one row for each position along `mode`; the other modes keep their order."""
    return _slabs(tensor, mode).swapaxes(0, 1).reshape(tensor.shape[mode], -1)


def fold(matrix: Array, mode: int, shape: Sequence[int]) -> Array:
    """The inverse of `unfold`. The mode's size is the matrix's number of rows."""
    slabs = matrix.reshape(len(matrix), math.prod(shape[:mode]), -1).swapaxes(0, 1)
    return slabs.reshape(*shape[:mode], len(matrix), *shape[mode + 1 :])


def mode_product(tensor: Array, matrix: Array, mode: int) -> Array:
    """Multiply every fibre along `mode` by the matrix."""
    slabs = _slabs(tensor, mode)
    if slabs.shape[2] == 1:
        product = slabs[:, :, 0] @ matrix.T
    elif slabs.shape[2] >= WIDE_SLAB:
        product = matrix @ slabs
    else:
        return fold(matrix @ unfold(tensor, mode), mode, tensor.shape)
    return product.reshape(*tensor.shape[:mode], len(matrix), *tensor.shape[mode + 1 :])


def mode_gram(first: Array, second: Array, mode: int) -> Array:
    """One tensor's unfolding times the transpose of another's."""
    if mode == first.ndim - 1:
        return _slabs(first, mode)[:, :, 0].T @ _slabs(second, mode)[:, :, 0]
    return unfold(first, mode) @ unfold(second, mode).T


def singular_values(tensor: Array, mode: int) -> Array:
    """Those of one unfolding, largest first."""
    matrix = unfold(tensor, mode)
    return np.linalg.svd(matrix.T if len(matrix) < matrix.shape[1] else matrix, compute_uv=False)


def map_spectrum(tensor: Array, mode: int, shrink: Callable[[Array], Array]) -> tuple[Array, int]:
    """Shrink the singular values of one unfolding; return the tensor and how many are left.

    Unfoldings are far from square, so the small Gram matrix is many times faster than an SVD. It
    loses only singular values under 1e-8 of the largest, which shrinking removes anyway.
    """
    matrix = unfold(tensor, mode)
    is_wide = len(matrix) <= matrix.shape[1]
    wide = matrix if is_wide else matrix.T
    squares, vectors = np.linalg.eigh(wide @ wide.T)
    values = np.sqrt(np.maximum(squares, 0.0))
    shrunk = shrink(values)
    kept = shrunk > 0
    vectors = vectors[:, kept]
    wide = (vectors * (shrunk[kept] / values[kept])) @ (vectors.T @ wide)
    return fold(wide if is_wide else wide.T, mode, tensor.shape), int(kept.sum())
