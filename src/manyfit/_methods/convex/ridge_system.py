"""The linear step of splitting: a ridge regression of all tasks at once, for many right-hand sides.

    minimise  rho/2 sum a (f - target)^2 + sum sigma_t/2 |v_t - anchor_t|^2 + the other ridges

One thin SVD a task serves every rho and sigma. The shared model comes from the Schur complement.
"""

from dataclasses import dataclass

import numpy as np

from manyfit._methods.numerics.conjugate_gradients import conjugate_gradients
from manyfit._methods.numerics.linalg import by_size, pseudo_inverse
from manyfit._methods.rows.design import DenseDesign
from manyfit._methods.rows.gradients import DENSE_EIGEN_LIMIT
from manyfit._methods.rows.kernels import per_row, task_products, task_row_sums, task_sums
from manyfit._methods.rows.problem import Problem
from manyfit._methods.rows.tasks import Block, PerBlock, TaskData, in_group
from manyfit._typing import Array, Floats


@dataclass(frozen=True)
class Spectrum:
    root: Array  # of the rows' weights
    left: Array  # each task's left singular vectors of root * X, in its own rows
    squares: Array  # (n_tasks, k): its squared singular values


@dataclass(frozen=True)
class _Filter:
    """Takes a block's weighted residuals to the multipliers left once each task has fitted them."""

    spectrum: Spectrum
    rho: float
    sigma: Floats  # (n_tasks, 1)
    explained: Array  # the share of each singular direction that the task takes
    ones: Array  # the filtered intercept column
    gain: Array  # a task's intercept is this times its residuals' product with `ones`

    def apply(self, residual: Array, starts: Array) -> tuple[Array, Array]:
        intercepts = self.gain * task_sums(self.ones * residual, starts)
        rest = _shrink(self.spectrum.left, starts, self.explained, residual)
        return self.rho * rest - self.ones * per_row(intercepts, starts), intercepts


def decompose(data: TaskData, own_weights: bool = True) -> PerBlock:
    return data.map(_decompose, own_weights)


class RidgeSystem:
    def __init__(
        self, problem: Problem, spectra: PerBlock, rho: float, sigma: Floats | float
    ) -> None:
        self.problem, data = problem, problem.data
        sigmas = data.split_tasks(np.broadcast_to(sigma, data.n_tasks)[:, None])
        self.filters = data.map(_make_filter, spectra, rho, sigmas, problem.intercept_precision)
        self.index = np.flatnonzero(problem.shared_mask)
        self.shared = problem.no_shared()
        self.inverses = None
        if 0 < len(self.index) <= DENSE_EIGEN_LIMIT:
            ridge = problem.shared_ridge[self.index]
            grams, sizes = data.total(_schur, self.filters, problem.fit_shared, data.n_groups)
            chosen = self.index if problem.fit_shared else np.array([0])
            self.inverses = [
                pseudo_inverse(gram[np.ix_(chosen, chosen)] + np.diag(ridge), size[chosen] + ridge)
                for gram, size in zip(grams, sizes, strict=True)
            ]

    def solve(self, target: Array, anchor: Array | None) -> tuple[Array, Array, Array, Array]:
        """Return the slopes rho (f - target), V, the shared models and the tasks' intercepts."""
        data = self.problem.data
        anchors = None if anchor is None else data.split_tasks(anchor)
        residuals = data.map(_residual, self.filters, data.split_rows(target), anchors)
        if len(self.index):
            self.shared = self._solve_shared(
                data.total(_pull, self.filters, residuals, data.n_groups)
            )
        parts = data.map(_finish, self.filters, residuals, self.shared)
        slopes, coef, intercepts = map(np.concatenate, zip(*parts, strict=True))
        return slopes, coef if anchor is None else coef + anchor, self.shared, intercepts

    def _solve_shared(self, pull: Array) -> Array:
        problem, data = self.problem, self.problem.data
        if self.inverses is not None:
            shared = problem.no_shared()
            for group, inverse in enumerate(self.inverses):
                shared[group, self.index] = inverse @ pull[group, self.index]
            return shared

        def apply(vector: Array) -> Array:
            shared = vector.reshape(pull.shape) * problem.shared_mask
            images = data.map(_shared_image, self.filters, shared)
            back = data.total(_pull, self.filters, images, data.n_groups)
            return ((back + problem.shared_ridge * shared) * problem.shared_mask).ravel()

        solution, status = conjugate_gradients(
            apply, (pull * problem.shared_mask).ravel(), self.shared.ravel(), max_iter=1000,
            method="conjugate gradients for the shared weights",
        )  # fmt: skip
        status.note()
        return solution.reshape(pull.shape)


def _decompose(block: Block, own_weights: bool) -> Spectrum:
    design, root = block.design, np.sqrt(block.weight)
    features = design.plain_factor if own_weights else np.empty((design.n_rows, 0))
    features = features * root[:, None]
    most = min(features.shape[1], design.largest_task)
    left, squares = np.zeros((design.n_rows, most)), np.zeros((design.n_tasks, most))
    for tasks, rows in by_size(block.starts):
        vectors, values, _ = np.linalg.svd(features[rows], full_matrices=False)
        left[rows, : values.shape[1]], squares[tasks, : values.shape[1]] = vectors, values**2
    return Spectrum(root, left, squares)


def _shrink(left: Array, starts: Array, explained: Array, values: Array) -> Array:
    return values - task_products(left, starts, explained * task_row_sums(left, starts, values))


def _make_filter(
    block: Block, spectrum: Spectrum, rho: float, sigma: Floats, precision: float
) -> _Filter:
    explained = rho * spectrum.squares / (sigma + rho * spectrum.squares)
    ones = spectrum.root * block.design.ones
    filtered = rho * _shrink(spectrum.left, block.starts, explained, ones)
    mass = task_sums(ones * filtered, block.starts) + precision
    return _Filter(spectrum, rho, sigma, explained, filtered, 1 / np.where(mass > 0, mass, np.inf))


def _schur(block: Block, filter_: _Filter, features: bool, n_groups: int) -> tuple[Array, Array]:
    design, spectrum = block.design, filter_.spectrum
    if not features:
        design = DenseDesign(design.ones[:, None].copy(), block.starts)
    gram = design.gram(filter_.rho * block.weight)
    sizes = gram.diagonal().copy()
    for vector, share in zip(spectrum.left.T, filter_.explained.T, strict=True):
        gram -= design.collapse(spectrum.root * vector).gram(filter_.rho * share)
    gram -= design.collapse(spectrum.root * filter_.ones).gram(filter_.gain)
    return in_group(block, n_groups, gram), in_group(block, n_groups, sizes)


def _residual(block: Block, filter_: _Filter, target: Array, anchor: Array | None) -> Array:
    if block.offset is not None:
        target = target - block.offset
    if anchor is not None:
        target = target - block.design.predict(anchor)
    return filter_.spectrum.root * target


def _shared_image(block: Block, filter_: _Filter, shared: Array) -> Array:
    return filter_.spectrum.root * block.design.project(shared[[block.group]])[:, 0]


def _pull(block: Block, filter_: _Filter, residual: Array, n_groups: int) -> Array:
    values = filter_.spectrum.root * filter_.apply(residual, block.starts)[0]
    return in_group(block, n_groups, block.design.back_project(values[:, None])[0])


def _finish(
    block: Block, filter_: _Filter, residual: Array, shared: Array
) -> tuple[Array, Array, Array]:
    root, sigma = filter_.spectrum.root, filter_.sigma
    if shared.any():
        residual = residual - _shared_image(block, filter_, shared)
    multipliers, intercepts = filter_.apply(residual, block.starts)
    coef = np.empty((len(sigma), 0))
    if sigma[0] < np.inf:
        coef = block.design.collapse(root * multipliers).dense()[:, :-1] / sigma
    return -multipliers / np.where(root > 0, root, np.inf), coef, intercepts
