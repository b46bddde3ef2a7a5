"""Tasks' weights over very many features, when each task has seen only a few of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from manyfit._model.matrices import Matrix, Sparse, sparse
from manyfit._model.records import storable
from manyfit._typing import Array


@storable("sparse_rows")
@dataclass(frozen=True, eq=False)
class SparseRows(NDArrayOperatorsMixin):
    """The matrix `entries + left @ right`. Centring the features is what fills it in.

    NumPy's functions and operators accept it too, at the price of forming it.
    """

    entries: Sparse
    left: Array
    right: Array

    @classmethod
    def of(cls, rows: "Array | SparseRows") -> "SparseRows":
        if isinstance(rows, SparseRows):
            return rows
        return cls(sparse().csr_array(rows), np.empty((len(rows), 0)), np.empty((0, rows.shape[1])))

    @classmethod
    def of_factors(cls, left: Array, right: Array) -> "SparseRows":
        return cls(sparse().csr_array((len(left), right.shape[1])), left, right)

    @classmethod
    def stack(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        entries = sparse().vstack([part.entries for part in parts], format="csr")
        if all(np.array_equal(part.right, parts[0].right) for part in parts):
            return cls(entries, np.vstack([part.left for part in parts]), parts[0].right)
        left = sparse().block_diag([part.left for part in parts]).toarray()
        return cls(entries, left, np.vstack([part.right for part in parts]))

    @classmethod
    def combine(cls, parts: Sequence["SparseRows"], shares: Sequence[float]) -> "SparseRows":
        """A weighted sum."""
        pairs = list(zip(shares, parts, strict=True))
        entries = sum(share * part.entries for share, part in pairs)
        left = np.hstack([share * part.left for share, part in pairs])
        return cls(entries, left, np.vstack([part.right for part in parts]))

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.shape

    def __len__(self) -> int:
        return len(self.left)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) or (isinstance(key, np.ndarray) and key.ndim == 1):
            return SparseRows(self.entries[key], self.left[key], self.right)
        return np.asarray(self)[key]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        out = self.entries.toarray()
        for row, left in zip(out, self.left, strict=True):  # with no second matrix of this size
            row += (left[:, None] * self.right).sum(axis=0)
        return out if dtype is None else out.astype(dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, SparseRows) for out in options.get("out", ())):
            return NotImplemented
        formed = (np.asarray(x) if isinstance(x, SparseRows) else x for x in inputs)
        return getattr(ufunc, method)(*formed, **options)

    def reshape(self, *shape: int) -> Array:
        return np.asarray(self).reshape(*shape)

    def scaled(self, factor: Array) -> "SparseRows":
        """With each column times its factor."""
        entries = self.entries.copy()
        entries.data *= factor[entries.indices]
        return SparseRows(entries, self.left, self.right * factor)

    def times(self, vector: Array) -> Array:
        return self.entries @ vector + (self.left * (self.right * vector).sum(axis=1)).sum(axis=1)

    def mean_row(self) -> Array:
        return (self.entries.sum(axis=0) + self.left.sum(axis=0) @ self.right) / len(self)

    def own_products(self, X: Matrix, tasks: Array) -> Array:
        """Each row of X, which may have more columns, times its own task's row."""
        cells = sparse().coo_array(X[:, : self.shape[1]])
        products: Array = np.zeros(len(tasks))
        if cells.nnz:
            terms = cells.data * self.entries[tasks[cells.row], cells.col]
            products = np.bincount(cells.row, terms, len(tasks))
        return products + ((cells @ self.right.T) * self.left[tasks]).sum(axis=1)
