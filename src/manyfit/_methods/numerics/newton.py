"""Newton's method with backtracking, for one problem or a batch of independent ones."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from manyfit._methods.numerics.status import Status
from manyfit._typing import Floats

Point = TypeVar("Point")
Direction = TypeVar("Direction")

HALVINGS = 40
ROUNDING = 1e-12  # of the objective: a smaller rise is no rise


def newton(
    objective: Callable[[Point], Floats | float],
    step: Callable[[Point], tuple[Direction, Floats | float]],
    start: Point,
    *,
    tol: Floats | float,
    max_iter: int = 60,
    move: Callable[[Point, Direction, Floats], Point] | None = None,
    method: str = "Newton's method",
) -> tuple[Point, Status]:
    """Minimise `objective`, which is a number, or a vector with an entry for each problem.

    `step(x)` gives a descent direction and its decrement, -<gradient, direction>, in the
    objective's shape. Once every decrement is at most `tol`, that last step is taken unchecked.
    `step` is only called at the point that `objective` saw last, so the two can share work.

    `move(x, direction, length)` is x + length * direction, with a length for each problem. It is
    needed unless x is an array whose first axis, in a batch, runs over the problems.
    """
    move = move or _along  # type: ignore[assignment]
    assert move is not None
    x, value = start, objective(start)
    for n_iter in range(1, max_iter + 1):
        direction, decrement = step(x)
        length = np.ones(np.shape(value))
        is_done = np.less_equal(decrement, tol)
        if is_done.all():
            return move(x, direction, length), Status(method, True, n_iter)
        for _ in range(HALVINGS):
            trial = move(x, direction, length)
            with np.errstate(over="ignore", invalid="ignore"):
                reached = objective(trial)
            wanted = value - 1e-4 * length * decrement + ROUNDING * np.abs(value)
            descends = is_done | (reached <= wanted)
            if descends.all():
                break
            length = np.where(descends, length, length / 2)
        else:
            return x, Status(method, False, n_iter)
        x, value = trial, reached
    return x, Status(method, False, max_iter)


def _along(x: Floats, direction: Floats, length: Floats) -> Floats:
    return x + (length * direction.T).T
