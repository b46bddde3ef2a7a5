"""Ridge penalties on many features, solved in the space of the rows.

The optimal weights are a combination of the rows, so one number a row, called its dual, stands for
all of them. With K the rows' products under the priors of w0 and V, the weights add K u to the
predictions and cost u'K u / 2. Newton's steps are found by conjugate gradients in the weights' own
inner product, which needs only products with K. So nothing grows with tasks times features.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from manyfit._methods.convex.duality import lower_bound
from manyfit._methods.convex.penalties.ridge import Ridge
from manyfit._methods.convex.per_task import BlockFit, block_weights
from manyfit._methods.numerics.newton import newton
from manyfit._methods.rows.design import Design
from manyfit._methods.rows.kernels import per_row
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._methods.rows.tasks import (
    MANY_FEATURES,
    SPARSE_SHARE,
    PerBlock,
    TaskData,
    join_blocks,
    join_designs,
)
from manyfit._model.per_task.task_linear import Prior
from manyfit._typing import Floats

MOST_STEPS = 1000  # of conjugate gradients in all; a problem that needs more suits elimination
FORCING = 0.01  # the share of its squared gradient that a Newton step may leave
FORMED_ROWS = 2048  # the most whose products are kept


class _Point(NamedTuple):
    duals: Floats
    explained: Floats  # K times the duals
    intercepts: Floats  # the b_t, then b0

    def moved(self, change: "_Point", length: Floats) -> "_Point":
        return _Point(*(own + length * more for own, more in zip(self, change, strict=True)))


@dataclass(frozen=True)
class _Products:
    """Of the rows. They depend on no weight, strength or class, so a path computes them once."""

    parts: list[Design]
    design: Design

    @classmethod
    def of(cls, data: TaskData, earlier: "_Products | None") -> "_Products":
        parts = [block.design for block in data.blocks if block.group == 0]
        return earlier if earlier and earlier.parts == parts else cls(parts, join_designs(parts))

    @cached_property
    def _formed(self) -> tuple[Floats, Floats] | None:
        """Those of all rows, and those inside tasks, if they are fewer than the rows' cells."""
        design, n_rows = self.design, self.design.n_rows
        if n_rows > FORMED_ROWS or n_rows**2 > design.n_stored:
            return None
        grams = design.stack([design]).task_grams(np.ones(design.width - 1))
        task = per_row(np.arange(design.n_tasks), design.starts)
        return grams, grams * (task == task[:, None])

    @cached_property
    def _inside_tasks(self) -> Callable[[Floats], Floats]:
        return self.design.task_kernel(np.ones(self.design.width - 1))

    def kernel(self, shared: float, own: float) -> Callable[[Floats], Floats]:
        """The product with K, for these prior variances of w0 and of V."""
        if self._formed is not None:
            return (shared * self._formed[0] + own * self._formed[1]).dot

        def multiply(duals: Floats) -> Floats:
            coef = self.design.back_project(duals[:, None])
            coef[0, -1] = 0.0
            out = shared * self.design.project(coef)[:, 0]
            return out + own * self._inside_tasks(duals) if own else out

        return multiply


@dataclass(frozen=True)
class _Duals:
    products: _Products
    points: list[_Point]  # one for each group


def suits_row_space(problem: Problem) -> bool:
    """Whether the features are many, and sparse or nearly as many as the rows."""
    data = problem.data
    is_tied = problem.fit_shared and problem.shared_alpha  # tasks alone are solved directly
    if data.n_features <= MANY_FEATURES or not is_tied or not data.is_local:
        return False
    return (
        data.n_stored < SPARSE_SHARE * data.n_rows * data.n_features
        or data.n_rows <= 2 * data.n_features * data.n_groups
    )


def solve_by_rows(
    problem: Problem, strength: float, control: Control, start: Solution | None
) -> Solution:
    """With the penalty strength/2 |V|^2, for a loss that has a Newton solve."""
    data = problem.data
    earlier = start.state[0] if start is not None and isinstance(start.state, tuple) else None
    earlier = earlier if isinstance(earlier, _Duals) else None
    products = _Products.of(data, earlier.products if earlier else None)
    nearby = earlier.points if earlier and products is earlier.products else [None] * data.n_groups
    groups = [_Group(problem, strength, products, *own) for own in enumerate(nearby)]
    prior, bound = Prior.ridge(data.n_features, strength), 0.0
    for share in 0.1 ** np.arange(1, 4):
        for group in groups:
            group.descend(share * control.tol, min(control.max_iter, MOST_STEPS))
        value = sum(group.objective(group.point) for group in groups)
        fits = _fits(data, groups)
        lower, [gradients] = lower_bound(
            problem, [Ridge(strength)], PerBlock(f.slopes for f in fits)
        )
        gap = problem.relative_gap(value, bound := max(bound, lower))
        if gap <= control.tol:
            break
    shared = np.array([group.shared() for group in groups])
    state = _Duals(products, [group.point for group in groups]), shared
    return Solution(
        problem, data.map(block_weights, fits, prior, shared), prior, value, gap,
        max(group.n_iter for group in groups) or 1, gap <= control.tol, gradients, state,
    )  # fmt: skip


class _Group:
    """The tasks of one class, which share nothing with those of another."""

    def __init__(
        self, problem: Problem, strength: float, products: _Products, number: int,
        old: _Point | None,
    ) -> None:  # fmt: skip
        self.problem, self.products, self.n_iter = problem, products, 0
        blocks = [block for block in problem.data.blocks if block.group == number]
        self.block = join_blocks(blocks, products.design)
        self.task = per_row(np.arange(len(self.block.task_scale)), self.block.starts)
        self.variance = 1 / problem.shared_ridge[0]
        self.multiply = self.products.kernel(self.variance, 1 / strength)
        rows = np.zeros(len(self.task))
        self.point = _Point(rows, rows, np.zeros(len(self.block.task_scale) + 1))
        if old is not None:
            duals = old.duals * (self.block.weight > 0)
            is_fitted = [problem.intercept_precision < np.inf] * (len(self.point.intercepts) - 1)
            intercepts = old.intercepts * [*is_fitted, problem.shared_mask[-1]]
            explained = self.multiply(duals)
            # Under other strengths the same duals predict on another scale.
            scale = (explained @ old.explained) / (explained @ explained or 1.0)
            near = _Point(scale * duals, scale * explained, intercepts)
            with np.errstate(over="ignore"):
                self.point = min(self.point, near, key=self.objective)

    def fitted(self, point: _Point) -> Floats:
        intercepts = point.intercepts[self.task] + point.intercepts[-1]
        return self.block.shifted(point.explained + intercepts)

    def objective(self, point: _Point) -> float:
        loss = self.block.weight @ self.problem.loss.value(self.block.y, self.fitted(point))
        cost = point.duals @ point.explained / 2
        return float(loss + cost) + self.problem.intercept_penalty(point.intercepts[:-1])

    def shared(self) -> Floats:
        coef = self.variance * self.products.design.back_project(self.point.duals[:, None])[0]
        return np.append(coef[:-1], self.point.intercepts[-1])

    def descend(self, tol: float, most: int) -> None:
        """Until the squared gradient, which bounds twice the gap, is `tol` of the objective."""
        self.point, _ = newton(
            self.objective, lambda point: self._step(point, tol * self.objective(point), most),
            self.point, tol=0.0, move=_Point.moved,
        )  # fmt: skip

    def _step(self, point: _Point, enough: float, most: int) -> tuple[_Point, float]:
        """Newton's step and its decrement, which is 0 if it is the last that is needed."""
        block, loss, fitted = self.block, self.problem.loss, self.fitted(point)
        pull = -block.weight * loss.gradient(block.y, fitted)
        weight = block.weight * np.maximum(loss.curvature(block.y, fitted), 1e-10)
        settle = self._intercept_solver(weight)
        shift, rest = settle(pull, point.intercepts[:-1])
        direction = residual = rest - point.duals
        image = product = self.multiply(residual)
        size = first = float(residual @ product)
        goal = enough if loss.is_quadratic else max(enough, FORCING * first)
        duals, explained = np.zeros((2, len(pull)))
        while size > goal and self.n_iter < most:
            curved = direction + settle(weight * image, None)[1]
            length = size / (curved @ image)
            duals += length * direction
            explained += length * image
            residual = residual - length * curved
            product = self.multiply(residual)
            last, size = size, float(residual @ product)
            direction, image = residual + size / last * direction, product + size / last * image
            self.n_iter += 1
        shift = settle(pull - weight * explained, point.intercepts[:-1])[0]
        moves = explained + shift[self.task] + shift[-1]
        decrement = weight @ moves**2 + duals @ explained
        decrement += 2 * self.problem.intercept_penalty(shift[:-1])
        return _Point(duals, explained, shift), float(decrement * (decrement > enough))

    def _intercept_solver(
        self, weight: Floats
    ) -> Callable[[Floats, Floats | None], tuple[Floats, Floats]]:
        """From weighted residuals, and any b_t so far, to the intercepts' step and its rest."""
        precision, task = self.problem.intercept_precision, self.task
        mass = np.bincount(task, weight, len(self.block.task_scale))
        gain = 1 / np.where(mass + precision > 0, mass + precision, np.inf)
        left = float(mass @ (1 - gain * mass)) if self.problem.shared_mask[-1] else 0.0

        def settle(residual: Floats, present: Floats | None) -> tuple[Floats, Floats]:
            sums = np.bincount(task, residual, len(mass))
            own = gain * (
                sums if present is None or precision == np.inf else sums - precision * present
            )
            common = (sums.sum() - mass @ own) / left if left > 0 else 0.0
            own -= gain * mass * common
            return np.append(own, common), residual - weight * (own[task] + common)

        return settle


def _fits(data: TaskData, groups: list[_Group]) -> PerBlock:
    fitted = np.concatenate([group.fitted(group.point) for group in groups])
    duals = np.concatenate([group.point.duals for group in groups])
    intercepts = np.concatenate([group.point.intercepts[:-1] for group in groups])
    slopes = groups[0].problem.loss.gradient(data.joined("y"), fitted)
    columns = data.split_tasks(intercepts), *map(data.split_rows, (fitted, slopes, duals))
    return PerBlock(
        BlockFit(np.empty((len(own), 0)), own, fitted, slopes, np.nan, duals)
        for own, fitted, slopes, duals in zip(*columns, strict=True)
    )
