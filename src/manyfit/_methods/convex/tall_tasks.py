"""Each task's own fit by conjugate gradients, for tasks with many rows and many sparse features.

A direct solve is cubic in the smaller of the two counts. Here a task's weights are a combination
of its rows, whose coefficients are called duals, and only products with the rows are needed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyfit._methods.numerics.conjugate_gradients import conjugate_gradients
from manyfit._methods.rows.design import Design, SparseDesign
from manyfit._methods.rows.gradients import DENSE_EIGEN_LIMIT
from manyfit._methods.rows.kernels import per_row, task_products, task_row_sums, task_sums
from manyfit._methods.rows.ridge import TaskFits, TaskRegressions
from manyfit._methods.rows.tasks import Block
from manyfit._model.per_task.task_linear import Prior
from manyfit._typing import Floats

DIRECT_LIMIT = 256  # rows of a task, or features in use


def is_tall(design: Design, prior: Prior) -> bool:
    if not isinstance(design, SparseDesign) or prior.scale is None:
        return False
    size = min(design.largest_task, int(np.count_nonzero(prior.scale)))
    return design.width > DENSE_EIGEN_LIMIT + 1 and size > DIRECT_LIMIT


@dataclass(frozen=True)
class TallRegressions(TaskRegressions):
    """The codes are those of the prior's basis alone."""

    kernel: Callable[[Floats], Floats]  # of the prior's diagonal
    projected: Floats

    @classmethod
    def of(cls, block: Block, prior: Prior, precision: float) -> Self:
        design = block.design
        assert isinstance(design, SparseDesign) and prior.scale is not None
        return cls(
            design.ones, block.starts, prior.task_ridge(block), precision,
            design.task_kernel(prior.scale), np.ascontiguousarray(design.project(prior.basis)),
        )  # fmt: skip

    def regress(self, weight: Floats, target: Floats, near: Floats | None = None) -> TaskFits:
        duals = self._duals(weight, target, near)
        own = self._predict(duals)
        mass = task_sums(weight * self.ones**2, self.starts) + self.precision
        sums = task_sums(weight * self.ones * (target - own), self.starts)
        intercepts = sums / np.where(mass > 0, mass, np.inf)
        own += self.ones * per_row(intercepts, self.starts)
        return TaskFits(np.column_stack([self._codes(duals), intercepts]), own, duals)

    def ridge_cost(self, fits: TaskFits) -> Floats:
        assert fits.duals is not None
        own = fits.own - self.ones * per_row(fits.coef[:, -1], self.starts)
        return task_sums(fits.duals * own, self.starts) / 2

    def unexplained(self, weight: Floats, targets: Floats) -> Floats:
        return np.transpose([self._duals(weight, target, None) for target in targets.T])

    def _codes(self, duals: Floats) -> Floats:
        return task_row_sums(self.projected, self.starts, duals) / self.ridge[:, None]

    def _predict(self, duals: Floats) -> Floats:
        own = self.kernel(duals) / per_row(self.ridge, self.starts)
        return own + task_products(self.projected, self.starts, self._codes(duals))

    def _duals(self, weight: Floats, target: Floats, near: Floats | None) -> Floats:
        """They equal the weighted residuals."""
        root, starts = np.sqrt(weight), self.starts
        ones = root * self.ones
        mass = task_sums(ones**2, starts)
        # The intercept takes its share of any residual; `deflate` is the root of what it leaves.
        left = np.sqrt(1 - mass / np.where(mass > 0, mass + self.precision, 1.0))
        gain = (1 - left) / np.where(mass > 0, mass, 1.0)

        def deflate(values: Floats, gain: Floats = gain) -> Floats:
            return values - ones * per_row(gain * task_sums(ones * values, starts), starts)

        def apply(values: Floats) -> Floats:
            return values + deflate(root * self._predict(root * deflate(values)))

        if near is not None:  # the negative gain undoes `deflate`
            undone = -gain / np.where(left > 0, left, np.inf)
            near = deflate(near / np.where(root > 0, root, np.inf), undone)
        solution, status = conjugate_gradients(
            apply, deflate(root * target), near, max_iter=10 * len(root),
            method="conjugate gradients for the tasks' own weights",
        )  # fmt: skip
        status.note()
        return root * deflate(solution)
