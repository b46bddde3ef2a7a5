"""Finding the range that a target plainly has, and the ceiling of a forecast."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import special, stats

from manyfit._default.noise import Errors
from manyfit._default.study import Split, Study
from manyfit._model.limits import Ceiling, Range
from manyfit._typing import Bools, Floats

LEAST_ROWS = 5  # that lie at an end, for it to be plain
LEAST_EXPECTED = 3.0  # rows beyond a limit; chance would then leave none one time in twenty
LEAST_SHARE, LEAST_TASKS = 0.01, 3  # of the rows that lie at an end
MOST_STEPS = 21  # of a rating
SKEWED = 0.5
SAMPLE_ROWS = 2000


def find_range(study: Study, errors: Errors) -> Range:
    """The least y so far is no end. One is where rows pile up, or at a natural limit.

    Amounts and counts end at 0. Any other target ends at 0, 1 or 100 only if the held-out
    predictions expected several rows beyond, and none came.
    """
    y = study.y if study.sizes is None else (study.y * study.units[:, 0]).round(12)
    least, most = float(y.min()), float(y.max())
    if least == most:
        return Range()
    low, high = least if _piles_up(study, y == least) else -np.inf, np.inf
    is_amount = least > 0 and stats.skew(y) > max(SKEWED, abs(stats.skew(np.log(y))))
    is_count = bool((y == np.floor(y)).all())
    if least >= 0 and low < 0 and (is_amount or is_count or _is_avoided(errors, 0.0, -1)):
        low = 0.0
    if study.inputs.offset.any() or study.sizes:  # a larger exposure or task allows a larger y
        return Range(min(low, 0.0))
    n_steps = len(np.unique(y))
    if _piles_up(study, y == most) and (
        n_steps > MOST_STEPS or np.mean(y == most) > 0.5 / n_steps**1.5
    ):
        high = most
    elif least >= 0 and most <= 100:
        limit = 1.0 if most <= 1 else 100.0
        if limit == 1 and not (study.has_time or is_count):  # a share
            low, high = max(low, 0.0), limit
        elif _is_avoided(errors, limit, 1):
            high = limit
    if n_steps <= MOST_STEPS and (high == most or (least == 1 and most in (5, 7, 10) and is_count)):
        low, high = max(low, min(least, 1.0)), most  # a rating, one of whose ends may be rare
    ends = errors.likelihood.support
    return Range(max(low, ends[0]), min(high, ends[1]))


def find_ceiling(study: Study, splits: list[Split]) -> Ceiling:
    """Its rate is the least that the folds allow for the growth of the tasks' highest values."""
    time, y = study.inputs.time, study.y
    assert time is not None
    none = np.full(len(study.task_sizes), -np.inf)
    empty = Ceiling(none, none, float(np.min(y, where=y > 0, initial=1.0)))
    stages = [empty.with_rows(study.inputs.take(own.train), y[own.train]) for own in splits]
    stages.append(empty.with_rows(study.inputs, y))
    rates = []
    for old, new in pairwise(stages):
        rows = (old.highest > 0) & (new.last > old.last)
        if rows.any():
            growth = np.log(new.highest[rows] / old.highest[rows]) / (
                new.last[rows] - old.last[rows]
            )
            rates.append(np.median(growth))
    rate = np.mean(rates) - 2 * np.std(rates, ddof=1) if len(rates) > 1 else sum(rates) / 2
    is_short = study.task_sizes < np.median(study.task_sizes) / 2
    highest = np.where(is_short, stages[-1].highest.max(), stages[-1].highest)
    return replace(stages[-1], highest=highest, rate=max(float(rate), 0.0))


def _piles_up(study: Study, is_at: Bools) -> bool:
    """One series that stands still, or all at one time, could still move on."""
    rows, n_tasks = np.flatnonzero(is_at), int(np.count_nonzero(study.task_sizes))
    is_spread = len(np.unique(study.task[rows])) >= min(LEAST_TASKS, n_tasks)
    if study.inputs.time is not None and study.has_time:
        is_spread &= len(np.unique(study.inputs.time[rows])) >= LEAST_TASKS
    return is_spread and len(rows) >= max(LEAST_ROWS, LEAST_SHARE * len(study))


def _is_avoided(errors: Errors, limit: float, side: int) -> bool:
    if errors.likelihood.link != "identity" and side < 0:
        return True
    rows = slice(None, None, len(errors.y) // SAMPLE_ROWS + 1)
    link: Floats = errors.link[rows]
    scores = errors.likelihood.score(
        np.full(link.shape, limit), link, errors.variance[rows], 0 * link
    )
    return bool(special.ndtr(-side * scores).mean() * len(errors.y) >= LEAST_EXPECTED)
