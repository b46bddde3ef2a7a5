"""Fitted subcategories, on encoded features and numbered tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from manyfit._methods.subcategories.alternation import Fit
from manyfit._methods.subcategories.examples import Examples, Units
from manyfit._model.matrices import CHUNK, Matrix
from manyfit._model.records import storable
from manyfit._predictors.tasks import TaskPredictor
from manyfit._typing import Array, Floats, UserTable


@storable("subcategory_model")
@dataclass(frozen=True)
class SubcategoryModel:
    """Each model is [weights, intercept] in the user's units, and a group is one class's models.

    The subcategories in use come first. The others repeat the first, so they change no maximum.
    """

    shared: Array  # (n_groups, n_subcategories, n_features + 1)
    offsets: Array  # (n_tasks, *shared.shape), or (0, ...) with no task column
    n_used: Array  # (n_groups,)
    units: Units
    offset_rate: float  # T / (N task_alpha), at which later tasks are fitted

    @classmethod
    def assemble(
        cls, examples: Examples, fits: Sequence[Fit], task_alpha: float | None
    ) -> "SubcategoryModel":
        size = len(fits[0].used)
        groups = [
            examples.unpack(fit.point.weights)[:, _padded(np.flatnonzero(fit.used), size)]
            for fit in fits
        ]
        models = np.stack(groups, axis=1)
        rate = examples.n_tasks / (examples.count.sum() * task_alpha) if task_alpha else 0.0
        n_used = np.array([fit.used.sum() for fit in fits])
        return cls(models[0], models[1:], n_used, examples.units, float(rate))

    def merged(self, examples: Examples, fits: Sequence[Fit], source: Array) -> "SubcategoryModel":
        """With offsets for some tasks. `source` numbers the old tasks, then those."""
        groups = [
            examples.unpack(fit.point.weights[1:])[
                :, _padded(np.flatnonzero(fit.used), self.shared.shape[1])
            ]
            for fit in fits
        ]
        return replace(self, offsets=np.vstack([self.offsets, np.stack(groups, axis=1)])[source])

    def by_task(self) -> Array:
        return self.shared + self.offsets if len(self.offsets) else self.shared[None]

    def scores(self, X: Matrix, task: Array) -> Array:
        """(n_rows, n_groups, n_subcategories), with -inf where unused. Task -1 has no offset."""
        n_groups, size, width = self.shared.shape
        shared = self.shared.reshape(-1, width)
        out = X @ shared[:, :-1].T + shared[:, -1]
        if len(self.offsets):
            offsets = self.offsets.reshape(len(self.offsets), -1, width)
            seen = np.flatnonzero(task >= 0)
            cells = width if isinstance(X, np.ndarray) else X.nnz / max(X.shape[0], 1)
            step = max(1, int(CHUNK / (len(shared) * (cells + 1))))
            for start in range(0, len(seen), step):
                rows = seen[start : start + step]
                out[rows] += _own_part(X[rows], offsets, task[rows])
        unused = np.arange(size) >= self.n_used[:, None]
        return np.where(unused, -np.inf, out.reshape(-1, n_groups, size))


@dataclass(frozen=True)
class SubcategoryPredictor(TaskPredictor):
    model: SubcategoryModel

    @property
    def methods(self) -> frozenset[str]:
        return frozenset({"decision_function", "predict_subcategory"})

    def scores(self, X: UserTable) -> Floats:
        return self._by_subcategory(X).max(axis=2)

    def predict_subcategory(self, X: UserTable) -> Array:
        scores = self._by_subcategory(X)
        return scores[np.arange(len(scores)), scores.max(axis=2).argmax(axis=1)].argmax(axis=1)

    def _by_subcategory(self, X: UserTable) -> Floats:
        features, task = self.layout.queries(X, self.estimator, self.unseen)
        assert task is not None
        return self.model.scores(features, task)


def _padded(used: Array, size: int) -> Array:
    return np.append(used, np.full(size - len(used), used[0]))


def _own_part(X: Matrix, offsets: Array, task: Array) -> Array:
    if isinstance(X, np.ndarray):
        return np.einsum("ij,imj->im", X, offsets[task, :, :-1]) + offsets[task, :, -1]
    picked = offsets[np.repeat(task, np.diff(X.indptr)), :, X.indices]
    by_row = sparse.csr_array((X.data, np.arange(X.nnz), X.indptr), (X.shape[0], X.nnz))
    return by_row @ picked + offsets[task, :, -1]
