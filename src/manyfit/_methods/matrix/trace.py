"""Trace-norm completion: L-BFGS on the columns' factor, whose rank is adjusted between runs."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._methods.matrix.factors import Factors, product_svd
from manyfit._methods.matrix.problem import Dual, Point, Problem
from manyfit._methods.matrix.spectrum import Davidson, operator_norm
from manyfit._methods.numerics.lbfgs import Lbfgs
from manyfit._progress import Report, silent
from manyfit._typing import Array

ROUGH = 3e-3  # a gap at which predictions have settled: the objective's error is about its square
STRIDE = 4.0  # the most by which the strength falls at once; more would inflate the rank
SLACK_ITERATIONS = 40  # the most that are spent on a strength on the way to a much smaller one
FIRST_RANK = 12
GUARDS = 4  # singular vectors tracked beyond those that are needed


@dataclass(frozen=True)
class Solution:
    factors: Factors
    strength: float
    trace_norm: float
    objective: float
    gap: float


class Solver:
    """Solves one problem at one strength after another, each from where the last one ended."""

    def __init__(
        self, problem: Problem, max_iter: int, max_rank: int | None, seed: int,
        start: Factors | None = None, report: Report = silent,
    ) -> None:  # fmt: skip
        self.problem, self.max_iter, self.report = problem, max_iter, report
        self.max_rank: float = max_rank or np.inf
        self.random = np.random.default_rng(seed)
        self.factors = start or problem.empty
        self.spare = np.empty((problem.observed.shape[1], 0))  # the next directions to enter
        self.strength = np.inf  # of the last solution
        self.n_iter = 0

    def largest_strength(self) -> float:
        """About the strength from which W is 0; only for a solver that has not moved yet."""
        self._move(self.factors, 1.0)
        self._look(FIRST_RANK, steps=2)
        self.strength = float(self.spare_values.max(initial=0.0))
        return self.strength

    def entry_strength(self, count: int) -> float:
        """About the strength at which `count` more directions, or all there are, have entered."""
        self._look(count, steps=2)
        return float(self.spare_values[-1]) if len(self.spare_values) else 0.0

    def is_capped(self) -> bool:
        """Whether `max_rank` keeps a direction out."""
        is_wanted = bool((self.spare_values > self.strength).any())
        return self.factors.rank >= self.max_rank and is_wanted

    def penalised(self, strength: float, tol: float, certify: bool = True) -> Solution:
        """Without `certify`, the gap rests on a quick estimate of an operator norm, from below."""
        if self.strength == np.inf and not self.factors.rank:
            self.largest_strength()
        while strength * STRIDE**2 < self.strength < np.inf and self.n_iter < self.max_iter:
            self._solve(self.strength / STRIDE, 10 * ROUGH, certify=False, budget=SLACK_ITERATIONS)
        return self._solve(strength, tol, certify)

    def constrained(self, radius: float, tol: float) -> Solution:
        """Search for the strength at which the penalised solution has this trace norm."""
        top = self.largest_strength() or 1.0
        secant, accuracy, is_slack = _Secant(top, -radius), ROUGH, True
        while True:
            budget = SLACK_ITERATIONS if is_slack else np.inf
            solution = self._solve(secant.strength, accuracy, certify=False, budget=budget)
            self.n_iter += 1
            miss = (solution.trace_norm / radius - 1) ** 2
            ended = self.n_iter >= self.max_iter or secant.strength < 1e-13 * top
            ended |= self.is_capped() and max(miss, accuracy) <= tol
            gap = self._within(radius, solution, self.norm).gap
            if ended or gap <= tol:
                best = self._within(radius, solution, self._certified_norm(tol))
                if ended or best.gap <= tol:
                    return best
            secant.step(solution.trace_norm - radius)
            is_slack = secant.strength <= solution.strength / STRIDE
            if not is_slack:
                accuracy = max(min(accuracy / 2, gap / 20), tol / 1000)

    def _solve(
        self, strength: float, tol: float, certify: bool, budget: float = np.inf
    ) -> Solution:
        self.strength, limit = strength, min(self.max_iter, self.n_iter + budget)
        self._move(self.factors, strength)
        gap, stalls = np.inf, 0
        while True:
            self._look(GUARDS, steps=1)
            if (self.spare_values > strength).sum() == GUARDS and not self.is_capped():
                self._look(max(FIRST_RANK, self.factors.rank), steps=1)
            last, gap = gap, self._gap(self.norm)
            stalls = stalls + 1 if gap > 0.98 * last else 0
            ended = self.n_iter >= limit or stalls > 20
            ended |= self.is_capped() and self._gap(self.inner_norm) <= tol
            if certify and (gap <= tol or ended):
                gap = self._gap(self._certified_norm(tol))
            if gap <= tol or ended:
                return Solution(self.factors, strength, self.values.sum(), self._objective(), gap)
            done = np.log(min(gap, 1.0)) / np.log(min(tol, 0.5))
            self.report(f"Rank {self.factors.rank}, gap {gap:.0e}", done)
            self._descend(self._revised_columns(), gap, tol)

    def _move(self, factors: Factors, strength: float) -> None:
        self._settle(
            self.problem.evaluate(self.problem.pack(factors.columns, factors.offsets), strength)
        )

    def _settle(self, point: Point) -> None:
        """Take the point as the current one, with its factors balanced."""
        row_weights, column_weights = self.problem.weights
        factors = point.factors
        left, values, right = product_svd(
            row_weights * factors.rows, column_weights * factors.columns
        )
        self.left, self.values, self.right = left, values, right
        rows, columns = left * np.sqrt(values), right * np.sqrt(values)
        self.factors = Factors(factors.offsets, rows / row_weights, columns / column_weights)
        self.residual = point.residual
        self.dual: Dual = self.problem.dual(point.residual)
        image = self.dual.matrix @ right
        self.slopes = np.einsum("ik,ik->k", left, image)
        self.inner_norm = float(np.sqrt(np.linalg.eigvalsh(image.T @ image).max(initial=0.0)))

    def _look(self, count: int, steps: int) -> None:
        """Estimate the residuals' top singular vectors outside the fit's own."""
        known = self.spare[:, :count]
        fresh = self.random.standard_normal((len(known), count - known.shape[1]))
        search = Davidson(self.dual.matrix, np.hstack([known, fresh]), self.right)
        for _ in range(steps + 2 * bool(fresh.size)):
            search.improve()
        self.spare, self.spare_values = search.vectors, np.sqrt(search.squares)
        self.norm = max(self.inner_norm, self.spare_values.max(initial=0.0))

    def _certified_norm(self, tol: float) -> float:
        self._look(GUARDS, steps=4)
        start = np.hstack([self.right, self.spare])
        return operator_norm(self.dual.matrix, start, tol / 4)

    def _objective(self) -> float:
        loss = self.problem.loss(self.residual, self.factors.offsets)
        return loss + self.strength * float(self.values.sum())

    def _gap(self, norm: float) -> float:
        return self.problem.relative(self._objective(), self.dual.penalised(norm, self.strength))

    def _within(self, radius: float, solution: Solution, norm: float) -> Solution:
        """The current point scaled onto the ball, or left inside it if that is better."""
        problem, factors, size = self.problem, solution.factors, solution.trace_norm
        observed = problem.observed
        low_rank = observed.y - self.residual - factors.offsets.predict(observed.entries().cells)
        scales = [1.0] * int(size <= radius) + ([radius / size] if size else [])
        objective, scale = min(
            (problem.loss(self.residual + (1 - scale) * low_rank, factors.offsets), scale)
            for scale in scales
        )
        gap = problem.relative(objective, self.dual.constrained(norm, radius))
        factors = replace(factors, rows=scale * factors.rows)
        return Solution(factors, solution.strength, scale * size, objective, gap)

    def _revised_columns(self) -> Array:
        """Drop each direction that is best at 0, and add those that are not, at their best size."""
        excess = self.slopes - self.strength
        kept = self.values * self._curvatures(self.left, self.right) + excess > 0
        kept &= self.values > 1e-14 * self.values.max(initial=0.0)
        count = int(min((self.spare_values > self.strength).sum(), self.max_rank - kept.sum()))
        right, slopes = self.spare[:, :count], self.spare_values[:count]
        left = self.dual.matrix @ right / slopes
        new = right * np.sqrt((slopes - self.strength) / self._curvatures(left, right))
        self.spare = self.spare[:, count:]
        return np.hstack([self.factors.columns[:, kept], new / self.problem.weights[1]])

    def _curvatures(self, left: Array, right: Array) -> Array:
        """The loss's second derivative along each pair of singular vectors."""
        row_weights, column_weights = self.problem.weights
        spread = self.problem.observed.counts @ (right / column_weights) ** 2
        return np.einsum("ik,ik->k", (left / row_weights) ** 2, spread)

    def _descend(self, columns: Array, gap: float, tol: float) -> None:
        """Run L-BFGS until the gradient has fallen enough for the rank to need another look."""
        problem, strength = self.problem, self.strength
        point = problem.evaluate(problem.pack(columns, self.factors.offsets), strength)
        precondition = problem.preconditioner(point, strength)
        search = Lbfgs(lambda x, _: problem.evaluate(x, strength), point, precondition, memory=10)
        target = search.decrement() * np.clip(0.5 * tol / gap, 0.1, 0.5) ** 2
        for _ in range(15):
            self.n_iter += 1
            if not search.step() or search.decrement() <= target or self.n_iter >= self.max_iter:
                break
        self._settle(search.point)


class _Secant:
    """Seeks the strength at which a falling function is 0.

    It keeps no bracket: the values come from rough solutions, and an early one may be wrong.
    """

    def __init__(self, strength: float, value: float) -> None:
        self.last = strength, value
        self.strength = strength / 2

    def step(self, value: float) -> None:
        """Move on from `strength`, at which the function has this value."""
        before, old_value = self.last
        move = self.strength - before
        change = np.sign(value) * 2 * abs(move)
        if move * (value - old_value) < 0:
            change = -value * move / (value - old_value)
        change = np.copysign(max(abs(change), 1e-12 * self.strength), change)
        self.last = self.strength, value
        low, high = self.strength / STRIDE, self.strength * STRIDE
        self.strength = float(np.clip(self.strength + change, low, high))
