"""The compiled per-task loops of the marginal likelihood.

Callers allocate what they can: a first fit waits for these to compile.
"""

import numpy as np

from manyfit._methods.numerics.compiled import jit
from manyfit._methods.rows.ridge import cholesky
from manyfit._typing import Floats, Ints


@jit
def triangles(rows: Floats, starts: Ints, out: Floats, ends: Ints, gram: Floats) -> None:
    """Fill zeros with each task's rows or, if it has less room, a triangle with their products."""
    width = len(gram)
    for t in range(len(starts) - 1):
        own, short = rows[starts[t] : starts[t + 1]], out[ends[t] : ends[t + 1]]
        if len(own) == len(short):
            for i in range(len(own)):
                for j in range(width):
                    short[i, j] = own[i, j]
            continue
        np.dot(own.T, own, gram)
        for j in range(width):
            gram[j, j] *= 1 + 1e-13  # keeps the pivot of a collinear column above rounding
        cholesky(gram, width)
        for j in range(width):
            short[j, j] = 1 / gram[j, j] if gram[j, j] > 0 else 0.0
            for k in range(j + 1, width):
                short[j, k] = gram[k, j]


@jit
def whiten(rows: Floats, spread: Floats, starts: Ints) -> float:
    """With K = I + spread rows' = L L' for each task, put L^-1 rows in `spread`; sum log det K."""
    log_det = 0.0
    for t in range(len(starts) - 1):
        own, out = rows[starts[t] : starts[t + 1]], spread[starts[t] : starts[t + 1]]
        size = len(own)
        if not size:
            continue
        factor, inverse = np.dot(out, own.T), np.zeros((size, size))
        for i in range(size):
            factor[i, i] += 1.0
        cholesky(factor, size)
        for i in range(size):
            inverse[i, i] = factor[i, i]
            for k in range(i):
                share = factor[i, k] * factor[i, i]
                for j in range(k + 1):
                    inverse[i, j] -= share * inverse[k, j]
            log_det -= 2 * np.log(factor[i, i])
        np.dot(inverse, own, out)
    return log_det


@jit
def through_tasks(
    left: Floats, left_starts: Ints, right: Floats, rows: Floats, starts: Ints
) -> Floats:
    """For each task, its part of `left @ right.T @ rows`; `starts` cuts the last two."""
    out = np.zeros((len(left), rows.shape[1]))
    for t in range(len(starts) - 1):
        own, lefts = slice(starts[t], starts[t + 1]), slice(left_starts[t], left_starts[t + 1])
        if starts[t] < starts[t + 1]:
            np.dot(np.dot(left[lefts], right[own].T), rows[own], out[lefts])
    return out
