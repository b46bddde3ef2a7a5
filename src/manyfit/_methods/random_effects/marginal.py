"""The marginal likelihood of a mixed model, and its gradient in the covariance of the tasks.

Task t has the weights [w0, b0] + u_t with u_t ~ N(0, noise * D), and [w0, b0] is normal or flat.
Both are integrated out, so a flat prior gives REML; the noise variance is profiled out. With
K_t = I + X_t D X_t', everything follows from M_t = X_t' K_t^-1 X_t and the scores
g_t = X_t' K_t^-1 (y_t - X_t shared), in terms of which u_t = D g_t. A loss that is not
quadratic gets Laplace's approximation at the joint mode, whose movement the gradient includes.

A gradient G in D is never formed: it comes as its diagonal, above the rows of `directions @ G`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from manyfit._methods.numerics.newton import newton
from manyfit._methods.random_effects.marginal_kernels import through_tasks, triangles, whiten
from manyfit._methods.rows.kernels import task_row_sums
from manyfit._methods.rows.tasks import Block, PerBlock, TaskData, in_group
from manyfit._model.likelihoods import ConvexLoss, Likelihood
from manyfit._model.records import storable
from manyfit._typing import Bools, Floats, Ints

KEPT_CELLS = 2**24  # past this, whitened rows are computed again rather than kept

Point = tuple[Floats, PerBlock]  # the shared models, and each block's Tasks


@storable("covariance")
@dataclass(frozen=True)
class Covariance:
    """D = diag(diagonal) + loadings' loadings, over the features and then the intercept."""

    diagonal: Floats
    loadings: Floats

    @property
    def variances(self) -> Floats:
        return self.diagonal + (self.loadings**2).sum(axis=0)

    def scaled(self, factor: float) -> "Covariance":
        return Covariance(self.diagonal * factor, self.loadings * np.sqrt(factor))

    @cached_property
    def dense(self) -> Floats:
        return np.diag(self.diagonal) + self.loadings.T @ self.loadings

    def times(self, rows: Floats) -> Floats:
        """`rows @ D`. Columns of `rows` past D's come out as 0."""
        rank, width = len(self.loadings), rows.shape[1]
        padded = np.zeros((rank + 1, width))
        padded[:, : len(self.diagonal)] = [self.diagonal, *self.loadings]
        diagonal, loadings = padded[0], padded[1:]
        if rank and width < 2 * rank + 64:
            return rows @ (np.diag(diagonal) + loadings.T @ loadings)
        out = rows * diagonal
        if rank:
            out += (rows @ loadings.T) @ loadings
        return out


class Table(NamedTuple):
    """Weighted rows of [X, 1, target]; task t owns rows starts[t] to starts[t + 1]."""

    rows: Floats
    starts: Ints

    def whitened(self, covariance: Covariance) -> tuple["Table", float]:
        """Each task's rows times the inverse of K_t's Cholesky factor, and the sum of log dets."""
        out, diagonal = np.empty(self.rows.shape), covariance.diagonal
        along = self.rows[:, : len(diagonal)] @ covariance.loadings.T
        return Table(out, self.starts), whiten(self.rows, diagonal, along, self.starts, out)


@dataclass(frozen=True)
class Mixed:
    """The rows and the parts of the model that the optimiser leaves alone."""

    data: TaskData
    loss: ConvexLoss
    repeats: float  # times a row's weight, how many observations it is
    mask: Bools  # the entries of [w0, b0] that are fitted
    base: Floats  # the shared models' other entries
    dof: float  # observations, less the parameters that have a flat prior

    def at(self, covariance: Covariance) -> "Setting":
        width = self.data.n_features + 2
        keeps = min(self.data.n_rows, self.data.n_tasks * width) * width <= KEPT_CELLS
        return Setting(self.loss, self.repeats, covariance, keeps)

    @cached_property
    def tables(self) -> PerBlock | None:
        """For a quadratic loss, the weighted rows are the same at every step."""
        setting = self.at(Covariance(np.empty(0), np.empty(0)))
        is_kept = self.loss.is_quadratic and setting.keeps
        return self.data.map(working_table, setting, None) if is_kept else None


@dataclass(frozen=True)
class Setting:
    """All that a block needs to know."""

    loss: ConvexLoss
    repeats: float
    covariance: Covariance
    keeps: bool


class Tasks(NamedTuple):
    """A block's part of the mode."""

    scores: Floats
    fitted: Floats  # empty for a quadratic loss


@dataclass(frozen=True)
class Mode:
    covariance: Covariance
    ridge: Floats  # the prior precision of [w0, b0], over that of the noise
    shared: Floats
    tasks: PerBlock
    value: float  # minus the log marginal likelihood, up to a constant
    noise: float
    information: Floats  # the sum of M_t
    uncertainty: Floats  # the posterior covariance of each group's [w0, b0], over the noise
    whitened: PerBlock
    around: PerBlock | None  # the point at which the loss was expanded
    converged: bool = True


def find_mode(
    mixed: Mixed, covariance: Covariance, ridge: Floats, near: Mode | None = None
) -> Mode:
    data, setting = mixed.data, mixed.at(covariance)
    if mixed.loss.is_quadratic:
        return _expanded_mode(mixed, setting, ridge, None)[0]

    def misfit(point: Point) -> float:
        cost = (ridge * (point[0] * mixed.mask) ** 2).sum() / 2
        return data.total(_misfit, setting, point[1]) + cost

    def step(point: Point) -> tuple[Point, float]:
        mode, decrement = _expanded_mode(mixed, setting, ridge, point[1])
        latest[:] = [mode]
        return (mode.shared, mode.tasks), decrement

    def move(old: Point, new: Point, length: Floats) -> Point:
        if length == 1:
            return new
        return old[0] + length * (new[0] - old[0]), data.map(_between, old[1], new[1], length)

    latest: list[Mode] = []
    start = mixed.base, data.map(_no_effects)
    if near is not None:
        with np.errstate(over="ignore"):
            start = min(start, step((near.shared, near.tasks))[0], key=misfit)
    point, status = newton(misfit, step, start, tol=1e-9 * data.n_tasks, move=move)
    value = latest[0].value + misfit(point)
    return replace(
        latest[0], shared=point[0], tasks=point[1], value=value, converged=status.converged
    )


def _expanded_mode(
    mixed: Mixed, setting: Setting, ridge: Floats, around: PerBlock | None
) -> tuple[Mode, float]:
    """The mode under the loss's quadratic expansion, and the squared length of the step to it.

    If that is not the loss itself, the value holds only the log determinants.
    """
    data = mixed.data
    whitened, (grams, log_det) = data.map_and_total(
        _whiten, setting, around, mixed.tables, data.n_groups
    )
    index = np.flatnonzero(mixed.mask)
    inside = np.ix_(index, index)
    shared, uncertainty = mixed.base.copy(), np.zeros(grams[:, :-1, :-1].shape)
    for group, gram in enumerate(grams if len(index) else []):
        factor = scipy.linalg.cho_factor(gram[inside] + np.diag(ridge[index]), check_finite=False)
        shared[group, index] = scipy.linalg.cho_solve(factor, gram[index, -1])
        inverse = np.triu(scipy.linalg.lapack.dpotri(factor[0])[0])
        uncertainty[group][inside] = inverse + np.triu(inverse, 1).T
        log_det += 2 * np.log(factor[0].diagonal()).sum()
    tasks, squares = data.map_and_total(_update, setting, whitened, around, shared)
    noise = 1.0
    if around is None:
        squares += (ridge * (shared * mixed.mask) ** 2).sum()
        noise = (squares + 1e-14 * grams[:, -1, -1].sum() + 1e-300) / mixed.dof
    value, information = (mixed.dof * np.log(noise) + log_det) / 2, grams.sum(axis=0)[:-1, :-1]
    return Mode(
        setting.covariance, ridge, shared, tasks, float(value), float(noise), information,
        uncertainty, whitened, around,
    ), squares  # fmt: skip


def gradient(mixed: Mixed, mode: Mode, directions: Floats) -> tuple[Floats, Floats]:
    """In D, and in each entry of the ridge but for its log det."""
    data = mixed.data
    arguments = (mixed.at(mode.covariance), mode.whitened, mode.around, mode.tasks, directions)
    pulls, (explained, pull) = data.map_and_total(
        _gradient, *arguments, mode.uncertainty, mode.noise
    )
    in_covariance = (along(mode.information, directions) - explained) / 2
    variance = mode.uncertainty.diagonal(axis1=1, axis2=2)
    in_ridge = (variance + mode.shared**2 / mode.noise).sum(axis=0) / 2
    if mode.around is not None:
        shift = np.einsum("gij,gj->gi", mode.uncertainty, pull)
        in_covariance += data.total(_movement, *arguments, pulls, shift)
        in_ridge -= (shift * mode.shared).sum(axis=0)
    return in_covariance, in_ridge * mixed.mask


def along(matrix: Floats, directions: Floats) -> Floats:
    """A matrix in the form of a gradient."""
    return np.vstack([matrix.diagonal(), directions @ matrix])


def products(left: Floats, right: Floats, directions: Floats) -> Floats:
    """`left.T @ right` in the form of a gradient, without any columns past the directions'."""
    rank, width = directions.shape
    left, right = left[:, :width], right[:, :width]
    if rank and width < min(2 * rank + 16, len(left)):
        return along(left.T @ right, directions)
    return np.vstack([np.einsum("ij,ij->j", left, right), (left @ directions.T).T @ right])


def _offset(block: Block) -> Floats:
    return np.zeros(len(block.y)) if block.offset is None else block.offset


def _expansion(block: Block, setting: Setting, around: Tasks | None) -> tuple[Floats, Floats]:
    """The weights and targets of the least squares that stand for the loss."""
    weight, loss = block.weight * setting.repeats, setting.loss
    if around is None:
        return weight, block.y - _offset(block)
    curvature = np.maximum(loss.curvature(block.y, around.fitted), 1e-10)
    target = around.fitted - loss.gradient(block.y, around.fitted) / curvature
    return weight * curvature, target - _offset(block)


def working_table(block: Block, setting: Setting, around: Tasks | None) -> Table:
    """A task with more rows than columns is replaced by a triangle with the same products."""
    weight, target = _expansion(block, setting, around)
    rows, kept = np.column_stack([block.design.dense(), target]), np.flatnonzero(weight)
    rows = np.ascontiguousarray(rows if len(kept) == len(rows) else rows[kept])
    rows *= np.sqrt(weight[kept])[:, None]
    starts, width = np.searchsorted(kept, block.starts), rows.shape[1]
    ends = np.append(0, np.cumsum(np.minimum(np.diff(starts), width)))
    if ends[-1] == len(rows):
        return Table(rows, starts)
    short = np.zeros((ends[-1], width))
    triangles(rows, starts, short, ends, np.empty((width, width)))
    return Table(short, ends)


def _whitened(block: Block, setting: Setting, kept: Table | None, around: Tasks | None) -> Table:
    return kept or working_table(block, setting, around).whitened(setting.covariance)[0]


def _whiten(
    block: Block, setting: Setting, around: Tasks | None, table: Table | None, n_groups: int
) -> tuple[Table | None, tuple[Floats, float]]:
    table, log_det = (table or working_table(block, setting, around)).whitened(setting.covariance)
    gram = in_group(block, n_groups, table.rows.T @ table.rows)
    return table if setting.keeps else None, (gram, log_det)


def _update(
    block: Block, setting: Setting, kept: Table | None, around: Tasks | None, shared: Floats
) -> tuple[Tasks, float]:
    """The tasks at Newton's next point, and the step's squared length or else the residuals'."""
    rows, starts = _whitened(block, setting, kept, around)
    residual = rows @ np.append(-shared[block.group], 1.0)
    scores = task_row_sums(rows, starts, residual)[:, :-1]
    if around is None:
        return Tasks(scores, np.empty(0)), residual @ residual
    fitted = block.design.predict(setting.covariance.times(scores) + shared[block.group])
    fitted += _offset(block)
    weight = _expansion(block, setting, around)[0]
    return Tasks(scores, fitted), float(weight @ (fitted - around.fitted) ** 2)


def _misfit(block: Block, setting: Setting, tasks: Tasks) -> float:
    loss = setting.repeats * block.weight @ setting.loss.value(block.y, tasks.fitted)
    return float(loss + np.vdot(setting.covariance.times(tasks.scores), tasks.scores) / 2)


def _no_effects(block: Block) -> Tasks:
    return Tasks(np.zeros((block.design.n_tasks, block.design.width)), _offset(block))


def _between(block: Block, old: Tasks, new: Tasks, length: float) -> Tasks:
    return Tasks(*(first + length * (last - first) for first, last in zip(old, new, strict=True)))


def _gradient(
    block: Block, setting: Setting, kept: Table | None, around: Tasks | None, tasks: Tasks,
    directions: Floats, uncertainty: Floats, noise: float,
) -> tuple[Floats | None, tuple[Floats, Floats]]:  # fmt: skip
    rows, starts = _whitened(block, setting, kept, around)
    own = uncertainty[block.group]
    padded = np.zeros((len(own) + 1,) * 2)  # spares a copy of the rows without their targets
    padded[:-1, :-1] = own
    explained = products(tasks.scores, tasks.scores, directions) / noise
    explained += products(
        rows, through_tasks(rows @ padded, starts, rows, rows, starts), directions
    )
    if around is None:
        return None, (explained, np.zeros(1))
    # The log determinant changes with each row's curvature, by that prediction's variance.
    assert isinstance(setting.loss, Likelihood)
    X, rows = np.ascontiguousarray(block.design.dense()), np.ascontiguousarray(rows[:, :-1])
    spread = setting.covariance.times(X)
    rest = X - through_tasks(spread, block.starts, rows, rows, starts)
    variance = np.einsum("ij,ij->i", rest, spread + rest @ own)
    third = block.weight * setting.repeats * setting.loss.curvature_gradient(block.y, tasks.fitted)
    pulls = task_row_sums(rest, block.starts, third * variance / 2)
    return pulls, (explained, in_group(block, len(uncertainty), pulls.sum(axis=0)))


def _movement(
    block: Block, setting: Setting, kept: Table | None, around: Tasks, tasks: Tasks,
    directions: Floats, pulls: Floats, shift: Floats,
) -> Floats:  # fmt: skip
    rows, starts = _whitened(block, setting, kept, around)
    pulls = pulls - task_row_sums(rows, starts, rows[:, :-1] @ shift[block.group])[:, :-1]
    return (
        products(pulls, tasks.scores, directions) + products(tasks.scores, pulls, directions)
    ) / 2
