"""The compiled per-task solve: one small ridge or logistic regression a task.

Task t minimises  sum_i weight_i loss(y_i, offset_i + <c, z_i> + b ones_i) + ridge_t/2 |c|^2
+ precision/2 b^2.  A precision of 0 leaves the intercept b free, and infinity removes it.
"""

import numpy as np

from manyfit._data.compiled import jit
from manyfit._typing import Array

BLAS_FROM = 3000  # multiplications; below this a call to BLAS costs more than it saves
LEAST_CURVATURE = 1e-12


@jit
def cholesky(matrix: Array, size: int) -> None:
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
def cholesky_solve(factor: Array, size: int, sides: Array, row: int) -> None:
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
def _solve_by_columns(
    work: Array, n: int, r: int, ridge: float, precision: float, gram: Array
) -> None:
    """Least squares on the first n rows of [features, ones, targets]; answers go to gram[r+1:]."""
    width = work.shape[1]
    if n * width * width >= BLAS_FROM:
        np.dot(work[:n].T, work[:n], gram)
    else:
        for j in range(width):
            for k in range(min(j, r) + 1):
                total = 0.0
                for i in range(n):
                    total += work[i, j] * work[i, k]
                gram[j, k] = total
    for j in range(r):
        gram[j, j] += ridge
    gram[r, r] = gram[r, r] + precision if precision < np.inf else 0.0
    cholesky(gram, r + 1)
    for j in range(r + 1, width):
        cholesky_solve(gram, r + 1, gram, j)


@jit
def _solve_by_rows(work: Array, n: int, r: int, ridge: float, precision: float, out: Array) -> None:
    """As `_solve_by_columns`, through an n x n system, for a task with fewer rows than codes."""
    features, sides = np.empty((n, r)), np.empty((work.shape[1] - r, n))
    for i in range(n):
        for j in range(r):
            features[i, j] = work[i, j]
        for j in range(len(sides)):
            sides[j, i] = work[i, r + j]
    gram = np.dot(features, features.T)
    for i in range(n):
        gram[i, i] += ridge
    cholesky(gram, n)
    for j in range(len(sides)):
        cholesky_solve(gram, n, sides, j)
    for j in range(1, len(sides)):
        above, below = 0.0, precision / ridge
        for i in range(n):
            above += work[i, r] * sides[j, i]
            below += work[i, r] * sides[0, i]
        intercept = above / below if below > 0 else 0.0
        for k in range(r):
            out[r + j, k] = 0.0
        for i in range(n):
            dual = sides[j, i] - intercept * sides[0, i]
            for k in range(r):
                out[r + j, k] += dual * features[i, k]
        out[r + j, r] = intercept


@jit
def _solve(work: Array, n: int, r: int, ridge: float, precision: float, out: Array) -> None:
    if 0 < n < r and r > 12:
        _solve_by_rows(work, n, r, ridge, precision, out)
    else:
        _solve_by_columns(work, n, r, ridge, precision, out)


@jit
def _largest(starts: Array) -> int:
    largest = 0
    for t in range(len(starts) - 1):
        largest = max(largest, starts[t + 1] - starts[t])
    return largest


@jit
def solve_tasks(
    features: Array,
    r: int,
    ones: Array,
    offset: Array,
    y: Array,
    weight: Array,
    starts: Array,
    ridge: Array,
    precision: float,
    logistic: bool,
    guess: Array,
) -> tuple[Array, Array]:
    """Return [codes, intercept] a task, and a prediction a row, from the first r features.

    The logistic loss takes damped Newton steps, the first from the predictions in `guess`.
    """
    n_tasks = len(starts) - 1
    coef, fitted = np.zeros((n_tasks, r + 1)), offset.copy()
    work, out = np.empty((_largest(starts), r + 2)), np.empty((r + 2, r + 2))
    around, proposed = guess.copy(), np.empty(len(y))
    curvature = np.ones(len(y))
    for t in range(n_tasks):
        first, last = starts[t], starts[t + 1]
        for attempt in range(200):
            n = 0
            for i in range(first, last):
                if weight[i] > 0:
                    target = y[i]
                    if logistic:
                        wrong = 1 / (1 + np.exp(y[i] * around[i]))
                        curvature[i] = max(wrong * (1 - wrong), LEAST_CURVATURE)
                        target = around[i] + y[i] * wrong / curvature[i]
                    root = np.sqrt(weight[i] * curvature[i])
                    for j in range(r):
                        work[n, j] = root * features[i, j]
                    work[n, r] = root * ones[i]
                    work[n, r + 1] = root * (target - offset[i])
                    n += 1
            _solve(work, n, r, ridge[t], precision, out)
            moved, change, mass = 0.0, 0.0, 0.0
            for i in range(first, last):
                value = offset[i] + out[r + 1, r] * ones[i]
                for j in range(r):
                    value += features[i, j] * out[r + 1, j]
                proposed[i] = value
                if logistic and weight[i] > 0:
                    moved = max(moved, abs(value - around[i]))
                    change += weight[i] * curvature[i] * (value - around[i]) ** 2
                    mass += weight[i]
            # The curvature changes by at most e^moved, so a short Newton step always descends.
            step = 1.0
            if moved > 1:
                step = _damping(
                    y[first:last], weight[first:last], fitted[first:last], proposed[first:last],
                    coef[t], out[r + 1], ridge[t], precision,
                )  # fmt: skip
            for j in range(r + 1):
                coef[t, j] += step * (out[r + 1, j] - coef[t, j])
            for i in range(first, last):
                fitted[i] += step * (proposed[i] - fitted[i])
                around[i] = fitted[i]
            if (step == 1 and change <= 1e-13 * mass) or (step == 0 and attempt > 0):
                break
    return coef, fitted


@jit
def _damping(
    y: Array,
    weight: Array,
    fitted: Array,
    proposed: Array,
    old: Array,
    new: Array,
    ridge: float,
    precision: float,
) -> float:
    """The longest of the steps 1, 1/2, 1/4, ... that lowers one task's logistic objective, or 0."""
    r = len(old) - 1
    step, start = 0.0, 0.0
    for halvings in range(50):
        value = 0.0
        for i in range(len(y)):
            margin = y[i] * (fitted[i] + step * (proposed[i] - fitted[i]))
            value += weight[i] * (max(-margin, 0.0) + np.log1p(np.exp(-abs(margin))))
        for j in range(r):
            value += ridge / 2 * (old[j] + step * (new[j] - old[j])) ** 2
        if precision < np.inf:
            value += precision / 2 * (old[r] + step * (new[r] - old[r])) ** 2
        if halvings == 0:
            start = value
        elif value < start:
            return step
        step = 0.5**halvings
    return 0.0


@jit
def unexplained(
    features: Array,
    r: int,
    ones: Array,
    weight: Array,
    starts: Array,
    ridge: Array,
    precision: float,
    targets: Array,
) -> Array:
    """The weighted residuals of each column of `targets` after each task's ridge regression."""
    p = targets.shape[1]
    result = np.empty((len(targets), p))
    work, out = np.empty((_largest(starts), r + 1 + p)), np.empty((r + 1 + p, r + 1 + p))
    coef = np.empty((r + 1, p))
    for t in range(len(starts) - 1):
        first, n = starts[t], starts[t + 1] - starts[t]
        for i in range(n):
            root = np.sqrt(weight[first + i])
            for j in range(r):
                work[i, j] = root * features[first + i, j]
            work[i, r] = root * ones[first + i]
            for j in range(p):
                work[i, r + 1 + j] = root * targets[first + i, j]
        _solve(work, n, r, ridge[t], precision, out)
        for j in range(p):
            for k in range(r + 1):
                coef[k, j] = out[r + 1 + j, k]
        for i in range(first, first + n):
            for j in range(p):
                result[i, j] = weight[i] * (targets[i, j] - ones[i] * coef[r, j])
            for k in range(r):
                value = weight[i] * features[i, k]
                for j in range(p):
                    result[i, j] -= value * coef[k, j]
    return result
