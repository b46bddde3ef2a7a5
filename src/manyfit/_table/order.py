"""A user's list of tasks, first to last."""

from contextlib import suppress

import numpy as np

from manyfit._checks import preview
from manyfit._table.edges import task_columns
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Array, Ints, UserTable


def with_listed_tasks(order: UserTable, index: TaskIndex) -> TaskIndex:
    """Check that `order` has each task of the index once, and add those that only it has."""
    if order is None:
        return index
    columns = _columns(order, index)
    missing = np.setdiff1d(np.arange(len(index)), index.lookup(columns))
    if len(missing):
        raise ValueError(
            f"Ordered's order leaves out the task(s) {preview(index.labels[missing])}; list every "
            "task, named as in X, or give order=None to sort them."
        )
    whole = index.union(columns)
    repeated = np.bincount(whole.lookup(columns)) > 1
    if repeated.any():
        raise ValueError(
            f"Ordered's order lists {preview(whole.labels[repeated])} more than once; give each "
            "task one place."
        )
    return whole if len(whole) > len(index) else index


def ranks(order: UserTable, index: TaskIndex) -> Ints:
    """A number for each task that sorts them as `order` does, with those that it lacks last."""
    listed = np.empty(0, int) if order is None else index.lookup(_columns(order, index))
    rank = (
        len(listed) + np.lexsort([*map(_sort_key, index.columns(), index.cells.T)][::-1]).argsort()
    )
    rank[listed[listed >= 0]] = np.flatnonzero(listed >= 0)
    return rank


def _sort_key(labels: Array, places: Ints) -> Array:
    """Numbers that came as text, as a file's ids do, sort as numbers; all else stays in place."""
    if labels.dtype.kind == "U":
        with suppress(ValueError):
            return labels.astype(float)
    return places


def _columns(order: UserTable, index: TaskIndex) -> list[Array]:
    if isinstance(order, str | set | frozenset) or not hasattr(order, "__len__") or not len(order):
        raise ValueError(f"Ordered's order={order!r} is not valid; give a list of tasks, or None.")
    return task_columns(list(order), len(index.levels), "Ordered's order")
