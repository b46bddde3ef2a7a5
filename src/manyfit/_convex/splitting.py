"""Douglas-Rachford splitting with Anderson mixing, for any loss and any penalty with a prox.

One half holds a copy of the predictions, for the loss's prox, and a copy of SV, for the penalty's.
The other half is the `RidgeSystem` that ties both to the weights. A squared loss or a ridge penalty
is quadratic already, so it joins the system and needs no copy.
"""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._convex.duality import lower_bound
from manyfit._convex.penalties.base import Penalty
from manyfit._convex.penalties.ridge import Ridge
from manyfit._convex.ridge_system import RidgeSystem, decompose
from manyfit._likelihoods import Squared
from manyfit._numerics.anderson import Anderson
from manyfit._rows.problem import Control, Problem, Solution, split_weights
from manyfit._rows.weights import Weights, predict_block
from manyfit._typing import Array

CHECK_EVERY = 10


@dataclass(frozen=True)
class _Copy:
    """A copy, the subgradient at it, and the stiffness of its tie to the original."""

    value: Array
    slope: Array
    stiffness: float

    def point(self, root: Array | float = 1.0) -> Array:
        """The splitting variable, in the metric in which the iteration does not expand."""
        return (root * np.sqrt(self.stiffness) * (self.value + self.slope / self.stiffness)).ravel()

    def rebalanced(self, old: "_Copy", natural: float, root: Array | float = 1.0) -> "_Copy":
        """Move the stiffness towards the ratio of the slopes' travel to the values'."""
        slope, value = (
            np.linalg.norm(root * x) for x in (self.slope - old.slope, self.value - old.value)
        )
        if slope == value == 0:
            return self
        ratio = np.clip(slope / (self.stiffness * value + 1e-9 * slope), 1e-2, 1e2)
        stiffness = np.clip(self.stiffness * np.sqrt(ratio), 1e-9 * natural, 1e6 * natural)
        return replace(self, stiffness=float(stiffness))


@dataclass(frozen=True)
class _State:
    fitted: _Copy
    coef: _Copy


class _Splitting:
    def __init__(self, problem: Problem, penalty: Penalty, start: Solution | None) -> None:
        self.problem, self.penalty = problem, penalty
        data = problem.data
        self.y, self.weight = data.joined("y"), data.joined("weight")
        self.root = np.sqrt(self.weight)
        self.scale = data.joined("task_scale") if penalty.uses_task_scale else np.ones(data.n_tasks)
        self.copies_fitted = not isinstance(problem.loss, Squared)
        self.ridge = penalty.strength if isinstance(penalty, Ridge) else None
        self.spectra = decompose(data, penalty.uses_task_scale, self.ridge != np.inf)
        rho = problem.loss_curvature
        self.natural = (
            rho,
            0.3 * rho * (data.mean_squares.sum() or 1.0) / max(data.n_features, 1) / data.n_tasks,
        )
        rows = np.zeros(len(self.y) * self.copies_fitted)
        coef = np.zeros((data.n_tasks, data.n_features if self.ridge is None else 0))
        self.state = _State(_Copy(rows, rows, rho), _Copy(coef, coef, self.natural[1]))
        if start is not None and isinstance(start.state, _State):
            same = start.state.coef.value.shape == coef.shape
            self.state = start.state if same else replace(self.state, fitted=start.state.fitted)
        self.checkpoint = self.state
        self.anderson = Anderson(rows.size + coef.size)
        self.restart()

    def restart(self) -> None:
        fitted, coef = self.state.fitted, self.state.coef
        sigma = coef.stiffness if self.ridge is None else self.ridge
        self.system = RidgeSystem(self.problem, self.spectra, fitted.stiffness, sigma)
        self.point = np.append(fitted.point(self.root) if self.copies_fitted else [], coef.point())
        self.anderson.reset()

    def iterate(self) -> None:
        fitted, coef = self.state.fitted, self.state.coef
        rho, sigma, cut = fitted.stiffness, coef.stiffness, fitted.value.size
        target, anchor, steps = self.y, None, []
        if self.copies_fitted:
            point = self.point[:cut] / np.where(self.root > 0, self.root * np.sqrt(rho), np.inf)
            value = self.problem.loss.prox(self.y, point, 1 / rho)
            fitted, target = _Copy(value, rho * (point - value), rho), 2 * value - point
        if self.ridge is None:
            point = self.point[cut:].reshape(coef.value.shape) / np.sqrt(sigma)
            value = self.penalty.prox(point, 1 / sigma)
            coef, anchor = _Copy(value, sigma * (point - value), sigma), 2 * value - point
        self.slopes, self.coef, self.shared, self.intercepts = self.system.solve(target, anchor)
        if self.copies_fitted:
            steps.append(self.root * (self.slopes - fitted.slope) / np.sqrt(rho))
            self.slopes = fitted.slope
        if self.ridge is None:
            steps.append(np.sqrt(sigma) * (self.coef - coef.value).ravel())
            self.coef = coef.value
        self.state = _State(fitted, coef)
        if steps:
            self.point = self.anderson.next(self.point, np.concatenate(steps))

    def rebalance(self) -> None:
        new, old = self.state, self.checkpoint
        root = self.root if self.copies_fitted else 1.0
        fitted = new.fitted.rebalanced(old.fitted, self.natural[0], root)
        coef = new.coef.rebalanced(old.coef, self.natural[1])
        self.checkpoint = new
        changes = (fitted.stiffness / new.fitted.stiffness, coef.stiffness / new.coef.stiffness)
        if np.abs(np.log(changes)).max() > np.log(1.3):
            self.state = _State(fitted, coef)
            self.restart()

    def primal(self) -> tuple[float, Weights]:
        problem, data = self.problem, self.problem.data
        basis = np.empty((0, data.n_features)) if self.ridge == np.inf else None
        weights = Weights(self.shared, self.coef / self.scale[:, None], basis, self.intercepts)
        fitted = np.concatenate(data.map(predict_block, split_weights(data, weights)))
        value = self.weight @ problem.loss.value(self.y, fitted) + self.penalty.value(self.coef)
        value += problem.shared_penalty(self.shared) + problem.intercept_penalty(self.intercepts)
        return float(value), weights


def split(
    problem: Problem, penalty: Penalty, control: Control, start: Solution | None = None
) -> Solution:
    """The solution has no prior: the kind of sharing knows how its penalty treats a new task."""
    given, problem = problem, problem.condensed()
    run = _Splitting(problem, penalty, start)
    objective, bound, next_check, next_balance = np.inf, 0.0, 1, 10
    for n_iter in range(1, control.max_iter + 1):
        run.iterate()
        if n_iter in (next_check, control.max_iter):
            next_check += CHECK_EVERY + n_iter // 50
            value, candidate = run.primal()
            if value < objective or n_iter == 1:
                objective, weights = value, candidate
            lower, gradients = lower_bound(problem, penalty, problem.data.split_rows(run.slopes))
            bound = max(bound, lower)
            gap = problem.relative_gap(objective, bound)
            if gap <= control.tol:
                break
        if n_iter == next_balance:
            next_balance += max(10, n_iter // 3)
            run.rebalance()
    parts = split_weights(problem.data, weights)
    converged = gap <= control.tol
    return Solution(given, parts, None, objective, gap, n_iter, converged, gradients, run.state)
