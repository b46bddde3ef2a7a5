"""One class against the rest, and its convex step: each positive keeps to one subcategory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manyfit._methods.subcategories.dual import accumulate, ascend, measure, score_rows
from manyfit._methods.subcategories.examples import Examples
from manyfit._typing import Array

SWEEPS_BETWEEN_CHECKS = 10


@dataclass(frozen=True)
class Problem:
    """Minimise, over the shared weights w and each task's offsets v, ::

    sum_i cost[i, 0] hinge(sign_i max_k <w_k, z_i>) + cost[i, 1] hinge(sign_i max_k <w_k + v_tk, z_i>)
        + |w|^2 / (2 rates[0]) + |v|^2 / (2 rates[1])

    A rate of 0 holds those weights where they are.
    """  # noqa: E501

    examples: Examples
    sign: Array
    cost: Array  # (n_rows, 2); a row with no cost is held out
    rates: Array

    @cached_property
    def rows(self) -> Array:
        return np.flatnonzero(self.cost.any(axis=1))

    def penalties(self, weights: Array) -> Array:
        """Each subcategory's part of the ridge."""
        squares = np.einsum("tkj,tkj->tk", weights[..., :-2], weights[..., :-2])
        squares += 2 * weights[..., -2] * weights[..., -1]
        ridges = 1 / np.where(self.rates > 0, self.rates, np.inf)
        return (ridges[0] * squares[0] + ridges[1] * squares[1:].sum(axis=0)) / 2


@dataclass(frozen=True)
class Point:
    """Dual variables, and the weights that they make."""

    dual: Array  # (n_rows, 2, n_subcategories)
    weights: Array  # (1 + n_tasks, n_subcategories, n_features + 2), or 1 with no offsets

    @classmethod
    def zero(cls, problem: Problem, n_subcategories: int) -> "Point":
        examples = problem.examples
        n_rows, n_features = examples.X.shape
        n_models = 1 + (examples.n_tasks if problem.rates[1] else 0)
        return cls(
            np.zeros((n_rows, 2, n_subcategories)),
            np.zeros((n_models, n_subcategories, n_features + 2)),
        )

    def moved(self, problem: Problem, dual: Array) -> "Point":
        weights = self.weights.copy()
        accumulate(problem.examples.arrays, problem.sign, dual - self.dual, problem.rates, weights)
        return Point(dual, weights)


@dataclass(frozen=True)
class Step:
    point: Point
    scores: Array  # (n_rows, 2, n_subcategories), by the shared and by the task's weights
    objective: float
    lower: float  # the dual objective
    sweeps: float


def solve(
    problem: Problem, start: Point, assigned: Array, used: Array, tol: float, max_sweeps: float
) -> Step:
    """Ascend until the duality gap is within `tol` of the objective.

    `assigned`, (n_rows, 2), is each positive's subcategory in each term; `used` marks the
    subcategories that exist.
    """
    examples, rows = problem.examples, problem.rows
    own = assigned[:, :, None] == np.arange(len(used))
    carried = own * start.dual.sum(axis=2, keepdims=True)  # a positive takes its dual with it
    feasible = np.where((problem.sign > 0)[:, None, None], carried, start.dual * used)
    point = start.moved(problem, feasible)
    terms = problem.sign, problem.cost, assigned, examples.squares
    scores, visits = np.zeros(point.dual.shape), 0
    while True:
        score_rows(examples.arrays, rows, point.weights, used, scores)
        loss, gap = measure(terms, scores, point.dual)
        objective = loss + problem.penalties(point.weights)[used].sum()
        if gap <= tol * objective or visits >= max_sweeps * len(rows):
            return Step(point, scores, objective, objective - gap, visits / len(rows))
        budget = min(SWEEPS_BETWEEN_CHECKS * len(rows), max_sweeps * len(rows) - visits)
        visits += ascend(
            examples.arrays, terms, rows.copy(), problem.rates, used, point.dual, point.weights,
            max(0.03 * gap, 0.3 * tol * (objective - gap)), int(np.ceil(budget)), 1 + visits,
        )  # fmt: skip
