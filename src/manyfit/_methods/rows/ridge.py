"""One small ridge regression a task, under any loss that has a curvature.

Task t minimises  sum_i weight_i loss(y_i, offset_i + <c, z_i> + b ones_i) + ridge_t/2 |c|^2
+ precision/2 b^2.  A precision of 0 leaves the intercept b free, and infinity removes it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from manyfit._methods.numerics.compiled import jit
from manyfit._methods.numerics.linalg import by_like_size
from manyfit._methods.numerics.newton import newton
from manyfit._methods.rows.kernels import per_row, task_row_sums, task_sums
from manyfit._model.likelihoods import Loss
from manyfit._typing import Floats, Ints

BLAS_FROM = 3000  # multiplications; below this a call to BLAS costs more than it saves
LEAST_CURVATURE = 1e-12
LONGEST_STEP = 1e6  # of one prediction: halving must be able to bring it back


class TaskFits(NamedTuple):
    coef: Floats  # [c, b] for each task
    own: Floats  # what those add to each row's prediction
    duals: Floats | None = None  # for solvers that write c as a combination of the task's rows


@dataclass(frozen=True)
class TaskRegressions(ABC):
    """Newton's method for all tasks at once. Task t owns rows starts[t] to starts[t + 1]."""

    ones: Floats
    starts: Ints
    ridge: Floats
    precision: float

    @abstractmethod
    def regress(self, weight: Floats, target: Floats, near: Floats | None = None) -> TaskFits:
        """By weighted least squares. `near` are the duals of a similar fit."""

    @abstractmethod
    def unexplained(self, weight: Floats, targets: Floats) -> Floats:
        """The weighted residuals of each column of `targets` after `regress`."""

    @abstractmethod
    def ridge_cost(self, fits: TaskFits) -> Floats: ...

    def cost(self, fits: TaskFits) -> Floats:
        """Each task's penalty."""
        precision = self.precision if self.precision < np.inf else 0.0
        return self.ridge_cost(fits) + precision / 2 * fits.coef[:, -1] ** 2

    def fit(
        self, loss: Loss, y: Floats, weight: Floats, offset: Floats,
        guess: Floats | None = None, near: Floats | None = None,
    ) -> TaskFits:  # fmt: skip
        """A `guess` of the predictions only makes it faster."""
        if loss.is_quadratic:
            return self.regress(weight * loss.curvature(y, offset), y - offset, near)

        def expanded(fitted: Floats) -> tuple[Floats, Floats]:
            slopes = loss.gradient(y, fitted)
            least = np.abs(slopes) / LONGEST_STEP + LEAST_CURVATURE
            curvature = np.maximum(loss.curvature(y, fitted), least)
            return weight * curvature, fitted - offset - slopes / curvature

        def objective(fits: TaskFits) -> Floats:
            losses = task_sums(weight * loss.value(y, offset + fits.own), self.starts)
            return losses + self.cost(fits)

        def step(fits: TaskFits) -> tuple[TaskFits, Floats]:
            curvature, target = expanded(offset + fits.own)
            aim = self.regress(curvature * per_row(is_open, self.starts), target, fits.duals)
            moves = is_open.astype(float)
            change = self._moved(self._moved(aim, fits, -moves), aim, moves - 1)
            decrement = task_sums(curvature * change.own**2, self.starts) + 2 * self.cost(change)
            is_open[decrement <= tol] = False
            return change, decrement

        # The guess may lie outside what these features can predict, so the first step is blind.
        first = self.regress(*expanded(offset if guess is None else guess), near)
        at_zero, at_first = task_sums(weight * loss.value(y, offset), self.starts), objective(first)
        if not (at_first <= at_zero).all():
            first = self._moved(first, first, -(at_first > at_zero).astype(float))
        size = task_sums(weight * np.maximum(np.abs(y), 1.0), self.starts)
        tol, is_open = 1e-13 * size + 1e-10 * np.minimum(at_zero, at_first), size > 0
        fits, status = newton(
            objective, step, first, tol=tol, max_iter=200, move=self._moved,
            method="the tasks' own Newton steps",
        )  # fmt: skip
        status.note()
        return fits

    def _moved(self, fits: TaskFits, change: TaskFits, length: Floats) -> TaskFits:
        by_row = per_row(length, self.starts)
        coef, own = fits.coef + length[:, None] * change.coef, fits.own + by_row * change.own
        if fits.duals is None or change.duals is None:
            return TaskFits(coef, own)
        return TaskFits(coef, own, fits.duals + by_row * change.duals)


@dataclass(frozen=True)
class DirectRegressions(TaskRegressions):
    """By a Cholesky factor a task."""

    features: Floats
    r: int  # the z are this many leading columns of `features`

    def regress(self, weight: Floats, target: Floats, near: Floats | None = None) -> TaskFits:
        arrays = self.features, self.ones, target, weight, self.starts, self.ridge
        return TaskFits(*_regress(*arrays, float(self.precision), self.r))

    def ridge_cost(self, fits: TaskFits) -> Floats:
        return self.ridge / 2 * np.einsum("ij,ij->i", fits.coef[:, :-1], fits.coef[:, :-1])

    def unexplained(self, weight: Floats, targets: Floats) -> Floats:
        root = np.sqrt(weight)[:, None]
        features = np.zeros((len(root) + 1, self.r))
        rest = np.zeros((len(root) + 1, targets.shape[1] + 1))
        np.multiply(self.features[:, : self.r], root, out=features[:-1])
        np.multiply(targets, root, out=rest[:-1, :-1])
        ones = rest[:-1, -1] = self.ones * root[:, 0]
        # Tasks of about one size go to LAPACK together, padded with the last row, of zeros.
        for tasks, rows in by_like_size(self.starts, 2) if self.r else ():
            rest[rows] = _ridge_residuals(features[rows], self.ridge[tasks], rest[rows])
        rest = rest[:-1]
        if self.precision < np.inf:
            sums = task_row_sums(rest, self.starts, ones)
            mass = sums[:, -1:] + self.precision
            rest -= rest[:, -1:] * per_row(sums / np.where(mass > 0, mass, np.inf), self.starts)
        return rest[:, :-1] * root


def _ridge_residuals(features: Floats, ridge: Floats, targets: Floats) -> Floats:
    """For a stack of regressions, by the smaller of the systems in rows and in columns."""
    by_rows = features.shape[1] < features.shape[2]
    gram = features @ features.mT if by_rows else features.mT @ features
    diagonal = np.einsum("tii->ti", gram)
    diagonal += ridge[:, None] + 1e-14 * diagonal
    if by_rows:
        return ridge[:, None, None] * np.linalg.inv(gram) @ targets
    return targets - features @ (np.linalg.inv(gram) @ (features.mT @ targets))


@jit
def cholesky(matrix: Floats, size: int) -> None:
    """Factor the leading block's lower triangle in place, keeping reciprocals on the diagonal.

    A pivot lost to rounding gets the reciprocal 0, which drops that unknown from the system.
    """
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for k in range(j):
                total += matrix[i, k] * matrix[j, k]
            rest = matrix[i, j] - total
            if j < i:
                matrix[i, j] = rest * matrix[j, j]
            else:
                matrix[i, i] = 1 / np.sqrt(rest) if rest > 1e-15 * matrix[i, i] else 0.0


@jit
def cholesky_solve(factor: Floats, size: int, sides: Floats, row: int) -> None:
    """Overwrite one row of `sides` with its solution."""
    for i in range(size):
        total = 0.0
        for k in range(i):
            total += factor[i, k] * sides[row, k]
        sides[row, i] = (sides[row, i] - total) * factor[i, i]
    for i in range(size - 1, -1, -1):
        value = sides[row, i] * factor[i, i]
        sides[row, i] = value
        for k in range(i):
            sides[row, k] -= factor[i, k] * value


@jit
def _regress(
    features: Floats, ones: Floats, target: Floats, weight: Floats, starts: Ints, ridge: Floats,
    precision: float, r: int,
) -> tuple[Floats, Floats]:  # fmt: skip
    """One function, since calls cost as much as a small task does, and compile slowly.

    The intercept's column and the target are two last rows of the matrix that is factored, which
    solves the first of their two triangular systems.
    """
    largest = 0
    for t in range(len(ridge)):
        largest = max(largest, starts[t + 1] - starts[t])
    coef, own = np.zeros((len(ridge), r + 1)), np.empty(len(target))
    work, room = np.empty((largest + 2, r + 2)), np.empty((r + 2, r + 2))
    for t in range(len(ridge)):
        n, loudest = 0, 0.0
        for i in range(starts[t], starts[t + 1]):
            if weight[i] > 0:
                root, square = np.sqrt(weight[i]), 0.0
                for j in range(r):
                    value = work[n, j] = root * features[i, j]
                    square += value * value
                work[n, r], work[n, r + 1] = root * ones[i], root * target[i]
                n, loudest = n + 1, max(loudest, square)
        # The system by rows is the smaller then. It suffers from codes of very different sizes, so
        # with few codes it is taken only if the ridge keeps it well conditioned.
        by_rows = n == 0 or (n < r and (r > 12 or loudest <= 1e4 * ridge[t]))
        size, gram = n if by_rows else r, room
        if by_rows:
            for i in range(n):
                room[n, i], room[n + 1, i] = work[i, r], work[i, r + 1]
                work[i, r] = work[i, r + 1] = 0.0
            if n * n * r >= BLAS_FROM:
                gram = np.dot(work[: n + 2], work[: n + 2].T)
                for i in range(n):
                    gram[n, i], gram[n + 1, i] = room[n, i], room[n + 1, i]
            else:
                for i in range(n):
                    for k in range(i + 1):
                        value = 0.0
                        for j in range(r):
                            value += work[i, j] * work[k, j]
                        gram[i, k] = value
        elif n * (r + 2) * (r + 2) >= BLAS_FROM:
            np.dot(work[:n].T, work[:n], gram)
        else:
            for j in range(0, r + 2, 2):  # four sums at a time keep the processor busy
                j1 = min(j + 1, r + 1)
                for k in range(0, j + 1, 2):
                    k1, a, b, c, d = min(k + 1, r + 1), 0.0, 0.0, 0.0, 0.0
                    for i in range(n):
                        a, b = a + work[i, j] * work[i, k], b + work[i, j] * work[i, k1]
                        c, d = c + work[i, j1] * work[i, k], d + work[i, j1] * work[i, k1]
                    gram[j, k], gram[j, k1], gram[j1, k], gram[j1, k1] = a, b, c, d
        for j in range(size):
            gram[j, j] += ridge[t]
        above, below, total = 0.0, precision / ridge[t], 0.0
        if not by_rows:
            above, below = gram[r + 1, r], gram[r, r] + precision
            total = below
        cholesky(gram, size + 2)
        sign = 1.0 if by_rows else -1.0
        for j in range(size):
            above += sign * gram[size, j] * gram[size + 1, j]
            below += sign * gram[size, j] * gram[size, j]
        intercept = coef[t, r] = above / below if below > 1e-15 * total else 0.0
        for j in range(size - 1, -1, -1):
            value = (gram[size + 1, j] - intercept * gram[size, j]) * gram[j, j]
            for k in range(j):
                gram[size + 1, k] -= gram[j, k] * value
            if by_rows:
                for k in range(r):
                    coef[t, k] += value * work[j, k]
            else:
                coef[t, j] = value
        for i in range(starts[t], starts[t + 1]):
            value = intercept * ones[i]
            for j in range(r):
                value += features[i, j] * coef[t, j]
            own[i] = value
    return coef, own
