"""The shares of a regression's forecast: each member's claim, fading with its forward error.

The folds are a few stretches of one history. Shares that were fitted to them forecast worse than
these, which only rank the members, with every series and every fold measured on its own scale.
"""

import numpy as np

from manyfit._default.member import Member
from manyfit._model.matrices import sums_by
from manyfit._model.series import numbered
from manyfit._typing import Floats, Ints

NEAR = 0.1  # a member whose error has a logarithm so much higher has 1/e the share
RECENCY = 2.0  # the weight of a fold, over that of the one before
LEADERS = 5  # the members whose errors set a series' scale
PRIOR_ROWS = 2.0  # for which the typical series' scale counts in each
LEAST_SHARE = 0.04


def forward_shares(
    members: list[Member], means: Floats, y: Floats, weight: Floats, task: Ints, fold: Ints,
    claims: Floats,
) -> Floats:  # fmt: skip
    """`means` is (n_members, n). The members of a family are judged by their mean."""
    family = np.unique([m.family or m.name for m in members], return_inverse=True)[1]
    means = np.array([means[family == own].mean(axis=0) for own in range(family.max() + 1)])
    task, fold, cell = numbered(task), numbered(fold), numbered(task, fold)
    mass, first = sums_by(cell, weight), np.unique(cell, return_index=True)[1]
    errors = np.nan_to_num(means - y, nan=1e100).clip(-1e100, 1e100)
    squares = np.array([np.bincount(cell, weight * own**2) for own in errors]) / mass
    squares += 1e-12 * np.median(squares.mean(axis=1)) + 1e-100
    scale = _scales(squares, mass, task[first], fold[first])
    logs = np.log(np.sqrt(squares / scale) @ (mass * RECENCY ** (fold[first] - fold.max())))
    shares = claims * np.exp((logs.min() - logs) / (NEAR + 3 / weight.sum()))[family]
    totals = np.bincount(family, shares / shares.sum())
    shares *= totals[family] >= min(LEAST_SHARE, totals.max())
    return shares / shares.sum()


def _scales(squares: Floats, mass: Floats, task: Ints, fold: Ints) -> Floats:
    """The usual squared error in each pair of a series and a fold, as a product of the two's."""
    order = np.argsort(np.sqrt(squares / np.median(squares, axis=0)).mean(axis=1), kind="stable")
    usual = squares[order[:LEADERS]].mean(axis=0)
    of_fold = np.exp(np.bincount(fold, np.log(usual + 1e-9 * usual.mean())) / np.bincount(fold))
    rows = np.bincount(task, mass)
    own = np.bincount(task, mass * usual / of_fold[fold]) / rows
    logs = np.log(own + 1e-6 * np.median(own))
    logs = (rows * logs + PRIOR_ROWS * logs.mean()) / (rows + PRIOR_ROWS)
    return np.exp(logs)[task] * of_fold[fold]
