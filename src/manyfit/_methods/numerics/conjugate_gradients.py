"""Preconditioned conjugate gradients. Unlike SciPy's, it takes several right-hand sides at once."""

from collections.abc import Callable

import numpy as np

from manyfit._methods.numerics.status import Status
from manyfit._typing import Floats


def conjugate_gradients(
    multiply: Callable[[Floats], Floats],
    side: Floats,
    start: Floats | None = None,
    *,
    precondition: Callable[[Floats], Floats] | None = None,
    rtol: float = 1e-9,
    atol: float = 0.0,
    max_iter: int = 1000,
    method: str = "conjugate gradients",
) -> tuple[Floats, Status]:
    """Solve A x = side, where `multiply` applies a positive semi-definite A.

    `side` is (n,) or (n, k), and both functions get and give that shape. A column is done when its
    residual's norm is at most `atol`, or `rtol` times that of its side.
    """
    x = np.zeros(side.shape) if start is None else start * side.any(axis=0)
    residual = side if start is None else side - multiply(x)
    enough = np.maximum(rtol**2 * _inner(side, side), atol**2)
    direction, size = np.zeros(side.shape), np.zeros(side.shape[1:])
    for n_iter in range(max_iter + 1):
        is_open = ~(_inner(residual, residual) <= enough)
        if n_iter == max_iter or not is_open.any():
            break
        turned = residual if precondition is None else precondition(residual)
        last, size = size, _inner(residual, turned) * is_open
        direction = turned + _ratio(size, last) * direction
        image = multiply(direction)
        length = _ratio(size, _inner(direction, image))
        if not length.any():  # no curvature is left along any direction
            break
        x += length * direction
        residual = residual - length * image
    return x, Status(method, not is_open.any(), n_iter)


def _inner(left: Floats, right: Floats) -> Floats:
    return np.einsum("i...,i...->...", left, right)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom > 0, bottom, np.inf)
