"""The convex envelope of rank on a Frobenius ball, as a function of the singular values.

The relaxation is from Romera-Paredes and Pontil, "A New Convex Relaxation for Tensor Completion"
(2013), who approximate its prox by subgradient steps. The exact method here is our own: it is
tested against a conic solve over all supports, and has not been peer reviewed.

Let g_r be the Euclidean norm of the r largest entries, and B_r the unit ball of its dual norm. The
envelope is at most the *level* k + t just on radius * ((1 - t) B_k + t B_{k+1}). Projecting on that
set takes one isotonic regression and one multiplier, so the prox is a convex problem in the level.
"""

import numpy as np
from numpy.typing import ArrayLike

from manyfit._methods.numerics.compiled import jit
from manyfit._typing import Array

ROUNDING = 1e-13
HALVINGS = 56


def envelope_value(singular_values: ArrayLike, radius: float) -> float:
    """The envelope: the trace norm over `radius` while that is at most 1, and the rank on the rim.

    It is infinite outside the ball.
    """
    values = np.sort(np.abs(np.asarray(singular_values, float)))[::-1] / radius
    values = values[values > ROUNDING * values.max(initial=0.0)]
    if values.sum() <= 1:
        return float(values.sum())
    length = np.linalg.norm(values)
    if length >= 1 - ROUNDING:
        return float(len(values)) if length <= 1 + ROUNDING else np.inf
    return _least_level(values, _running_squares(values))


def envelope_conjugate(singular_values: ArrayLike, radius: float) -> float:
    """The convex conjugate: the largest of radius * g_r - r over r = 0, 1, ..."""
    values = np.sort(np.abs(np.asarray(singular_values, float)))[::-1]
    return float((radius * np.sqrt(_running_squares(values)) - np.arange(len(values) + 1)).max())


def envelope_prox(singular_values: ArrayLike, strength: float, radius: float) -> Array:
    """The minimiser of strength * envelope(x) + |x - singular_values|^2 / 2, in any order."""
    given = np.asarray(singular_values, float)
    sizes = np.abs(given) / radius
    strength = strength / radius**2
    shrunk = np.maximum(sizes - strength, 0.0)
    if shrunk.sum() > 1:
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        values = sizes[order]
        shrunk[order] = _prox(values, _running_squares(values), strength)
    return np.copysign(radius * shrunk, given)


def _running_squares(values: Array) -> Array:
    return np.append(0.0, np.cumsum(values**2))


# Below, the radius is 1 and the values are positive and decreasing.


@jit
def _pool(values: Array, level: float, multiplier: float) -> tuple[int, int, float]:
    """The isotonic regression u of values / (w + multiplier), with w = (1, ..., 1, t, 0, ...).

    Only the entry with the weight t can be out of order, so there is a single pooled block.
    Returns its start, its end and its value.
    """
    first = min(int(level), len(values) - 1)
    last, total, mass = first + 1, values[first], level - first + multiplier
    while True:
        if last < len(values) and values[last] * mass >= total * multiplier:
            total, mass, last = total + values[last], mass + multiplier, last + 1
        elif first > 0 and values[first - 1] * mass < total * (1 + multiplier):
            total, mass, first = total + values[first - 1], mass + 1 + multiplier, first - 1
        else:
            return first, last, total / mass


@jit
def _reach(values: Array, squares: Array, level: float, multiplier: float) -> tuple[float, float]:
    """(1 - t) g_k(u) + t g_{k+1}(u), and its step g_{k+1}(u) - g_k(u)."""
    whole = min(int(level), len(values) - 1)
    first, _, pooled = _pool(values, level, multiplier)
    square = squares[first] / (1 + multiplier) ** 2 + (whole - first) * pooled**2
    step = pooled**2 / (np.sqrt(square + pooled**2) + np.sqrt(square))
    return np.sqrt(square) + (level - whole) * step, step


@jit
def _least_level(values: Array, squares: Array) -> float:
    """The envelope strictly inside the ball."""
    low, high = 1.0, float(len(values))
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        if _reach(values, squares, middle, 0.0)[0] > 1:
            low = middle
        else:
            high = middle
    whole = int(low)
    first, _, pooled = _pool(values, low, 0.0)
    # The mixture's share of B_{k+1} is t g_{k+1}(u), not t itself.
    return whole + (low - whole) * np.sqrt(squares[first] + (whole + 1 - first) * pooled**2)


@jit
def _multiplier(values: Array, squares: Array, level: float) -> float:
    """That of the projection on a level set; 0 for a point inside."""
    if _reach(values, squares, level, 0.0)[0] <= 1:
        return 0.0
    low, high = 0.0, 1.01 * np.sqrt(squares[-1])
    while high - low > 1e-14 * high and high > 1e-30:
        middle = (low + high) / 2
        if _reach(values, squares, level, middle)[0] > 1:
            low = middle
        else:
            high = middle
    return high


@jit
def _prox(values: Array, squares: Array, strength: float) -> Array:
    """The prox where it is not soft thresholding: bisect on the derivative in the level."""
    low, high = 1.0, float(len(values))
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        multiplier = _multiplier(values, squares, middle)
        if multiplier * _reach(values, squares, middle, multiplier)[1] > strength:
            low = middle
        else:
            high = middle
    multiplier = _multiplier(values, squares, low)
    first, last, pooled = _pool(values, low, multiplier)
    out = np.zeros(len(values))
    for i in range(last):
        rest = values[i] / (1 + multiplier) if i < first else values[i] - multiplier * pooled
        out[i] = rest if rest > ROUNDING * values[0] else 0.0
    return out
