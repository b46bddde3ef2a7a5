"""Alternating between the convex step and moving each positive to its best subcategory."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from manyfit._methods.subcategories.convex import Point, Problem, Step, solve
from manyfit._typing import Array

MAX_ROUNDS = 200


@dataclass(frozen=True)
class Fit:
    point: Point
    assigned: Array  # (n_rows, 2): each positive's subcategory in each term
    used: Array  # (n_subcategories,) of bool
    history: tuple[float, ...] = ()  # the objective after each round
    gap: float = np.inf  # of the last convex step, relative to the objective
    sweeps: float = 0.0
    settled: bool = False

    @classmethod
    def start(cls, problem: Problem, clusters: Array, point: Point) -> "Fit":
        """From a cluster number for each row, of which only the positives' are read."""
        assigned = np.column_stack([clusters, clusters]).astype(np.int64)
        return cls(point, assigned, _used(problem, assigned, point.dual.shape[2]))

    @property
    def objective(self) -> float:
        return self.history[-1] if self.history else np.inf


def alternate(problem: Problem, fit: Fit, tol: float, max_sweeps: float) -> Fit:
    """Go on from `fit` until no positive moves, or a round gains less than `tol`."""
    point = fit.point
    for _ in range(MAX_ROUNDS):
        step = solve(problem, point, fit.assigned, fit.used, tol, max_sweeps)
        new, point = _reassigned(problem, fit, step), step.point
        reached = min(step.objective, fit.objective)
        gap = max(reached - step.lower, 0.0) / reached if reached > 0 else 0.0
        if new.objective > fit.objective:
            # Within the gap an inexact step can be worse than the last; that one is then as good.
            return replace(fit, gap=gap, sweeps=new.sweeps, settled=True)
        still = np.array_equal(new.assigned, fit.assigned)
        settled = still or fit.objective - new.objective <= tol * new.objective
        fit = replace(new, gap=gap, settled=settled)
        if settled:
            break
    return fit


def best_start(
    problem: Problem, starts: Iterable[Array], n_subcategories: int, tol: float, max_sweeps: float
) -> tuple[Fit, Array]:
    """Alternate from each clustering; return the fit with the least objective, and its start."""
    zero = Point.zero(problem, n_subcategories)
    fits = (
        (alternate(problem, Fit.start(problem, clusters, zero), tol, max_sweeps), clusters)
        for clusters in starts
    )
    return min(fits, key=lambda pair: pair[0].objective)


def _reassigned(problem: Problem, fit: Fit, step: Step) -> Fit:
    """A subcategory that no positive picks is dropped, which can only lower the objective."""
    counted = (problem.sign > 0)[:, None] & (problem.cost > 0)
    assigned = np.where(counted, step.scores.argmax(axis=2), fit.assigned)
    used = _used(problem, assigned, len(fit.used)) if problem.rates[0] else fit.used
    margins = problem.sign[:, None] * step.scores[:, :, used].max(axis=2)
    loss = np.sum(problem.cost * np.maximum(1 - margins, 0.0))
    objective = float(loss + problem.penalties(step.point.weights)[used].sum())
    history = (*fit.history, objective)
    return Fit(step.point, assigned, used, history, sweeps=fit.sweeps + step.sweeps)


def _used(problem: Problem, assigned: Array, n_subcategories: int) -> Array:
    counted = (problem.sign > 0)[:, None] & (problem.cost > 0)
    return np.bincount(assigned[counted], minlength=n_subcategories) > 0
