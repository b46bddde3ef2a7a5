"""The measured values of a plain or a wide y, and what a model expects of them."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from manyfit._model.matrices import as_dense
from manyfit._predictors.base import Fitted, predictor_of
from manyfit._table.cells import is_empty
from manyfit._table.levels import Levels
from manyfit._table.table import Table
from manyfit._table.targets import find_classes, numeric_target, read_target, target_name
from manyfit._table.task_index import TaskIndex, UnseenWarning, read_ids
from manyfit._table.wide import WideCells, is_wide
from manyfit._typing import Array, Floats, Ints, UserTable


@dataclass(frozen=True)
class Cells:
    """One for each row or, in a wide y, for each filled cell. There the targets are the tasks."""

    row: Ints
    task: Ints
    truth: Floats  # (n, 1) for a regression; for classes, 1 in the column of the true one
    weight: Floats
    tasks: TaskIndex
    classes: Array | None
    is_wide: bool

    @classmethod
    def read(
        cls, table: Table, y: UserTable, weight: Floats, task_columns: list[int], classify: bool,
        classes: Array | None = None,
    ) -> Self:  # fmt: skip
        """Rows with no weight are left out."""
        if wide := is_wide(y):
            cells = WideCells.read(as_dense(y), table.n_rows)
            row, values = np.concatenate(cells.rows), np.concatenate(cells.values)
            task = np.repeat(np.arange(len(cells.names)), [len(own) for own in cells.rows])
            names = Levels(np.array(cells.names), is_sorted=False)
            tasks = TaskIndex([names], np.arange(len(names))[:, None])
            row, task, values = (own[weight[row] > 0] for own in (row, task, values))
        else:
            row = np.flatnonzero(weight)
            values = read_target(y, table.n_rows, wide=True)[0].ravel()[row]
            ids = read_ids(table, task_columns, row) or [np.zeros(len(row), int)]
            tasks, task = TaskIndex.find(ids)
        if not classify:
            truth = numeric_target(values, target_name(y))[:, None]
            return cls(row, task, truth, weight[row], tasks, None, wide)
        classes = find_classes(values) if classes is None else classes
        return cls(row, task, _marks(classes, values), weight[row], tasks, classes, wide)

    def take(self, places: Array | slice) -> Self:
        names = "row", "task", "truth", "weight"
        return replace(self, **{name: getattr(self, name)[places] for name in names})

    def expected(self, model: Any, X: UserTable, places: Ints | None = None) -> Floats:
        """Of `truth`, by a fitted estimator. X has a row for each cell, or at these `places`."""
        with warnings.catch_warnings(action="ignore", category=UnseenWarning):
            if self.classes is None:
                return self.picked(model, model.predict(X), places)[:, None]
            if not hasattr(model, "predict_proba"):
                return _marks(self.classes, self.picked(model, model.predict(X), places))
            shares = model.predict_proba(X)
        if isinstance(shares, list):
            shares = np.stack(shares, axis=1)
        elif self.is_wide:
            shares = np.stack([1 - shares, shares], axis=-1)
        # A fold may lack a rare class.
        return self.picked(model, shares, places) @ _marks(self.classes, model.classes_)

    def picked(self, model: Any, answer: Array, places: Ints | None = None) -> Array:
        """Each cell's part of a model's answer. A fold may lack a target, whose cells get NaN."""
        places = np.arange(len(self.row)) if places is None else places
        if not self.is_wide:
            return np.asarray(answer)[places]
        names = self.tasks.labels.tolist()
        known = predictor_of(model).targets if isinstance(model, Fitted) else names
        column = np.array([known.index(name) if name in known else -1 for name in names])[self.task]
        found = np.asarray(answer)[places, column]
        return found if (column >= 0).all() else np.where(column < 0, np.nan, found.T).T


def looks_like_classes(y: UserTable, n_rows: int) -> bool:
    values = read_target(as_dense(y), n_rows, wide=True)[0].ravel()
    distinct = set(values[~is_empty(values)].tolist())
    return len(distinct) == 2 or any(isinstance(value, str | bool) for value in distinct)


def _marks(classes: Array, labels: Array) -> Floats:
    return 1.0 * (np.asarray(labels)[:, None] == classes)
