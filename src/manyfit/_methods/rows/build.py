"""From arrays in any row order to blocks of whole tasks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from manyfit._methods.rows.borrowed import BorrowedDesign
from manyfit._methods.rows.design import Design
from manyfit._methods.rows.kernels import order_by_task, per_row
from manyfit._methods.rows.scaling import scaled_design
from manyfit._methods.rows.shared_design import SharedDesign
from manyfit._methods.rows.tasks import Block, TaskData
from manyfit._model.per_task.scaling import Scaling
from manyfit._model.per_task.task_linear import Weighting
from manyfit._table.rows import Rows
from manyfit._threads import parallel_stream
from manyfit._typing import Array

BLOCK_CELLS = 2**18
LEAST_BLOCK_ROWS = 512
SPARSE_BLOCK_ROWS = 8192
SHARED_BLOCK_CELLS, SHARED_BLOCK_ROWS = 2**22, 2**15
LEAST_MEASURED = 1 / 16  # of a wide y's cells; with fewer, products with all of X are wasteful
COPIED_CELLS = {"float64": 2**23, "float32": 2**20}  # a larger X is borrowed


def build(rows: Rows, scaling: Scaling, weighting: Weighting) -> tuple[TaskData, Array]:
    """Return the task data, and the position in `rows` of each row of one of its groups."""
    is_sorted = bool((rows.task[1:] >= rows.task[:-1]).all())
    starts = np.append(0, np.cumsum(np.bincount(rows.task, minlength=rows.n_tasks)))
    order = np.arange(len(rows.task)) if is_sorted else _order(rows.task, starts)
    task_scale = np.ones(rows.n_tasks)
    if weighting.rule != "size":
        task_scale = weighting.task_scale(rows.task_counts())
    make_design, block_rows = _storage(rows, scaling)

    def make(tasks: tuple[int, int]) -> Block:
        first, last = tasks
        span = slice(starts[first], starts[last])
        own: Any = span if is_sorted else order[span]
        own_starts = starts[first : last + 1] - starts[first]
        design = make_design(order[span] if rows.source is None else rows.source[own], own_starts)
        count, scale = rows.count[own].copy(), task_scale[first:last]
        # Under either rule a_ti is s_t^2 / N.
        weight = count * per_row(scale**2, own_starts) / (weighting.n_rows * rows.n_groups)
        if rows.offset is None:
            return Block(design, rows.y[own] - scaling.y_center, weight, count, scale)
        offset = rows.offset[own] + scaling.y_center
        return Block(design, rows.y[own].copy(), weight, count, scale, offset=offset)

    blocks = list(parallel_stream(make, pairwise(_cuts(starts, block_rows))))
    if rows.n_classes:
        positives = range(rows.n_classes) if rows.n_classes > 2 else [1]
        blocks = [
            replace(block, y=np.where(block.y == positive, 1.0, -1.0), group=group)
            for group, positive in enumerate(positives)
            for block in blocks
        ]
    groups = rows.n_groups
    return TaskData(
        blocks, rows.n_tasks * groups, rows.X.shape[1], len(order) * groups, groups
    ), order


def _order(task: Array, starts: Array) -> Array:
    if len(task) < BLOCK_CELLS:  # not worth compiling anything
        return np.argsort(task, kind="stable")
    return order_by_task(task, starts)


def _storage(rows: Rows, scaling: Scaling) -> tuple[Callable[[Array, Array], Design], int]:
    """How to make the design of some rows of X, and how many rows a block should have."""
    X = rows.X
    (n_rows, n_features), n_observed = X.shape, len(rows.task)
    if n_observed >= n_rows * max(1.5, LEAST_MEASURED * rows.n_tasks):
        base = scaled_design(scaling, X, np.array([0, n_rows]))
        size = min(SHARED_BLOCK_CELLS // (n_features + 1), SHARED_BLOCK_ROWS)
        return partial(SharedDesign, base), max(size, LEAST_BLOCK_ROWS)

    def copy(own: Array, starts: Array) -> Design:
        consecutive = len(own) and (own[1:] - own[:-1] == 1).all()
        return scaled_design(scaling, X[own[0] : own[-1] + 1] if consecutive else X[own], starts)

    if not isinstance(X, np.ndarray):
        # Every block handles whole vectors of weights, so it needs more entries than they have.
        return copy, max(SPARSE_BLOCK_ROWS, 4 * n_features * n_rows // max(X.nnz, 1))
    # Threads wait for each other a few times a block, so a table that has plenty gets larger ones.
    cells = BLOCK_CELLS * (2 if n_observed * n_features > 64 * BLOCK_CELLS else 1)
    size = max(LEAST_BLOCK_ROWS, cells // (n_features + 1))
    if n_observed * n_features <= COPIED_CELLS.get(X.dtype.name, np.inf):
        return copy, 2 * size  # fewer calls, where memory is no concern

    def borrow(own: Array, starts: Array) -> Design:
        if X.strides[1] == X.itemsize:
            return BorrowedDesign(X, own, scaling.center, scaling.factor, starts)
        # Rows of a column-major X are slow to reach, so reach them only once.
        part = np.ascontiguousarray(X[own])
        return BorrowedDesign(part, np.arange(len(own)), scaling.center, scaling.factor, starts)

    return borrow, size


def _cuts(starts: Array, block_rows: int) -> list[int]:
    """The tasks at which blocks of about equal size begin, and the end."""
    n_blocks = -(-starts[-1] // block_rows)
    inner = np.searchsorted(starts, np.linspace(0, starts[-1], n_blocks + 1)[1:-1])
    return np.unique([0, *inner[starts[inner] < starts[-1]], len(starts) - 1]).tolist()
