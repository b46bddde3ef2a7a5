"""A lower bound on the optimum, from any slopes that the loss can take.

With G_t the sum of a_ti u_ti x_ti over a task, weak duality gives

    optimum >= -sum a loss*(u) - sharing*(-G) - |sum_t G_t|^2 / (2 shared_alpha) - intercept terms.

Whatever is unpenalised turns its term into an equality constraint, and a norm turns its term into
an inequality. The slopes are first moved onto the equalities, then scaled into the inequalities.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from manyfit._methods.convex.penalties.base import Penalty
from manyfit._methods.numerics.conjugate_gradients import conjugate_gradients
from manyfit._methods.numerics.linalg import pseudo_inverse
from manyfit._methods.rows.design import Design
from manyfit._methods.rows.gradients import (
    DENSE_EIGEN_LIMIT,
    Gradients,
    SummedGradients,
    has_small_gram,
)
from manyfit._methods.rows.kernels import per_row, task_sums
from manyfit._methods.rows.problem import Problem
from manyfit._methods.rows.tasks import Block, PerBlock, in_group
from manyfit._model.likelihoods import ConvexLoss
from manyfit._typing import Array, Bools, Floats, Ints


def lower_bound(
    problem: Problem, penalties: Sequence[Penalty], slopes: PerBlock[Floats]
) -> tuple[float, list[Gradients]]:
    """The dual objective with a penalty on each part of V, and the gradients that each saw."""
    data, loss = problem.data, problem.loss
    sets = [labels for penalty in penalties if (labels := penalty.free_sets) is not None]
    slopes, feasible = _balance(problem, slopes, sets)
    scaled = penalties[0].uses_task_scale
    summed = all(penalty.uses_spectrum for penalty in penalties) and has_small_gram(data)
    parts, (shared, intercepts, steepest, outside, gram) = data.map_and_total(
        _collapse, slopes, loss, scaled, data.n_groups, summed
    )
    first = Gradients(data, parts)
    if summed:
        first = SummedGradients(data, gram, partial(data.map, task_gradients, slopes, scaled))
    gradients = [
        first if p.uses_task_scale == scaled
        else Gradients(data, data.map(task_gradients, slopes, not scaled))
        for p in penalties
    ]  # fmt: skip
    if outside or not feasible:
        return 0.0, gradients  # no objective here is negative
    terms = np.array([p.conjugate(own) for p, own in zip(penalties, gradients, strict=True)])
    limit, (linear, quadratic) = terms[:, 0].min(), terms[:, 1:].sum(axis=0)
    if problem.fit_shared and problem.shared_alpha:
        quadratic += (shared[:, :-1] ** 2 / problem.shared_ridge[:-1]).sum() / 2
    if problem.intercept_precision > 0:
        quadratic += intercepts / (2 * problem.intercept_precision)
    scale = min(1.0, limit, loss.largest_gradient / max(*steepest, 1e-300))
    value = -data.total(_conjugate, slopes, loss, scale) - scale * linear - scale**2 * quadratic
    return max(float(value), 0.0), gradients


def task_gradients(block: Block, slopes: Floats, scaled: bool) -> Design:
    """The gradient in each task's weights, or in those times its scale."""
    values = block.weight * slopes
    return block.design.collapse(
        values / per_row(block.task_scale, block.starts) if scaled else values
    )


def _collapse(
    block: Block, slopes: Floats, loss: ConvexLoss, scaled: bool, n_groups: int, summed: bool
) -> tuple[Design | None, tuple[Floats, float, list[float], int, Floats | float]]:
    scale = block.task_scale if scaled else np.ones(len(block.task_scale))
    part = task_gradients(block, slopes, scaled)
    shared = in_group(block, n_groups, part.back_project(scale[:, None])[0])
    used = slopes * (block.weight > 0)
    outside = (loss.room(block.y, used) < -1e-11).any()
    steepest = [float(np.abs(used).max(initial=0.0))]  # lists add by joining
    intercepts = float(((part.ones * scale) ** 2).sum())
    gram = part.gram(np.ones(part.n_rows))[:-1, :-1] if summed else 0.0
    return None if summed else part, (shared, intercepts, steepest, int(outside), gram)


def _conjugate(block: Block, slopes: Floats, loss: ConvexLoss, scale: float) -> float:
    slopes = scale * slopes
    value = block.weight @ loss.conjugate(block.y, slopes)
    return float(value if block.offset is None else value - block.weight @ (slopes * block.offset))


def _balance(
    problem: Problem, slopes: PerBlock[Floats], sets: list[Ints]
) -> tuple[PerBlock[Floats], bool]:
    """Make the slopes orthogonal to every unpenalised direction, by a weighted projection."""
    data = problem.data
    by_task = problem.intercept_precision == 0
    free = problem.shared_mask & (problem.shared_ridge == 0)
    free[:-1] |= bool(sets)  # a group is a union of sets, and often a single one
    sets = [labels for labels in sets if labels.max() >= data.n_groups]
    if not (by_task or free.any()):
        return slopes, True
    room = data.map(_room, slopes, problem.loss)
    if by_task:
        slopes = data.map(_balance_tasks, slopes, room)
    if sets or free.sum() > DENSE_EIGEN_LIMIT:
        return _balance_iteratively(problem, slopes, room, free, sets)
    if free.any():
        index = np.flatnonzero(free)
        grams, sums, sizes = data.total(
            _normal_equations, slopes, room, index, by_task, data.n_groups
        )
        step = problem.no_shared()
        for group, gram in enumerate(grams):
            step[group, index] = pseudo_inverse(gram, sizes[group]) @ sums[group]
        slopes = data.map(_move, slopes, room, step, None, by_task)
    return slopes, True


def _room(block: Block, slopes: Floats, loss: ConvexLoss) -> Floats:
    """Moves in proportion to the room keep a slope among those that the loss can take."""
    return np.abs(loss.room(block.y, slopes))


def _balance_tasks(block: Block, slopes: Array, room: Array) -> Array:
    ones = block.design.ones
    excess = task_sums(block.weight * ones * slopes, block.starts)
    mass = task_sums(block.weight * room * ones**2, block.starts)
    return slopes - room * ones * per_row(excess / np.where(mass > 0, mass, 1.0), block.starts)


def _normal_equations(
    block: Block, slopes: Array, room: Array, index: Array, by_task: bool, n_groups: int
) -> tuple[Array, ...]:
    design, weight = block.design, block.weight * room
    if len(index) == 1 and index[0] == design.width - 1:
        gram = np.array([[weight @ design.ones**2]])
        sums = np.array([block.weight @ (slopes * design.ones)])
    else:
        gram = design.gram(weight)[np.ix_(index, index)]
        sums = design.back_project((block.weight * slopes)[:, None])[0, index]
    sizes = gram.diagonal().copy()
    if by_task:
        means = design.collapse(weight * design.ones)
        gram -= means.gram(1 / np.where(means.ones > 0, means.ones, np.inf))[np.ix_(index, index)]
    return tuple(in_group(block, n_groups, value) for value in (gram, sums, sizes))


def _move(
    block: Block, slopes: Array, room: Array, shared: Array, own: Array | None, by_task: bool
) -> Array:
    if shared[block.group, :-1].any():
        direction = block.design.project(shared[[block.group]])[:, 0]
    else:
        direction = shared[block.group, -1] * block.design.ones
    if own is not None:
        direction += block.design.predict(own)
    move = room * direction
    return slopes - (_balance_tasks(block, move, room) if by_task else move)


def _free_sums(block: Block, slopes: Array, by_set: bool, n_groups: int) -> tuple[Any, Array]:
    part = block.design.collapse(block.weight * slopes)
    shared = part.back_project(np.ones((part.n_rows, 1)))[0]
    return part.dense()[:, :-1] if by_set else None, in_group(block, n_groups, shared)


def _balance_iteratively(
    problem: Problem,
    slopes: PerBlock[Floats],
    room: PerBlock[Floats],
    free: Bools,
    sets: list[Ints],
) -> tuple[PerBlock[Floats], bool]:
    """The same projection by conjugate gradients, when there are too many free directions."""
    data = problem.data
    by_task = problem.intercept_precision == 0
    n_shared, tasks = data.n_groups * len(free), np.arange(data.n_tasks)
    members = [sparse.csr_array((np.ones(len(tasks)), (labels, tasks))) for labels in sets]
    by_set = sparse.vstack(members) if sets else None

    def sums(values: PerBlock[Floats]) -> Floats:
        parts, shared = data.map_and_total(_free_sums, values, bool(sets), data.n_groups)
        own = () if by_set is None else by_set @ np.vstack(data.gather(parts))
        return np.append(shared * free, own)

    def moved(values: PerBlock[Floats], step: Floats) -> PerBlock[Floats]:
        shared, own = step[:n_shared].reshape(data.n_groups, -1) * free, None
        if by_set is not None:
            own = data.split_tasks(by_set.T @ step[n_shared:].reshape(by_set.shape[0], -1))
        return data.map(_move, values, room, shared, own, by_task)

    zeros = data.map(lambda block: np.zeros(len(block.y)))
    size = data.total(lambda block, values: block.weight @ values**2, slopes)
    rounding = 1e-13 * np.sqrt(size * (1 + data.mean_squares.sum())) + 1e-300
    step, status = conjugate_gradients(
        lambda step: -sums(moved(zeros, step)), sums(slopes), rtol=0.0, atol=rounding
    )
    slopes = moved(slopes, step)
    # Slopes that are still off give no bound, so the solver goes on, or warns of its gap.
    return slopes, status.converged or bool(np.linalg.norm(sums(slopes)) <= 100 * rounding)
