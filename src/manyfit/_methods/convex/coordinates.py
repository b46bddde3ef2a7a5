"""Block coordinate descent for joint sparsity, when the tasks are the columns of one wide y.

With one X for all tasks, a feature's weights in every task have a closed form. Only a working set
of features is swept, a panel at a time, so that nearly all the arithmetic is in matrix products.
"""

from dataclasses import dataclass

import numpy as np

from manyfit._methods.numerics.compiled import jit
from manyfit._methods.rows.problem import Control, Prior, Problem, Solution, split_weights
from manyfit._methods.rows.shared_design import Grid
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Array

PANEL = 16  # features
SWEEPS = 5  # between extrapolations
FIRST_FEATURES = 32
LEAST_FILLED = 0.4  # holes shorten the steps, so with many of them elimination is faster


@dataclass(frozen=True)
class _State:
    coef: Array  # (n_features, n_tasks)


def suitable_grid(problem: Problem) -> Grid | None:
    """The problem's tables, if `descend_by_features` is the solver for it."""
    if not problem.loss.is_quadratic or problem.fit_shared:
        return None
    grid = Grid.of(problem.data) if problem.fit_shared_intercept else None
    if grid is None or grid.weight.mean() < LEAST_FILLED * grid.weight.max(axis=1).mean():
        return None
    return grid


def descend_by_features(
    problem: Problem, grid: Grid, strength: float, control: Control, start: Solution | None
) -> Solution:
    """Minimise with the penalty `strength` times the sum of the features' norms across tasks."""
    rows = _Rows(problem, grid, strength)
    n_features, n_tasks = problem.data.n_features, problem.data.n_tasks
    coef = np.zeros((n_features, n_tasks))
    if start is not None and isinstance(start.state, _State):
        coef = start.state.coef.copy() if start.state.coef.shape == coef.shape else coef
    chosen = np.flatnonzero(coef.any(axis=1))
    features, n_iter, bound, before = grid.design.columns(chosen), 0, 0.0, np.inf
    while True:
        residual, intercepts = rows.centred(grid.y - features @ coef[chosen])
        pulls = _norms(grid.design.back_project(grid.weight * residual)[:, :-1].T)
        value, lower = rows.bounds(residual, intercepts, _norms(coef[chosen]).sum(), pulls)
        bound = max(bound, lower)
        gap = problem.relative_gap(value, bound)
        if gap <= control.tol or n_iter >= control.max_iter or value - lower == before:
            break
        chosen, complete = _working_set(pulls, chosen[coef[chosen].any(axis=1)], strength)
        features, before = grid.design.columns(chosen), value - lower
        # Precision is wasted on a set that is still missing features.
        share = max(0.7 * control.tol / gap, 1e-3 if complete else 0.1)
        sweeps = _Sweeps(rows, features, coef[chosen], intercepts)
        n_iter += sweeps.run(share * (value - bound), control.max_iter - n_iter)
        coef[chosen] = sweeps.coef[: len(chosen)]
    shared = problem.no_shared()
    shared[0, -1] = intercepts.mean() if problem.shared_mask[-1] else 0.0
    weights = Weights(shared, coef.T, None, intercepts - shared[0, -1])
    prior = Prior.diagonal(np.sqrt(_norms(coef) / strength))
    parts, converged = split_weights(problem.data, weights), gap <= control.tol
    return Solution(
        problem, parts, prior, value, gap, max(n_iter, 1), converged, state=_State(coef)
    )


def _norms(rows: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _working_set(pulls: Array, active: Array, strength: float) -> tuple[Array, bool]:
    """The features in use and the hardest-pulled others; and whether those are all that pull."""
    pulls = pulls.copy()
    pulls[active] = np.inf
    size = max(FIRST_FEATURES, 2 * len(active))
    near = np.flatnonzero(pulls > 0.9 * strength)
    chosen = near[np.argsort(-pulls[near], kind="stable")[:size]]
    return np.sort(chosen), bool((pulls > strength).sum() <= size)


class _Rows:
    """The objective and its dual, from residuals."""

    def __init__(self, problem: Problem, grid: Grid, strength: float) -> None:
        self.grid, self.strength, self.fit_intercept = grid, strength, problem.fit_intercept
        self.precision = problem.intercept_precision
        self.mass, self.top = grid.weight.sum(axis=0), grid.weight.max(axis=1)
        self.is_full = bool((grid.weight == self.top[:, None]).all())

    def centred(self, residual: Array) -> tuple[Array, Array]:
        """The residuals after the best intercepts b0 + b_t, and those."""
        if not self.fit_intercept:
            return residual, np.zeros(len(self.mass))
        sums = np.einsum("ij,ij->j", self.grid.weight, residual)
        total = self.mass + self.precision
        own = 1 / np.where(total > 0, total, np.inf)
        left = 1 - self.mass * own
        mean = left @ sums / (left @ self.mass) if self.precision > 0 and left @ self.mass else 0.0
        intercepts = mean + own * (sums - self.mass * mean)
        return residual - intercepts, intercepts

    def intercept_cost(self, intercepts: Array) -> float:
        if not 0 < self.precision < np.inf:
            return 0.0
        return self.precision / 2 * float(((intercepts - intercepts.mean()) ** 2).sum())

    def bounds(
        self, residual: Array, intercepts: Array, norm: float, pulls: Array
    ) -> tuple[float, float]:
        """The objective and a lower bound. The intercepts must be the best ones."""
        weighted = self.grid.weight * residual
        squares = float(np.vdot(weighted, residual)) / 2 + self.intercept_cost(intercepts)
        scale = self.strength / max(pulls.max(initial=0.0), self.strength)
        lower = scale * float(np.vdot(weighted, self.grid.y)) - scale**2 * squares
        return squares + self.strength * norm, lower


class _Sweeps:
    """Descent on a working set. The intercepts are one more feature, the last, with a ridge.

    A full table with more rows than features works from the Gram matrix. Any other keeps the
    residuals, and a row's largest weight bounds the curvature of all its cells.
    """

    def __init__(self, rows: _Rows, features: Array, coef: Array, intercepts: Array) -> None:
        self.rows, self.n_penalised = rows, len(coef)
        if rows.fit_intercept:
            if rows.precision == 0:  # then centring changes nothing but the speed
                center = rows.top @ features / rows.top.sum()
                features, intercepts = features - center, intercepts + center @ coef
            features = np.column_stack([features, np.ones(len(features))])
            coef = np.vstack([coef, intercepts])
        root = np.sqrt(rows.top)
        self.columns, self.coef = np.ascontiguousarray(features.T * root), coef
        self.target = rows.grid.y * root[:, None]
        self.mask = np.empty((0, 0))
        if not rows.is_full:
            self.mask = rows.grid.weight / np.where(root > 0, rows.top, 1.0)[:, None]
        self.by_gram = rows.is_full and len(coef) <= 1.5 * len(root)
        if self.by_gram:
            self.energy = float(np.vdot(self.target, self.target))
            self.columns, self.target = self.columns @ self.columns.T, self.columns @ self.target
        self.panels = _panel_grams(self.columns, self.by_gram)

    def run(self, goal: float, most: int) -> int:
        """Sweep until the gap on this set is about `goal`; return the number of rounds."""
        history = np.empty((SWEEPS + 1, *self.coef.shape))
        value, state = self._evaluate(self.coef)
        for rounds in range(1, min(most, 100) + 1):
            history[0], before = self.coef, value
            for sweep in range(SWEEPS):
                _sweep(
                    self.columns, self.panels, self.by_gram, self.mask, state, self.coef,
                    self.n_penalised, self.rows.strength, float(self.rows.precision),
                )  # fmt: skip
                history[sweep + 1] = self.coef
            value, state = self._evaluate(self.coef)
            guess = _extrapolate(history)
            guess_value, guess_state = self._evaluate(guess)
            if guess_value < value:
                self.coef, value, state = guess, guess_value, guess_state
            if value >= before or self._gap(value, state) <= goal:
                return rounds
        return rounds

    def _evaluate(self, coef: Array) -> tuple[float, Array]:
        """The objective, and the gradients' negatives or else the weighted residuals."""
        if self.by_gram:
            state = self.target - self.columns @ coef
            loss = self.energy - np.vdot(coef, self.target + state)
        else:
            residual = self.target - self.columns.T @ coef
            state = residual * self.mask if self.mask.size else residual
            loss = np.vdot(state, residual)
        value = loss / 2 + self.rows.strength * _norms(coef[: self.n_penalised]).sum()
        if self.rows.fit_intercept:
            value += self.rows.intercept_cost(coef[-1])
        return float(value), state

    def _gap(self, value: float, state: Array) -> float:
        """The duality gap on this set, taking the intercepts to be at their best."""
        pull = (state if self.by_gram else self.columns @ state)[: self.n_penalised]
        coef, strength = self.coef[: self.n_penalised], self.rows.strength
        scale = strength / max(_norms(pull).max(initial=0.0), strength)
        penalty = strength * _norms(coef).sum()
        return penalty - scale * np.vdot(pull, coef) + (1 - scale) ** 2 * (value - penalty)


def _extrapolate(history: Array) -> Array:
    """Anderson's combination of the last iterates. Features that have left stay out."""
    flat = history.reshape(len(history), -1)
    steps = flat[1:] - flat[:-1]
    gram = steps @ steps.T
    shares = np.linalg.solve(
        gram / (gram.trace() or 1.0) + 1e-13 * np.eye(len(gram)), np.ones(len(gram))
    )
    guess = (shares / shares.sum() @ flat[1:]).reshape(history.shape[1:])
    guess[~history[-1].any(axis=1)] = 0.0
    return guess


def _panel_grams(columns: Array, by_gram: bool) -> Array:
    """(n_features, PANEL): each feature's products with those of its own panel."""
    panels = np.zeros((len(columns), PANEL))
    for first in range(0, len(columns), PANEL):
        own = slice(first, first + PANEL)
        gram = columns[own, own] if by_gram else columns[own] @ columns[own].T
        panels[own, : len(gram)] = gram
    return panels


@jit
def _sweep(
    columns: Array,
    panels: Array,
    by_gram: bool,
    mask: Array,
    state: Array,
    coef: Array,
    n_penalised: int,
    strength: float,
    precision: float,
) -> None:
    """Update every feature's weights once, and keep `state` in step with them."""
    n_tasks = coef.shape[1]
    moves, back = np.empty((PANEL, n_tasks)), np.empty(state.shape)
    for first in range(0, len(coef), PANEL):
        size = min(PANEL, len(coef) - first)
        panel = columns[first : first + size]
        pull = state[first : first + size].copy() if by_gram else np.dot(panel, state)
        for j in range(size):
            row, curvature = first + j, panels[first + j, j]
            for k in range(j):
                product = panels[row, k]
                for t in range(n_tasks):
                    pull[j, t] -= product * moves[k, t]
            total, squares = 0.0, 0.0
            for t in range(n_tasks):
                pull[j, t] += curvature * coef[row, t]
                total += pull[j, t]
                squares += pull[j, t] ** 2
            gain, shift = 0.0, 0.0
            if row == n_penalised:
                gain = 1 / (curvature + precision)
                shift = total / n_tasks * (1 / curvature - gain)
            elif squares > strength**2 and curvature > 0:
                gain = (1 - strength / np.sqrt(squares)) / curvature
            for t in range(n_tasks):
                new = gain * pull[j, t] + shift
                moves[j, t], coef[row, t] = new - coef[row, t], new
        np.dot(panel.T, moves[:size], back)
        _subtract(state.ravel(), back.ravel(), mask.ravel())


@jit
def _subtract(values: Array, change: Array, mask: Array) -> None:
    if len(mask):
        for i in range(len(values)):
            values[i] -= mask[i] * change[i]
    else:
        for i in range(len(values)):
            values[i] -= change[i]
