"""Rows sorted by task and cut into blocks; solvers map functions over the blocks.

A block holds whole tasks and fits in a processor's cache. Only what a mapped function returns for
summing has to travel, so blocks may as well live in other processes.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, ClassVar, TypeVar

import numpy as np

from manyfit._methods.numerics.linalg import by_like_size
from manyfit._methods.rows.design import DenseDesign, Design
from manyfit._methods.rows.kernels import per_row
from manyfit._threads import parallel_stream
from manyfit._typing import Array, Floats

PILOT_SHARE, LEAST_PILOT_TASKS, MOST_PILOT_TASKS = 16, 1000, 50_000
MANY_FEATURES = 100  # with more, a matrix of features by features is dear
SPARSE_SHARE = 0.25  # of the cells; with fewer that are not 0, features are sparse
LEAST_RUNS, LONGEST_RUN = 64, 16

Value = TypeVar("Value")


@dataclass(frozen=True)
class Block:
    design: Design
    y: Array
    weight: Array  # a_ti of the objective; 0 for a row that is held out
    count: Array  # the sample weight: how many rows each stands for
    task_scale: Array  # s_t of the trace norm
    group: int = 0  # the class, when there are more than two; each has its own shared model
    offset: Array | None = None  # a fixed part of every prediction

    @property
    def starts(self) -> Array:
        return self.design.starts

    def shifted(self, values: Floats) -> Floats:
        """Add the offset."""
        return values if self.offset is None else values + self.offset


class PerBlock(list[Value]):
    """One value for each block, kept where the block is. A mapped function gets its own."""


def add(first: Any, second: Any) -> Any:
    """Sum two numbers or arrays, or two tuples of them."""
    if isinstance(first, tuple):
        return tuple(map(add, first, second))
    return operator.add(first, second)


@dataclass(frozen=True)
class TaskData:
    """All tasks, group after group. Each group has the same number of them."""

    blocks: list[Any]
    n_tasks: int
    n_features: int
    n_rows: int
    n_groups: int = 1
    is_local: ClassVar[bool] = True  # the blocks are in this process

    def map(self, function: Callable[..., Any], *args: Any) -> PerBlock:
        """Call `function(block, *args)` on every block."""
        return self.map_and_total(lambda *own: (function(*own), 0), *args)[0]

    def total(self, function: Callable[..., Any], *args: Any) -> Any:
        """The sum over blocks of what `function` returns."""
        return self.map_and_total(lambda *own: (None, function(*own)), *args)[1]

    def map_and_total(self, function: Callable[..., Any], *args: Any) -> tuple[PerBlock, Any]:
        """For a function that returns one value to keep and one to sum."""
        count = len(self.blocks)
        # A thread takes a run of blocks at a time, since each hand-over contends for the GIL.
        length = min(count // LEAST_RUNS + 1, LONGEST_RUN)

        def call(index: int) -> tuple[list[Any], Any]:
            own = [arg[index] if isinstance(arg, PerBlock) else arg for arg in args]
            kept, summed = function(self.blocks[index], *own)
            return [kept], summed

        def run(span: tuple[int, int]) -> tuple[list[Any], Any]:
            return reduce(add, map(call, range(*span)))

        # The first block goes alone, since it may be timed to see whether threads are worth it.
        runs = pairwise([0, *range(1, count, length), count])
        kept, total = reduce(add, parallel_stream(run, runs))
        return PerBlock(kept), total

    def gather(self, values: PerBlock) -> list[Any]:
        return list(values)

    def transform(self, function: Callable[..., Block], *args: Any) -> "TaskData":
        """The same tasks in new blocks."""
        return replace(self, blocks=list(self.map(function, *args)))

    def sample(self, max_tasks: int, seed: int) -> "TaskData":
        """At most `max_tasks` tasks of each group, the same in each, with the weights' sum kept.

        An `alpha` means the same on the sample as on all tasks.
        """
        n_each = self.n_tasks // self.n_groups
        if n_each <= max_tasks:
            return self
        chosen = np.zeros(n_each, bool)
        chosen[np.random.default_rng(seed).choice(n_each, max_tasks, replace=False)] = True
        parts = self.gather(self.map(take_tasks, self.split_tasks(np.tile(chosen, self.n_groups))))
        factor = self.total(_mass) / (sum(map(_mass, parts)) or 1.0)
        per_group, run = len(parts) // self.n_groups, n_each // max_tasks
        blocks = [
            join_blocks(parts[first : min(first + run, end)], factor=factor)
            for end in range(per_group, len(parts) + 1, per_group)
            for first in range(end - per_group, end, run)
        ]
        blocks = [block for block in blocks if block.design.n_tasks]
        n_rows = sum(block.design.n_rows for block in blocks)
        return TaskData(blocks, max_tasks * self.n_groups, self.n_features, n_rows, self.n_groups)

    def pilot(self, seed: int) -> "TaskData | None":
        """A sample whose fit is a cheap start for that of all tasks, if there are enough."""
        size = min(self.n_tasks // self.n_groups // PILOT_SHARE, MOST_PILOT_TASKS)
        enough = size >= max(LEAST_PILOT_TASKS, 10 * self.n_features)
        return self.sample(size, seed) if enough else None

    def split_rows(self, values: Array) -> PerBlock:
        """Cut an array with an entry for each row into the blocks' parts."""
        return PerBlock(np.split(values, self._ends[0]))

    def split_tasks(self, values: Array) -> PerBlock:
        """Cut an array with an entry for each task into the blocks' parts."""
        return PerBlock(np.split(values, self._ends[1]))

    def joined(self, field: str) -> Array:
        """One of the blocks' arrays, for all rows or tasks."""
        return np.concatenate([getattr(block, field) for block in self.blocks])

    @cached_property
    def _ends(self) -> Array:
        sizes = [(block.design.n_rows, block.design.n_tasks) for block in self.blocks]
        return np.cumsum(sizes, axis=0)[:-1].T

    @cached_property
    def condensed(self) -> "TaskData":
        """Fewer rows with the same squared loss for every model."""
        return self.transform(_condense)

    @cached_property
    def n_counted(self) -> float:
        """The number of rows, with sample weights counted as repeats."""
        return self.total(_count)

    @cached_property
    def n_stored(self) -> int:
        """How many numbers a pass over the features reads."""
        return self.total(_stored)

    @cached_property
    def mean_squares(self) -> Array:
        """Each feature's weighted mean square."""
        return self.total(_squares)[:-1]


def in_group(block: Block, n_groups: int, value: Any) -> Array:
    """Place a block's value in its group's slot, so that a total sums each group apart."""
    if n_groups == 1:
        return np.asarray(value, float)[None]
    out = np.zeros((n_groups, *np.shape(value)))
    out[block.group] = value
    return out


def _count(block: Block) -> float:
    return float(block.count.sum())


def _stored(block: Block) -> int:
    return block.design.n_stored


def _mass(block: Block) -> float:
    return float(block.weight.sum())


def take_tasks(block: Block, chosen: Array) -> Block:
    """The tasks that a mask marks."""
    rows = np.flatnonzero(per_row(chosen, block.starts))
    starts = np.append(0, np.cumsum(np.diff(block.starts)[chosen]))
    return Block(
        block.design.take(rows, starts), block.y[rows], block.weight[rows], block.count[rows],
        block.task_scale[chosen], block.group, None if block.offset is None else block.offset[rows],
    )  # fmt: skip


def join_designs(parts: list[Design]) -> Design:
    """Those of consecutive blocks as one."""
    if len(parts) == 1:
        return parts[0]
    starts = np.append(0, np.cumsum(np.concatenate([np.diff(part.starts) for part in parts])))
    return parts[0].stack(parts).take(slice(None), starts)


def join_blocks(parts: list[Block], design: Design | None = None, factor: float = 1.0) -> Block:
    """With their weights times `factor`. `design` is their joint one, if that is at hand."""

    def joined(field: str) -> Array:
        return np.concatenate([getattr(part, field) for part in parts])

    return Block(
        design or join_designs([part.design for part in parts]), joined("y"),
        joined("weight") * factor, joined("count"), joined("task_scale"), parts[0].group,
        None if parts[0].offset is None else joined("offset"),
    )  # fmt: skip


def _squares(block: Block) -> Array:
    return block.design.squares(block.weight)


def _condense(block: Block) -> Block:
    """Replace each tall task by the triangle of the QR factorisation of its weighted [X, y]."""
    design = block.design
    sizes = np.minimum(np.diff(block.starts), design.width + 1)
    if not isinstance(design, DenseDesign) or sizes.sum() > 0.7 * design.n_rows:
        return block
    y = block.y if block.offset is None else block.y - block.offset
    table = np.zeros((design.n_rows + 1, design.width + 1))
    table[:-1, :-1], table[:-1, -1] = design.matrix, y
    table[:-1] *= np.sqrt(block.weight)[:, None]
    starts = np.append(0, np.cumsum(sizes))
    short = np.empty((starts[-1], design.width + 1))
    for tasks, rows in by_like_size(block.starts, 1.3):
        part: Any = np.linalg.qr(table[rows], "r") if rows.shape[1] > design.width else table[rows]
        kept = np.arange(part.shape[1]) < sizes[tasks, None]
        short[(starts[tasks, None] + np.arange(part.shape[1]))[kept]] = part[kept]
    design = DenseDesign(short[:, :-1].copy(), starts)
    ones = np.ones(len(short))
    return replace(
        block, design=design, y=short[:, -1].copy(), weight=ones, count=ones, offset=None
    )
