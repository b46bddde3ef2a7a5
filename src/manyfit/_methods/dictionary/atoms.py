"""The atom step: L-BFGS on the atoms and the shared model, with every code solved for.

Plain alternation crawls when tasks have few rows, since the codes absorb most of each move of the
atoms. Here the objective is a function of the atoms alone, and its gradient is the one at the best
codes. Atoms stay feasible because the variables are divided by their length before use.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from manyfit._methods.dictionary.code_sets import BlockBall
from manyfit._methods.dictionary.codes import CodeFit, Coder, fit_codes
from manyfit._methods.numerics.lbfgs import Lbfgs
from manyfit._methods.rows.kernels import per_row, task_sums
from manyfit._methods.rows.problem import Problem
from manyfit._methods.rows.tasks import Block, PerBlock, TaskData, in_group
from manyfit._typing import Array

FULL_COVARIANCE_FEATURES = 512
STEPS_PER_ROUND = 10  # between two looks at the preconditioner and at which atoms are pinned


@dataclass(frozen=True)
class Point:
    """Atoms and a shared model, with the best codes for them."""

    atoms: Array
    shared: Array
    fits: PerBlock
    objective: float
    value: float  # the objective with the loss's kink, if it has one, rounded off
    atom_gradient: Array
    shared_gradient: Array
    usage: Array  # each atom's squared codes, summed with the tasks' weights


def evaluate(
    problem: Problem, coder: Coder, atoms: Array, shared: Array, previous: PerBlock | None = None
) -> Point:
    fits, (objective, value, atom_gradient, pull, usage) = problem.data.map_and_total(
        _evaluate_block, coder, atoms, shared, previous
    )
    penalty = problem.shared_penalty(shared)
    pull = (pull + problem.shared_ridge * shared) * problem.shared_mask
    return Point(
        atoms, shared, fits, objective + penalty, value + penalty, atom_gradient, pull, usage
    )


def _evaluate_block(
    block: Block, coder: Coder, atoms: Array, shared: Array, previous: CodeFit | None
) -> tuple[CodeFit, tuple[float, float, Array, Array, Array]]:
    fit = fit_codes(block, coder, atoms, shared, previous)
    codes = per_row(np.column_stack([fit.codes, np.ones(len(fit.codes))]), block.starts)
    pulls = block.design.back_project(codes * (block.weight * fit.slopes)[:, None])
    usage = task_sums(block.weight * block.design.ones**2, block.starts) @ fit.codes**2
    shared_pull = in_group(block, len(shared), pulls[-1])
    return fit, (fit.objective, fit.task_values.sum(), pulls[:-1, :-1], shared_pull, usage)


@dataclass(frozen=True)
class Covariance:
    """The features' second moments, as eigenvalues and, unless there are too many, eigenvectors."""

    values: Array
    vectors: Array | None

    @classmethod
    def of(cls, data: TaskData) -> "Covariance":
        values, vectors = data.mean_squares, None
        if data.n_features <= FULL_COVARIANCE_FEATURES:
            values, vectors = np.linalg.eigh(data.total(_gram))
        return cls(np.maximum(values, 1e-10 * (values.max(initial=0.0) or 1.0)), vectors)

    def solve(self, rows: Array, scale: Array | float, ridge: Array | float) -> Array:
        """Each row times the inverse of scale * covariance + ridge."""
        if self.vectors is None:
            return rows / (scale * self.values + ridge)
        return (rows @ self.vectors / (scale * self.values + ridge)) @ self.vectors.T


def _gram(block: Block) -> Array:
    return block.design.gram(block.weight)[:-1, :-1]


@dataclass(frozen=True)
class _Iterate:
    """A point as L-BFGS sees it."""

    point: Point
    on_sphere: Array
    x: Array
    value: float
    gradient: Array


def descend(
    problem: Problem, coder: Coder, covariance: Covariance, point: Point
) -> Iterator[Point]:
    """Ever better points, for as long as there are any."""
    descent: Lbfgs[_Iterate] | None = None
    pinned = _pinned(coder, point)
    while True:
        if descent is None:
            first = _iterate(point, pinned, point.atoms)
            descent = Lbfgs(partial(_iterate_at, problem, coder, pinned), first, np.copy)
        descent.precondition = _preconditioner(problem, covariance, descent.point)
        moved = True
        for _ in range(STEPS_PER_ROUND):
            moved = descent.decrement() > 1e-14 * point.value and descent.step()
            if not moved:
                break
            point = descent.point.point
            yield point
            if (descent.point.on_sphere != _pinned(coder, point)).any():
                break
        before, pinned = descent.point.on_sphere, _pinned(coder, point)
        if (before != pinned).any():
            descent = None
        elif not moved:
            return


def _pinned(coder: Coder, point: Point) -> Array:
    """Atoms to hold at length 1. In a ball, a longer atom with a smaller code is never worse."""
    if isinstance(coder.code_set, BlockBall):
        return np.ones(len(point.atoms), bool)
    outward = (point.atom_gradient * point.atoms).sum(axis=1) < 0
    return outward & (np.linalg.norm(point.atoms, axis=1) > 1 - 1e-9)


def _lengths(raw: Array, pinned: Array) -> tuple[Array, Array]:
    """What to divide each row by, and which rows that puts on the sphere."""
    norms = np.linalg.norm(raw, axis=1)
    on_sphere = pinned | (norms > 1 + 1e-9)
    return np.where(on_sphere, norms, np.maximum(norms, 1.0))[:, None], on_sphere


def _iterate_at(
    problem: Problem, coder: Coder, pinned: Array, x: Array, nearby: _Iterate
) -> _Iterate:
    shared, raw = _unpack(x, nearby.point)
    point = evaluate(problem, coder, raw / _lengths(raw, pinned)[0], shared, nearby.point.fits)
    return _iterate(point, pinned, raw)


def _iterate(point: Point, pinned: Array, raw: Array) -> _Iterate:
    lengths, on_sphere = _lengths(raw, pinned)
    radial = on_sphere * (point.atom_gradient * point.atoms).sum(axis=1)
    gradient = (point.atom_gradient - radial[:, None] * point.atoms) / lengths
    x = np.append(point.shared, raw)
    return _Iterate(point, on_sphere, x, point.value, np.append(point.shared_gradient, gradient))


def _unpack(x: Array, like: Point) -> tuple[Array, Array]:
    cut = like.shared.size
    return x[:cut].reshape(like.shared.shape), x[cut:].reshape(like.atoms.shape)


def _preconditioner(
    problem: Problem, covariance: Covariance, iterate: _Iterate
) -> Callable[[Array], Array]:
    """Each atom's and shared model's own Newton step, as if the codes stood still."""
    point, curvature, groups = iterate.point, problem.loss_curvature, problem.data.n_groups
    usage = np.maximum(point.usage, 1e-2 * point.usage.mean()) if point.usage.any() else 1.0
    pressure = np.maximum(-(point.atom_gradient * point.atoms).sum(axis=1), 0.0) * iterate.on_sphere
    solve = partial(
        covariance.solve, scale=curvature * np.reshape(usage, (-1, 1)), ridge=pressure[:, None]
    )
    normals = solve(point.atoms)
    reach = np.where(iterate.on_sphere, (normals * point.atoms).sum(axis=1), np.inf)
    # The tasks' own intercepts can make up for a move of b0, at the price of their ridge.
    b0_reach = groups / curvature + groups / (problem.intercept_alpha or np.inf)

    def precondition(gradient: Array) -> Array:
        shared, atoms = _unpack(gradient, point)
        w0 = covariance.solve(shared[:, :-1], curvature / groups, problem.shared_ridge[:-1])
        shared = np.column_stack([w0, b0_reach * shared[:, -1]]) * problem.shared_mask
        along = (normals * atoms).sum(axis=1) / reach
        return np.append(shared, solve(atoms) - along[:, None] * normals)

    return precondition
