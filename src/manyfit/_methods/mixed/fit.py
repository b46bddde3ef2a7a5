"""Fit a mixed model: REML if the loss is quadratic, and Laplace's approximation otherwise."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from manyfit._methods.mixed import convert
from manyfit._methods.mixed.classes import hold_classes, learn_classes
from manyfit._methods.mixed.identification import unidentified
from manyfit._methods.mixed.kernels import block_diagonal
from manyfit._methods.mixed.laplace import FLAT, Laplace, Method
from manyfit._methods.mixed.mode import ModeSearch
from manyfit._methods.mixed.problem import MixedFit, MixedProblem
from manyfit._methods.mixed.reml import Products, Reml
from manyfit._methods.mixed.sampling import sampling_of
from manyfit._methods.mixed.schur import Effort
from manyfit._methods.mixed.search import (
    Objective,
    Point,
    Solution,
    approach,
    covariance_at,
    descend,
)
from manyfit._methods.mixed.units import Rows, Units
from manyfit._methods.numerics.status import Status, noting
from manyfit._typing import Floats

ROUGH = Effort(dense=250, probes=8, singles=8, rtol=1e-3)
HELD = replace(ROUGH, rtol=1e-5)
CLOSE = Effort(dense=400, probes=8, singles=32, rtol=1e-6)
EXACT = replace(CLOSE, dense=1500, probes=48)  # for the last steps
# Decrements are squared distances from the optimum, in standard errors.
TOL, LAST_TOL, LARGE_TOL, ROUGH_TOL, MODE_TOL, ROUGH_MODE_TOL = 1e-5, 3e-4, 1e-3, 0.02, 1e-7, 0.02
REML_RTOL = 1e-4  # suffices, since no differences of its gradient are taken
PLAIN = Method(MODE_TOL, integrates=False, convex=False)
MAX_ITER, ROUGH_MAX_ITER = 300, 30
PILOT_STEP, PILOT_LEVELS = 16, 1000  # one level in so many is taken, if that leaves so many


def fit_mixed(
    problem: MixedProblem, start: MixedFit | None = None, *, rough: bool = False
) -> MixedFit:
    """Learn everything. The caller notes the fit's status.

    `start` has the same groupings, and perhaps other columns. A `rough` fit has its variances to
    about a fifth of their standard errors, and the covariance of coef given them.
    """
    if problem.likelihood.n_outputs > 1:
        n_learning = (1 if start else 2) if rough else 5
        learn = partial(fit_mixed, rough=True)
        return fit_at(problem, learn_classes(problem, start, learn, n_learning))
    pilot, units = None if start else _pilot(problem), Units.of(problem)
    rows, shrink = units.rows(problem), problem.shrink and problem.X.shape[1] > 1
    is_plain = not (rough or problem.shrink or units.likelihood.is_quadratic)
    effort, tol = (ROUGH, ROUGH_MODE_TOL) if rough or is_plain else (CLOSE, MODE_TOL)
    objective: Objective
    products = Products.of(rows, units) if units.likelihood.is_quadratic else None
    if products:
        effort = replace(effort, rtol=max(effort.rtol, REML_RTOL))
        objective = Reml(rows.design, products, units, shrink, effort)
    else:
        objective = Laplace(rows, units, shrink, effort, Method(tol, integrates=True, convex=True))
    point = approach(objective, _first(objective, units, shrink, start or pilot))
    is_large = pilot is not None or _crossed_effects(point) > CLOSE.dense
    curvature = sampling = None
    if is_plain:
        x, nearby = _with_weights(rows, objective, point)
        effort = CLOSE if units.likelihood.is_convex else EXACT
        objective = Laplace(rows, units, False, effort, PLAIN)
        point, covariance, status = finish_plain(
            objective, x, nearby, LAST_TOL if is_large else TOL
        )
        point = _made_exact(objective, point)
        products = Products.at_mode(rows, point.terms.solution)
        curvature = products.XX[:-1, :-1]
    elif rough:
        point, status = descend(objective, point, ROUGH_TOL * (len(point.x) + 1), ROUGH_MAX_ITER)
    else:
        point, status = descend(objective, point, LARGE_TOL if is_large else TOL, MAX_ITER)
        point = _made_exact(objective, point)
    if not is_plain:
        covariance = convert.conditional_covariance(objective, point)
    if products and not (rough or problem.shrink):
        sampling = sampling_of(units, rows.design, products, objective, point)
    solution = point.terms.solution
    fit = convert.in_users_units(problem, units, solution, covariance, status, sampling)
    if shrink:
        return replace(fit, ridge=convert.learned_ridge(units, objective, point))
    counts = rows.counts()[: len(problem.groupings)]
    return replace(fit, unidentified=unidentified(units, rows.design, counts, curvature, solution))


def fit_at(problem: MixedProblem, fit: MixedFit) -> MixedFit:
    """The joint mode of coef and the effects at another fit's variances, ridge and likelihood.

    The objective is not worked out again: it is that fit's.
    """
    if problem.likelihood.n_outputs > 1:
        return hold_classes(problem, fit, HELD)
    units = Units.of(problem)
    rows, likelihood, p = units.rows(problem), fit.likelihood, len(fit.ridge)
    factors = convert.factors_of(units, fit)
    ridge = np.maximum(fit.ridge @ units.basis**2, 0.0 if likelihood.is_quadratic else FLAT)
    search = ModeSearch(rows, likelihood, factors, ridge, HELD, convex=True)
    links = fit.fitted[problem.weight > 0, 0] if len(fit.fitted) == len(problem.y) else None
    mode, status = search.run(np.zeros(len(ridge)), links, 1e-4)
    solution = search.solution(mode)
    covariance = block_diagonal(solution.covariance, fit.covariance[0, p:, p:])
    held = convert.in_users_units(problem, units, solution, covariance, status)
    return replace(held, ridge=fit.ridge, objective=fit.objective, unidentified=fit.unidentified)


def finish_plain(
    objective: Laplace, x: Floats, nearby: Solution | None, tol: float
) -> tuple[Point, Floats, Status]:
    """The optimum with the weights among the parameters, and the covariance of all but the roots.

    Where the loss is not convex, a level's mode can be about to vanish, and the determinant has a
    pole there. If that stops the search, it starts again with negative curvature taken as 0.
    """
    status = None
    with noting() as noted, suppress(np.linalg.LinAlgError):
        point, status = descend(objective, objective.at(x, nearby), tol, MAX_ITER)
    if status is None or not (status.converged or objective.units.likelihood.is_convex):
        objective.method = replace(objective.method, convex=True)
        point, status = descend(objective, objective.at(x), tol, MAX_ITER)
    elif noted:
        status = noted[0]
    method, size = objective.method, len(point.terms.gradient)
    objective.method = replace(method, informs=False)
    covariance = covariance_at(objective, point)[-size:, -size:]
    objective.method = method
    return point, covariance, status


def _pilot(problem: MixedProblem) -> MixedFit | None:
    """A rough fit on some whole levels, if there are so many that it saves steps on them all."""
    largest = max(problem.groupings, key=lambda grouping: grouping.n_levels, default=None)
    if largest is None or largest.n_levels < PILOT_STEP * PILOT_LEVELS:
        return None
    rows = np.flatnonzero((largest.codes % PILOT_STEP == 0) & (problem.weight > 0))
    groupings = []
    for grouping in problem.groupings:
        levels, codes = np.unique(np.append(grouping.codes[rows], -1), return_inverse=True)
        Z = None if grouping.Z is None else grouping.Z[rows]
        groupings.append(replace(grouping, codes=codes[:-1] - 1, n_levels=len(levels) - 1, Z=Z))
    parts = {name: getattr(problem, name)[rows] for name in ("y", "X", "weight", "offset")}
    if len(rows) > PILOT_LEVELS:
        with noting(), suppress(np.linalg.LinAlgError):
            return fit_mixed(replace(problem, groupings=groupings, **parts), rough=True)
    return None


def _first(objective: Objective, units: Units, shrink: bool, start: MixedFit | None) -> Point:
    if start:
        with suppress(np.linalg.LinAlgError):  # another problem's optimum can be wild for this one
            return objective.at(np.concatenate(convert.first_point(units, shrink, start)))
    return objective.at(np.concatenate(convert.first_point(units, shrink, None)))


def _with_weights(rows: Rows, objective: Objective, point: Point) -> tuple[Floats, Solution]:
    """Put the weights into x. Those of separable data go as far as their weak prior lets them."""
    solution = point.terms.solution
    ridge = np.full(len(solution.coef), FLAT)
    search = ModeSearch(rows, solution.likelihood, solution.factors, ridge, ROUGH, convex=True)
    mode, _ = search.run(solution.coef, solution.links, MODE_TOL / 100)
    entries, parameters = objective.split(point.x)
    return np.concatenate([*entries, mode.coef, parameters]), replace(solution, links=mode.links)


def _crossed_effects(point: Point) -> int:
    """How many the groupings past the largest have."""
    return sum(effects.size for effects in point.terms.solution.effects[1:])


def _made_exact(objective: Objective, point: Point) -> Point:
    """Improve on the probes: by a dense factor if that can be afforded, or else by more of them."""
    rest = _crossed_effects(point)
    if point.terms.value is None and objective.effort.dense < rest:
        objective.effort, n_steps = EXACT, 5 if rest <= EXACT.dense else 0
        with suppress(np.linalg.LinAlgError):
            point = objective.at(point.x, point.terms.solution)
            return descend(objective, point, LAST_TOL, n_steps)[0]
    return point
