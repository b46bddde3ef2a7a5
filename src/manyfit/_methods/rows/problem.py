"""What solvers are given, and the one record that they return."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from manyfit._methods.rows.gradients import Gradients
from manyfit._methods.rows.tasks import Block, PerBlock, TaskData
from manyfit._methods.rows.weights import predict_block
from manyfit._model.likelihoods import ConvexLoss
from manyfit._model.per_task.task_linear import Prior
from manyfit._model.per_task.weights import Weights, join
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Array


@dataclass(frozen=True)
class Problem:
    """Everything in the objective but the sharing. Strengths are None only before tuning."""

    data: TaskData
    loss: ConvexLoss
    fit_shared: bool = False
    shared_alpha: float | None = None
    fit_intercept: bool = False
    intercept_alpha: float | None = None  # infinity holds every b_t at 0
    index: TaskIndex | None = None  # for kinds of sharing that need the tasks' labels
    fit_shared_intercept: bool = True  # false when new tasks are fitted around a fixed b0
    has_kernel: bool = False
    is_sparse: bool = False  # the features are many, and most of their cells are 0
    keeps_ridge: bool = False  # on w0, even beside a penalty that leaves the tasks' mean free
    shared_is_mean: bool = False  # the user asked for no free w0, so it stands for a part of V
    laplacians: dict[int, csr_array] = field(default_factory=dict)  # by the id of their edges

    @property
    def tasks(self) -> TaskIndex:
        assert self.index is not None
        return self.index

    def with_free_mean(self) -> "Problem":
        """For a penalty that ignores the tasks' mean: solvers fit that as an unpenalised w0.

        With a kernel, or few rows a feature, a free mean would fit the noise exactly. There w0 is
        the mean and keeps its ridge.
        """
        few_rows = self.data.n_rows <= 2 * self.data.n_features * self.data.n_groups
        overfits = self.has_kernel or ((few_rows or self.keeps_ridge) and self.shared_alpha is None)
        if self.fit_shared and overfits:
            return self
        is_mean = self.shared_is_mean or bool(self.shared_alpha) or not self.fit_shared
        return replace(self, fit_shared=True, shared_alpha=0.0, shared_is_mean=is_mean)

    def condensed(self) -> "Problem":
        """The same objective on as few rows as possible."""
        return replace(self, data=self.data.condensed) if self.loss.is_quadratic else self

    def tasks_alone(self, data: TaskData) -> "Problem":
        """The same problem on rows whose offsets hold everything shared."""
        return replace(self, data=data, fit_shared=False, fit_shared_intercept=False)

    @property
    def intercept_precision(self) -> float:
        """The ridge on one task's intercept."""
        if not self.fit_intercept:
            return np.inf
        assert self.intercept_alpha is not None
        return self.intercept_alpha / self.data.n_tasks

    @cached_property
    def shared_mask(self) -> Array:
        """Which entries of [w0, b0] are fitted. Beside free task intercepts b0 is redundant."""
        has_b0 = self.fit_intercept and self.fit_shared_intercept and self.intercept_precision > 0
        return np.append(np.full(self.data.n_features, self.fit_shared), has_b0)

    @cached_property
    def shared_ridge(self) -> Array:
        """The ridge on each entry of one group's [w0, b0]."""
        alpha = (self.shared_alpha or 0.0) / self.data.n_groups
        return np.append(np.full(self.data.n_features, alpha), 0.0)

    def no_shared(self) -> Array:
        return np.zeros((self.data.n_groups, self.data.n_features + 1))

    def shared_penalty(self, shared: Array) -> float:
        return float((self.shared_ridge * shared**2).sum()) / 2

    def intercept_penalty(self, intercepts: Array) -> float:
        return intercept_penalty(self.intercept_precision, intercepts)

    @cached_property
    def null_loss(self) -> float:
        """The loss of predicting 0."""
        return self.data.total(_null_loss, self.loss)

    @cached_property
    def target_size(self) -> float:
        """The mean of |y|, or 1 if that is 0."""
        size, mass = self.data.total(_target_size)
        return size / mass if size > 0 else 1.0

    @property
    def loss_curvature(self) -> float:
        """A typical second derivative of the loss, which sets the scale of every strength."""
        return self.loss.typical_curvature(self.target_size)

    def relative_gap(self, objective: float, lower_bound: float) -> float:
        """The gap over the objective. A perfect fit has none to speak of, hence the floor."""
        floor = 1e-7 * self.null_loss + 1e-300
        return float(max(objective - lower_bound, 0.0) / max(objective, floor))


def intercept_penalty(precision: float, intercepts: Array) -> float:
    return precision / 2 * float(intercepts @ intercepts) if precision < np.inf else 0.0


def _null_loss(block: Block, loss: ConvexLoss) -> float:
    return float(block.weight @ loss.value(block.y, block.shifted(np.zeros(len(block.y)))))


def _target_size(block: Block) -> tuple[float, float]:
    return float(block.weight @ np.abs(block.y)), float(block.weight.sum())


@dataclass(frozen=True)
class Control:
    tol: float = 1e-4
    max_iter: int = 10_000
    seed: int = 0
    max_cells: float = np.inf  # of a learned basis; a solver that needs more gives up
    max_rank: float = np.inf  # the same for its directions, or the features that it selects


@dataclass(frozen=True)
class Solution:
    problem: Problem  # with any strengths that the solver estimated filled in
    parts: PerBlock  # each block's Weights
    prior: Prior | None  # None if a new task is not fitted by a ridge regression
    objective: float
    gap: float  # relative; NaN for a problem that is not convex
    n_iter: int
    converged: bool
    gradients: Gradients | None = None
    state: Any = None  # lets the same solver start from here
    details: dict[str, Any] = field(default_factory=dict)  # what the kind keeps in the model
    too_large: bool = False  # it stopped because of `Control.max_cells` or `max_rank`

    @cached_property
    def weights(self) -> Weights:
        return join(self.problem.data.gather(self.parts))

    def predictions(self) -> PerBlock:
        """For every row, held out or not."""
        return self.problem.data.map(predict_block, self.parts)


def split_weights(data: TaskData, weights: Weights) -> PerBlock:
    """The inverse of `Solution.weights`."""
    return PerBlock(map(weights.take, data.split_tasks(np.arange(data.n_tasks))))
