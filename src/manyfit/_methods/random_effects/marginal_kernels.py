"""The compiled per-task loops of the marginal likelihood.

Callers allocate what they can: a first fit waits for these to compile.
"""

import numpy as np

from manyfit._methods.numerics.compiled import jit
from manyfit._methods.rows.ridge import cholesky
from manyfit._typing import Floats, Ints

SMALL_TASK = 12  # rows; up to here a call to BLAS costs more than it saves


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
def whiten(rows: Floats, diagonal: Floats, along: Floats, starts: Ints, out: Floats) -> float:
    """Put L^-1 rows in `out` for each task, and sum log det K.

    K = L L' = I + rows diag(diagonal) rows' + along along'. The diagonal may be the narrower.
    """
    log_det, width, room = 0.0, rows.shape[1], np.empty((SMALL_TASK, SMALL_TASK))
    for t in range(len(starts) - 1):
        first, size, factor = starts[t], starts[t + 1] - starts[t], room
        own, whitened = rows[first : first + size], out[first : first + size]
        for i in range(size):
            for j in range(width):
                whitened[i, j] = 0.0
            for j in range(len(diagonal)):
                whitened[i, j] = own[i, j] * diagonal[j]
        if size > SMALL_TASK:
            factor = np.dot(whitened, own.T)
        for i in range(size):
            for k in range(i + 1):
                total = 1.0 if i == k else 0.0
                for j in range(along.shape[1]):
                    total += along[first + i, j] * along[first + k, j]
                if size > SMALL_TASK:
                    total += factor[i, k]
                else:
                    for j in range(width):
                        total += whitened[i, j] * own[k, j]
                factor[i, k] = total
        cholesky(factor, size)
        inverse = np.zeros((size, size))
        for i in range(size):
            inverse[i, i] = factor[i, i]
            for k in range(i):
                share = factor[i, k] * factor[i, i]
                for j in range(k + 1):
                    inverse[i, j] -= share * inverse[k, j]
            log_det -= 2 * np.log(factor[i, i])
        if size:
            np.dot(inverse, own, whitened)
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
