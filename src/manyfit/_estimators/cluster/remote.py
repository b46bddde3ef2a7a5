"""Task data whose blocks stay on Dask workers, behind the interface of `TaskData`.

Each future holds the blocks of a run of consecutive tasks. Everything is a pure function of the
source frame, so Dask can compute again whatever a dead worker took with it.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from scipy import sparse

from manyfit._methods.rows.design import Design
from manyfit._methods.rows.tasks import Block, PerBlock, TaskData, add, take_tasks
from manyfit._threads import threads
from manyfit._typing import Array

FAN_IN = 16  # more sums than these are added on the workers first


@dataclass(frozen=True)
class Held:
    """One value for each block of a partition, and perhaps the sum of their other results."""

    values: list[Any]
    total: Any = None


@sizeof.register(Held)
def _bytes(value: Any) -> int:
    """Workers spill to disk by these sizes."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if sparse.issparse(value):
        return 12 * value.nnz
    if isinstance(value, Design) or dataclasses.is_dataclass(value):
        value = list(vars(value).values())
    if isinstance(value, list | tuple):
        return sum(map(_bytes, {id(item): item for item in value}.values()))
    return 32


@dataclass(frozen=True)
class _Slot:
    """Stands for a block's own value in the future with this number."""

    number: int


@dataclass(frozen=True)
class _Call:
    """What a worker runs. `steps` make each block from the stored one; the last is the function."""

    steps: tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...]
    keeps: bool
    sums: bool

    def __call__(self, blocks: Held, *held: Held) -> Any:
        kept, total = [], None
        with threads(1):  # Dask runs one such call on each core already
            for place, value in enumerate(blocks.values):
                for function, args in self.steps:
                    own = [
                        held[a.number].values[place] if isinstance(a, _Slot) else a for a in args
                    ]
                    value = function(value, *own)
                if self.keeps:
                    kept.append(value[0] if self.sums else value)
                if self.sums:
                    total = _sum(total, value[1] if self.keeps else value)
        return Held(kept, total) if self.keeps else total


@dataclass(frozen=True)
class RemoteData(TaskData):
    """`blocks` and every `PerBlock` hold one future a partition."""

    is_local = False
    client: Any = None
    layout: tuple[Array, ...] = ()  # for each partition, its blocks' groups and numbers of tasks
    pending: tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...] = ()

    @classmethod
    def of(cls, client: Any, futures: list[Any], n_features: int, n_groups: int) -> "RemoteData":
        tables = client.gather(client.map(_describe, futures, pure=False))
        _, n_tasks, n_rows = np.vstack(tables).sum(axis=0).tolist()
        layout = tuple(table[:, :2] for table in tables)
        return cls(futures, n_tasks, n_features, n_rows, n_groups, client, layout)

    def map(self, function: Callable[..., Any], *args: Any) -> PerBlock:
        return self._submit(function, args, keeps=True, sums=False)

    def total(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._collect(self._submit(function, args, keeps=False, sums=True))

    def map_and_total(self, function: Callable[..., Any], *args: Any) -> tuple[PerBlock, Any]:
        kept = self._submit(function, args, keeps=True, sums=True)
        return kept, self._collect(self.client.map(_total_of, kept, pure=False))

    def gather(self, values: PerBlock) -> list[Any]:
        flat = [value for held in self.client.gather(list(values)) for value in held.values]
        return [flat[place] for place in self._order]

    def transform(self, function: Callable[..., Block], *args: Any) -> "RemoteData":
        """Done anew in every call: stored folds would each be a copy of the rows on disk."""
        return replace(self, pending=(*self.pending, (function, args)))

    def split_tasks(self, values: Array) -> PerBlock:
        sizes = np.vstack(self.layout)[self._order, 1]
        parts = dict(zip(self._order, np.split(values, np.cumsum(sizes)[:-1]), strict=True))
        places = iter(range(len(parts)))
        held = [Held([parts[next(places)] for _ in table]) for table in self.layout]
        # Submitted, not scattered: scattered data could not be made again after a worker's death.
        return PerBlock(self.client.submit(_Constant(part), pure=False) for part in held)

    def sample(self, max_tasks: int, seed: int) -> TaskData:
        n_each = self.n_tasks // self.n_groups
        if n_each <= max_tasks:
            return self
        chosen = np.zeros(n_each, bool)
        chosen[np.random.default_rng(seed).choice(n_each, max_tasks, replace=False)] = True
        masks = self.split_tasks(np.tile(chosen, self.n_groups))
        parts = replace(self, blocks=self.map(take_tasks, masks), pending=())
        factor = self.total(_mass) / (parts.total(_mass) or 1.0)
        futures = self.client.map(_compact, parts.blocks, factor=factor, pure=False)
        return RemoteData.of(self.client, futures, self.n_features, self.n_groups)

    @cached_property
    def condensed(self) -> TaskData:
        if self.n_rows < 2 * self.n_tasks * (self.n_features + 2):
            return self
        return replace(self, blocks=self.map(_condensed), pending=())

    @cached_property
    def _order(self) -> Array:
        """The blocks, counted through the partitions, in the order of their tasks."""
        return np.argsort(np.vstack(self.layout)[:, 0], kind="stable")

    def _submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], keeps: bool, sums: bool
    ) -> PerBlock:
        held: list[PerBlock] = []

        def slot(argument: Any) -> Any:
            if not isinstance(argument, PerBlock):
                return argument
            held.append(argument)
            return _Slot(len(held) - 1)

        steps = tuple((f, tuple(map(slot, a))) for f, a in (*self.pending, (function, args)))
        call, name = _Call(steps, keeps, sums), f"manyfit{function.__name__}"
        return PerBlock(self.client.map(call, self.blocks, *held, key=name, pure=False))

    def _collect(self, futures: list[Any]) -> Any:
        while len(futures) > FAN_IN:
            runs = [futures[start : start + FAN_IN] for start in range(0, len(futures), FAN_IN)]
            futures = [self.client.submit(_sum, *run, pure=False) for run in runs]
        return _sum(*self.client.gather(list(futures)))


@dataclass(frozen=True)
class _Constant:
    value: Held

    def __call__(self) -> Held:
        return self.value


def _sum(*values: Any) -> Any:
    """A partition with no blocks has the sum None."""
    present = [value for value in values if value is not None]
    return reduce(add, present) if present else None


def _total_of(held: Held) -> Any:
    return held.total


def _describe(blocks: Held) -> Array:
    rows = [(block.group, block.design.n_tasks, block.design.n_rows) for block in blocks.values]
    return np.array(rows, int).reshape(-1, 3)


def _mass(block: Block) -> float:
    return float(block.weight.sum())


def _condensed(block: Block) -> Block:
    return TaskData([block], block.design.n_tasks, 0, 0).condensed.blocks[0]


def _compact(blocks: Held, factor: float) -> Held:
    kept = [block for block in blocks.values if block.design.n_tasks]
    return Held([replace(block, weight=block.weight * factor) for block in kept])
