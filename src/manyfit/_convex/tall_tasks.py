"""Each task's own fit by conjugate gradients, for tasks with many rows and many sparse features.

A direct solve is cubic in the smaller of the two counts. Here a task's weights are a combination
of its rows, whose coefficients are called duals, and only products with the rows are needed.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from manyfit._likelihoods import ConvexLoss, Squared
from manyfit._rows.design import Design, SparseDesign
from manyfit._rows.gradients import DENSE_EIGEN_LIMIT
from manyfit._rows.kernels import per_row, task_products, task_row_sums, task_sums
from manyfit._rows.problem import Prior, intercept_penalty
from manyfit._rows.ridge import LEAST_CURVATURE
from manyfit._rows.tasks import Block
from manyfit._typing import Array

DIRECT_LIMIT = 256  # rows of a task, or features in use


def is_tall(design: Design, prior: Prior) -> bool:
    if not isinstance(design, SparseDesign) or prior.scale is None:
        return False
    size = min(design.largest_task, int(np.count_nonzero(prior.scale)))
    return design.width > DENSE_EIGEN_LIMIT + 1 and size > DIRECT_LIMIT


class TallTasks:
    def __init__(self, block: Block, prior: Prior, precision: float) -> None:
        assert isinstance(block.design, SparseDesign) and prior.scale is not None
        self.block, self.starts, self.precision = block, block.starts, precision
        self.ones, self.ridge = block.design.ones, prior.task_ridge(block)
        self._own = block.design.task_kernel(prior.scale)
        self._projected = np.ascontiguousarray(block.design.project(prior.basis))

    def codes(self, duals: Array) -> Array:
        """The weights of the prior's basis."""
        return task_row_sums(self._projected, self.starts, duals) / self.ridge[:, None]

    def predict(self, duals: Array) -> Array:
        own = self._own(duals) / per_row(self.ridge, self.starts)
        return own + task_products(self._projected, self.starts, self.codes(duals))

    def regress(self, weight: Array, target: Array, guess: Array) -> Array:
        """The duals of each task's weighted ridge regression; they equal its weighted residuals."""
        root = np.sqrt(weight)
        ones = root * self.ones
        mass = task_sums(ones**2, self.starts)
        # The intercept takes its share of any residual; `deflate` is the root of what it leaves.
        left = np.sqrt(1 - mass / np.where(mass > 0, mass + self.precision, 1.0))
        gain = (1 - left) / np.where(mass > 0, mass, 1.0)

        def deflate(values: Array) -> Array:
            return values - ones * per_row(
                gain * task_sums(ones * values, self.starts), self.starts
            )

        def apply(values: Array) -> Array:
            return values + deflate(root * self.predict(root * deflate(values)))

        start = guess / np.where(root > 0, root, np.inf)
        along = task_sums(ones * start, self.starts) * gain / np.where(left > 0, left, np.inf)
        start += ones * per_row(along, self.starts)  # undoes `deflate`
        operator = LinearOperator((len(root), len(root)), apply, dtype=float)
        return root * deflate(cg(operator, deflate(root * target), start, rtol=1e-9)[0])

    def fit(
        self, loss: ConvexLoss, offset: Array, duals: Array | None
    ) -> tuple[Array, Array, Array, float]:
        """Damped Newton steps. Returns the duals, intercepts, predictions and objective."""
        y, weight = self.block.y, self.block.weight
        guess = np.zeros(len(y)) if duals is None else duals
        point = (np.zeros(len(y)), np.zeros(len(self.ridge)), np.zeros(len(y)))
        value, fitted = self._objective(loss, offset, *point)
        for _ in range(100):
            bend = np.maximum(loss.curvature(y, fitted), LEAST_CURVATURE)
            target = fitted - offset - loss.gradient(y, fitted) / bend
            guess = self.regress(weight * bend, target, guess)
            own = self.predict(guess)
            proposed = (guess, self._intercepts(weight * bend, target - own), own)
            for step in 0.5 ** np.arange(30):
                new = tuple(a + step * (b - a) for a, b in zip(point, proposed, strict=True))
                new_value, new_fitted = self._objective(loss, offset, *new)
                if new_value <= value:
                    break
            else:
                break
            done = isinstance(loss, Squared) or value - new_value <= 1e-10 * value
            point, value, fitted = (new[0], new[1], new[2]), new_value, new_fitted
            if done:
                break
        return point[0], point[1], fitted, value

    def _intercepts(self, weight: Array, residual: Array) -> Array:
        mass = task_sums(weight * self.ones**2, self.starts) + self.precision
        sums = task_sums(weight * self.ones * residual, self.starts)
        return sums / np.where(mass > 0, mass, np.inf)

    def _objective(
        self, loss: ConvexLoss, offset: Array, duals: Array, intercepts: Array, own: Array
    ) -> tuple[float, Array]:
        fitted = offset + own + self.ones * per_row(intercepts, self.starts)
        value = self.block.weight @ loss.value(self.block.y, fitted) + duals @ own / 2
        return float(value) + intercept_penalty(self.precision, intercepts), fitted
