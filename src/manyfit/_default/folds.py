"""Folds that hold out what will be new: rows, the future, or whole levels of a grouping.

The rows come in an order that their contents decide, so folds are dealt out in turn.
"""

from dataclasses import replace

import numpy as np

from manyfit._default.study import Split, Study
from manyfit._methods.tuning.folds import forward_blocks
from manyfit._typing import Ints

ALL_FOLDS_ROWS = 30_000  # up to this many rows, trees are grown on every fold
LARGE_ROWS = 200_000  # past this many, every member has one fold only
HELD_OUT_ROWS = 50_000  # the most in a fold
LARGE_TASK = 300  # rows, for trees on a large table to gain from a task's id
SPARED_ONE_IN = 25  # tasks
LEVEL_FOLDS = 3
LEAST_LEVELS = 6  # for validation on whole levels
ENOUGH_LEVELS, ENOUGH_ROWS = 100, 1500  # held out, for no more folds of levels to be needed
RARE_ROWS = 150  # whose levels were new to their fold, for no folds of levels to be needed
RARE_SHARE = 0.15  # of all rows; fewer are those of the odd levels, and unlike a new level's
MOST_FACTORS = 3  # whose new levels are validated
FORECAST_ROWS = 60_000  # past this many, there are fewer forward folds, on a sample of the tasks
LEAST_TASKS = 20  # in that sample
BLOCK_SHARE = 1 / 6  # of the times, which is how far ahead a fold looks
LONG_REACH = 2.0  # in a long history it looks ahead by only this times the root of their number


def common_splits(study: Study, n_folds: int) -> list[Split]:
    """At most so many folds: of the future if there is a time, or else of rows inside each task."""
    return _forward(study, n_folds) if study.has_time else _dealt(np.arange(len(study)), n_folds)


def with_level_splits(
    study: Study, splits: list[Split]
) -> tuple[list[Split], dict[int, list[Split]]]:
    """The common folds, and folds of whole levels for each grouping whose levels may be new.

    On a large table of small tasks both have the same training rows, so one forest serves both.
    """
    if len(splits) == 1 and has_many_small_tasks(study):
        (split,), spared = splits, _of_levels(study, 0, SPARED_ONE_IN)[0]
        train, is_kept = split.train & spared.train, spared.train[split.test]
        new = split.test[~is_kept] if split.is_forward else spared.test
        common = replace(split, train=train, test=split.test[is_kept])
        return [common], {0: [replace(common, test=new)]} if len(new) else {}
    found = {}
    for g in _groupings(study):
        codes = study.inputs.levels[:, g]
        folds = [replace(s, test=s.test[~np.isin(codes[s.test], codes[s.train])]) for s in splits]
        enough = max(RARE_ROWS, RARE_SHARE * sum(len(split.test) for split in splits))
        if sum(len(fold.test) for fold in folds) >= enough:  # the common folds meet new ones
            found[g] = [fold for fold in folds if len(fold.test)]
            continue
        folds = _of_levels(study, g, LEVEL_FOLDS)
        if splits[0].is_forward:  # a new level's rows are in the future too
            folds = [
                replace(
                    ahead, train=ahead.train & own.train, test=ahead.test[~own.train[ahead.test]]
                )
                for ahead, own in zip(splits[::-1], folds, strict=False)
            ]
        folds = [fold for fold in folds if len(fold.test) and fold.train.any()]
        rows = np.cumsum([len(fold.test) for fold in folds])
        levels = np.cumsum([len(np.unique(study.inputs.levels[fold.test, g])) for fold in folds])
        if folds:
            found[g] = folds[
                : 1 + np.count_nonzero((rows < ENOUGH_ROWS) | (levels < ENOUGH_LEVELS))
            ]
    return splits, found


def has_many_small_tasks(study: Study) -> bool:
    """Whether a table is large, and no few of its tasks matter to the shared part."""
    return bool(study.n_levels) and LARGE_ROWS < len(study) <= LARGE_TASK * study.n_levels[0]


def affordable(splits: list[Split]) -> list[Split]:
    """The folds on which trees are grown. A large table holds out enough rows in fewer."""
    count = max(1, int(len(splits) * ALL_FOLDS_ROWS / len(splits[0].train)))
    return splits if splits[0].is_forward else splits[:count]


def covering(splits: list[Split]) -> list[Split]:
    """With more folds for the rows that are in none, for what a row must not learn from itself."""
    rows = np.arange(len(splits[0].train))
    left = np.setdiff1d(rows, np.concatenate([split.test for split in splits]))
    more = [left[k::LEVEL_FOLDS] for k in range(min(LEVEL_FOLDS, len(left)))]
    return splits + [Split(~np.isin(rows, test), test) for test in more]


def is_nested(codes: Ints, outer: Ints) -> bool:
    """Whether each level of `codes` lies inside one of `outer`."""
    owner = np.zeros(codes.max() + 2, int)
    owner[codes] = outer
    return bool(((owner[codes] == outer) | (codes < 0)).all())


def _groupings(study: Study) -> list[int]:
    """The task, then the finest factors. One that holds whole tasks is new only with them."""
    levels = study.inputs.levels
    counts = [len(np.unique(codes[codes >= 0])) for codes in levels.T]
    found = [g for g, count in enumerate(counts) if count >= LEAST_LEVELS]
    factors = [g for g in found if g and not is_nested(study.task, levels[:, g])]
    return [0] * (0 in found) + sorted(factors, key=lambda g: -counts[g])[:MOST_FACTORS]


def _of_levels(study: Study, grouping: int, n_folds: int) -> list[Split]:
    """Levels are dealt by size, so that the folds are about equally large."""
    codes = study.inputs.levels[:, grouping]
    sizes = np.bincount(codes[codes >= 0], minlength=study.n_levels[grouping])
    rank = np.argsort(np.lexsort((np.random.default_rng(study.seed).random(len(sizes)), sizes)))
    return _dealt(rank[codes], n_folds)


def _dealt(unit: Ints, n_folds: int) -> list[Split]:
    if len(unit) > 2 * ALL_FOLDS_ROWS:  # one fold's trees are all there will be, so hold out less
        n_folds = max(n_folds, 8, len(unit) // HELD_OUT_ROWS)
    fold, used = unit % n_folds, n_folds if len(unit) <= LARGE_ROWS else 1
    splits = [Split(fold != k, np.flatnonzero(fold == k)) for k in range(used)]
    return [split for split in splits if len(split.test) and split.train.any()]


def _forward(study: Study, n_folds: int) -> list[Split]:
    """They test the tasks that they have seen, if there are any."""
    time = study.inputs.time
    assert time is not None
    n_folds = min(n_folds, 3, max(2, FORECAST_ROWS // len(study)))
    n_folds = 1 if len(study) > LARGE_ROWS else min(n_folds, max(1, len(np.unique(time)) // 2))
    share = min(BLOCK_SHARE, LONG_REACH / np.sqrt(len(np.unique(time))))
    block = forward_blocks(time, n_folds, n_folds * share)
    order = np.random.default_rng(study.seed).permutation(len(study.task_sizes))
    count = np.searchsorted(np.cumsum(study.task_sizes[order]), FORECAST_ROWS)
    is_sampled = ~np.isin(study.task, order[max(LEAST_TASKS, int(count)) :])
    splits = [Split(block < k, np.flatnonzero(block == k), True) for k in range(n_folds)]
    seen = []
    for split in splits:
        is_tested = is_sampled & np.isin(study.task, study.task[split.train])
        seen.append(replace(split, test=split.test[is_tested[split.test]]))
    return [split for split in seen if len(split.test)] or splits
