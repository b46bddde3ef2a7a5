"""L-BFGS one step at a time.

SciPy's takes no preconditioner, and gives up once rounding hides the objective's decrease. A
duality gap is linear in the gradient where the objective is quadratic, so steps must go on longer.
"""

from collections import deque
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from manyfit._typing import Array

HISTORY_CELLS = 2**23  # a long x gets a shorter memory


class Evaluation(Protocol):
    @property
    def x(self) -> Array: ...
    @property
    def value(self) -> float: ...
    @property
    def gradient(self) -> Array: ...


Point = TypeVar("Point", bound=Evaluation)


class Lbfgs(Generic[Point]):
    """`evaluate(x, nearby)` is the point at x; `precondition` stands for the inverse Hessian."""

    def __init__(
        self,
        evaluate: Callable[[Array, Point], Point],
        point: Point,
        precondition: Callable[[Array], Array],
        memory: int = 20,
    ) -> None:
        self.evaluate = evaluate
        self.point = point
        self.precondition = precondition
        memory = min(memory, max(3, HISTORY_CELLS // max(point.x.size, 1)))
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=memory)

    def decrement(self) -> float:
        """About twice the objective's distance from its minimum."""
        return float(self.point.gradient @ self.precondition(self.point.gradient))

    def step(self, longest: float | None = None) -> bool:
        """Move to a better point, by at most `longest` in any coordinate, if there is one."""
        old = self.point
        direction = self._direction()
        slope = old.gradient @ direction
        length = 1.0 if longest is None else longest / max(longest, abs(direction).max())
        for _ in range(25 if slope < 0 else 0):
            new = self.evaluate(old.x + length * direction, old)
            rise = new.value - old.value
            level = rise <= 1e-12 * abs(old.value) and abs(new.gradient @ direction) < -0.99 * slope
            if rise <= 1e-4 * length * slope or level:
                move, change = new.x - old.x, new.gradient - old.gradient
                if move @ change > -1e-8 * length * slope:
                    self.pairs.append((move, change, move @ change))
                self.point = new
                return True
            parabola = -slope * length / (2 * (rise - length * slope))
            length *= min(0.5, parabola) if parabola > 0.1 else 0.1
        if self.pairs:
            self.pairs.clear()
            return self.step(longest)
        return False

    def _direction(self) -> Array:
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
