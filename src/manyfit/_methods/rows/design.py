"""The features of some consecutive tasks, behind the few products that solvers need.

A design has one column more than there are features. The last multiplies the intercept, so a task's
whole model is one vector of length `width`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from manyfit._methods.numerics.linalg import by_size
from manyfit._methods.rows.kernels import (
    column_squares,
    per_row,
    row_products,
    task_products,
    task_row_sums,
    task_sums,
)
from manyfit._model.per_task.sparse_rows import SparseRows
from manyfit._typing import Array

COMPILED_CELLS = 2**15  # so that predicting a few rows needs no compilation
FEW_VECTORS = 24  # up to here BLAS spends longer copying the rows than multiplying them


class Design(ABC):
    """Task t owns rows starts[t] to starts[t + 1]."""

    def __init__(self, matrix: Any, starts: Array) -> None:
        self.matrix = matrix
        self._measure(matrix.shape, starts)

    def _measure(self, shape: tuple[int, int], starts: Array) -> None:
        self.starts = starts
        self.n_rows, self.width = shape
        self.n_tasks = len(starts) - 1

    @cached_property
    def ones(self) -> Array:
        """The intercept's column: all ones until rows are combined."""
        return self.columns(np.array([self.width - 1]))[:, 0].copy()

    @cached_property
    def largest_task(self) -> int:
        return int(np.diff(self.starts).max(initial=0))

    @property
    def n_stored(self) -> int:
        """How many numbers a pass over the features reads."""
        return self.n_rows * (self.width - 1)

    @abstractmethod
    def project(self, basis: Array) -> Array:
        """(n_rows, r): every row times each of r vectors, which may leave out the intercept."""

    @abstractmethod
    def back_project(self, values: Array) -> Array:
        """(r, width): the adjoint of `project`."""

    @abstractmethod
    def predict(self, coef: Array) -> Array:
        """(n_rows,): every row times its own task's vector, which may leave out the intercept."""

    @abstractmethod
    def collapse(self, values: Array) -> "Design":
        """The adjoint of `predict`: one row a task, the sum of its rows times their values."""

    @abstractmethod
    def columns(self, index: Array) -> Array:
        """Some columns, dense."""

    @abstractmethod
    def gram(self, weight: Array) -> Array:
        """(width, width): the weighted sum of the rows' outer products."""

    @abstractmethod
    def squares(self, weight: Array) -> Array:
        """The diagonal of `gram`."""

    @abstractmethod
    def task_grams(self, scale: Array) -> Array:
        """(n_rows, largest_task): each row's products with its task's rows, features scaled."""

    @abstractmethod
    def stack(self, parts: Sequence[Any]) -> "Design":
        """Designs like this one, one below the other, as a single task."""

    @abstractmethod
    def take(self, rows: Any, starts: Array) -> "Design":
        """Some of the rows, divided among tasks anew."""

    def dense(self) -> Array:
        return self.columns(np.arange(self.width))

    def task_kernel(self, scale: Array) -> Callable[[Array], Array]:
        """The product with `task_grams`, without forming them."""
        return lambda values: self.predict(self.collapse(values).dense()[:, :-1] * scale**2)

    def is_wide(self, n_features: int) -> bool:
        """Whether `row_factor` is a much smaller stand-in for that many features."""
        return n_features > max(200, 2 * self.largest_task)

    def row_factor(self, scale: Array) -> Array:
        """(n_rows, largest_task): narrow features with the same products inside each task."""
        factor = self.task_grams(scale)
        for _, rows in by_size(self.starts):
            size = rows.shape[1]
            values, vectors = np.linalg.eigh(factor[rows, :size])
            kept = values > 1e-14 * values[:, -1:]
            factor[rows, :size] = vectors * np.sqrt(np.where(kept, values, 0.0))[:, None, :]
        return factor

    @cached_property
    def plain_factor(self) -> Array:
        """The narrowest features at hand with the same products inside each task."""
        if self.is_wide(self.width - 1):
            return self.row_factor(np.ones(self.width - 1))
        return self.columns(np.arange(self.width - 1))

    def _widen(self, vectors: Array) -> Array:
        """Give vectors that leave out the intercept a zero for it."""
        if vectors.shape[1] == self.width:
            return vectors
        return np.hstack([vectors, np.zeros((len(vectors), 1))])


class DenseDesign(Design):
    def project(self, basis: Array) -> Array:
        if not basis.any():
            return np.zeros((self.n_rows, len(basis)))
        large = self.n_rows * self.width > COMPILED_CELLS
        if large and 1 < len(basis) <= FEW_VECTORS and self.matrix.flags.c_contiguous:
            return row_products(self.matrix, np.ascontiguousarray(basis, float))
        return self.matrix @ self._widen(basis).T

    def back_project(self, values: Array) -> Array:
        return values.T @ self.matrix

    def predict(self, coef: Array) -> Array:
        return task_products(self.matrix, self.starts, np.ascontiguousarray(coef))

    def collapse(self, values: Array) -> Design:
        sums = task_row_sums(self.matrix, self.starts, values)
        return DenseDesign(sums, np.array([0, self.n_tasks]))

    def columns(self, index: Array) -> Array:
        return np.take(self.matrix, index, axis=1)

    def dense(self) -> Array:
        return self.matrix

    def gram(self, weight: Array) -> Array:
        rows = self.matrix * np.sqrt(weight)[:, None]
        return rows.T @ rows

    def squares(self, weight: Array) -> Array:
        return column_squares(self.matrix, np.ascontiguousarray(weight, float))

    def task_grams(self, scale: Array) -> Array:
        if self.largest_task == 1:
            used = np.flatnonzero(scale)
            few = 4 * len(used) < len(scale)
            features = self.columns(used) * scale[used] if few else self.matrix[:, :-1] * scale
            return np.einsum("ij,ij->i", features, features)[:, None]
        grams = np.zeros((self.n_rows, self.largest_task))
        for _, rows in by_size(self.starts):
            features = self.matrix[rows, :-1] * scale
            grams[rows, : rows.shape[1]] = features @ features.transpose(0, 2, 1)
        return grams

    def stack(self, parts: Sequence[Self]) -> Design:
        matrix = np.vstack([part.matrix for part in parts])
        return DenseDesign(matrix, np.array([0, len(matrix)]))

    def take(self, rows: Any, starts: Array) -> Design:
        by_number = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"
        return DenseDesign(self.matrix.take(rows, 0) if by_number else self.matrix[rows], starts)


class SparseDesign(Design):
    """Stands for `matrix - outer(ones, center)`, so that centring keeps the matrix sparse."""

    def __init__(self, matrix: sparse.csr_array, starts: Array, center: Array) -> None:
        super().__init__(matrix, starts)
        self.center = center  # (width,), with 0 for the intercept

    @cached_property
    def ones(self) -> Array:
        return self.matrix @ (np.arange(self.width) == self.width - 1).astype(float)

    @property
    def n_stored(self) -> int:
        return int(self.matrix.nnz)

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self.matrix.T

    @cached_property
    def _is_centred(self) -> bool:
        return bool(self.center.any())

    @cached_property
    def _apart(self) -> tuple[sparse.csr_array, Array, Array]:
        """The matrix with a copy of each column for each task that uses it.

        Then the column that each copy is of, and where each task's copies start.
        """
        if self.n_tasks == 1:
            return self.matrix, np.arange(self.width), np.array([0, self.width])
        keys = per_row(self._task_of_row, self.matrix.indptr) * self.width + self.matrix.indices
        used, column = np.unique(keys, return_inverse=True)
        parts = (self.matrix.data.copy(), column, self.matrix.indptr)
        starts = np.searchsorted(used, np.arange(self.n_tasks + 1) * self.width)
        return sparse.csr_array(parts, (self.n_rows, len(used))), used % self.width, starts

    @cached_property
    def _task_of_row(self) -> Array:
        return per_row(np.arange(self.n_tasks), self.starts)

    def project(self, basis: Array) -> Array:
        basis = self._widen(basis)
        out = self.matrix @ basis.T
        return out - np.outer(self.ones, basis @ self.center) if self._is_centred else out

    def back_project(self, values: Array) -> Array:
        out = self._transposed @ values
        if self._is_centred:
            out -= np.outer(self.center, self.ones @ values)
        return out.T

    def predict(self, coef: Array) -> Array:
        if isinstance(coef, SparseRows):
            shift = coef.times(self.center[:-1])[self._task_of_row]
            return coef.own_products(self.matrix, self._task_of_row) - self.ones * shift
        coef = self._widen(coef)
        row = per_row(np.arange(self.n_rows), self.matrix.indptr)
        terms = self.matrix.data * coef[self._task_of_row[row], self.matrix.indices]
        shift = (coef @ self.center)[self._task_of_row]
        return np.bincount(row, terms, self.n_rows) - self.ones * shift

    def collapse(self, values: Array) -> Design:
        apart, *places = self._apart
        sums = sparse.csr_array((values @ apart, *places), (self.n_tasks, self.width), copy=True)
        sums.eliminate_zeros()
        return SparseDesign(sums, np.array([0, self.n_tasks]), self.center)

    def columns(self, index: Array) -> Array:
        chosen = self.matrix[:, index].tocoo()
        out = -np.outer(self.ones, self.center[index])
        out[chosen.row, chosen.col] += chosen.data
        return out

    def gram(self, weight: Array) -> Array:
        sums = self.matrix.T @ (weight * self.ones)
        cross = np.outer(sums - sums[-1] / 2 * self.center, self.center)
        return self.matrix.T @ (sparse.diags_array(weight) @ self.matrix) - (cross + cross.T)

    def squares(self, weight: Array) -> Array:
        sums = self.matrix.T @ (weight * self.ones)
        raw = self.matrix.power(2).T @ weight
        return np.maximum(raw - self.center * (2 * sums - sums[-1] * self.center), 0.0)

    def task_grams(self, scale: Array) -> Array:
        apart, variances, along = self._scaled_parts(scale)
        entries = apart.data * np.sqrt(variances)[apart.indices]
        apart = sparse.csr_array((entries, apart.indices, apart.indptr), apart.shape)
        if self.n_tasks == 1:  # then BLAS is faster on the columns that many rows use
            common = np.bincount(apart.indices, minlength=apart.shape[1]) > self.n_rows / 16
            dense, apart = apart[:, common].toarray(), apart[:, ~common]
            grams = dense @ dense.T + (apart @ apart.T).toarray()
        else:
            grams, products = np.zeros((self.n_rows, self.largest_task)), (apart @ apart.T).tocoo()
            place = products.col - self.starts[self._task_of_row[products.col]]
            grams[products.row, place] = products.data
        for _, rows in by_size(self.starts) if self._is_centred else ():
            cross = along[rows][:, :, None] * self.ones[rows][:, None, :]
            grams[rows, : rows.shape[1]] -= cross + cross.transpose(0, 2, 1)
        return grams

    def task_kernel(self, scale: Array) -> Callable[[Array], Array]:
        apart, variances, along = self._scaled_parts(scale)
        back, ones, starts = apart.T, self.ones, self.starts

        def multiply(values: Array) -> Array:
            out = apart @ (variances * (back @ values))
            if self._is_centred:
                out -= along * per_row(task_sums(ones * values, starts), starts)
                out -= ones * per_row(task_sums(along * values, starts), starts)
            return out

        return multiply

    def _scaled_parts(self, scale: Array) -> tuple[sparse.csr_array, Array, Array]:
        """Inside a task the products are A diag(variances) A' - along ones' - ones along'."""
        (apart, columns, _), variances = self._apart, np.append(scale**2, 0.0)
        center = self.center * variances
        along = self.matrix @ center - center @ self.center / 2 * self.ones
        return apart, variances[columns], along

    def stack(self, parts: Sequence[Self]) -> Design:
        matrix = sparse.vstack([part.matrix for part in parts], format="csr")
        return SparseDesign(matrix, np.array([0, matrix.shape[0]]), self.center)

    def take(self, rows: Any, starts: Array) -> Design:
        return SparseDesign(self.matrix[rows], starts, self.center)
