"""The design of a wide y: every task takes its rows from one X, which is stored once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from manyfit._methods.numerics.linalg import by_size
from manyfit._methods.rows.design import DenseDesign, Design
from manyfit._methods.rows.kernels import per_row
from manyfit._methods.rows.tasks import Block, TaskData
from manyfit._typing import Array


class SharedDesign(Design):
    """Row i is row `source[i]` of `base`, a design with a single task."""

    def __init__(self, base: Design, source: Array, starts: Array) -> None:
        self.base, self.source = base, source
        self._measure((len(source), base.width), starts)

    @cached_property
    def ones(self) -> Array:
        return self.base.ones[self.source]

    @property
    def n_stored(self) -> int:
        return self.base.n_stored * self.n_rows // self.base.n_rows

    @cached_property
    def _cells(self) -> Array:
        """Each row's place in a flat table of tasks by the base's rows."""
        return per_row(np.arange(self.n_tasks) * self.base.n_rows, self.starts) + self.source

    def spread(self, values: Array) -> Array:
        """(n_tasks, base.n_rows): a value a row in its cell, and 0 in the holes."""
        shape = (self.n_tasks, self.base.n_rows)
        return np.bincount(self._cells, values, shape[0] * shape[1]).reshape(shape)

    def project(self, basis: Array) -> Array:
        return self.base.project(basis).take(self.source, axis=0)

    def back_project(self, values: Array) -> Array:
        entries = (np.ones(self.n_rows), self.source, np.arange(self.n_rows + 1))
        adder = sparse.csc_array(entries, (self.base.n_rows, self.n_rows))
        return self.base.back_project(adder @ values)

    def predict(self, coef: Array) -> Array:
        if 4 * self.n_rows < self.base.n_rows:
            return self.base.take(self.source, self.starts).predict(coef)
        return self.base.project(coef).T.ravel()[self._cells]

    def collapse(self, values: Array) -> Design:
        sums = np.ascontiguousarray(self.base.back_project(self.spread(values).T))
        return DenseDesign(sums, np.array([0, self.n_tasks]))

    def columns(self, index: Array) -> Array:
        return self.base.columns(index).take(self.source, axis=0)

    def gram(self, weight: Array) -> Array:
        return self.base.gram(np.bincount(self.source, weight, self.base.n_rows))

    def squares(self, weight: Array) -> Array:
        return self.base.squares(np.bincount(self.source, weight, self.base.n_rows))

    def task_grams(self, scale: Array) -> Array:
        if self.largest_task == 1:
            alone = self.base.take(slice(None), np.arange(self.base.n_rows + 1))
            return alone.task_grams(scale)[self.source]
        if self.base.n_rows**2 > 4 * self.n_rows * self.largest_task:  # most products are unused
            return self.base.take(self.source, self.starts).task_grams(scale)
        products = self.base.task_grams(scale)
        grams = np.zeros((self.n_rows, self.largest_task))
        for _, rows in by_size(self.starts):
            own = self.source[rows]
            grams[rows, : rows.shape[1]] = products[own[:, :, None], own[:, None, :]]
        return grams

    def row_factor(self, scale: Array) -> Array:
        if self.largest_task != self.base.n_rows:
            return super().row_factor(scale)
        return self.base.row_factor(scale)[self.source]

    @property
    def plain_factor(self) -> Array:
        if self.largest_task == self.base.n_rows or not self.is_wide(self.width - 1):
            return self.base.plain_factor[self.source]
        return self._own_factor

    @cached_property
    def _own_factor(self) -> Array:
        return self.row_factor(np.ones(self.width - 1))

    def stack(self, parts: Sequence[Self]) -> Design:
        source = np.concatenate([part.source for part in parts])
        return SharedDesign(self.base, source, np.array([0, len(source)]))

    def take(self, rows: Any, starts: Array) -> Design:
        return SharedDesign(self.base, self.source[rows], starts)


@dataclass(frozen=True)
class Grid:
    """Tasks that share one X, with their targets and weights as (n_rows, n_tasks) tables."""

    design: Design
    y: Array
    weight: Array  # 0 in a hole

    @classmethod
    def of(cls, data: TaskData) -> "Grid | None":
        """None unless the tasks are the columns of one wide y."""
        if data.n_groups > 1 or data.total(_has_own_rows):
            return None
        bases, y, weight = zip(*data.gather(data.map(_tables)), strict=True)
        return cls(bases[0], np.vstack(y).T.copy(), np.vstack(weight).T.copy())


def _has_own_rows(block: Block) -> int:
    return int(not isinstance(block.design, SharedDesign) or block.offset is not None)


def _tables(block: Block) -> tuple[Design, Array, Array]:
    design = block.design
    assert isinstance(design, SharedDesign)
    return design.base, design.spread(block.y), design.spread(block.weight)
