"""Between a `MixedFit`, which is in the user's units, and the points of a search."""

from dataclasses import replace

import numpy as np

from manyfit._methods.mixed.kernels import block_diagonal, sandwiched, times
from manyfit._methods.mixed.problem import MixedFit, MixedProblem, Posterior, links_of
from manyfit._methods.mixed.search import Objective, Point, Solution
from manyfit._methods.mixed.units import Units
from manyfit._methods.numerics.status import Status
from manyfit._model.sampling import Sampling
from manyfit._typing import Floats

LEAST_START = 0.03  # of a root's eigenvalues: the search would not leave 0


def first_point(units: Units, shrink: bool, start: MixedFit | None) -> tuple[Floats, Floats]:
    """The roots' entries and, unless the noise is profiled out, the likelihood's parameters."""
    likelihood = units.likelihood
    priors = [np.eye(root.q) / (2 * root.q) for root in units.roots]
    if units.known_noise is not None:  # the search's covariances are relative to it
        priors = [prior / min(units.known_noise, 1.0) for prior in priors]
    deviation, scale = 1 / np.sqrt(len(units.basis)), 1.0
    if start:
        likelihood = start.likelihood
        if likelihood.is_quadratic:
            scale = min(units.likelihood.link_scale / likelihood.link_scale, 1e4)
        priors = [prior * scale**2 for prior in priors_of(units, start)]
        if start.ridge[-1] > 0:
            deviation = scale / np.sqrt(start.ridge[-1]) / units.likelihood.link_scale
    parts = [
        root.of_covariance(prior, LEAST_START)
        for root, prior in zip(units.roots, priors, strict=True)
    ]
    rough = units.likelihood.parameters
    own = rough[:0] if likelihood.is_quadratic else likelihood.parameters.clip(rough - 8, rough + 8)
    return np.concatenate([*parts, np.full(int(shrink), max(deviation, LEAST_START))]), own


def priors_of(units: Units, fit: MixedFit) -> list[Floats]:
    """A fit's covariances of the effects, in these units."""
    if not fit.posteriors:
        return [np.zeros((1, 1))]
    return [
        inverse @ fit.posteriors[k].prior[0] @ inverse.T
        for k, inverse in zip(units.order, units.inverse_bases, strict=True)
    ]


def factors_of(units: Units, fit: MixedFit) -> list[Floats]:
    """The roots of those."""
    priors = zip(units.roots, priors_of(units, fit), strict=True)
    return [root.factor(root.of_covariance(prior)) for root, prior in priors]


def conditional_covariance(objective: Objective, point: Point) -> Floats:
    """Of the weights and the likelihood's parameters, each given all else."""
    is_quadratic = point.terms.solution.likelihood.is_quadratic
    information = [[2 * objective.profiled_rows]] if is_quadratic else point.terms.information
    return block_diagonal(point.terms.solution.covariance, np.linalg.inv(information).astype(float))


def learned_ridge(units: Units, objective: Objective, point: Point) -> Floats:
    deviation = objective.roots[-1].factor(objective.split(point.x)[0][-1])[0, 0]
    likelihood = point.terms.solution.likelihood
    scale = (likelihood if likelihood.is_quadratic else units.likelihood).link_scale
    return (np.arange(len(units.basis)) > 0) / (deviation * scale) ** 2


def in_users_units(
    problem: MixedProblem, units: Units, solution: Solution, covariance: Floats, status: Status,
    sampling: Sampling | None = None,
) -> MixedFit:  # fmt: skip
    """`covariance` is that of the weights and the likelihood's parameters."""
    coef = units.basis @ solution.coef
    coef[0] += units.intercept
    turn = block_diagonal(units.basis, np.eye(len(solution.likelihood.parameters)))
    if problem.shrink:  # the basis only scales
        covariance = covariance * np.outer(turn.diagonal(), turn.diagonal())
    else:
        covariance = turn @ covariance @ turn.T
    posteriors = []
    for grouping, k in zip(problem.groupings, np.argsort(units.order), strict=False):
        lift, size = (units.bases[k] @ solution.factors[k]).T, grouping.n_levels
        mean = times(solution.effects[k][:size].mT, lift)
        own = sandwiched(solution.variances[k][:size], lift)
        posteriors.append(Posterior((lift.T @ lift)[None], mean, own[:, None]))
    objective = solution.value()
    if units.likelihood.is_quadratic:  # REML's flat prior is flat in the user's units
        flat = units.basis[:1, :1] if problem.shrink else units.basis
        objective -= np.log(np.linalg.svdvals(flat)).sum()
    return MixedFit(
        solution.likelihood,
        coef[None],
        covariance[None],
        np.zeros(len(coef)),
        posteriors,
        links_of(problem, coef[None], posteriors),
        float(objective),
        status,
        sampling=sampling and replace(sampling, objective=float(objective)),
    )
