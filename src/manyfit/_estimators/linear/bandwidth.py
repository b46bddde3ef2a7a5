"""Choosing a kernel's bandwidth by cross-validation, on fewer landmarks than the model has."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from operator import add

import numpy as np

from manyfit._methods.rows.problem import Problem
from manyfit._methods.tuning.folds import TEST, TRAIN, Folds
from manyfit._methods.tuning.path import follow
from manyfit._methods.tuning.search import Search
from manyfit.sharing import Mean, Pooled, RandomEffects
from manyfit.sharing._base import Sharing

MOST_STEPS, LEAPS = 8, (3, 6)  # in doublings
LEAST_GAIN, PLATEAU = 0.003, 0.05  # of the held-out loss: for a step, and for a leap
LEAST_ROWS = 20  # with fewer, validation says less than the rule does
HELD_OUT_ROWS = 600  # folds that manyfit deals are used until this many rows are held out
LANDMARKS = 200


def validate_bandwidth(
    gamma: float, first: Problem, search: Search, kinds: Sequence[Sharing],
    problem_at: Callable[[float], Problem],
) -> float:  # fmt: skip
    """Halve or double the `gamma` of `first` while the loss on the folds of `search` falls."""
    data = first.data
    n_rows, n_folds = data.n_rows // data.n_groups, search.folds.n_folds
    if n_rows < LEAST_ROWS:
        return gamma
    if search.deal_folds is not None:
        n_folds = min(n_folds, int(np.ceil(HELD_OUT_ROWS * n_folds / n_rows)))
    roles = np.hstack(search.folds.roles)[:n_folds, :n_rows]
    splits = [(own == TRAIN, own == TEST) for own in roles]
    if not any(train.any() and test.any() for train, test in splits):
        return gamma

    def loss(problem: Problem) -> float:
        folds = Folds.given(problem.data, splits)
        own = replace(search, make_folds=lambda: folds, deal_folds=None)
        return min(kind.tune(problem, own, True).loss for kind in kinds or [_stand_in(problem)])

    @cache
    def loss_at(step: int) -> float:
        return loss(problem_at(gamma * 2.0**step) if step else first)

    def gains(step: int, best: int, least: float = LEAST_GAIN) -> bool:
        return loss_at(step) < loss_at(best) - least * abs(loss_at(best))

    def climb(start: int) -> int:
        best = start
        for way in (-1, 1):
            if best == start:
                best = follow(start, [way] * MOST_STEPS, add, gains)
        return best

    best = climb(0)
    if not gains(best, 0, PLATEAU):  # a kernel that is far too wide sees nothing, a step on too
        leap = next((step for step in LEAPS if gains(step, best, PLATEAU)), None)
        best = best if leap is None else climb(leap)
    return gamma * 2.0**best


def _stand_in(problem: Problem) -> Sharing:
    """One quick kind in place of "auto"."""
    data = problem.data
    if data.n_tasks == data.n_groups:
        return Pooled()
    if not problem.loss.has_newton_solve:
        return Mean()
    return RandomEffects("low_rank" if data.n_tasks > 4 else "spherical")
