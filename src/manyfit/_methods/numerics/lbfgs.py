"""L-BFGS: SciPy's inside bounds, and one that goes a step at a time.

SciPy's takes no preconditioner, and gives up once rounding hides the objective's decrease. A
duality gap is linear in the gradient where the objective is quadratic, so steps must go on longer.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np
from scipy.optimize import minimize

from manyfit._methods.numerics.status import Status
from manyfit._typing import Floats

HISTORY_CELLS = 2**23  # a long x gets a shorter memory

Bounds = Sequence[tuple[float | None, float | None]]


def minimize_in_box(
    evaluate: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    bounds: Bounds | None = None,
    *,
    gtol: float,
    ftol: float,
    max_iter: int,
    method: str = "L-BFGS-B",
) -> tuple[Floats, Status]:
    """`evaluate` gives the value and the gradient. The tolerances are those of SciPy's L-BFGS-B.

    A line search that fails counts as converged only near a stationary point, where rounding
    explains it.
    """
    options = {"maxiter": max_iter, "gtol": gtol, "ftol": ftol, "maxcor": 20}
    result = minimize(evaluate, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    converged = result.status == 0
    if result.status == 2:
        lower, upper = np.array(bounds or [(None, None)], dtype=float).T
        move = np.fmin(np.fmax(result.x - result.jac, lower), upper) - result.x
        converged = np.abs(move).max() <= max(100 * gtol, 1e-4 * abs(result.fun) ** 0.5)
    return result.x, Status(method, bool(converged), result.nit)


class Evaluation(Protocol):
    @property
    def x(self) -> Floats: ...
    @property
    def value(self) -> float: ...
    @property
    def gradient(self) -> Floats: ...


Point = TypeVar("Point", bound=Evaluation)


class Lbfgs(Generic[Point]):
    """`evaluate(x, nearby)` is the point at x; `precondition` stands for the inverse Hessian."""

    def __init__(
        self,
        evaluate: Callable[[Floats, Point], Point],
        point: Point,
        precondition: Callable[[Floats], Floats],
        memory: int = 20,
    ) -> None:
        self.evaluate = evaluate
        self.point = point
        self.precondition = precondition
        memory = min(memory, max(3, HISTORY_CELLS // max(point.x.size, 1)))
        self.pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=memory)

    def decrement(self) -> float:
        """About twice the objective's distance from its minimum."""
        return float(self.point.gradient @ self.precondition(self.point.gradient))

    def run(self, tol: float, max_iter: int, method: str = "L-BFGS") -> Status:
        """Step until the decrement is at most `tol`, or rounding hides any further descent."""
        for n_iter in range(max_iter):
            if self.decrement() <= tol or not self.step():
                return Status(method, math.isfinite(self.point.value), n_iter)
        return Status(method, self.decrement() <= tol, max_iter)

    def step(self, longest: float | None = None) -> bool:
        """Move to a better point, by at most `longest` in any coordinate, if there is one."""
        old = self.point
        direction = self._direction()
        slope = float(old.gradient @ direction)
        length = 1.0 if longest is None else longest / max(longest, abs(direction).max())
        for _ in range(25 if slope < 0 else 0):
            new = self.evaluate(old.x + length * direction, old)
            rise = new.value - old.value
            level = rise <= 1e-12 * abs(old.value) and abs(new.gradient @ direction) < -0.99 * slope
            if rise <= 1e-4 * length * slope or level:
                move, change = new.x - old.x, new.gradient - old.gradient
                if move @ change > -1e-8 * length * slope:
                    self.pairs.append((move, change, float(move @ change)))
                self.point = new
                return True
            parabola = -slope * length / (2 * (rise - length * slope))
            length *= min(0.5, parabola) if parabola > 0.1 else 0.1
        if self.pairs:
            self.pairs.clear()
            return self.step(longest)
        return False

    def _direction(self) -> Floats:
        direction = -self.point.gradient
        shares = []
        for move, change, curvature in reversed(self.pairs):
            shares.append(move @ direction / curvature)
            direction = direction - shares[-1] * change
        direction = self.precondition(direction)
        if self.pairs:
            _, change, curvature = self.pairs[-1]
            direction = direction * (
                curvature / max(float(change @ self.precondition(change)), 1e-300)
            )
        for (move, change, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            direction = direction + (share - change @ direction / curvature) * move
        return direction
