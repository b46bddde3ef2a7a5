"""Folds that look forward, and the naive forecasts that a model is measured against on them."""

import numpy as np

from manyfit._default.study import Split, Study
from manyfit._methods.time.folds import forward_blocks
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.terms.drift import cells
from manyfit._typing import Floats, Ints

MOST_ROWS = 60_000  # on which members are validated and trees are grown
FOLD_ROWS = 60_000  # the table's rows times the folds, past which there are fewer folds
LEAST_TASKS = 20  # in a sample
BLOCK_SHARE = 1 / 6  # of the times, which is how far ahead a fold looks


def sampled_rows(study: Study) -> Ints:
    """All rows, or those of a sample of the tasks if the table is large."""
    order = np.random.default_rng(study.seed).permutation(len(study.task_sizes))
    count = max(LEAST_TASKS, int(np.searchsorted(np.cumsum(study.task_sizes[order]), MOST_ROWS)))
    return np.flatnonzero(np.isin(study.task, order[count:], invert=True))


def forward_splits(study: Study, n_folds: int) -> list[Split]:
    """At most so many folds. They test the tasks that they have seen, if there are any."""
    assert study.inputs.time is not None
    n_folds = min(n_folds, 3, max(2, FOLD_ROWS // len(study)))
    n_folds = min(n_folds, max(1, len(np.unique(study.inputs.time)) // 2))
    block = forward_blocks(study.inputs.time, n_folds, n_folds * BLOCK_SHARE)
    splits = [Split(block < k, np.flatnonzero(block == k)) for k in range(n_folds)]
    seen = [
        Split(split.train, split.test[np.isin(study.task[split.test], study.task[split.train])])
        for split in splits
    ]
    return [split for split in seen if len(split.test)] or splits


def naive_forecasts(study: Study, splits: list[Split], season: float | None) -> dict[str, Floats]:
    """Each task's mean at its last time and, with a season's length, a whole number before.

    A class's probability is its share then, with one more row spread as the whole table is.
    """
    time, likelihood, weight = study.inputs.time, study.likelihood, study.weight
    assert time is not None
    exposure, is_numeric = np.exp(study.offset[:, :1]), isinstance(likelihood, NumericLikelihood)
    target = study.y[:, None] / exposure
    if not is_numeric:
        n_classes = likelihood.mean(*np.zeros((2, 1, study.n_outputs))).shape[1]
        target = np.eye(n_classes)[study.y.clip(min=0).astype(int)]
    found = {name: np.full(target.shape, np.nan) for name in ["last", "season"][: 1 + bool(season)]}
    for split in splits:
        train, test = np.flatnonzero(split.train), split.test
        first, cell = cells(study.task[train], time[train])
        overall = np.average(target[train], 0, weight[train])
        sums = np.column_stack([np.bincount(cell, own) for own in target[train].T * weight[train]])
        extra = 0.0 if is_numeric else 1.0
        means = (sums + extra * overall) / (np.bincount(cell, weight[train])[:, None] + extra)
        means, known = np.vstack([means, overall]), (study.task[train[first]], time[train[first]])
        last = _latest(*known, study.task[test], time[test])
        found["last"][test] = means[last] * exposure[test]
        if season:
            slack = min(season / 8, np.diff(np.unique(time)).min() / 2)
            turns = np.ceil((time[test] - known[1][last] - slack) / season).clip(min=1)
            before = _latest(*known, study.task[test], time[test] - turns * season + slack)
            found["season"][test] = means[np.where(before < 0, last, before)] * exposure[test]
    return found


def _latest(task: Ints, time: Floats, wanted_task: Ints, wanted_time: Floats) -> Ints:
    """Among rows sorted by task and time, each wanted task's last up to a time; -1 with none."""
    moments = np.unique(time)

    def keys(own_task: Ints, own_time: Floats) -> Ints:
        return own_task * (len(moments) + 1) + np.searchsorted(moments, own_time, "right")

    place = np.searchsorted(keys(task, time), keys(wanted_task, wanted_time), "right") - 1
    return np.where(task[place] == wanted_task, place, -1)
