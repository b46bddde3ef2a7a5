"""Elimination: solve every task exactly, and run L-BFGS on what they share.

For smooth losses and the penalties of `shapes`. The outer variable does not grow with the number of
tasks, and one evaluation is a sum over blocks. The idea is from Poon and Peyré, "Smooth Bilevel
Programming for Sparse Regularization" (2021).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from manyfit._methods.convex.curvature import Curvature, sampling_stride
from manyfit._methods.convex.duality import lower_bound
from manyfit._methods.convex.levelling import is_worth_levelling, levelled_slopes
from manyfit._methods.convex.per_task import BlockFit, block_weights, fit_block
from manyfit._methods.convex.plain_steps import plain_steps, suits_plain_steps
from manyfit._methods.convex.shapes import FixedRidge, Shape, Subspace
from manyfit._methods.numerics.lbfgs import Lbfgs
from manyfit._methods.numerics.linalg import thin_svd
from manyfit._methods.rows.gradients import DENSE_EIGEN_LIMIT, Gradients
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._methods.rows.tasks import Block, PerBlock, in_group
from manyfit._model.likelihoods import ConvexLoss
from manyfit._typing import Array

FULL_CURVATURE_FEATURES = 256  # more than these only once the diagonal has proved too weak
STEPS_PER_ROUND = 12
PILOT_TOL = 3e-3
NEAR = 0.5  # times the root of the tolerance: a plain gap from which levelling may reach it
STALE = 3e-3  # the relative change in the objective after which the curvature is computed anew


@dataclass(frozen=True)
class _Point:
    shape: Shape
    shared: Array
    fits: PerBlock
    sums: tuple[Any, ...]
    x: Array
    value: float
    gradient: Array


def eliminate(
    problem: Problem, shape: Shape, control: Control, start: Solution | None = None
) -> Solution:
    given, problem = problem, problem.condensed()
    shape = replace(shape, max_cells=control.max_cells, max_rank=control.max_rank)
    pilot = None if start else _pilot_fit(problem, shape, control)
    if isinstance(shape, Subspace) and not (start or pilot) and suits_plain_steps(problem):
        point = _evaluate(problem, *plain_steps(problem, shape, control), None)
    else:
        point = _first_point(problem, shape, start or pilot)
    curvatures = _Curvatures(problem)
    # A sample's directions are all a little off, which says nothing about which to add or drop.
    settled, pilot = pilot is None, None
    descent: Lbfgs[_Point] | None = None
    n_iter, stuck, bound = 0, 0, 0.0
    while True:
        lower, [gradients] = lower_bound(
            problem, [shape.penalty], problem.data.map(_slopes, point.fits)
        )
        bound = max(bound, lower)
        gap = problem.relative_gap(point.value, bound)
        # The plain gap goes as the root of the decrement, and the levelled one as the decrement.
        wanted = 0.5 * control.tol / max(gap, 1e-300)
        if isinstance(shape, Subspace) and is_worth_levelling(given, len(point.shape.size)):
            wanted = max(wanted, 0.5 * NEAR * np.sqrt(control.tol) / max(gap, 1e-300))
            if control.tol < gap < NEAR * np.sqrt(control.tol):
                bound = max(bound, _levelled_bound(problem, point))
                gap = problem.relative_gap(point.value, bound)
                wanted = np.sqrt(0.3 * control.tol / max(gap, 1e-300))
        cramped = n_iter > 0 and gap > control.tol and point.shape.is_cramped(gradients)
        if n_iter >= control.max_iter or stuck > 2 or cramped:
            break
        effort = n_iter + 30 * stuck
        revised = None
        if settled or n_iter or gap <= control.tol:
            curvature = partial(curvatures.at, point, effort)
            revised = _revise(problem, point, gradients, curvature, grow=gap > control.tol)
            del curvature  # it would keep this point's fits alive
        if gap <= control.tol:
            if revised is None:
                break
            point, descent = revised, None  # dying directions are gone; check the gap again
            continue
        if revised is not None:
            point, descent = revised, None
        precondition = _preconditioner(point, curvatures.at(point, effort), gradients)
        descent = descent or Lbfgs(partial(_evaluate_at, problem), point, precondition)
        descent.precondition = precondition
        # Aim a little past the tolerance, but look again early while directions are changing.
        progress = max(wanted, 0.1 if revised else 0.01)
        del point, revised
        steps = _descend(descent, progress**2, min(STEPS_PER_ROUND, control.max_iter - n_iter))
        stuck = 0 if steps else stuck + 1
        n_iter += max(steps, 1)
        point = descent.point
    prior = point.shape.prior
    parts = problem.data.map(block_weights, point.fits, prior, point.shared)
    state = (point.shape, point.shared)
    n_iter, converged = max(n_iter, 1), gap <= control.tol
    solution = Solution(given, parts, prior, point.value, gap, n_iter, converged, gradients, state)
    return replace(solution, too_large=cramped)


def _levelled_bound(problem: Problem, point: _Point) -> float:
    shape = point.shape
    slopes = levelled_slopes(problem, point.fits, thin_svd(shape.size)[2], shape.strength)
    return lower_bound(problem, [shape.penalty], slopes)[0]


def _pilot_fit(problem: Problem, shape: Shape, control: Control) -> Solution | None:
    """A rough fit on a sample of the tasks, which finds the directions cheaply."""
    pilot = None if isinstance(shape, FixedRidge) else problem.data.pilot(control.seed)
    if pilot is None:
        return None
    strength = shape.strength * np.sqrt(problem.data.n_tasks / pilot.n_tasks)
    rough = replace(control, tol=max(control.tol, PILOT_TOL), max_iter=min(control.max_iter, 30))
    return eliminate(replace(problem, data=pilot), replace(shape, strength=strength), rough)


def _first_point(problem: Problem, shape: Shape, start: Solution | None) -> _Point:
    if start is None or not isinstance(start.state, tuple):
        return _evaluate(problem, shape, problem.no_shared(), None)
    old, shared = start.state
    if type(old) is type(shape):
        # A norm of V grows as the root of the number of tasks, and is the square of `size`.
        growth = problem.data.n_tasks / start.problem.data.n_tasks
        shape = replace(shape, size=old.size * growth**0.25)
    return _evaluate(problem, shape, shared * problem.shared_mask, None)


class _Curvatures:
    """Keeps the last curvature for as long as it will do."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.last: tuple[Curvature, int, float, Array] | None = None

    def at(self, point: _Point, effort: int) -> Curvature:
        """The more steps have been spent, the more exact a curvature is worth computing."""
        data = self.problem.data
        full = data.n_features <= (FULL_CURVATURE_FEATURES if effort < 60 else DENSE_EIGEN_LIMIT)
        # With a fixed ridge the exact curvature gives Newton's method, which needs very few steps.
        exact = effort >= 30 or isinstance(point.shape, FixedRidge)
        stride = (
            1
            if exact
            else sampling_stride(data, data.n_features if full else len(point.shape.prior.basis))
        )
        if self.last is not None:
            curvature, old_stride, value, x = self.last
            near = full and effort < 30 and abs(value - point.value) <= STALE * value
            if (curvature.full, old_stride) == (full, stride) and (near or x is point.x):
                return curvature
        curvature = Curvature(self.problem, point.shape.prior, point.fits, full, stride)
        self.last = curvature, stride, point.value, point.x
        return curvature


def _revise(
    problem: Problem,
    point: _Point,
    gradients: Gradients,
    curvature: Callable[[], Curvature],
    grow: bool,
) -> _Point | None:
    for shape in point.shape.revisions(gradients, curvature, grow):
        revised = _evaluate(problem, shape, point.shared, point.fits)
        if revised.value <= point.value * (1 + 1e-13):
            return revised
    return None


def _descend(descent: Lbfgs[_Point], share: float, most: int) -> int:
    """Step until the decrement is down to `share` of what it was; return the number of steps."""
    goal = share * descent.decrement()
    for steps in range(most):
        if not descent.step():
            return steps
        if descent.decrement() <= goal:
            return steps + 1
    return most


def _preconditioner(
    point: _Point, curvature: Curvature, gradients: Gradients
) -> Callable[[Array], Array]:
    for_shared = curvature.shared_solver()
    for_shape = point.shape.preconditioner(curvature, point.sums, gradients)

    shapes = point.shared.shape, point.shape.size.shape

    def solve(gradient: Array) -> Array:
        shared, size = _unpack(gradient, *shapes)
        return np.append(for_shared(shared), for_shape(size))

    return solve


def _unpack(x: Array, shared: tuple[int, ...], size: tuple[int, ...]) -> tuple[Array, Array]:
    cut = shared[0] * shared[1]
    return x[:cut].reshape(shared), x[cut:].reshape(size)


def _evaluate_at(problem: Problem, x: Array, nearby: _Point) -> _Point:
    shared, size = _unpack(x, nearby.shared.shape, nearby.shape.size.shape)
    return _evaluate(problem, replace(nearby.shape, size=size), shared, nearby.fits)


def _evaluate(problem: Problem, shape: Shape, shared: Array, previous: PerBlock | None) -> _Point:
    fits, (value, pull, sums) = problem.data.map_and_total(
        _evaluate_block, problem.loss, shape, problem.intercept_precision, shared, previous
    )
    value += problem.shared_penalty(shared) + shape.cost()
    pull = (pull + problem.shared_ridge * shared) * problem.shared_mask
    x, gradient = np.append(shared, shape.size), np.append(pull, shape.gradient(sums))
    return _Point(shape, shared, fits, sums, x, value, gradient)


def _evaluate_block(
    block: Block,
    loss: ConvexLoss,
    shape: Shape,
    precision: float,
    shared: Array,
    previous: BlockFit | None,
) -> tuple[BlockFit, tuple[Any, ...]]:
    fit = fit_block(block, loss, shape.prior, precision, shared, previous)
    gradients = block.design.collapse(block.weight * fit.slopes)
    pull = gradients.back_project(np.ones((gradients.n_rows, 1)))[0]
    return fit, (
        fit.value,
        in_group(block, len(shared), pull),
        shape.summarise(gradients, fit.codes),
    )


def _slopes(block: Block, fit: BlockFit) -> Array:
    return fit.slopes
