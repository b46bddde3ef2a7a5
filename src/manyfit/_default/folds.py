"""Folds of rows inside each task, and folds of whole tasks.

The rows come in an order that their contents decide, so the folds are dealt out in turn.
"""

import numpy as np

from manyfit._default.study import Split, Study
from manyfit._typing import Ints

ALL_FOLDS_ROWS = 30_000  # up to this many rows, trees are grown on every fold
LARGE_ROWS = 200_000  # past this many, every member has one fold only
HELD_OUT_ROWS = 50_000  # the most in a fold
LARGE_TASK = 300  # rows, for trees on a large table to gain from a task's id
SPARED_ONE_IN = 25  # tasks


def row_splits(study: Study, n_folds: int) -> list[Split]:
    return _dealt(np.arange(len(study)), n_folds)


def task_splits(study: Study, n_folds: int) -> list[Split]:
    """Tasks are dealt by size, so that the folds are about equally large."""
    jitter = np.random.default_rng(study.seed).random(len(study.task_sizes))
    rank = np.argsort(np.lexsort((jitter, study.task_sizes)))
    return _dealt(rank[study.task], n_folds)


def on_one_fold(study: Study, split: Split) -> tuple[list[Split], list[Split]]:
    """Folds of rows and of tasks with the same training rows, so that one forest serves both."""
    spared = task_splits(study, SPARED_ONE_IN)[0]
    train = split.train & spared.train
    return [Split(train, split.test[spared.train[split.test]])], [Split(train, spared.test)]


def has_many_small_tasks(study: Study) -> bool:
    """Whether a table is large, and no few of its tasks matter to the shared part."""
    return bool(study.n_levels) and LARGE_ROWS < len(study) <= LARGE_TASK * study.n_levels[0]


def affordable(splits: list[Split]) -> list[Split]:
    """The folds on which trees are grown. A large table holds out enough rows in fewer."""
    return splits[: max(1, int(len(splits) * ALL_FOLDS_ROWS / len(splits[0].train)))]


def _dealt(unit: Ints, n_folds: int) -> list[Split]:
    if len(unit) > 2 * ALL_FOLDS_ROWS:  # one fold's trees are all there will be, so hold out less
        n_folds = max(n_folds, 8, len(unit) // HELD_OUT_ROWS)
    fold, used = unit % n_folds, n_folds if len(unit) <= LARGE_ROWS else 1
    splits = [Split(fold != k, np.flatnonzero(fold == k)) for k in range(used)]
    return [split for split in splits if len(split.test) and split.train.any()]
