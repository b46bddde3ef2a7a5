"""How a user's X and y map to numbered tasks, encoded features and classes."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._model.matrices import Matrix
from manyfit._model.records import storable
from manyfit._table.cells import is_empty
from manyfit._table.levels import Levels
from manyfit._table.rows import Rows
from manyfit._table.rows_screening import screen_rows
from manyfit._table.schema import Schema
from manyfit._table.table import Table, as_table
from manyfit._table.targets import (
    class_positions,
    find_classes,
    numeric_target,
    read_sample_weight,
    read_target,
)
from manyfit._table.task_index import (
    TaskIndex,
    report_unseen,
    warn_if_all_distinct,
    warn_if_fewer_rows,
)
from manyfit._typing import Array, UserTable


@dataclass(frozen=True)
class Observed:
    """The rows of one call, with tasks numbered by an index of their own."""

    index: TaskIndex
    rows: Rows

    @property
    def task_rows(self) -> Array:
        return np.bincount(self.rows.task, minlength=len(self.index))

    def reindexed(self, index: TaskIndex) -> "Observed":
        """The same rows among more tasks."""
        if index is self.index:
            return self
        task = index.lookup(self.index.columns())[self.rows.task]
        return replace(self, index=index, rows=replace(self.rows, task=task, n_tasks=len(index)))


@storable("layout")
@dataclass(frozen=True)
class Layout:
    schema: Schema
    index: TaskIndex
    wide: bool  # y had one column a task
    classes: Array | None
    task_rows: Array | None = None  # how many rows each task was fitted on

    @classmethod
    def learn(
        cls, X: UserTable, y: UserTable, sample_weight: UserTable, *, task: object,
        impute: bool, classify: bool, allow_wide: bool = True, exposure: object = None,
        typos: str = "warn",
    ) -> tuple["Layout", Observed]:  # fmt: skip
        """`typos` is "auto" to set them aside, "warn" only to name them, or "keep"."""
        table = as_table(X)
        count = read_sample_weight(sample_weight, table.n_rows)
        schema = Schema.learn(table, task, impute, count, exposure)
        target, names = read_target(y, table.n_rows, wide=allow_wide and task is None)
        classes = None
        if classify:
            counted = target[count > 0].ravel()
            classes = find_classes(counted[~is_empty(counted)])
        places = list(range(table.n_columns))
        observed = _observe(schema, table, places, target, names, count, classes, quiet=True)
        if task is not None:
            warn_if_all_distinct(len(observed.index), len(observed.rows.y), task)
        if typos != "keep":
            labels = observed.index.labels if target.ndim == 2 else None
            rows, fences = screen_rows(observed.rows, schema, labels, acts=typos == "auto")
            observed, schema = replace(observed, rows=rows), replace(schema, fences=fences)
        layout = cls(schema, observed.index, target.ndim == 2, classes, observed.task_rows)
        return layout, observed

    def merged(self, observed: Observed) -> tuple["Layout", Array]:
        """With the tasks of these rows added or replaced, and `TaskIndex.merge`'s numbers."""
        index, source = self.index.merge(observed.index)
        if self.task_rows is None:
            return replace(self, index=index), source
        had = np.append(self.task_rows, 0)[self.index.lookup(observed.index.columns())]
        warn_if_fewer_rows(observed.index.labels, had, observed.task_rows)
        task_rows = np.append(self.task_rows, observed.task_rows)[source]
        return replace(self, index=index, task_rows=task_rows), source

    def observe(
        self, X: UserTable, y: UserTable, sample_weight: UserTable, estimator: str
    ) -> Observed:
        """Read labelled rows after fit. Only tasks that have rows here are in the result."""
        table = as_table(X)
        places = self.schema.align(table, estimator)
        count = read_sample_weight(sample_weight, table.n_rows)
        target, names = read_target(y, table.n_rows, self.wide)
        labels: list[str] | Array | None = names
        if self.wide and names is None:
            known, columns = self.index.labels, target.shape[1] if target.ndim == 2 else 0
            if columns < len(known) or (columns > len(known) and known.dtype.kind != "i"):
                raise ValueError(
                    f"y has the shape {target.shape}, but the model has {len(known)} tasks, one a "
                    "column. Give a frame whose columns name the tasks, or an array with NaN in "
                    "the columns to leave alone and any new tasks after them."
                )
            labels = known if columns == len(known) else None
        found = _observe(
            self.schema, table, places, target, labels, count, self.classes, quiet=False
        )
        if self.schema.fences is None:
            return found
        labels = found.index.labels if self.wide else None
        return replace(found, rows=screen_rows(found.rows, self.schema, labels, acts=True)[0])

    def offsets(self, X: UserTable, estimator: str) -> Array | float:
        """The logarithm of each row's exposure; 0 without one."""
        if self.schema.exposure is None:
            return 0.0
        table = as_table(X)
        return self.schema.offsets(table, self.schema.align(table, estimator))  # type: ignore[return-value]

    def queries(self, X: UserTable, estimator: str, unseen: str) -> tuple[Matrix, Array | None]:
        """The features, and each row's task: -1 if unseen. None if every row is for all tasks."""
        table = as_table(X)
        places = self.schema.align(table, estimator)
        features = self.schema.features(table, places)
        if not self.schema.task_columns:
            return features, None if self.wide else np.zeros(table.n_rows, int)
        ids = self.schema.ids(table, places)
        task = self.index.lookup(ids)
        report_unseen(unseen, ids, task < 0, "They get the shared model.")
        return features, task


def _observe(
    schema: Schema,
    table: Table,
    places: list[int],
    target: Array,
    labels: list[str] | Array | None,
    count: Array,
    classes: Array | None,
    quiet: bool,
) -> Observed:
    """Rows with no weight are left out. `quiet` marks the call from `fit`."""
    features = schema.features(table, places, quiet)
    if classes is None:
        target = numeric_target(target)
    source = None if count.all() else np.flatnonzero(count)
    if target.ndim == 2:
        measured = ~is_empty(target) & (count > 0)[:, None]
        if not measured.any():
            raise ValueError("Every cell of y is empty (NaN); there is nothing to fit.")
        labels = np.arange(target.shape[1]) if labels is None else np.asarray(labels)
        if not quiet:
            used = measured.any(axis=0)
            target, measured, labels = target[:, used], measured[:, used], labels[used]
        index = TaskIndex([Levels(labels, is_sorted=False)], np.arange(len(labels))[:, None])
        task, source = np.nonzero(measured.T)
        y, count = target[source, task], count[source]
    else:
        kept = slice(None) if source is None else source
        y, count = target[kept], count[kept]
        index, task = TaskIndex.find(schema.ids(table, places, kept) or [np.zeros(len(y), int)])
    if classes is not None:
        y = class_positions(classes, y)
    rows = Rows(
        features, task, len(index), y, count, source, 0 if classes is None else len(classes)
    )
    if (offset := schema.offsets(table, places)) is not None:
        rows = replace(rows, offset=offset if source is None else offset[source])
    return Observed(index, rows)
