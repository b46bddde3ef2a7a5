"""Compiled products of ragged rows. Task t owns rows starts[t] to starts[t + 1]."""

import numpy as np

from manyfit._methods.numerics.compiled import jit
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


@jit
def row_products(rows: Array, basis: Array) -> Array:
    """`rows @ basis.T` for a few vectors, which may be the narrower; four by three at a time."""
    n, r = len(rows), len(basis)
    out = np.empty((n, r))
    for i0 in range(0, n, 4):
        i1, i2, i3 = min(i0 + 1, n - 1), min(i0 + 2, n - 1), min(i0 + 3, n - 1)
        for k0 in range(0, r, 3):
            k1, k2 = min(k0 + 1, r - 1), min(k0 + 2, r - 1)
            a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = 0.0
            for j in range(basis.shape[1]):
                a, b, c, d = rows[i0, j], rows[i1, j], rows[i2, j], rows[i3, j]
                u, v, w = basis[k0, j], basis[k1, j], basis[k2, j]
                a0, a1, a2 = a0 + a * u, a1 + a * v, a2 + a * w
                b0, b1, b2 = b0 + b * u, b1 + b * v, b2 + b * w
                c0, c1, c2 = c0 + c * u, c1 + c * v, c2 + c * w
                d0, d1, d2 = d0 + d * u, d1 + d * v, d2 + d * w
            out[i0, k0], out[i0, k1], out[i0, k2] = a0, a1, a2
            out[i1, k0], out[i1, k1], out[i1, k2] = b0, b1, b2
            out[i2, k0], out[i2, k1], out[i2, k2] = c0, c1, c2
            out[i3, k0], out[i3, k1], out[i3, k2] = d0, d1, d2
    return out


@jit
def column_squares(rows: Array, weight: Array) -> Array:
    """Each column's weighted sum of squares."""
    out = np.zeros(rows.shape[1])
    for i in range(len(rows)):
        value = weight[i]
        for j in range(rows.shape[1]):
            out[j] += value * rows[i, j] * rows[i, j]
    return out


@jit
def order_by_task(task: Array, starts: Array) -> Array:
    """The stable order that sorts rows by task, in one pass."""
    order, place = np.empty(len(task), np.int64), starts.copy()
    for i in range(len(task)):
        order[place[task[i]]] = i
        place[task[i]] += 1
    return order


def task_sums(values: Array, starts: Array) -> Array:
    """The sum of a vector over each task."""
    return task_row_sums(values.reshape(-1, 1), starts, np.ones(len(values)))[:, 0]


def per_row(values: Array, starts: Array) -> Array:
    """Repeat each task's entry for each of its rows."""
    return np.repeat(values, starts[1:] - starts[:-1], axis=0)
