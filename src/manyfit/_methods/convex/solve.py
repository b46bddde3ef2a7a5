"""Which solver takes which convex problem."""

from dataclasses import replace

import numpy as np

from manyfit._methods.convex.coordinates import descend_by_features, suitable_grid
from manyfit._methods.convex.duality import task_gradients
from manyfit._methods.convex.elimination import eliminate
from manyfit._methods.convex.penalties.base import Penalty
from manyfit._methods.convex.penalties.groups import FeatureNorms
from manyfit._methods.convex.penalties.ridge import Ridge, Springs
from manyfit._methods.convex.penalties.trace import TracePenalty
from manyfit._methods.convex.per_task import block_weights, fit_block, in_basis
from manyfit._methods.convex.row_space import solve_by_rows, suits_row_space
from manyfit._methods.convex.shapes import Columns, FixedRidge, Subspace
from manyfit._methods.convex.splitting import split
from manyfit._methods.rows.gradients import Gradients
from manyfit._methods.rows.problem import Control, Problem, Solution, split_weights
from manyfit._methods.rows.tasks import Block
from manyfit._model.likelihoods import Loss
from manyfit._model.per_task.task_linear import Prior
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Floats


def minimise(
    problem: Problem, penalty: Penalty, control: Control, start: Solution | None = None
) -> Solution:
    """By the fastest solver that takes this loss and this penalty."""
    if isinstance(penalty, FeatureNorms) and (grid := suitable_grid(problem)) is not None:
        return descend_by_features(problem, grid, penalty.strength, control, start)
    if problem.loss.has_newton_solve and isinstance(penalty, Ridge) and suits_row_space(problem):
        start = solve_by_rows(problem, penalty.strength, control, start)
        if start.converged or start.n_iter >= control.max_iter:
            return start
    if problem.loss.has_newton_solve and isinstance(penalty, Ridge | TracePenalty | FeatureNorms):
        shape = {Ridge: FixedRidge, TracePenalty: Subspace, FeatureNorms: Columns}[type(penalty)]
        first = shape.empty(penalty.strength, problem.data.n_features)
        return eliminate(problem, first, control, start)
    solution, [(coef, prior)] = split(problem, [penalty], control, start)
    if prior is None or prior.scale is not None or solution.weights.basis is not None:
        return replace(solution, prior=prior)
    codes = coef @ prior.basis.T / (prior.basis**2).sum(axis=1)  # the rows are orthogonal
    factors = replace(solution.weights, codes=codes, basis=prior.basis)
    return replace(solution, parts=split_weights(problem.data, factors), prior=prior)


def solve_ridge(
    problem: Problem, strength: float, control: Control, start: Solution | None = None
) -> Solution:
    """The penalty strength/2 |V|^2; an infinite strength pools the tasks' weights."""
    return minimise(problem, Ridge(strength), control, start)


def pooled_gradients(problem: Problem, control: Control, scaled: bool) -> Gradients:
    """The gradients at V = 0, whose size says how strong a norm must be to keep V there."""
    data = problem.data
    slopes = data.map(_slopes, solve_ridge(problem, np.inf, control).predictions(), problem.loss)
    return Gradients(data, data.map(task_gradients, slopes, scaled))


def _slopes(block: Block, fitted: Floats, loss: Loss) -> Floats:
    return loss.gradient(block.y, fitted)


def solve_in_prior(problem: Problem, prior: Prior, shared: Floats, control: Control) -> Solution:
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
    ridge = np.concatenate(data.map(prior.task_ridge))
    penalty = Springs(ridge, np.zeros((data.n_tasks, len(basis))))
    solution, [(codes, _)] = split(problem.tasks_alone(projected), [penalty], control)
    weights = Weights(shared, codes, basis, solution.weights.intercepts)
    if prior.scale is not None:
        weights = replace(weights, codes=codes @ basis, basis=None)
    return replace(solution, problem=problem, parts=split_weights(data, weights), prior=prior)
