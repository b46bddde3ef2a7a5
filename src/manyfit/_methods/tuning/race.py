"""Trying a kind against the leader a few folds at a time, for only as long as it may matter."""

from dataclasses import replace

import numpy as np

from manyfit._methods.rows.problem import Problem, Solution
from manyfit._methods.rows.tasks import Block
from manyfit._methods.tuning.search import (
    SHARED_STRENGTHS,
    Candidate,
    Kind,
    Search,
    cross_validate,
    tune,
)
from manyfit._model.likelihoods import ConvexLoss
from manyfit._typing import Floats

LEAST_GAIN = 0.01  # of the leader's held-out loss
SHARES = np.array([[0.25], [0.5], [1.0]])  # of the other kind, in the blends that are tried


def race(kind: Kind, problem: Problem, search: Search, leader: Candidate) -> Candidate | None:
    """None as soon as the folds so far show that no blend with the kind would gain much.

    It is tuned on the first fold: beside the leader's shared strengths, and then, if it is ahead,
    with its own.
    """
    shared = {name: getattr(leader.problem, name) for name in SHARED_STRENGTHS}
    found = tune(kind, replace(problem, **shared), search.first(1), True, leader)
    if _gains(problem, leader, found)[0][-1] > LEAST_GAIN:
        found = tune(kind, problem, search.first(1), True, found)
    starts: list[Solution | None] = [found.start]
    while np.add(*_gains(problem, leader, found)).max() > LEAST_GAIN:
        if len(starts) == search.folds.n_folds:
            return found
        more = 1 if len(starts) == 1 else search.folds.n_folds - len(starts)
        trial, starts[:], held_out = cross_validate(
            found.sharing, found.problem, search.first(len(starts) + more),
            starts + [found.start] * more,
        )  # fmt: skip
        found = replace(found, best=trial, trials=[trial], held_out=held_out)
    return None


def _gains(problem: Problem, leader: Candidate, other: Candidate) -> tuple[Floats, Floats]:
    """The share of the leader's loss that each of the blends saves, and its standard error."""
    loss, gains, squares, mass, mass_squares = problem.data.total(
        _block_gains, problem.loss, leader.held_out, other.held_out
    )
    variance = np.maximum(squares - gains**2 / (mass or 1.0), 0.0) * mass_squares / (mass or 1.0)
    return gains / (loss or 1.0), np.sqrt(variance) / (loss or 1.0)


def _block_gains(
    block: Block, loss: ConvexLoss, leader: Floats, other: Floats
) -> tuple[float, Floats, Floats, float, float]:
    rows = np.flatnonzero(~np.isnan(other))
    y, weight = block.y[rows], block.weight[rows]
    before = loss.value(y, leader[rows])
    gains = before - loss.value(y, leader[rows] + SHARES * (other - leader)[rows])
    sums = gains @ weight, gains**2 @ weight
    return float(weight @ before), *sums, float(weight.sum()), float(weight @ weight)
