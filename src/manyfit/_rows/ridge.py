"""The compiled per-task solve: one small ridge or logistic regression a task.

Task t minimises  sum_i weight_i loss(y_i, offset_i + <c, z_i> + b ones_i) + ridge_t/2 |c|^2
+ precision/2 b^2.  A precision of 0 leaves the intercept b free, and infinity removes it.
"""

import numpy as np

from manyfit._numerics.compiled import jit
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
def _column_gram(work: Array, n: int, r: int, ridge: float, precision: float, gram: Array) -> None:
    """Factor the normal equations of the first n rows of [features, ones, any target]."""
    width = work.shape[1]
    if n * width * width >= BLAS_FROM:
        np.dot(work[:n].T, work[:n], gram)
    else:
        for j in range(0, width, 2):  # four sums at a time keep the processor busy
            j1 = min(j + 1, width - 1)
            for k in range(0, j + 1, 2):
                k1, a, b, c, d = min(k + 1, width - 1), 0.0, 0.0, 0.0, 0.0
                for i in range(n):
                    a, b = a + work[i, j] * work[i, k], b + work[i, j] * work[i, k1]
                    c, d = c + work[i, j1] * work[i, k], d + work[i, j1] * work[i, k1]
                gram[j, k], gram[j, k1], gram[j1, k], gram[j1, k1] = a, b, c, d
    for j in range(r):
        gram[j, j] += ridge
    gram[r, r] = gram[r, r] + precision if precision < np.inf else 0.0
    cholesky(gram, r + 1)


@jit
def _row_gram(work: Array, n: int, r: int, ridge: float, gram: Array) -> bool:
    """Factor the n x n system of a task with fewer rows than codes, if that is the better way.

    Unlike the system by columns it suffers from codes of very different sizes, so with few codes it
    is taken only if the ridge keeps it well conditioned.
    """
    if not 0 < n < r:
        return False
    if n * n * r >= BLAS_FROM:
        features = np.empty((n, r))
        for i in range(n):
            for j in range(r):
                features[i, j] = work[i, j]
        products = np.dot(features, features.T)
        for i in range(n):
            for k in range(i + 1):
                gram[i, k] = products[i, k]
    else:
        for i in range(n):
            for k in range(i + 1):
                total = 0.0
                for j in range(r):
                    total += work[i, j] * work[k, j]
                gram[i, k] = total
    for i in range(n):
        if r <= 12 and gram[i, i] > 1e4 * ridge:
            return False
        gram[i, i] += ridge
    cholesky(gram, n)
    return True


@jit
def _solve(work: Array, n: int, r: int, ridge: float, precision: float, out: Array) -> None:
    """Least squares on the first n rows of [features, ones, target], into out[r + 1]."""
    if not _row_gram(work, n, r, ridge, out):
        _column_gram(work, n, r, ridge, precision, out)
        cholesky_solve(out, r + 1, out, r + 1)
        return
    for i in range(n):
        out[n, i], out[n + 1, i] = work[i, r], work[i, r + 1]
    cholesky_solve(out, n, out, n + 1)
    intercept = 0.0
    if precision < np.inf:
        cholesky_solve(out, n, out, n)
        above, below = 0.0, precision / ridge
        for i in range(n):
            above += work[i, r] * out[n + 1, i]
            below += work[i, r] * out[n, i]
        intercept = above / below if below > 0 else 0.0
    for j in range(r):
        out[r + 1, j] = 0.0
    for i in range(n):
        dual = out[n + 1, i] - intercept * out[n, i]
        for j in range(r):
            out[r + 1, j] += dual * work[i, j]
    out[r + 1, r] = intercept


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
    p, largest = targets.shape[1], _largest(starts)
    result = np.empty((len(targets), p))
    work, gram = np.empty((largest, r + 1)), np.empty((r + 1, r + 1))
    sides, roots = np.empty((r + 1, p + 1)), np.sqrt(weight)
    for t in range(len(starts) - 1):
        first, n = starts[t], starts[t + 1] - starts[t]
        for i in range(n):
            for j in range(r):
                work[i, j] = roots[first + i] * features[first + i, j]
            work[i, r] = roots[first + i] * ones[first + i]
        rest = result[first : first + n]
        for i in range(n):
            root = roots[first + i]
            for j in range(p):
                rest[i, j] = root * targets[first + i, j]
        if _row_gram(work, n, r, ridge[t], gram):
            _rest_by_rows(work, gram, ridge[t], precision, rest, sides)
        elif n:
            _column_gram(work, n, r, ridge[t], precision, gram)
            _rest_by_columns(work, gram, rest)
        for i in range(n):
            root = roots[first + i]
            for j in range(p):
                rest[i, j] *= root
    return result


@jit
def _solve_columns(factor: Array, size: int, sides: Array) -> None:
    """Overwrite each column of the first `size` rows of `sides` with its solution."""
    for i in range(size):
        for k in range(i):
            value = factor[i, k]
            for j in range(sides.shape[1]):
                sides[i, j] -= value * sides[k, j]
        value = factor[i, i]
        for j in range(sides.shape[1]):
            sides[i, j] *= value
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            value = factor[k, i]
            for j in range(sides.shape[1]):
                sides[i, j] -= value * sides[k, j]
        value = factor[i, i]
        for j in range(sides.shape[1]):
            sides[i, j] *= value


@jit
def _rest_by_columns(work: Array, factor: Array, rest: Array) -> None:
    rows = work[: len(rest)]
    coef = np.dot(rows.T, rest)
    _solve_columns(factor, len(coef), coef)
    explained = np.dot(rows, coef)
    for i in range(len(rest)):
        for j in range(rest.shape[1]):
            rest[i, j] -= explained[i, j]


@jit
def _rest_by_rows(
    work: Array, factor: Array, ridge: float, precision: float, rest: Array, sides: Array
) -> None:
    (n, p), last = rest.shape, work.shape[1] - 1
    for i in range(n):
        for j in range(p):
            sides[i, j] = rest[i, j]
        sides[i, p] = work[i, last]
    _solve_columns(factor, n, sides)
    for j in range(p + 1):
        sides[n, j] = 0.0
    for i in range(n):
        value = work[i, last]
        for j in range(p + 1):
            sides[n, j] += value * sides[i, j]
    below = sides[n, p] + precision / ridge
    for i in range(n):
        value = sides[i, p] / below if below > 0 else 0.0
        for j in range(p):
            rest[i, j] = ridge * (sides[i, j] - value * sides[n, j])
