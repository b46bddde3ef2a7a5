"""Arrays and sparse matrices alike. SciPy is imported only once a sparse matrix is needed."""

from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np

from manyfit._typing import Array, Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Sparse: TypeAlias = "csr_array"
Matrix: TypeAlias = "Array | csr_array"

CHUNK = 2**20  # cells of temporary storage in a prediction
CACHED = 2**15  # cells that stay in a processor's cache through several passes


def sparse() -> ModuleType:
    """`scipy.sparse`, which takes longer to import than a small table takes to predict."""
    import scipy.sparse

    return scipy.sparse


def is_sparse(value: object) -> TypeGuard[Sparse]:
    return hasattr(type(value), "tocsr")


def as_dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else X


def squared_norms(X: Matrix) -> Floats:
    """Of the rows."""
    return (X * X).sum(axis=1) if is_sparse(X) else np.einsum("ij,ij->i", X, X)


def row_chunks(n_rows: int, width: int, cells: int = CHUNK) -> list[slice]:
    """Slices of rows that are small enough to hold `width` numbers each."""
    step = max(64, cells // max(width, 1))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def sums_by(codes: Ints, values: Floats, count: int = 0) -> Floats:
    """`np.bincount` with weights, whose result is declared, and if empty is made, as integers."""
    return np.asarray(np.bincount(codes, values, count), float)
