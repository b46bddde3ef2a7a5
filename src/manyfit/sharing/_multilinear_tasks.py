"""From a fitted tensor to tasks: those of the grid, and those that `adapt` brings."""

from dataclasses import replace
from typing import Any

import numpy as np

from manyfit._methods.convex.solve import solve_ridge
from manyfit._methods.matrix.entries import Entries
from manyfit._methods.matrix.offsets import fit_offsets
from manyfit._methods.numerics.linalg import thin_svd
from manyfit._methods.rows.design import DenseDesign
from manyfit._methods.rows.kernels import per_row
from manyfit._methods.rows.problem import Control, Problem, Solution, split_weights
from manyfit._methods.rows.tasks import Block, TaskData
from manyfit._methods.tensor.multilinear import TensorRows, has_intercept_slice
from manyfit._methods.tensor.unfolding import fold, unfold
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Array


def task_weights(
    problem: Problem, rows: TensorRows, weights: Weights, pull: float
) -> tuple[Weights, dict[str, Any]]:
    """Move the intercepts' slice out of the tensor; return the weights and what `adapt` needs.

    `pull` is the penalty's derivative as the whole tensor is scaled up.
    """
    data, index = problem.data, problem.index
    assert index is not None
    shared, models = weights.shared, weights.codes
    own = weights.intercepts.reshape(data.n_groups, -1)
    if has_intercept_slice(problem):
        has_rows = rows.squares[:, -1].reshape(own.shape) > 0
        additive = np.array([_additive(index, *pair) for pair in zip(own, has_rows, strict=True)])
        own = np.where(has_rows, own - additive, 0.0)
        intercepts = models[:, -1].reshape(own.shape) + additive
        # A task with a new value gets b0, which should therefore be the mean intercept.
        mean = intercepts.mean(axis=1)
        shared = np.column_stack([shared[:, :-2], shared[:, -2] + shared[:, -1] + mean])
        models = np.column_stack([models[:, :-1], (intercepts - mean[:, None]).ravel()])
    else:
        models = np.column_stack([models, np.zeros(len(models))])
    tensor = models.reshape(data.n_groups, *index.shape, -1)
    weights = Weights(shared, models[:, :-1].copy(), None, models[:, -1] + own.ravel())
    return weights, {"levels": index.levels, "tensor": tensor, "pull": pull}


def _additive(index: Any, intercepts: Array, has_rows: Array) -> Array:
    """What one offset for each task column makes of the intercepts, for every combination."""
    if has_rows.all() or not has_rows.any():
        return np.zeros(len(intercepts))
    entries = Entries(index.cells, intercepts, np.ones(len(intercepts)), index.shape)
    return fit_offsets(entries.subset(has_rows), tol=1e-3).predict(index.cells)


def adapt_to_tensor(
    problem: Problem, shared: Array, details: dict[str, Any], control: Control
) -> Solution:
    """Each task starts from its fibre of the tensor, then moves along the features' directions.

    A new value starts from the mean slice of its mode, and first moves along that mode's
    directions, so all of its tasks learn from each other's rows.
    """
    data, tensor, pull = problem.data, details["tensor"], details["pull"]
    columns = zip(details["levels"], problem.tasks.columns(), strict=True)
    cells = np.column_stack([level.lookup(column) for level, column in columns])
    n_each, steps = len(cells), []
    groups = np.arange(data.n_groups).repeat(n_each)
    cells = np.column_stack([groups, np.tile(cells, (data.n_groups, 1))])
    models = _fibres(tensor, cells) + shared[groups]
    for mode in np.flatnonzero((cells < 0).any(axis=0)).tolist():
        slices = fold(_directions(unfold(tensor, mode), pull), mode, tensor.shape)
        own = np.delete(cells, mode, axis=1)
        moves = [
            _fibres(each, own) * (cells[:, [mode]] < 0) for each in np.moveaxis(slices, mode, 0)
        ]
        units = np.tile(problem.tasks.cells[:, mode - 1], data.n_groups)
        models, step = _move(replace(problem, fit_intercept=False), models, moves, units, control)
        steps.append(step)
    directions = _directions(tensor.reshape(-1, tensor.shape[-1]), pull)
    moves = [np.broadcast_to(direction, models.shape) for direction in directions]
    models, last = _move(problem, models, moves, np.arange(data.n_tasks), control)
    models = models - shared[groups]
    parts = split_weights(data, Weights(shared, models[:, :-1].copy(), None, models[:, -1].copy()))
    worst = max([*steps, last], key=lambda step: step.gap)
    return Solution(problem, parts, None, last.objective, worst.gap, worst.n_iter, worst.converged)


def _fibres(tensor: Array, cells: Array) -> Array:
    """The fibres at these positions; -1 stands for the mean along its mode."""
    for mode in np.flatnonzero((cells < 0).any(axis=0)):
        tensor = np.concatenate([tensor, tensor.mean(axis=mode, keepdims=True)], axis=mode)
    return tensor[tuple(cells.T)]


def _directions(matrix: Array, pull: float) -> Array:
    """Rows such that a new row of the matrix, `c @ rows`, costs |c|^2 / 2.

    That is its cost under the trace norm that pulls on the matrix as hard as the penalty does.
    """
    _, values, vectors = thin_svd(matrix)
    if not (pull > 0 and values[0] > 0):
        return np.zeros((1, matrix.shape[1]))
    kept = values > 1e-6 * values[0]
    return np.sqrt(values[kept] * values.sum() / pull)[:, None] * vectors[kept]


def _move(
    problem: Problem, models: Array, moves: list[Array], units: Array, control: Control
) -> tuple[Array, Solution]:
    """Add a ridge regression's mixture of `moves` to the tasks' models; one mixture a unit."""
    data = problem.data

    def predict(coef: Array) -> Array:
        parts = data.split_tasks(coef)
        return np.concatenate(data.map(lambda block, own: block.design.predict(own), parts))

    sizes = np.concatenate([np.diff(block.starts) for block in data.blocks])
    unit_of_row = per_row(units, np.append(0, np.cumsum(sizes)))
    order = np.argsort(unit_of_row, kind="stable")
    starts = np.append(0, np.cumsum(np.bincount(unit_of_row)))
    features = np.column_stack([*map(predict, moves), np.ones(len(order))])[order]
    y, weight, count = (data.joined(field)[order] for field in ("y", "weight", "count"))
    n_units = len(starts) - 1
    block = Block(
        DenseDesign(features, starts), y, weight, count, np.ones(n_units),
        offset=np.concatenate(data.map(Block.shifted, data.split_rows(predict(models))))[order],
    )  # fmt: skip
    regrouped = TaskData([block], n_units, len(moves), len(order))
    solution = solve_ridge(problem.tasks_alone(regrouped), 1.0, control)
    codes = solution.weights.deviations()[units]
    models = models + sum(code[:, None] * move for code, move in zip(codes.T, moves, strict=True))
    models[:, -1] += solution.weights.intercepts[units]
    return models, solution
