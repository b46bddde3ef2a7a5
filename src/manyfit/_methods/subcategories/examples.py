"""The rows as the solver sees them: distinct, in an order of their own, and scaled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from manyfit._methods.rows.build import Rows
from manyfit._methods.rows.scaling import Scaling, moments
from manyfit._model.records import storable
from manyfit._typing import Array, UserTable

SPARSE_SHARE = 0.2  # with fewer cells than this filled, sparse rows are read faster


@storable("subcategory_units")
@dataclass(frozen=True)
class Units:
    """The solver sees scaled features and a constant one, whose weight makes the intercept."""

    scaling: Scaling
    constant: float

    @classmethod
    def learn(cls, rows: Rows, standardize: bool) -> "Units":
        if not standardize:
            return cls(Scaling.identity(rows.X.shape[1]), 1.0)
        scaling = Scaling.standard(*moments(rows.X, rows.count), center=True)
        # As long as a typical row, so that the ridge holds the intercept back very little.
        return cls(scaling, float(np.sqrt(np.count_nonzero(scaling.factor) or 1)))


@dataclass(frozen=True)
class Examples:
    """Rows z_i = (X_i - center, constant), where a sparse X is never centred in memory.

    With ``q_i = (|center|^2 + constant^2) / 2 - <center, X_i>``, the inner product of two rows is
    ``<X_i, X_j> + q_i + q_j``. So a weight vector ``sum_j a_j z_j`` is held *packed* as
    ``(sum_j a_j X_j, sum_j a_j, sum_j a_j q_j)``, and row i reads it with ``(X_i, q_i, 1)``.
    """

    X: UserTable
    center: Array
    units: Units
    task: Array
    n_tasks: int
    label: Array  # each row's position among the classes
    count: Array

    @classmethod
    def of(cls, rows: Rows, units: Units) -> "Examples":
        center, factor = units.scaling.center, units.scaling.factor
        if sparse.issparse(rows.X) or np.count_nonzero(rows.X) < SPARSE_SHARE * rows.X.size:
            X = sparse.csr_array(rows.X, copy=True)
            # A column with no zeros is centred outright: its mean may dwarf its spread.
            full = np.bincount(X.indices, minlength=len(center)) == X.shape[0]
            X.data = (X.data - (center * full)[X.indices]) * factor[X.indices]
            center = center * factor * ~full
        else:
            X, center = np.ascontiguousarray((rows.X - center) * factor), np.zeros(len(center))
        return cls(X, center, units, rows.task.astype(np.int64), rows.n_tasks, rows.y, rows.count)

    @cached_property
    def shift(self) -> Array:
        """The q_i."""
        return (self.center @ self.center + self.units.constant**2) / 2 - self.X @ self.center

    @cached_property
    def squares(self) -> Array:
        """Each row's squared length."""
        if sparse.issparse(self.X):
            return self.X.power(2).sum(axis=1) + 2 * self.shift
        return np.einsum("ij,ij->i", self.X, self.X) + 2 * self.shift

    @cached_property
    def arrays(self) -> tuple[Array, ...]:
        """What compiled code reads: values, columns (none if dense), row starts, q and task."""
        X = self.X
        if sparse.issparse(X) and X.nnz:
            parts = X.data, X.indices.astype(np.uint32), X.indptr.astype(np.int64)
        else:
            width = 0 if sparse.issparse(X) else X.shape[1]
            values = X.ravel() if width else np.zeros(0)
            parts = values, np.zeros(0, np.uint32), np.arange(X.shape[0] + 1) * width
        return (*parts, self.shift, self.task)

    def unpack(self, packed: Array) -> Array:
        """From packed weights to [weights, intercept] in the user's units, on the last axis."""
        flat = packed.reshape(-1, packed.shape[-1])
        total = flat[:, -2:-1]
        models = np.hstack([flat[:, :-2] - total * self.center, total * self.units.constant**2])
        return self.units.scaling.restore_models(models).reshape(*packed.shape[:-1], -1)

    def pack(self, models: Array) -> Array:
        """Packed weights that score rows as `models`, (n, n_features + 1), do in user units."""
        scaling = self.units.scaling
        coef = models[:, :-1] / np.where(scaling.factor > 0, scaling.factor, np.inf)
        intercept = models[:, -1] + models[:, :-1] @ scaling.center - coef @ self.center
        return np.column_stack([coef, np.zeros(len(coef)), intercept])


def distinct_rows(rows: Rows) -> Rows:
    """Merge repeated rows into weights, and sort the rows by their contents.

    The problem is not convex, so this is what makes the fit independent of the rows' order, and a
    weight of 2 the same as a row given twice.
    """
    X = rows.X if rows.source is None else rows.X[rows.source]
    X = X.astype(float, copy=False)
    is_sparse = sparse.issparse(X)
    size: Any = X.max(axis=0) - X.min(axis=0) if X.shape[1] else np.zeros(0)
    size = size.toarray().ravel() if sparse.issparse(size) else size
    probe = np.random.default_rng(0).standard_normal(len(size)) / np.where(size > 0, size, np.inf)
    key = X @ probe if is_sparse else np.einsum("ij,j->i", X, probe)
    order = np.lexsort((rows.task, rows.y, key))
    key, y, task = key[order], rows.y[order], rows.task[order]
    repeats = 1 + np.flatnonzero((np.diff(key) == 0) & (np.diff(y) == 0) & (np.diff(task) == 0))
    is_first = np.ones(len(order), bool)
    is_first[repeats] = (X[order[repeats]] != X[order[repeats - 1]]).sum(axis=1) > 0
    first = np.flatnonzero(is_first)
    count = np.add.reduceat(rows.count[order], first)
    return Rows(X[order[first]], task[first], rows.n_tasks, y[first], count, None, rows.n_classes)
