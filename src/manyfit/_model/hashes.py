"""Hashes of rows, which give them a random order that their contents decide."""

import numpy as np

from manyfit._model.matrices import CACHED, Matrix, is_sparse, row_chunks
from manyfit._typing import Array


def row_hashes(X: Matrix, seed: int) -> Array:
    """64 bits for each row of an array or a CSR matrix, the same for equal rows of either."""
    keys = np.random.default_rng(seed).integers(2**64, size=(X.shape[1],), dtype=np.uint64)
    keys = np.asarray(keys | 1)
    if is_sparse(X):
        running = np.zeros(X.nnz + 1, np.uint64)
        np.cumsum(_scramble(X.data, keys[X.indices]), out=running[1:])
        return np.diff(running[X.indptr])
    chunks = row_chunks(len(X), X.shape[1], CACHED)
    return np.concatenate([_scramble(X[rows], keys).sum(axis=1) for rows in chunks])


def _scramble(values: Array, keys: Array) -> Array:
    """Mix each value's bits with its column's key. Zero stays zero, stored or not."""
    bits = np.add(values, 0.0, dtype=float).view(np.uint64)  # adding 0.0 turns -0.0 into 0.0
    for multiplier in (keys, np.uint64(0x9E3779B97F4A7C15)):
        bits ^= bits >> 32
        bits *= multiplier
    bits ^= bits >> 29
    return bits
