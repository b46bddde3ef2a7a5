"""The inverse question: how much data brings a bound under a target."""

import inspect
from collections.abc import Callable

import numpy as np

from manyfit._checks import check_number
from manyfit.bounds._record import Bound, OutsideConditions

LARGEST = 2**200  # by here every term that shrinks has vanished


def tasks_needed(bound: Callable[..., Bound], target: float, **arguments: float) -> int:
    """The fewest tasks at which an upper bound is at most `target`.

    Parameters
    ----------
    bound : function
        A closed form of this module that takes `n_tasks`.
    target : float
    **arguments
        Its other arguments, each one number. A covariance norm is taken not to change with size.

    Raises
    ------
    ValueError
        If no number of tasks is enough. The message gives the least value that can be reached.

    Examples
    --------
    >>> from manyfit.bounds import trace_norm_bound
    >>> tasks_needed(trace_norm_bound, 0.2, n_rows=110, radius=1, cov_norm=0.5)
    515
    """
    return _least("n_tasks", bound, target, arguments)


def rows_needed(bound: Callable[..., Bound], target: float, **arguments: float) -> int:
    """As `tasks_needed`, for the rows of each task; or in all, if `bound` takes `n_total`."""
    name = "n_total" if "n_total" in inspect.signature(bound).parameters else "n_rows"
    return _least(name, bound, target, arguments)


def _least(
    name: str, bound: Callable[..., Bound], target: float, arguments: dict[str, float]
) -> int:
    check_number("target", target)
    if name in arguments or name not in inspect.signature(bound).parameters:
        raise ValueError(f"Give a bound that takes {name}, and leave {name} out of its arguments.")
    refusals = []

    def value(count: int) -> float:
        try:
            result = bound(**{name: count}, **arguments)
        except OutsideConditions as refusal:
            refusals.append(refusal)
            return np.inf
        _check_invertible(result)
        return float(result)

    high, best = 1, np.inf
    while (reached := value(high)) > target:
        high, best = 2 * high, min(best, reached)
        if high > LARGEST:
            if best == np.inf:
                raise refusals[0]
            raise ValueError(
                f"No {name} brings this bound to {target:g}: it does not fall below {best:.3g}. "
                "Raise the target or the other size, or lower the radius."
            )
    low = high // 2
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if value(middle) <= target else (middle, high)
    return high


def _check_invertible(result: Bound) -> None:
    if not isinstance(result, Bound) or result.quantity == "least error":
        raise ValueError("Only an upper bound can be brought under a target; give one of those.")
    if result.rate_only:
        raise ValueError("This formula is a rate only, so no size follows from it; give a bound.")
    if np.ndim(result.value):
        raise ValueError("Give one number for each argument of the bound, not an array.")
