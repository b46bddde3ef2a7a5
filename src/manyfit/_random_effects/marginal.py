"""The marginal likelihood of a mixed model, and its gradient in the covariance of the tasks.

Task t has the weights [w0, b0] + u_t with u_t ~ N(0, noise * D), and [w0, b0] is normal or flat.
Both are integrated out, so a flat prior gives REML; the noise variance is profiled out. With
K_t = I + X_t D X_t', everything follows from M_t = X_t' K_t^-1 X_t and the scores
g_t = X_t' K_t^-1 (y_t - X_t shared), in terms of which u_t = D g_t. The logistic loss uses
Laplace's approximation at the joint mode, with the mode's own movement included in the gradient.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from manyfit._likelihoods import ConvexLoss
from manyfit._model.records import storable
from manyfit._random_effects.marginal_kernels import through_tasks, weighted_rows, whiten
from manyfit._rows.kernels import task_row_sums
from manyfit._rows.tasks import Block, PerBlock, TaskData, in_group
from manyfit._typing import Array

KEPT_CELLS = 2**24  # past this, whitened rows are computed again rather than kept
NEWTON_STEPS = 60


@storable("covariance")
@dataclass(frozen=True)
class Covariance:
    """D = diag(diagonal) + loadings' loadings, over the features and then the intercept."""

    diagonal: Array
    loadings: Array

    @property
    def variances(self) -> Array:
        return self.diagonal + (self.loadings**2).sum(axis=0)

    def times(self, rows: Array) -> Array:
        if 2 * len(self.loadings) > len(self.diagonal):
            return rows @ self.dense
        out = rows * self.diagonal
        return out + (rows @ self.loadings.T) @ self.loadings if len(self.loadings) else out

    def scaled(self, factor: float) -> "Covariance":
        return Covariance(self.diagonal * factor, self.loadings * np.sqrt(factor))

    @cached_property
    def dense(self) -> Array:
        return np.diag(self.diagonal) + self.loadings.T @ self.loadings


@dataclass(frozen=True)
class Mixed:
    """The rows and the parts of the model that the optimiser leaves alone."""

    data: TaskData
    loss: ConvexLoss
    repeats: float  # times a row's weight, how many observations it is
    mask: Array  # the entries of [w0, b0] that are fitted
    base: Array  # the shared models' other entries
    dof: float  # observations, less the parameters that have a flat prior

    @cached_property
    def keeps(self) -> bool:
        return self.data.n_rows * (self.data.n_features + 2) <= KEPT_CELLS

    @cached_property
    def fixed_rows(self) -> PerBlock | None:
        """For the squared loss, the weighted rows are the same at every step."""
        if self.loss.is_margin or not self.keeps:
            return None
        return self.data.map(_rows, _Step(self.loss, self.repeats), None)


@dataclass(frozen=True)
class _Step:
    loss: ConvexLoss
    repeats: float
    covariance: Any = None
    keeps: bool = True


@dataclass(frozen=True)
class _Tasks:
    """A block's part of the mode."""

    scores: Array
    fitted: Array | None


@dataclass(frozen=True)
class Mode:
    covariance: Covariance
    ridge: Array  # the prior precision of [w0, b0], over that of the noise
    shared: Array
    tasks: PerBlock
    value: float  # minus the log marginal likelihood, up to a constant
    noise: float
    information: Array  # the sum of M_t
    uncertainty: Array  # the posterior covariance of each group's [w0, b0], over the noise
    whitened: PerBlock
    around: PerBlock | None  # the point at which the loss was expanded


def find_mode(mixed: Mixed, covariance: Covariance, ridge: Array, near: Mode | None = None) -> Mode:
    data, step = mixed.data, _Step(mixed.loss, mixed.repeats, covariance, mixed.keeps)
    around = near.tasks if near is not None and mixed.loss.is_margin else None
    old: tuple[Array, PerBlock, float] | None = None
    for _ in range(NEWTON_STEPS):
        whitened, (grams, log_det) = data.map_and_total(
            _whiten, step, around, mixed.fixed_rows, data.n_groups
        )
        shared, uncertainty, shared_log_det = _solve_shared(mixed, grams, ridge)
        tasks, (misfit, change) = data.map_and_total(_update, step, whitened, around, shared)
        misfit += (ridge * (shared * mixed.mask) ** 2).sum() / 2
        expanded = around
        if not mixed.loss.is_margin or change <= 1e-9 * data.n_tasks:
            break
        old = old or _at_zero(mixed, step, tasks)
        shared, around, misfit = old = _damped(mixed, step, ridge, old, (shared, tasks, misfit))
    noise, value = 1.0, misfit + (log_det + shared_log_det) / 2
    if not mixed.loss.is_margin:
        noise = (2 * misfit + 1e-14 * grams[:, -1, -1].sum() + 1e-300) / mixed.dof
        value = (mixed.dof * np.log(noise) + log_det + shared_log_det) / 2
    information = grams.sum(axis=0)[:-1, :-1]
    return Mode(
        covariance, ridge, shared, tasks, float(value), float(noise), information, uncertainty,
        whitened, expanded,
    )  # fmt: skip


def gradient(mixed: Mixed, mode: Mode, full: bool) -> tuple[Array, Array]:
    """In D (its diagonal unless `full`), and in each entry of the ridge but for its log det."""
    data, step = mixed.data, _Step(mixed.loss, mixed.repeats, mode.covariance, mixed.keeps)
    arguments = (step, mode.whitened, mode.around, mode.tasks)
    pulls, (explained, pull) = data.map_and_total(
        _gradient, *arguments, mode.uncertainty, mode.noise, full
    )
    in_covariance = ((mode.information if full else mode.information.diagonal()) - explained) / 2
    variance = mode.uncertainty.diagonal(axis1=1, axis2=2)
    in_ridge = (variance + mode.shared**2 / mode.noise).sum(axis=0) / 2
    if mixed.loss.is_margin:
        shift = np.einsum("gij,gj->gi", mode.uncertainty, pull)
        in_covariance = in_covariance + data.total(_movement, *arguments, pulls, shift, full)
        in_ridge = in_ridge - (shift * mode.shared).sum(axis=0)
    return in_covariance, in_ridge * mixed.mask


def effects(block: Block, tasks: _Tasks, covariance: Covariance) -> Array:
    """Each task's u_t."""
    return covariance.times(tasks.scores)


def _solve_shared(mixed: Mixed, grams: Array, ridge: Array) -> tuple[Array, Array, float]:
    index = np.flatnonzero(mixed.mask)
    inside = np.ix_(index, index)
    shared, uncertainty, log_det = mixed.base.copy(), np.zeros(grams[:, :-1, :-1].shape), 0.0
    for group, gram in enumerate(grams if len(index) else []):
        factor = scipy.linalg.cho_factor(gram[inside] + np.diag(ridge[index]), check_finite=False)
        shared[group, index] = scipy.linalg.cho_solve(factor, gram[index, -1])
        uncertainty[group][inside] = scipy.linalg.cho_solve(factor, np.eye(len(index)))
        log_det += 2 * np.log(factor[0].diagonal()).sum()
    return shared, uncertainty, log_det


def _offset(block: Block) -> Any:
    return 0.0 if block.offset is None else block.offset


def _dense(block: Block) -> Array:
    return np.ascontiguousarray(block.design.dense())


def _expansion(block: Block, step: _Step, around: _Tasks | None) -> tuple[Array, Array]:
    """The weights and targets of the least squares that stand for the loss."""
    weight = block.weight * step.repeats
    if not step.loss.is_margin:
        return weight, block.y - _offset(block)
    fitted = np.zeros(len(weight)) if around is None or around.fitted is None else around.fitted
    curvature = np.maximum(step.loss.curvature(block.y, fitted), 1e-10)
    target = fitted - step.loss.gradient(block.y, fitted) / curvature
    return weight * curvature, target - _offset(block)


def _rows(block: Block, step: _Step, around: _Tasks | None) -> tuple[Array, Array]:
    weight, target = _expansion(block, step, around)
    return weighted_rows(_dense(block), target, weight, block.starts)


def _whitened(
    block: Block, step: _Step, around: _Tasks | None, rows: tuple[Array, Array] | None = None
) -> tuple[Array, Array, float]:
    table, starts = rows or _rows(block, step, around)
    spread = np.zeros(table.shape)
    spread[:, :-1] = step.covariance.times(table[:, :-1])
    table, log_det = whiten(table, spread, starts)
    return table, starts, log_det


def _whiten(
    block: Block, step: _Step, around: _Tasks | None, rows: Any, n_groups: int
) -> tuple[Any, tuple[Array, float]]:
    whitened = table, _, log_det = _whitened(block, step, around, rows)
    return whitened if step.keeps else None, (in_group(block, n_groups, table.T @ table), log_det)


def _update(
    block: Block, step: _Step, whitened: Any, around: _Tasks | None, shared: Array
) -> tuple[_Tasks, tuple[float, float]]:
    """The tasks at Newton's next point; the objective there, and the step's squared length."""
    table, starts, _ = whitened or _whitened(block, step, around)
    residual = table @ np.append(-shared[block.group], 1.0)
    scores = task_row_sums(table, starts, residual)[:, :-1]
    if not step.loss.is_margin:
        return _Tasks(scores, None), (residual @ residual / 2, 0.0)
    fitted = block.design.predict(step.covariance.times(scores) + shared[block.group])
    fitted += _offset(block)
    tasks = _Tasks(scores, fitted)
    move = fitted - (0.0 if around is None or around.fitted is None else around.fitted)
    return tasks, (_misfit(block, step, tasks), float(_expansion(block, step, around)[0] @ move**2))


def _misfit(block: Block, step: _Step, tasks: Any) -> float:
    loss = step.repeats * block.weight @ step.loss.value(block.y, tasks.fitted)
    return float(loss + np.vdot(step.covariance.times(tasks.scores), tasks.scores) / 2)


def _at_zero(mixed: Mixed, step: _Step, like: PerBlock) -> tuple[Array, PerBlock, float]:
    tasks = mixed.data.map(_no_effects, like)
    return mixed.base, tasks, mixed.data.total(_misfit, step, tasks)


def _no_effects(block: Block, like: _Tasks) -> _Tasks:
    return _Tasks(np.zeros(like.scores.shape), np.zeros(len(block.y)) + _offset(block))


def _damped(
    mixed: Mixed,
    step: _Step,
    ridge: Array,
    old: tuple[Array, PerBlock, float],
    new: tuple[Array, PerBlock, float],
) -> tuple[Array, PerBlock, float]:
    """Halve the step from `old` to `new` until it descends."""
    for _ in range(30):
        if new[2] <= old[2] * (1 + 1e-12):
            break
        shared, tasks = (old[0] + new[0]) / 2, mixed.data.map(_halfway, old[1], new[1])
        cost = (ridge * (shared * mixed.mask) ** 2).sum() / 2
        new = shared, tasks, mixed.data.total(_misfit, step, tasks) + cost
    return new


def _halfway(block: Block, old: Any, new: Any) -> _Tasks:
    return replace(old, scores=(old.scores + new.scores) / 2, fitted=(old.fitted + new.fitted) / 2)


def _products(left: Array, right: Array, full: bool) -> Array:
    return left.T @ right if full else np.einsum("ij,ij->j", left, right)


def _gradient(
    block: Block,
    step: _Step,
    whitened: Any,
    around: _Tasks | None,
    tasks: _Tasks,
    uncertainty: Array,
    noise: float,
    full: bool,
) -> tuple[Array | None, tuple[Array, Array]]:
    table, starts, _ = whitened or _whitened(block, step, around)
    rows, own = np.ascontiguousarray(table[:, :-1]), uncertainty[block.group]
    explained = _products(tasks.scores, tasks.scores, full) / noise
    explained += _products(rows, through_tasks(rows @ own, starts, rows, starts), full)
    if tasks.fitted is None:
        return None, (explained, np.zeros(1))
    # The log determinant changes with each row's curvature, by that prediction's variance.
    X = _dense(block)
    rest = X - through_tasks(spread := step.covariance.times(X), block.starts, rows, starts)
    variance = np.einsum("ij,ij->i", rest, spread + rest @ own)
    bend = -step.loss.curvature(block.y, tasks.fitted) * np.tanh(tasks.fitted / 2)
    pulls = task_row_sums(rest, block.starts, step.repeats * block.weight * bend * variance / 2)
    return pulls, (explained, in_group(block, len(uncertainty), pulls.sum(axis=0)))


def _movement(
    block: Block,
    step: _Step,
    whitened: Any,
    around: _Tasks | None,
    tasks: _Tasks,
    pulls: Array,
    shift: Array,
    full: bool,
) -> Array:
    table, starts, _ = whitened or _whitened(block, step, around)
    pulls = pulls - task_row_sums(table, starts, table[:, :-1] @ shift[block.group])[:, :-1]
    products = _products(pulls, tasks.scores, full)
    return (products + products.T) / 2
