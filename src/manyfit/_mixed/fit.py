"""Fit a mixed model: REML if the loss is quadratic, and Laplace's approximation otherwise."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from manyfit._mixed.classes import fit_classes
from manyfit._mixed.identification import open_variances, separated_columns
from manyfit._mixed.kernels import times
from manyfit._mixed.laplace import FLAT, Laplace, Method
from manyfit._mixed.mode import ModeSearch
from manyfit._mixed.problem import MixedFit, MixedProblem, Posterior, Unidentified, links_of
from manyfit._mixed.reml import Products, Reml
from manyfit._mixed.schur import Effort
from manyfit._mixed.search import Objective, Point, Solution, approach, covariance_at, descend
from manyfit._mixed.units import Rows, Units
from manyfit._numerics.status import Status, noting
from manyfit._typing import Floats

EXACT = Effort(dense=1500, probes=32, rtol=1e-6)
ROUGH = Effort(dense=300, probes=8, rtol=1e-3)
HELD = Effort(dense=300, probes=8, rtol=1e-5)
# Decrements are squared distances from the optimum, in standard errors.
TOL, ROUGH_TOL, MODE_TOL, ROUGH_MODE_TOL = 1e-5, 0.05, 1e-7, 1e-2
MAX_ITER, ROUGH_MAX_ITER = 300, 30
LEAST_START = 0.03  # of a root's eigenvalues: the search would not leave 0


def fit_mixed(
    problem: MixedProblem, start: MixedFit | None = None, *, rough: bool = False
) -> MixedFit:
    """Learn everything. The caller notes the fit's status.

    `start` has the same groupings, and perhaps other columns. A `rough` fit has its variances to
    about a fifth of their standard errors, and the covariance of coef given them.
    """
    if problem.likelihood.n_outputs > 1:
        learn = partial(fit_mixed, rough=True)
        return fit_classes(problem, start, learn, 2 if rough else 5, fit_at)  # type: ignore[arg-type]
    units = Units.of(problem)
    rows, shrink = units.rows(problem), problem.shrink and problem.X.shape[1] > 1
    is_plain = not (rough or problem.shrink or units.likelihood.is_quadratic)
    objective: Objective
    if units.likelihood.is_quadratic:
        effort = ROUGH if rough else EXACT
        objective = Reml(rows.design, Products.of(rows, units), units, shrink, effort)
    else:
        effort, tol = (ROUGH, ROUGH_MODE_TOL) if rough or is_plain else (EXACT, MODE_TOL)
        objective = Laplace(rows, units, shrink, Method(effort, tol, integrates=True, convex=True))
    point = approach(objective, objective.at(first_point(units, shrink, start)))
    separated: tuple[int, ...] = ()
    if is_plain:
        point, separated = _to_joint_mode(rows, units, objective, point)
        plain = Laplace(rows, units, False, Method(EXACT, MODE_TOL, integrates=False, convex=False))
        point, covariance, status = finish_plain(plain, point.x, point.terms.solution)
    else:
        limits = (ROUGH_TOL, ROUGH_MAX_ITER) if rough else (TOL, MAX_ITER)
        point, status = descend(objective, point, *limits)
        covariance = conditional_covariance(objective, point)
    ridge = learned_ridge(units, objective, point) if shrink else np.zeros(problem.X.shape[1])
    fit = in_users_units(problem, units, point.terms.solution, covariance, ridge, status)
    counts = [np.bincount(codes, rows.weight) for codes in rows.design.codes]
    variances = open_variances(units, rows.design, counts) if problem.groupings else ()
    collinear = tuple(np.flatnonzero(units.aliased).tolist())
    return replace(fit, unidentified=Unidentified(collinear, separated, variances))


def fit_at(problem: MixedProblem, fit: MixedFit) -> MixedFit:
    """The joint mode of coef and the effects at another fit's variances, ridge and likelihood.

    The objective is that fit's, moved by the change in the loss.
    """
    if problem.likelihood.n_outputs > 1:
        return fit_classes(problem, fit, fit_at, 0, fit_at)  # type: ignore[arg-type]
    units = Units.of(problem)
    rows, likelihood = units.rows(problem), fit.likelihood
    factors = [
        root.factor(root.of_covariance(prior))
        for root, prior in zip(units.roots, _priors(units, fit), strict=True)
    ]
    ridge = np.maximum(fit.ridge @ units.basis**2, 0.0 if likelihood.is_quadratic else FLAT)
    search = ModeSearch(rows, likelihood, factors, ridge, HELD, convex=True)
    is_alike = len(fit.fitted) == len(problem.y)
    links = fit.fitted[problem.weight > 0, 0] if is_alike else None
    mode, status = search.run(np.zeros(len(ridge)), links, 1e-4)
    spread, variances = search.border.covariance, search.precision.covariance(across=False).own
    value = fit.objective
    if links is not None:
        value += rows.weight @ (
            likelihood.value(rows.y, mode.links) - likelihood.value(rows.y, links)
        )
    solution = Solution(likelihood, mode.coef, spread, factors, mode.effects, variances, float)
    p = len(fit.ridge)
    covariance = block_diag(spread, fit.covariance[0, p:, p:])
    held = in_users_units(problem, units, solution, covariance, fit.ridge, status)
    return replace(held, objective=float(value), unidentified=fit.unidentified)


def first_point(units: Units, shrink: bool, start: MixedFit | None) -> Floats:
    """The roots and, unless the noise is profiled out, the likelihood's parameters."""
    likelihood = units.likelihood
    priors = [np.eye(root.q) / (2 * root.q) for root in units.roots]
    deviation, scale = 1 / np.sqrt(len(units.basis)), 1.0
    if start:
        likelihood = start.likelihood
        if likelihood.is_quadratic:
            scale = min(units.likelihood.link_scale / likelihood.link_scale, 1e4)
        priors = [prior * scale**2 for prior in _priors(units, start)]
        if start.ridge[-1] > 0:
            deviation = scale / np.sqrt(start.ridge[-1]) / units.likelihood.link_scale
    parts = [
        root.of_covariance(prior, LEAST_START)
        for root, prior in zip(units.roots, priors, strict=True)
    ]
    rough = units.likelihood.parameters
    own = [] if likelihood.is_quadratic else likelihood.parameters.clip(rough - 8, rough + 8)
    return np.concatenate([*parts, [max(deviation, LEAST_START)] * shrink, own])


def _priors(units: Units, fit: MixedFit) -> list[Floats]:
    """A fit's covariances of the effects, in these units."""
    if not fit.posteriors:
        return [np.zeros((1, 1))]
    inverses = [np.linalg.pinv(basis) for basis in units.bases]
    return [
        inverse @ fit.posteriors[k].prior[0] @ inverse.T
        for k, inverse in zip(units.order, inverses, strict=True)
    ]


def _to_joint_mode(
    rows: Rows, units: Units, objective: Objective, point: Point
) -> tuple[Point, tuple[int, ...]]:
    """Put the weights into x. Those of separable data go as far as their weak prior lets them."""
    solution = point.terms.solution
    ridge = np.full(len(solution.coef), FLAT)
    search = ModeSearch(rows, solution.likelihood, solution.factors, ridge, ROUGH, convex=True)
    mode, _ = search.run(solution.coef, solution.links, MODE_TOL / 100)
    entries, parameters = objective.split(point.x)
    x = np.concatenate([*entries, mode.coef, parameters])
    terms = replace(point.terms, solution=replace(solution, links=mode.links))
    curvature = rows.weight * solution.likelihood.information(rows.y, mode.links)
    separated = separated_columns(units, (rows.X.T * curvature) @ rows.X)
    return replace(point, x=x, terms=terms), separated


def finish_plain(
    objective: Laplace, x: Floats, nearby: Solution | None
) -> tuple[Point, Floats, Status]:
    """The optimum with the weights among the parameters, and the covariance of all but the roots.

    Where the loss is not convex, a level's mode can be about to vanish, and the determinant has a
    pole there. If that stops the search, it starts again with negative curvature taken as 0.
    """
    status = None
    with noting() as noted, suppress(np.linalg.LinAlgError):
        point, status = descend(objective, objective.at(x, nearby), TOL, MAX_ITER)
    if status is None or not (status.converged or objective.units.likelihood.is_convex):
        objective.method = replace(objective.method, convex=True)
        point, status = descend(objective, objective.at(x), TOL, MAX_ITER)
    else:
        status = next(iter(noted), status)
    objective.method = replace(objective.method, informs=False)
    size = len(point.terms.gradient)
    return point, covariance_at(objective, point)[-size:, -size:], status


def conditional_covariance(objective: Objective, point: Point) -> Floats:
    """Of the weights and the likelihood's parameters, each given all else."""
    is_profiled = objective.profiled_rows < np.inf
    information = [[2 * objective.profiled_rows]] if is_profiled else point.terms.information
    return block_diag(point.terms.solution.covariance, np.linalg.inv(information))


def learned_ridge(units: Units, objective: Objective, point: Point) -> Floats:
    deviation = objective.roots[-1].factor(objective.split(point.x)[0][-1])[0, 0]
    likelihood = point.terms.solution.likelihood
    scale = (likelihood if likelihood.is_quadratic else units.likelihood).link_scale
    return (np.arange(len(units.basis)) > 0) / (deviation * scale) ** 2


def in_users_units(
    problem: MixedProblem,
    units: Units,
    solution: Solution,
    covariance: Floats,
    ridge: Floats,
    status: Status,
) -> MixedFit:
    coef = units.basis @ solution.coef
    coef[0] += units.intercept
    turn = block_diag(units.basis, np.eye(len(solution.likelihood.parameters)))
    posteriors = []
    for grouping, k in zip(problem.groupings, np.argsort(units.order), strict=False):
        lift, size = (units.bases[k] @ solution.factors[k]).T, grouping.n_levels
        mean = times(solution.effects[k][:size].mT, lift)
        own = times(times(solution.variances[k][:size], lift).mT, lift)
        posteriors.append(Posterior((lift.T @ lift)[None], mean, own[:, None]))
    objective = solution.value()
    if units.likelihood.is_quadratic:  # a flat prior is flat in the user's units
        flat = units.basis[:1, :1] if problem.shrink else units.basis
        objective -= np.log(np.linalg.svdvals(flat)).sum()
    return MixedFit(
        solution.likelihood,
        coef[None],
        (turn @ covariance @ turn.T)[None],
        ridge,
        posteriors,
        links_of(problem, coef[None], posteriors),
        float(objective),
        status,
    )
