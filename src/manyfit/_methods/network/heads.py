"""Each task's best head when everything shared is held fixed."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from manyfit._methods.dictionary.code_sets import BlockBall, CodeSet, Vertices
from manyfit._methods.rows.kernels import per_row, task_sums
from manyfit._methods.rows.ridge import DirectRegressions
from manyfit._model.likelihoods import ConvexLoss
from manyfit._typing import Array

TOL, MAX_ITER = 1e-7, 5000


@dataclass(frozen=True)
class HeadRows:
    """Rows sorted by task; task t owns rows starts[t] to starts[t + 1]."""

    units: Array
    offset: Array  # what the shared head predicts
    y: Array
    weight: Array
    starts: Array
    loss: ConvexLoss

    @property
    def n_tasks(self) -> int:
        return len(self.starts) - 1

    def of_tasks(self, kept: Array) -> "HeadRows":
        rows = per_row(kept, self.starts)
        starts = np.append(0, np.cumsum(np.diff(self.starts)[kept]))
        parts = (self.units[rows], self.offset[rows], self.y[rows], self.weight[rows])
        return HeadRows(*parts, starts, self.loss)

    def solve(self, features: Array, offset: Array, precision: float) -> tuple[Array, Array]:
        """Heads at the cost |code|^2 / 2 + precision * intercept^2 / 2, and their predictions."""
        tasks = DirectRegressions(
            np.ones(len(self.y)), self.starts, np.ones(self.n_tasks), precision,
            np.ascontiguousarray(features), features.shape[1],
        )  # fmt: skip
        coef, own, _ = tasks.fit(self.loss, self.y, self.weight, offset)
        return coef, offset + own


def fit_heads(rows: HeadRows, spread: Array, code_set: CodeSet | None) -> Array:
    """[code, intercept] for each task, minimising its weighted loss + |head / spread|^2 / 2."""
    precision = float(spread[-1]) ** -2
    if isinstance(code_set, Vertices):
        return _best_units(rows, code_set.radius, precision)
    heads = rows.solve(rows.units * spread[:-1], rows.offset, precision)[0]
    heads[:, :-1] *= spread[:-1]
    if code_set is not None:
        outside = code_set.block_norms(heads[:, :-1]).sum(axis=1) > code_set.radius
        if outside.any():
            bound = rows.of_tasks(outside)
            codes = _codes_in_ball(bound, heads[outside, :-1], spread, code_set)
            heads[outside] = _with_intercepts(bound, codes, precision)
    return heads


def _own_part(rows: HeadRows, codes: Array) -> Array:
    return np.einsum("ij,ij->i", rows.units, per_row(codes, rows.starts))


def _with_intercepts(rows: HeadRows, codes: Array, precision: float) -> Array:
    offset = rows.offset + _own_part(rows, codes)
    return np.hstack([codes, rows.solve(rows.units[:, :0], offset, precision)[0]])


def _best_units(rows: HeadRows, radius: float, precision: float) -> Array:
    """Try each unit as the only one of every task. These codes all cost the same."""
    costs = []
    for unit in rows.units.T:
        intercepts, fitted = rows.solve(rows.units[:, :0], rows.offset + radius * unit, precision)
        losses = task_sums(rows.weight * rows.loss.value(rows.y, fitted), rows.starts)
        costs.append(losses + precision / 2 * intercepts[:, 0] ** 2)
    return _with_intercepts(rows, radius * np.eye(len(costs))[np.argmin(costs, axis=0)], precision)


def _codes_in_ball(rows: HeadRows, free: Array, spread: Array, ball: BlockBall) -> Array:
    """ADMM between the exact ridge solve and the projection. Each task has a step and an end."""
    result = ball.project(free)
    active, codes, dual = np.arange(rows.n_tasks), result.copy(), np.zeros_like(free)
    stiffness = np.full((rows.n_tasks, 1), spread[:-1].max() ** -2)
    for iteration in range(MAX_ITER):
        proposed, previous = _prox(rows, codes - dual, stiffness, spread), codes
        codes = result[active] = ball.project(proposed + dual)
        dual += proposed - codes
        apart, moved = (
            np.linalg.norm(codes - other, axis=1, keepdims=True) for other in (proposed, previous)
        )
        if iteration % 5 == 0 and iteration < MAX_ITER // 10:  # convergence needs this to end
            change = np.where(apart > 3 * moved, 2.0, np.where(moved > 3 * apart, 0.5, 1.0))
            stiffness, dual = stiffness * change, dual / change
        going = (apart + moved)[:, 0] > TOL * ball.radius
        if not going.any():
            return result
        if not going.all():
            rows = rows.of_tasks(going)
            active, codes, dual, stiffness = (a[going] for a in (active, codes, dual, stiffness))
    warnings.warn(
        f"The heads of {len(active):,} task(s) still moved by {(apart + moved).max():.1e} after "
        f"{MAX_ITER:,} iterations. They lie in their set, but may not be the best there; try a "
        "larger radius.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return result


def _prox(rows: HeadRows, point: Array, stiffness: Array, spread: Array) -> Array:
    """The codes at the further cost stiffness / 2 * |code - point|^2."""
    scale = (spread[:-1] ** -2 + stiffness) ** -0.5
    center = stiffness * scale**2 * point
    features, offset = rows.units * per_row(scale, rows.starts), _own_part(rows, center)
    heads = rows.solve(features, rows.offset + offset, float(spread[-1]) ** -2)[0]
    return center + scale * heads[:, :-1]
