"""Far values among the rows of the estimators that take a task and features, and no other roles."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from manyfit._table.explanations import Circumstances
from manyfit._table.far_values import far_targets, find_far_values
from manyfit._table.fences import Fences
from manyfit._table.rows import Rows
from manyfit._table.schema import Schema
from manyfit._table.typos import EMPTIED, LEFT_OUT, Cell, warn_of_cells
from manyfit._typing import Array, Floats


def screen_rows(
    rows: Rows, schema: Schema, columns: Array | None, *, acts: bool
) -> tuple[Rows, Fences | None]:
    """Name the typos and, if it `acts`, set them aside. `columns` are the labels of a wide y."""
    source = np.arange(len(rows.y)) if rows.source is None else rows.source
    used = source if columns is None else np.unique(source)  # rows of no weight take no part
    X = rows.X if len(used) == rows.X.shape[0] else rows.X[used]
    task = rows.task if columns is None else np.zeros(len(used), int)
    is_numeric = not rows.n_classes
    far = find_far_values(
        Circumstances(task[:, None], X), rows.y if is_numeric and columns is None else None,
        None if rows.offset is None else np.exp(rows.offset), is_quick=True,
    )  # fmt: skip
    typos, names = far.targets.typos, ["the target y"] * len(far.targets.typos)
    if is_numeric and columns is not None:  # each may have units of its own
        starts = np.searchsorted(rows.task, np.arange(rows.n_tasks + 1))
        for label, (start, end) in zip(columns.tolist(), pairwise(starts), strict=True):
            found = start + _in_wide_column(rows, source[start:end], rows.y[start:end])
            typos, names = np.append(typos, found), names + [f"y's column {label!r}"] * len(found)
    places = used[far.rows], far.columns
    cells = [Cell(rows.X[i, j], schema.describe(j), i) for i, j in zip(*places, strict=True)]
    targets = [Cell(rows.y[i], name, source[i]) for i, name in zip(typos, names, strict=True)]
    if not acts:
        warn_of_cells(cells + targets)
        return rows, None
    warn_of_cells(cells, EMPTIED)
    warn_of_cells(targets, LEFT_OUT)
    if cells:
        rows = replace(rows, X=rows.X.copy())
        rows.X[places] = far.fences.middle[far.columns]
    if targets:
        kept = np.delete(np.arange(len(rows.y)), typos)
        rows = rows.take(kept, rows.count[kept])
    return rows, far.fences


def _in_wide_column(rows: Rows, source: Array, y: Floats) -> Array:
    if not len(y):
        return source
    # The features are read only if the column by itself has a suspect.
    known = Circumstances(np.zeros((len(y), 1), int), np.empty((len(y), 0)))
    if len(far_targets(y, known).typos):
        return far_targets(y, replace(known, features=rows.X[source])).typos
    return source[:0]
