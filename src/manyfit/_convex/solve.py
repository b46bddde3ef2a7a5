"""Which solver takes which convex problem."""

from dataclasses import replace

import numpy as np

from manyfit._convex.elimination import eliminate
from manyfit._convex.penalties.ridge import Ridge, ScaledRidge
from manyfit._convex.per_task import block_weights, fit_block, in_basis
from manyfit._convex.shapes import FixedRidge
from manyfit._convex.splitting import split
from manyfit._likelihoods import ConvexLoss
from manyfit._rows.design import Design
from manyfit._rows.gradients import Gradients
from manyfit._rows.kernels import per_row
from manyfit._rows.problem import Control, Prior, Problem, Solution
from manyfit._rows.tasks import Block, PerBlock
from manyfit._rows.weights import Weights
from manyfit._typing import Array


def solve_ridge(
    problem: Problem, strength: float, control: Control, start: Solution | None = None
) -> Solution:
    """The penalty strength/2 |V|^2; an infinite strength pools the tasks' weights."""
    n_features = problem.data.n_features
    if problem.loss.has_newton_solve:
        return eliminate(problem, FixedRidge.empty(strength, n_features), control, start)
    solution = split(problem, Ridge(strength), control, start)
    return replace(solution, prior=Prior.ridge(n_features, strength))


def pooled_gradients(problem: Problem, control: Control, scaled: bool) -> Gradients:
    """The gradients at V = 0, whose size says how strong a norm must be to keep V there."""
    data = problem.data
    fitted = solve_ridge(problem, np.inf, control).predictions()
    return Gradients(data, data.map(_gradients, fitted, problem.loss, scaled))


def _gradients(block: Block, fitted: Array, loss: ConvexLoss, scaled: bool) -> Design:
    values = block.weight * loss.gradient(block.y, fitted)
    return block.design.collapse(
        values / per_row(block.task_scale, block.starts) if scaled else values
    )


def solve_in_prior(problem: Problem, prior: Prior, shared: Array, control: Control) -> Solution:
    """Fit each task by itself around fixed shared models. `problem` gives the intercepts' ridge."""
    data, precision = problem.data, problem.intercept_precision
    if problem.loss.has_newton_solve:
        fits = data.map(fit_block, problem.loss, prior, precision, shared)
        parts = data.map(block_weights, fits, prior, shared)
        return Solution(problem, parts, prior, sum(fit.value for fit in fits), 0.0, 1, True)
    basis = prior.basis
    if prior.scale is not None:
        basis = np.vstack([basis, np.diag(prior.scale)[prior.scale != 0]])
    projected = replace(data.transform(in_basis, basis, shared), n_features=len(basis))
    penalty = (ScaledRidge if prior.uses_task_scale else Ridge)(1.0)
    solution = split(problem.tasks_alone(projected), penalty, control)
    parts = PerBlock(
        Weights(shared, part.codes, basis, part.intercepts)
        if prior.scale is None
        else Weights(shared, part.codes @ basis, None, part.intercepts)
        for part in solution.parts
    )
    return replace(solution, problem=problem, parts=parts, prior=prior)
