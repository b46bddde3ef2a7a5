"""The value of a closed form, and the checks of its arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from manyfit._typing import Array, Bools

Seed: TypeAlias = int | np.random.RandomState | None
Value: TypeAlias = Any
"""A Python scalar or an array, as the arguments broadcast. NumPy's types cannot say which."""

ROUNDING = 1e-6  # rows normalised in single precision have norms this far above 1


class OutsideConditions(ValueError):
    """The sizes are valid numbers, but the theorem does not cover them."""


@dataclass(frozen=True, eq=False)
class Bound:
    """A formula's value and its parts. ``float(bound)`` and ``np.asarray(bound)`` give the value.

    Attributes
    ----------
    quantity : str
        What is bounded.
    value : float or array
        The sum of the terms, in the shape to which the arguments broadcast. It is not capped.
    terms : dict
        Each term under a short name, in the same shape.
    vacuous : bool or array of bool
        Whether the value says nothing: 1 or more for a risk or a probability, 0 for a lower bound.
    rate_only : bool
        True if constants or terms are missing, so that the value compares rates and proves nothing.
    details : dict
        Values that were chosen on the way.
    """

    quantity: str
    value: Value
    terms: dict[str, Value]
    vacuous: Value
    rate_only: bool = False
    details: dict[str, Value] = field(default_factory=dict)

    def __float__(self) -> float:
        return float(self.value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype)

    def __str__(self) -> str:
        text = f"{self.quantity}: {_format(self.value)}"
        if len(self.terms) > 1 and np.ndim(self.value) == 0:
            text += " = " + " + ".join(f"{_format(v)} ({name})" for name, v in self.terms.items())
        if self.rate_only:
            return f"{text}; a rate only, not a guarantee"
        if np.all(self.vacuous):
            return f"{text}; vacuous"
        if np.any(self.vacuous):
            return f"{text}; {np.sum(self.vacuous)} of {np.size(self.vacuous)} values are vacuous"
        return text


def total(
    quantity: str, terms: Mapping[str, ArrayLike], *, ceiling: float = 1.0, rate_only: bool = False
) -> Bound:
    """Add up an upper bound on something that cannot exceed `ceiling` anyway."""
    parts = np.broadcast_arrays(*terms.values())
    value = np.sum(parts, axis=0)
    named = {name: plain(part) for name, part in zip(terms, parts, strict=True)}
    return Bound(quantity, plain(value), named, plain(value >= ceiling), rate_only)


def plain(values: ArrayLike) -> Value:
    """A Python scalar in place of an array with no axes."""
    return np.array(values) if np.ndim(values) else np.asarray(values).item()


def _format(values: ArrayLike) -> str:
    return np.array2string(np.asarray(values, float), formatter={"float": "{:.3g}".format})


def _checked(name: str, value: ArrayLike, valid: Callable[[Array], Bools], wanted: str) -> Array:
    """As floats, since products of sizes overflow 64-bit integers."""
    try:
        numbers = np.asarray(value, float)
    except (TypeError, ValueError):
        raise ValueError(f"{name}={value!r} is not valid; give {wanted}.") from None
    bad = ~(np.isfinite(numbers) & valid(numbers))
    if bad.any():
        shown = value if numbers.ndim == 0 else numbers[bad][0]
        raise ValueError(f"{name}={shown} is not valid; give {wanted}.")
    return numbers


def size(name: str, value: ArrayLike, least: int = 1) -> Array:
    return _checked(name, value, lambda x: x >= least, f"a finite number of {least} or more")


def amount(name: str, value: ArrayLike) -> Array:
    return size(name, value, 0)


def positive(name: str, value: ArrayLike, above: int = 0) -> Array:
    return _checked(name, value, lambda x: x > above, f"a finite number above {above}")


def chance(name: str, value: ArrayLike) -> Array:
    return _checked(name, value, lambda x: (x > 0) & (x < 1), "a number between 0 and 1")


def moment(name: str, value: ArrayLike) -> Array:
    """A second moment of inputs that lie in the unit ball."""
    wanted = (
        "a number from 0 to 1, since the theorem needs inputs of length at most 1. If they have "
        "length at most b, divide this by b**2 and multiply the radius by b"
    )
    return _checked(name, value, lambda x: (x >= 0) & (x <= 1 + ROUNDING), wanted)


def require(holds: ArrayLike, reason: str, **values: ArrayLike) -> None:
    """Refuse unless a theorem's condition holds everywhere, quoting the first case that fails."""
    if not np.all(holds):
        failed, *arrays = np.broadcast_arrays(~np.asarray(holds), *values.values())
        cases = (f"{name}={x[failed][0]:g}" for name, x in zip(values, arrays, strict=True))
        raise OutsideConditions(f"There is no bound at {', '.join(cases)}: {reason}.")


def lipschitz_radius(lipschitz: ArrayLike, radius: ArrayLike) -> Array:
    """The product by which every complexity term is multiplied."""
    return positive("lipschitz", lipschitz) * amount("radius", radius)


def confidence(factor: float, events: float, delta: ArrayLike, n_effective: ArrayLike) -> Array:
    """The term ``sqrt(factor ln(events / delta) / n_effective)``."""
    return np.sqrt(factor * np.log(events / chance("delta", delta)) / np.asarray(n_effective))
