"""Folds of rows, of times, and of the cells of a matrix or a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from manyfit._methods.rows.kernels import per_row, task_sums
from manyfit._methods.rows.tasks import Block, PerBlock, TaskData, in_group
from manyfit._typing import Bools, Floats, Ints

TRAIN, TEST = 1, 2


@dataclass(frozen=True)
class Folds:
    """A fold is the same blocks with the held-out rows' weights set to 0."""

    data: TaskData
    roles: PerBlock  # (n_folds, n_rows) of TRAIN, TEST, or 0 for neither
    n_folds: int

    @classmethod
    def within_tasks(cls, data: TaskData, n_folds: int, seed: int, stratify: bool) -> "Folds":
        """Deal each task's rows out in turn, in an order that their contents decide.

        So the folds depend neither on the order of the rows or columns nor on the tasks' names.
        """
        size = np.sqrt(np.where(data.mean_squares > 0, data.mean_squares, np.inf))
        sums, products = data.total(_moments, data.n_groups).swapaxes(0, 1)
        rank = _ranks((products - sums * products[:, -1:] / sums[:, -1:])[:, :-1] / size)
        probe = np.random.default_rng(seed).standard_normal(data.n_features + 1)
        probe[:-1] = probe[rank] / size
        return cls(data, data.map(_deal, probe, n_folds, stratify), n_folds)

    @classmethod
    def given(cls, data: TaskData, splits: Sequence[Sequence[Bools]]) -> "Folds":
        """From masks of training and test rows, in the order of one group's rows."""
        roles = np.column_stack([np.where(test, TEST, train * TRAIN) for train, test in splits])
        parts = data.split_rows(np.tile(roles.astype(np.int8), (data.n_groups, 1)))
        return cls(data, PerBlock(part.T for part in parts), len(splits))

    def on(self, data: TaskData) -> "Folds":
        """The same folds of the same rows, with other features."""
        parts = data.split_rows(np.hstack(self.roles).T)
        return Folds(data, PerBlock(part.T for part in parts), self.n_folds)

    def hold_out_tasks(self) -> bool:
        """Whether most rows are tested by a fold that trains on none of their task's."""
        return self.data.total(_tested_as_new, self.roles) > 0

    @cached_property
    def training(self) -> list[TaskData]:
        return [self.data.transform(_hold_out, self.roles, fold) for fold in range(self.n_folds)]


def held_out_cells(n_cells: int, n_folds: int, enough: int, seed: int) -> list[Bools]:
    """Deal cells into folds at random, and keep only as many folds as hold out `enough` cells."""
    fold = np.random.default_rng(seed).permutation(n_cells) % n_folds
    needed = min(n_folds, n_cells, math.ceil(enough * n_folds / n_cells))
    return [fold == number for number in range(needed)]


def forward_blocks(time: Floats, n_blocks: int, share: float = 0.5) -> Ints:
    """Each row's block among the last `share` of the distinct times, or -1 if it is earlier.

    A block has one time at least, and the first time is in none.
    """
    moments, moment = np.unique(time, return_inverse=True)
    tested = min(max(int(share * len(moments)), n_blocks), len(moments) - 1)
    place = moment - (len(moments) - tested)
    return np.where(place < 0, -1, place * min(n_blocks, tested) // max(tested, 1))


def _moments(block: Block, n_groups: int) -> Floats:
    values = np.column_stack([block.weight, block.weight * block.y])
    return in_group(block, n_groups, block.design.back_project(values))


def _ranks(covariance: Floats) -> Ints:
    """Columns in the order of how much they say about y. Only those that say the same tie."""
    covariance = covariance / (np.linalg.norm(covariance) or 1.0)
    keys = np.column_stack([np.linalg.norm(covariance, axis=0), covariance.sum(axis=0)]).round(10)
    return np.unique(keys, axis=0, return_inverse=True)[1]


def _scramble(values: Floats) -> Floats:
    """Fast-turning but continuous, so that rounding in the features does not reorder it."""
    return np.sin(1000 * values).round(9)


def _deal(block: Block, probe: Floats, n_folds: int, stratify: bool) -> NDArray[np.int8]:
    starts = block.starts
    key = _scramble(block.design.project(probe[None])[:, 0] + probe[-1])
    task = per_row(np.arange(len(starts) - 1), starts)
    # Tasks begin at different folds, or the last folds would get none of the small tasks' rows.
    first = (np.abs(task_sums(key * np.where(block.y > 0, 1, 2), starts)) * 997).astype(int)
    # Rows with equal features are shuffled: dealt in the order of y, every fold would look alike.
    place, shuffled = np.arange(len(task)) + per_row(first - starts[:-1], starts), key.copy()
    shuffled[np.lexsort((block.y, key, task))] = _scramble(np.sqrt(place))
    order = np.lexsort((shuffled, key, block.y, task) if stratify else (shuffled, key, task))
    fold = np.empty(len(task), int)
    fold[order] = place % n_folds
    return np.where(fold == np.arange(n_folds)[:, None], TEST, TRAIN).astype(np.int8)


def _tested_as_new(block: Block, roles: NDArray[np.int8]) -> float:
    """The number of such rows, less that of the other tested rows."""
    is_new = [
        per_row(task_sums(1.0 * (own == TRAIN), block.starts) == 0, block.starts) for own in roles
    ]
    return float(np.where(is_new, 1, -1)[roles == TEST].sum())


def _hold_out(block: Block, roles: NDArray[np.int8], fold: int) -> Block:
    kept = roles[fold] == TRAIN
    return replace(block, weight=block.weight * kept, count=block.count * kept)
