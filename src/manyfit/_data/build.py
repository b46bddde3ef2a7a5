"""From arrays in any row order to blocks of whole tasks."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from manyfit._data.kernels import per_row
from manyfit._data.scaling import Scaling
from manyfit._data.tasks import Block, TaskData
from manyfit._data.threads import parallel_map
from manyfit._storage.records import storable
from manyfit._typing import Array

BLOCK_CELLS = 2**18
LEAST_BLOCK_ROWS = 512
SPARSE_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Rows:
    """Observations in the user's order. Several may use one row of X, as those of a wide y do."""

    X: Any  # an array or a CSR matrix
    task: Array  # 0 .. n_tasks - 1
    n_tasks: int
    y: Array  # a number, or a class's position among the sorted labels
    count: Array  # sample weights, all positive
    source: Array | None = None  # each observation's row of X, unless that is its own position
    n_classes: int = 0  # 0 for regression

    @property
    def n_groups(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    def task_counts(self) -> Array:
        return np.bincount(self.task, self.count, self.n_tasks)

    def row_counts(self) -> Array:
        """How often each row of X counts."""
        if self.source is None:
            return self.count
        return np.bincount(self.source, self.count, self.X.shape[0])


@storable("weighting")
@dataclass(frozen=True)
class Weighting:
    """The rule for a_ti and s_t, with the totals of the training rows, which new tasks reuse."""

    rule: str  # "size" or "equal"
    n_rows: float
    n_tasks: int  # those with rows

    @classmethod
    def of(cls, rule: str, task_counts: Array) -> "Weighting":
        return cls(rule, float(task_counts.sum()), int(np.count_nonzero(task_counts)))

    def task_scale(self, task_counts: Array) -> Array:
        if self.rule == "size":
            return np.ones(len(task_counts))
        mean = self.n_rows / self.n_tasks
        return np.sqrt(mean / np.where(task_counts > 0, task_counts, mean))


def build(rows: Rows, scaling: Scaling, weighting: Weighting) -> tuple[TaskData, Array]:
    """Return the task data, and the position in `rows` of each row of one of its groups."""
    is_sorted = bool((rows.task[1:] >= rows.task[:-1]).all())
    order = np.arange(len(rows.task)) if is_sorted else np.argsort(rows.task, kind="stable")
    starts = np.append(0, np.cumsum(np.bincount(rows.task, minlength=rows.n_tasks)))
    task_scale = weighting.task_scale(rows.task_counts())

    def make(tasks: tuple[int, int]) -> Block:
        first, last = tasks
        span = slice(starts[first], starts[last])
        own: Any = span if is_sorted else order[span]
        own_starts = starts[first : last + 1] - starts[first]
        design = scaling.design(
            rows.X[own if rows.source is None else rows.source[own]], own_starts
        )
        count, scale = rows.count[own].copy(), task_scale[first:last]
        # Under either rule a_ti is s_t^2 / N.
        weight = count * per_row(scale**2, own_starts) / (weighting.n_rows * rows.n_groups)
        return Block(design, rows.y[own] - scaling.y_center, weight, count, scale)

    blocks = parallel_map(make, pairwise(_cuts(starts, rows.X)))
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


def _cuts(starts: Array, X: Any) -> list[int]:
    """The tasks at which blocks of about equal size begin, and the end."""
    size = max(LEAST_BLOCK_ROWS, BLOCK_CELLS // (X.shape[1] + 1))
    n_blocks = -(-starts[-1] // (SPARSE_BLOCK_ROWS if sparse.issparse(X) else size))
    inner = np.searchsorted(starts, np.linspace(0, starts[-1], n_blocks + 1)[1:-1])
    return np.unique([0, *inner[starts[inner] < starts[-1]], len(starts) - 1]).tolist()
