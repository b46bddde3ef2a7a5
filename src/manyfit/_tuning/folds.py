"""Folds inside each task. A fold is the same blocks with the held-out rows' weights set to 0."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyfit._rows.kernels import per_row, task_sums
from manyfit._rows.tasks import Block, PerBlock, TaskData
from manyfit._typing import Array

TRAIN, TEST = 1, 2


@dataclass(frozen=True)
class Folds:
    data: TaskData
    roles: PerBlock  # (n_folds, n_rows) of TRAIN, TEST, or 0 for neither
    n_folds: int

    @classmethod
    def within_tasks(cls, data: TaskData, n_folds: int, seed: int, stratify: bool) -> "Folds":
        """Deal each task's rows out in turn, in an order that their contents decide.

        So the folds depend neither on the order of the rows nor on the tasks' names.
        """
        size = np.sqrt(data.mean_squares)
        probe = np.random.default_rng(seed).standard_normal(data.n_features + 1)
        probe[:-1] /= np.where(size > 0, size, np.inf)
        return cls(data, data.map(_deal, probe, n_folds, stratify), n_folds)

    @classmethod
    def given(cls, data: TaskData, splits: Sequence[tuple[Array, Array]]) -> "Folds":
        """From masks of training and test rows, in the order of one group's rows."""
        roles = np.column_stack([np.where(test, TEST, train * TRAIN) for train, test in splits])
        parts = data.split_rows(np.tile(roles.astype(np.int8), (data.n_groups, 1)))
        return cls(data, PerBlock(part.T for part in parts), len(splits))

    @cached_property
    def training(self) -> list[TaskData]:
        return [self.data.transform(_hold_out, self.roles, fold) for fold in range(self.n_folds)]


def _deal(block: Block, probe: Array, n_folds: int, stratify: bool) -> Array:
    starts = block.starts
    # A fast-turning but continuous scramble: rounding in the features does not reorder it.
    key = np.round(np.sin(1000 * (block.design.project(probe[None])[:, 0] + probe[-1])), 9)
    task = per_row(np.arange(len(starts) - 1), starts)
    order = np.lexsort((key, block.y, task) if stratify else (block.y, key, task))
    # Tasks begin at different folds, or the last folds would get none of the small tasks' rows.
    first = (np.abs(task_sums(key * np.where(block.y > 0, 1, 2), starts)) * 997).astype(int)
    fold = np.empty(len(task), int)
    fold[order] = (np.arange(len(task)) + per_row(first - starts[:-1], starts)) % n_folds
    return np.where(fold == np.arange(n_folds)[:, None], TEST, TRAIN).astype(np.int8)


def _hold_out(block: Block, roles: Array, fold: int) -> Block:
    kept = roles[fold] == TRAIN
    return replace(block, weight=block.weight * kept, count=block.count * kept)
