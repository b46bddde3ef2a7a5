"""Every task's linear model, kept as factors where there are any."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from manyfit._model.matrices import CHUNK, Matrix, is_sparse
from manyfit._model.per_task.sparse_rows import SparseRows
from manyfit._model.records import storable
from manyfit._typing import Array


@storable("weights")
@dataclass(frozen=True)
class Weights:
    """Task t of group g has the weights shared[g] + [codes[t] @ basis, intercepts[t]]."""

    shared: Array  # (n_groups, n_features + 1): w0, then b0
    codes: Any  # (n_tasks, r), group after group: an array or, with no basis, maybe SparseRows
    basis: Array | None  # (r, n_features); None if the codes are the deviations themselves
    intercepts: Array  # (n_tasks,)

    @property
    def groups(self) -> Array:
        return np.repeat(np.arange(len(self.shared)), len(self.codes) // len(self.shared))

    def deviations(self) -> Array:
        """V, one row a task. Unlike in BLAS, a row's rounding does not depend on the other rows."""
        if self.basis is None:
            return np.asarray(self.codes)
        out = np.zeros((len(self.codes), self.basis.shape[1]))
        step = max(1, CHUNK // 16 // max(1, out.shape[1]))
        for start in range(0, len(out), step):
            rows = slice(start, start + step)
            for code, direction in zip(self.codes[rows].T, self.basis, strict=True):
                out[rows] += code[:, None] * direction
        return out

    def mean_task(self) -> Array:
        """(n_groups, n_features + 1): the mean of each group's models."""
        shape = (len(self.shared), len(self.codes) // len(self.shared))
        if isinstance(self.codes, SparseRows):
            codes = np.array([self.codes[self.groups == g].mean_row() for g in range(shape[0])])
        else:
            codes = self.codes.reshape(*shape, self.codes.shape[1]).mean(axis=1)
        coef = codes if self.basis is None else codes @ self.basis
        return self.shared + np.column_stack([coef, self.intercepts.reshape(shape).mean(axis=1)])

    def take(self, tasks: Array) -> "Weights":
        return replace(self, codes=self.codes[tasks], intercepts=self.intercepts[tasks])

    def own_part(self, X: Matrix, tasks: Array) -> Array:
        """What each row's own task adds to the shared prediction. NumPy alone: no compilation."""
        out = self.intercepts[tasks]
        if isinstance(self.codes, SparseRows):
            return out + self.codes.own_products(X, tasks)
        if self.basis is None and is_sparse(X):
            entries = X.tocoo()
            terms = entries.data * self.codes[tasks[entries.row], entries.col]
            return out + np.bincount(entries.row, terms, len(tasks))
        directions = None if self.basis is None else np.ascontiguousarray(self.basis.T)
        step = max(1, CHUNK // max(1, self.codes.shape[1], 0 if is_sparse(X) else X.shape[1]))
        for start in range(0, len(tasks), step):
            rows = slice(start, start + step)
            features = X[rows] if directions is None else X[rows] @ directions
            out[rows] += np.einsum("ij,ij->i", features, self.codes[tasks[rows]])
        return out


def join(parts: Sequence[Weights]) -> Weights:
    """The weights of consecutive blocks as one."""
    codes: Any = [part.codes for part in parts]
    if any(isinstance(own, SparseRows) for own in codes):
        codes = SparseRows.stack([SparseRows.of(own) for own in codes])
    else:
        codes = np.ascontiguousarray(np.vstack(codes))
    return replace(parts[0], codes=codes, intercepts=np.concatenate([p.intercepts for p in parts]))


def average(parts: Sequence[Weights], shares: Sequence[float]) -> Weights:
    """A weighted average of models of the same tasks; as factors if all of them are."""
    if len(parts) == 1:
        return parts[0]
    pairs = list(zip(shares, parts, strict=True))
    shared = np.sum([share * part.shared for share, part in pairs], axis=0)
    intercepts = np.sum([share * part.intercepts for share, part in pairs], axis=0)
    bases = [part.basis for part in parts if part.basis is not None]
    if any(isinstance(part.codes, SparseRows) for part in parts):
        terms = [
            SparseRows.of(p.codes) if p.basis is None else SparseRows.of_factors(p.codes, p.basis)
            for p in parts
        ]
        return Weights(shared, SparseRows.combine(terms, shares), None, intercepts)
    if len(bases) < len(parts):
        codes = np.zeros((len(intercepts), shared.shape[1] - 1))
        for share, part in pairs:
            codes += share * part.deviations()
        return Weights(shared, codes, None, intercepts)
    codes = np.hstack([share * part.codes for share, part in pairs])
    return Weights(shared, codes, np.vstack(bases), intercepts)
