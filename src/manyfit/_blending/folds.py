"""Folds of rows inside each task, and folds of whole tasks.

The rows come in an order that their contents decide, so the folds are dealt out in turn.
"""

import numpy as np

from manyfit._blending.study import Split, Study
from manyfit._typing import Ints

ALL_FOLDS_ROWS = 25_000  # a larger table holds out one part only, since each fold costs a fit
HELD_OUT_ROWS = 50_000  # and no more than about this many rows


def row_splits(study: Study, n_folds: int) -> list[Split]:
    unit = np.arange(len(study)) if study.copies is None else study.copies
    return _dealt(unit, n_folds)


def task_splits(study: Study, n_folds: int) -> list[Split]:
    """Tasks are dealt by size, so that the folds are about equally large."""
    jitter = np.random.default_rng(study.seed).random(len(study.task_sizes))
    rank = np.argsort(np.lexsort((jitter, study.task_sizes)))
    return _dealt(rank[study.task], n_folds)


def _dealt(unit: Ints, n_folds: int) -> list[Split]:
    n_units, used = int(unit.max()) + 1, n_folds
    if len(unit) > ALL_FOLDS_ROWS:
        used = max(1, round(n_folds * ALL_FOLDS_ROWS / len(unit) - 0.5))
        n_folds = max(n_folds, 8 if used == 1 else 0, len(unit) // HELD_OUT_ROWS)
    fold = unit % min(n_folds, n_units)
    splits = [Split(fold != k, np.flatnonzero(fold == k)) for k in range(used)]
    return [split for split in splits if len(split.test) and split.train.any()]
