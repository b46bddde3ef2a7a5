"""The multitask loss as a term in the tensor of all tasks' weights, for both tensor solvers.

The tensor's modes are the class (past two classes), each task column, and the features. Reshaped to
a matrix it is V, so the tasks must be the whole grid in sorted order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from manyfit._methods.convex.duality import lower_bound
from manyfit._methods.convex.penalties.base import Conjugate, Penalty
from manyfit._methods.convex.ridge_system import RidgeSystem, decompose
from manyfit._methods.numerics.linalg import thin_svd
from manyfit._methods.rows.design import DenseDesign, Design, SparseDesign
from manyfit._methods.rows.gradients import Gradients
from manyfit._methods.rows.problem import Problem
from manyfit._methods.rows.tasks import Block, PerBlock, TaskData
from manyfit._methods.tensor.consensus import Tie
from manyfit._methods.tensor.tucker import Tucker
from manyfit._methods.tensor.unfolding import unfold
from manyfit._model.likelihoods import ConvexLoss
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Array


def has_intercept_slice(problem: Problem) -> bool:
    """Whether the tensor has one slice more than there are features, for the tasks' intercepts."""
    return problem.fit_intercept and problem.intercept_alpha != np.inf


def tensor_shape(problem: Problem) -> tuple[int, ...]:
    data = problem.data
    classes = (data.n_groups,) if data.n_groups > 1 else ()
    return (*classes, *problem.tasks.shape, data.n_features + has_intercept_slice(problem))


class TensorRows:
    """A problem's rows with the constant feature that multiplies the intercepts' slice.

    It keeps what the fits along a path of strengths have in common.
    """

    def __init__(self, problem: Problem) -> None:
        self.source, self.shape = problem.data, tensor_shape(problem)
        data = problem.condensed().data
        if has_intercept_slice(problem):
            data = replace(data.transform(_add_constant), n_features=data.n_features + 1)
        self.data: TaskData = data
        self.y, self.weight = data.joined("y"), data.joined("weight")
        self.loss_curvature, self.null_loss = problem.loss_curvature, problem.null_loss
        squares = float(data.mean_squares.mean()) or 1.0
        self.curvature = self.loss_curvature * squares / data.n_tasks

    @cached_property
    def spectra(self) -> PerBlock:
        return decompose(self.data)

    @cached_property
    def squares(self) -> Array:
        """(n_tasks, n_features + 1): each task's weighted sums of squares, roughly."""
        sizes = self.adjoint(self.weight * self.ones)[:, -1]
        return np.outer(
            sizes / (sizes.sum() or 1.0), np.append(self.data.mean_squares, sizes.sum())
        )

    @cached_property
    def ones(self) -> Array:
        return np.concatenate([block.design.ones for block in self.data.blocks])

    def predict(self, weights: Weights) -> Array:
        models = np.column_stack([weights.codes, weights.intercepts])
        models = models.reshape(len(weights.shared), -1, models.shape[1]) + weights.shared[:, None]
        parts = self.data.split_tasks(models.reshape(self.data.n_tasks, -1))
        return np.concatenate(self.data.map(lambda b, own: b.shifted(b.design.predict(own)), parts))

    def adjoint(self, values: Array) -> Array:
        """(n_tasks, n_features + 1): the sum of each task's rows times their values."""
        parts = self.data.split_rows(values)
        return np.vstack(self.data.map(lambda b, own: b.design.collapse(own).dense(), parts))


def _add_constant(block: Block) -> Block:
    old, ones = block.design, block.design.ones[:, None]
    design: Design
    if isinstance(old, SparseDesign):
        matrix = sparse.csr_array(sparse.hstack([old.matrix, ones], format="csr"))
        design = SparseDesign(matrix, old.starts, np.append(old.center, 0.0))
    else:
        design = DenseDesign(np.hstack([old.dense(), ones]), old.starts)
    return replace(block, design=design)


class _Term:
    def __init__(self, problem: Problem, rows: TensorRows) -> None:
        self.problem, self.rows = replace(problem, data=rows.data), rows
        self.shape, self.curvature = rows.shape, rows.curvature

    def ridges(self, weights: Weights) -> float:
        problem = self.problem
        return problem.shared_penalty(weights.shared) + problem.intercept_penalty(
            weights.intercepts
        )


@dataclass(frozen=True)
class _OnlyConjugate(Penalty):
    """All that a lower bound asks of a penalty."""

    function: Callable[[Array], Conjugate]
    shape: tuple[int, ...]

    def value(self, coef: Array) -> float:
        raise NotImplementedError

    def prox(self, coef: Array, step: float) -> Array:
        raise NotImplementedError

    def conjugate(self, gradients: Gradients) -> Conjugate:
        return self.function(gradients.dense().reshape(self.shape))


class ConvexTasks(_Term):
    """For `consensus`. Any loss but the squared one gets a copy of the predictions."""

    def __init__(self, problem: Problem, rows: TensorRows, start: Tie | None) -> None:
        super().__init__(problem, rows)
        self.root = np.sqrt(rows.weight)
        zeros = np.zeros(0 if problem.loss.is_quadratic else len(rows.y))
        self.tie = self.earlier = start or Tie(zeros, zeros, rows.loss_curvature)

    def restart(self, stiffness: float) -> Array:
        self.system = RidgeSystem(self.problem, self.rows.spectra, self.tie.stiffness, stiffness)
        return self.tie.point()

    def step(self, point: Array, anchor: Array) -> tuple[Array, Array]:
        target, rho = self.rows.y, self.tie.stiffness
        if len(point):
            point = point / np.where(self.root > 0, self.root * np.sqrt(rho), np.inf)
            value = self.problem.loss.prox(self.rows.y, point, 1 / rho)
            target, own_slopes = 2 * value - point, rho * (point - value)
            self.tie = Tie(self.root * value, self.root * own_slopes, rho)
        self.slopes, coef, self.shared, self.intercepts = self.system.solve(
            target, anchor.reshape(-1, self.shape[-1])
        )
        if len(point):
            point = self.root * (self.slopes - own_slopes) / np.sqrt(rho)
            self.slopes = own_slopes
        return coef.reshape(self.shape), point

    def retune(self) -> bool:
        old, self.tie = self.tie, self.tie.retuned(self.earlier, self.rows.loss_curvature)
        self.earlier = old
        return self.tie is not old

    def value(self, tensor: Array) -> tuple[float, Weights]:
        weights = Weights(self.shared, tensor.reshape(-1, self.shape[-1]), None, self.intercepts)
        losses = self.problem.loss.value(self.rows.y, self.rows.predict(weights))
        return float(self.rows.weight @ losses) + self.ridges(weights), weights

    def lower_bound(self, conjugate: Callable[[Array], Conjugate]) -> float:
        slopes = self.problem.data.split_rows(self.slopes)
        return lower_bound(self.problem, [_OnlyConjugate(conjugate, self.shape)], slopes)[0]

    def relative_gap(self, objective: float, lower_bound: float) -> float:
        return self.problem.relative_gap(objective, lower_bound)


class SmoothTasks(_Term):
    """For `factored`. The other unknowns are the shared models, then the tasks' intercepts.

    With a `rounding` above 0 the loss is replaced by its Moreau envelope, which has no corners.
    """

    def __init__(self, problem: Problem, rows: TensorRows, rounding: float = 0.0) -> None:
        super().__init__(problem, rows)
        self.rounding, self.floor = rounding, 1e-7 * rows.null_loss + 1e-300
        problem, squares = self.problem, rows.loss_curvature * rows.squares
        cells = squares[:, :-1].reshape(self.shape)
        self.masses = [unfold(cells, mode).sum(axis=1) for mode in range(cells.ndim)]
        self.masses[1:] = [mass / (cells.sum() or 1.0) for mass in self.masses[1:]]
        shared = squares.reshape(rows.data.n_groups, -1, squares.shape[1]).sum(axis=1)
        shared = np.where(problem.shared_mask, shared + problem.shared_ridge, np.inf)
        sizes = np.append(shared, squares[:, -1] + problem.intercept_precision)
        self.other_curvatures = np.where(sizes > 0, sizes, np.inf)

    def weights(self, tensor: Array, others: Array) -> Weights:
        data = self.rows.data
        shared = others[: -data.n_tasks].reshape(data.n_groups, -1)
        return Weights(shared, tensor.reshape(data.n_tasks, -1), None, others[-data.n_tasks :])

    def evaluate(self, tensor: Tucker, others: Array) -> tuple[float, list[Array], Array]:
        problem, (whole, pull_back) = self.problem, tensor.dense()
        weights = self.weights(whole, others)
        value, gradient = self.loss_and_gradient(weights)
        shared = gradient.reshape(len(weights.shared), -1, gradient.shape[1]).sum(axis=1)
        own = gradient[:, -1]
        if problem.intercept_precision < np.inf:
            own = own + problem.intercept_precision * weights.intercepts
        rest = np.append(shared + problem.shared_ridge * weights.shared, own)
        return value + self.ridges(weights), pull_back(gradient[:, :-1].reshape(self.shape)), rest

    def loss_and_gradient(self, weights: Weights) -> tuple[float, Array]:
        rows = self.rows
        losses, slopes = _rounded(self.problem.loss, rows.y, rows.predict(weights), self.rounding)
        return float(rows.weight @ losses), rows.adjoint(rows.weight * slopes)

    def directions(
        self, tensor: Tucker, others: Array, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Array]:
        gradient = self.loss_and_gradient(self.weights(tensor.dense()[0], others))[1]
        gradient = gradient[:, :-1].reshape(self.shape)
        spectra = [thin_svd(unfold(gradient, mode))[:2] for mode in range(gradient.ndim)]
        return [(left * values)[:, :n] for (left, values), n in zip(spectra, counts, strict=True)]


def _rounded(loss: ConvexLoss, y: Array, fitted: Array, rounding: float) -> tuple[Array, Array]:
    if not rounding:
        return loss.value(y, fitted), loss.gradient(y, fitted)
    near = loss.prox(y, fitted, rounding)
    slopes = (fitted - near) / rounding
    return loss.value(y, near) + rounding / 2 * slopes**2, slopes
