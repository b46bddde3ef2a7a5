"""The compiled per-task loops of the marginal likelihood."""

import numpy as np

from manyfit._numerics.compiled import jit
from manyfit._rows.ridge import cholesky
from manyfit._typing import Array


@jit
def weighted_rows(X: Array, y: Array, weight: Array, starts: Array) -> tuple[Array, Array]:
    """Rows of sqrt(weight) [X, y], a tall task's replaced by a triangle with the same products."""
    width, n_tasks = X.shape[1] + 1, len(starts) - 1
    sizes, ends = np.zeros(n_tasks, np.int64), np.zeros(n_tasks + 1, np.int64)
    for t in range(n_tasks):
        for i in range(starts[t], starts[t + 1]):
            sizes[t] += weight[i] > 0
        ends[t + 1] = ends[t] + min(sizes[t], width)
    out = np.zeros((ends[-1], width))
    for t in range(n_tasks):
        rows = np.empty((sizes[t], width)) if sizes[t] > width else out[ends[t] : ends[t + 1]]
        n = 0
        for i in range(starts[t], starts[t + 1]):
            if weight[i] > 0:
                root = np.sqrt(weight[i])
                for j in range(width - 1):
                    rows[n, j] = root * X[i, j]
                rows[n, width - 1] = root * y[i]
                n += 1
        if n > width:
            gram = np.dot(rows.T, rows)
            for j in range(width):
                gram[j, j] *= 1 + 1e-13  # keeps the pivot of a collinear column above rounding
            cholesky(gram, width)
            for j in range(width):
                out[ends[t] + j, j] = 1 / gram[j, j] if gram[j, j] > 0 else 0.0
                for k in range(j + 1, width):
                    out[ends[t] + j, k] = gram[k, j]
    return out, ends


@jit
def whiten(rows: Array, spread: Array, starts: Array) -> tuple[Array, float]:
    """With K = I + spread rows' = L L' for each task: L^-1 rows, and the sum of log det K."""
    out, log_det = rows.copy(), 0.0
    for t in range(len(starts) - 1):
        first, last = starts[t], starts[t + 1]
        if first == last:
            continue
        factor = np.dot(spread[first:last], rows[first:last].T)
        for i in range(last - first):
            factor[i, i] += 1.0
        cholesky(factor, last - first)
        for i in range(last - first):
            row = out[first + i]
            for k in range(i):
                earlier, value = out[first + k], factor[i, k]
                for j in range(len(row)):
                    row[j] -= value * earlier[j]
            for j in range(len(row)):
                row[j] *= factor[i, i]
            log_det -= 2 * np.log(factor[i, i])
    return out, log_det


@jit
def through_tasks(left: Array, left_starts: Array, rows: Array, starts: Array) -> Array:
    """For each task, its part of `left` times rows' rows."""
    out = np.zeros(left.shape)
    for t in range(len(starts) - 1):
        if starts[t] < starts[t + 1]:
            own = rows[starts[t] : starts[t + 1]]
            first, last = left_starts[t], left_starts[t + 1]
            np.dot(np.dot(left[first:last], own.T), own, out[first:last])
    return out
