"""A start for the trace norm's solver, by proximal gradient steps of Barzilai and Borwein's length.

Where the features are hardly correlated and the tasks are of one size, such steps find the rank
and the directions for much less than elimination does. They end as soon as they slow down.
"""

from dataclasses import replace

import numpy as np

from manyfit._methods.convex.levelling import LEAST_CELLS
from manyfit._methods.convex.shapes import Subspace
from manyfit._methods.numerics.compiled import jit
from manyfit._methods.rows.design import DenseDesign
from manyfit._methods.rows.problem import Control, Problem
from manyfit._methods.rows.tasks import Block
from manyfit._typing import Floats, Ints

MOST_WEIGHTS = 2**21  # the steps form V
DIRECTIONS = 16  # that are followed; elimination adds any more
SPARE = 3  # that are kept beyond the rank, once that has settled
SPAN, CONTRACTION = 4, 0.4  # so many steps must gain at most this share of those before them


def suits_plain_steps(problem: Problem) -> bool:
    data = problem.data
    cells = data.n_tasks * data.n_features
    is_large = data.n_stored >= max(LEAST_CELLS, cells) and cells <= MOST_WEIGHTS
    is_dense = data.is_local and isinstance(data.blocks[0].design, DenseDesign)
    return problem.loss.is_quadratic and is_dense and is_large


def plain_steps(problem: Problem, shape: Subspace, control: Control) -> tuple[Subspace, Floats]:
    """The basis and the shared models of the best iterate. Its rows are [s_t v_t, b_t]."""
    data, per_group = problem.data, problem.data.n_tasks // problem.data.n_groups
    task_scale, precision = data.joined("task_scale")[:, None], problem.intercept_precision

    def unscaled(rows: Floats) -> Floats:
        return rows if (task_scale == 1).all() else np.c_[rows[:, :-1] / task_scale, rows[:, -1]]

    def evaluate(own: Floats, shared: Floats) -> tuple[float, Floats, Floats]:
        coef = unscaled(own) + np.repeat(shared, per_group, axis=0)
        parts, loss = data.map_and_total(_gradient, data.split_tasks(coef))
        gradient = np.vstack(parts)
        pull = gradient.reshape(len(shared), per_group, -1).sum(axis=1) * problem.shared_mask
        gradient[:, -1] *= precision < np.inf
        return loss, unscaled(gradient), pull

    own, shared = np.zeros((data.n_tasks, data.n_features + 1)), problem.no_shared()
    loss, gradient, pull = evaluate(own, shared)
    best, values = (shape, shared), [loss]
    curved = data.total(_curvature_along, data.split_tasks(unscaled(gradient)))
    # Independent features curve more along a gradient than on average, by the features to a row.
    usual = data.mean_squares.mean() * (1 / data.n_tasks + data.n_features / data.n_rows)
    if not 0 < curved < 2 * usual * np.vdot(gradient, gradient):
        return best
    step = np.vdot(gradient, gradient) / curved
    frame = np.random.default_rng(control.seed).normal(size=(DIRECTIONS, data.n_features))
    while len(values) <= control.max_iter and _is_brisk(values, control.tol):
        moved = own - step * gradient
        moved[:, :-1], lengths, frame = _shrink(moved[:, :-1], step * shape.strength, frame)
        moved[:, -1] /= 1 + step * precision
        shared = (per_group * shared - step * pull) / (per_group + step * problem.shared_ridge)
        last = gradient
        loss, gradient, pull = evaluate(moved, shared)
        value = loss + shape.strength * lengths.sum() + problem.shared_penalty(shared)
        value += problem.intercept_penalty(moved[:, -1])
        if value < values[-1]:
            size = (np.sqrt(lengths)[:, None] * frame)[lengths > 0]
            best = replace(shape, size=size), shared
        values.append(min(value, values[-1]))
        # The gradient's change outside the frame hardly moves the next iterate.
        turn = np.linalg.norm((gradient - last)[:, :-1] @ frame[lengths > 0].T)
        if not turn:
            break
        frame = frame[-np.count_nonzero(lengths) - SPARE :] if len(values) > SPAN else frame
        step, own = np.linalg.norm((moved - own)[:, :-1]) / turn, moved
    return best


def _is_brisk(values: list[float], tol: float) -> bool:
    if len(values) <= 2 * SPAN:
        return True
    earlier, later = -np.diff(values[-1 - 2 * SPAN :: SPAN])
    return bool(tol * values[-1] * 5 < later < CONTRACTION * earlier)


def _shrink(coef: Floats, by: float, frame: Floats) -> tuple[Floats, Floats, Floats]:
    """The prox inside the last frame, after one power iteration; its singular values and frame."""
    frame = np.linalg.qr(coef.T @ (coef @ frame.T))[0].T
    codes = coef @ frame.T
    squares, turn = np.linalg.eigh(codes.T @ codes)
    values = np.sqrt(np.maximum(squares, 1e-300))
    lengths, frame = np.maximum(values - by, 0.0), turn.T @ frame
    return codes @ (turn * (lengths / values)) @ frame, lengths, frame


def _gradient(block: Block, coef: Floats) -> tuple[Floats, float]:
    y = block.y if block.offset is None else block.y - block.offset
    return _squared_loss(block.design.matrix, block.starts, coef, y, block.weight)


@jit
def _squared_loss(
    rows: Floats, starts: Ints, coef: Floats, y: Floats, weight: Floats
) -> tuple[Floats, float]:
    """Its gradient for each task, and its value. Each row is read once."""
    gradient, loss = np.zeros(coef.shape), 0.0
    for t in range(len(coef)):
        for i in range(starts[t], starts[t + 1]):
            residual = -y[i]
            for j in range(rows.shape[1]):
                residual += rows[i, j] * coef[t, j]
            slope = weight[i] * residual
            loss += slope * residual / 2
            for j in range(rows.shape[1]):
                gradient[t, j] += slope * rows[i, j]
    return gradient, loss


def _curvature_along(block: Block, direction: Floats) -> float:
    return float(block.weight @ block.design.predict(direction) ** 2)
