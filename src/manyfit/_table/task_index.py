"""From the id columns to task numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manyfit._checks import Message, Option, preview, warn
from manyfit._model.records import storable
from manyfit._table.cells import Coded, is_all_text, is_empty
from manyfit._table.levels import Levels
from manyfit._table.table import Table
from manyfit._typing import Array

UNSEEN_RULES = ("warn", "ignore", "error")
EMPTY_PART = "(empty)"


class UnseenWarning(UserWarning):
    """A task, id or category that `fit` did not see was given a default."""


@storable("task_index")
@dataclass(frozen=True)
class TaskIndex:
    """The tasks in sorted order. A task is one level from each id column."""

    levels: list[Levels]
    cells: Array  # (n_tasks, n_columns): each task's positions among the levels

    @classmethod
    def find(cls, columns: Sequence[Array | Coded]) -> tuple["TaskIndex", Array]:
        """The tasks in these columns, and each row's task."""
        levels, codes = zip(*map(Levels.find, columns), strict=True)
        if len(levels) == 1:
            return cls(list(levels), np.arange(len(levels[0]))[:, None]), codes[0]
        cells = np.column_stack(codes)
        _, first, task = np.unique(_keys(cells, levels), return_index=True, return_inverse=True)
        return cls(list(levels), cells[first]), task

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    def columns(self) -> list[Array]:
        """Each task's labels, one array an id column."""
        return [level.labels[cell] for level, cell in zip(self.levels, self.cells.T, strict=True)]

    @cached_property
    def labels(self) -> Array:
        """One label a task: a tuple if there are several id columns."""
        columns = self.columns()
        if len(columns) == 1:
            return columns[0]
        return np.fromiter(zip(*(c.tolist() for c in columns), strict=True), object, len(self))

    def lookup(self, columns: Sequence[Array | Coded]) -> Array:
        """Each row's task, or -1 for one that is not in the index."""
        codes = [level.lookup(column) for level, column in zip(self.levels, columns, strict=True)]
        if len(codes) == 1:
            return codes[0]
        cells = np.column_stack(codes)
        known, keys = _keys(self.cells, self.levels), _keys(cells.clip(min=0), self.levels)
        place = np.searchsorted(known, keys).clip(max=len(self) - 1)
        return np.where((known[place] == keys) & (cells >= 0).all(axis=1), place, -1)

    def union(self, columns: Sequence[Array | Coded]) -> "TaskIndex":
        """With the tasks of these rows too."""
        levels = [level.union(column) for level, column in zip(self.levels, columns, strict=True)]
        codes = [
            np.append(level.lookup(old), level.lookup(new))
            for level, old, new in zip(levels, self.columns(), columns, strict=True)
        ]
        cells = np.column_stack(codes)
        return TaskIndex(levels, cells[np.unique(_keys(cells, levels), return_index=True)[1]])

    def merge(self, other: "TaskIndex") -> tuple["TaskIndex", Array]:
        """The tasks of both, and each one's number in self then `other`; `other` wins a tie."""
        index = self.union(other.columns())
        source = np.empty(len(index), int)
        source[index.lookup(self.columns())] = np.arange(len(self))
        source[index.lookup(other.columns())] = len(self) + np.arange(len(other))
        return index, source


def _keys(cells: Array, levels: Sequence[Levels]) -> Array:
    """One sortable key for each row of `cells`."""
    shape = tuple(map(len, levels))
    if math.prod(shape) < 2**62:
        return np.ravel_multi_index(tuple(cells.T), shape)
    return np.ascontiguousarray(cells).view([("", cells.dtype)] * len(shape))[:, 0]


def read_ids(
    table: Table, positions: Sequence[int], rows: Array | slice = slice(None)
) -> list[Array | Coded]:
    """The id columns, refusing values that cannot be ids.

    A part of a combined id may be empty, as the town of a shop that has none, but not all parts.
    """
    columns = [table.labels(position) for position in positions]
    if len(columns) > 1:
        empty = np.array([is_empty(cells) for cells in columns])
        empty &= ~empty.all(axis=0)
        columns = [
            np.where(marks, EMPTY_PART, np.asarray(cells).astype(object)) if marks.any() else cells
            for cells, marks in zip(columns, empty, strict=True)
        ]
    for position, values in zip(positions, columns, strict=True):
        check_ids(values, f"The id {table.describe(position)}")
    return [values[rows] for values in columns]


def check_ids(column: Array | Coded, what: str) -> None:
    values = column.values[column.counts() > 0] if isinstance(column, Coded) else column
    if values.dtype.kind in "iub":
        return
    try:
        may_repeat = values.dtype.kind == "O" and not isinstance(column, Coded)
        distinct = np.fromiter(set(values), object) if may_repeat else values
    except TypeError as error:
        raise ValueError(f"{what} holds a cell that is no id ({error}); make it text.") from None
    if is_empty(distinct).any():
        empty = np.flatnonzero(is_empty(column))
        raise ValueError(
            f"{what} is empty (NaN or blank) in {len(empty):,} row(s), first row {empty[0]}; "
            "fill in those ids or drop the rows."
        )
    if values.dtype.kind == "O" and not is_all_text(distinct):
        values = np.array([value for value in distinct if isinstance(value, float | np.floating)])
    if values.dtype.kind != "f" or not len(values):
        return
    values = np.ascontiguousarray(values)
    fractional = (values != np.floor(values)) | np.isinf(values)
    if fractional.any():
        raise ValueError(
            f"{what} holds the fractional or infinite value {values[fractional][0]}, so it may be "
            "the wrong column, or a scaler may have changed it. Ids are whole numbers or text."
        )
    largest = np.abs(values).max()
    if largest >= 2.0 ** (np.finfo(values.dtype).nmant + 1):
        raise ValueError(
            f"{what} holds ids as large as {largest:.0f} as {values.dtype}, which merges "
            "neighbouring ids; keep the column as integers or text."
        )


def warn_if_all_distinct(n_tasks: int, n_rows: int, task: object) -> None:
    if n_rows >= 20 and n_tasks > 0.9 * n_rows:
        warn(
            f"Nearly every row is its own task ({n_tasks:,} tasks in {n_rows:,} rows); check that "
            f"task={task!r} is the right column.",
        )


def warn_if_fewer_rows(labels: Array, had: Array, has: Array) -> None:
    """`adapt` forgets a known task's old rows, which is seldom meant where the new are fewer."""
    if len(fewer := np.flatnonzero(has < had)):
        first = fewer[0]
        warn(
            f"adapt forgets the old rows of a known task, and gives fewer rows than fit did to "
            f"{preview(labels[fewer])}: the first had {had[first]:,} and now has {has[first]:,}. "
            "Pass the old rows with the new, or use update of ManyfitRegressor or "
            "ManyfitClassifier.",
        )


def report_unseen(rule: str, columns: Sequence[Array | Coded], unseen: Array, outcome: str) -> None:
    """Apply the `unseen` rule to the rows of the id columns that are marked."""
    if rule == "ignore" or not unseen.any():
        return
    labels = TaskIndex.find([column[unseen] for column in columns])[0].labels
    message = f"{unseen.sum():,} row(s) have ids that were not seen in fit: {preview(labels)}."
    remedy = Message(" Call ", Option("adapt"), " with rows of theirs, or set ")
    if rule == "error":
        raise ValueError(Message(message, remedy, Option("unseen", "warn"), "."))
    warn(Message(f"{message} {outcome}", remedy, Option("unseen", "ignore"), "."), UnseenWarning)
