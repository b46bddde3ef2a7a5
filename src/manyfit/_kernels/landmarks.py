"""Which training rows span a kernel's features."""

from typing import Any

import numpy as np
from scipy import sparse

from manyfit._typing import Array

EXACT_ROWS = 1000
DEFAULT_COMPONENTS = 500
CHUNK_CELLS = 2**20


def choose_landmarks(
    X: Any, count: Array, n_components: int | None, seed: int
) -> tuple[Array, bool]:
    """Positions of distinct rows that count, drawn at random, and whether those are all of them.

    The draw follows a hash of each row, so it depends neither on the rows' order, nor on repeats,
    nor on whether X is sparse.
    """
    counted = np.flatnonzero(count)
    distinct = counted[np.unique(_hashes(X, seed)[counted], return_index=True)[1]]
    if n_components is None:
        n_components = EXACT_ROWS if len(distinct) <= EXACT_ROWS else DEFAULT_COMPONENTS
    return distinct[:n_components], len(distinct) <= n_components


def row_chunks(n_rows: int, width: int) -> list[slice]:
    """Slices of rows that are small enough to hold `width` numbers each."""
    step = max(64, CHUNK_CELLS // max(width, 1))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def _hashes(X: Any, seed: int) -> Array:
    keys = np.random.default_rng(seed).integers(2**64, size=X.shape[1], dtype=np.uint64) | 1
    if sparse.issparse(X):
        running = np.zeros(X.nnz + 1, np.uint64)
        np.cumsum(_scramble(X.data, keys[X.indices]), out=running[1:])
        return np.diff(running[X.indptr])
    return np.concatenate([_scramble(X[rows], keys).sum(axis=1) for rows in row_chunks(*X.shape)])


def _scramble(values: Array, keys: Array) -> Array:
    """Mix each value's bits with its column's key. Zero stays zero, stored or not."""
    bits = (values.astype(float) + 0.0).view(np.uint64)  # adding 0.0 turns -0.0 into 0.0
    for multiplier in (keys, np.uint64(0x9E3779B97F4A7C15)):
        bits = (bits ^ (bits >> 32)) * multiplier
    return bits ^ (bits >> 29)
