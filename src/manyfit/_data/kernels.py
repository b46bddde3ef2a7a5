"""Compiled products of ragged rows. Task t owns rows starts[t] to starts[t + 1]."""

import numpy as np

from manyfit._data.compiled import jit
from manyfit._typing import Array


@jit
def task_products(rows: Array, starts: Array, coef: Array) -> Array:
    """Each row's product with its own task's row of `coef`, which may be the narrower."""
    out = np.empty(len(rows))
    for t in range(len(starts) - 1):
        for i in range(starts[t], starts[t + 1]):
            total = 0.0
            for j in range(coef.shape[1]):
                total += rows[i, j] * coef[t, j]
            out[i] = total
    return out


@jit
def task_row_sums(rows: Array, starts: Array, values: Array) -> Array:
    """For each task, the sum of its rows times their values: the adjoint of `task_products`."""
    out = np.zeros((len(starts) - 1, rows.shape[1]))
    for t in range(len(starts) - 1):
        for i in range(starts[t], starts[t + 1]):
            value = values[i]
            for j in range(rows.shape[1]):
                out[t, j] += value * rows[i, j]
    return out


def task_sums(values: Array, starts: Array) -> Array:
    """The sum of a vector over each task."""
    return task_row_sums(values.reshape(-1, 1), starts, np.ones(len(values)))[:, 0]


def per_row(values: Array, starts: Array) -> Array:
    """Repeat each task's entry for each of its rows."""
    return np.repeat(values, np.diff(starts), axis=0)
