"""Bounds that hold for every model of a class at once, given its complexity. Our derivation."""

import numpy as np
from numpy.typing import ArrayLike

from manyfit._typing import Array
from manyfit.bounds._record import Bound, amount, chance, positive, total

STEPS = 8  # radii of the grid in each doubling


def risk_bound(
    *, empirical_risk: ArrayLike, complexity: ArrayLike, n_effective: ArrayLike,
    log_choices: ArrayLike = 0.0, loss_scale: ArrayLike | None = None, delta: ArrayLike = 0.05,
) -> Bound:  # fmt: skip
    """The risk of any model in a class, from the rows that it was fitted on. Our derivation.

    For a loss with values from 0 to 1, and for the hinge or logistic loss::

        empirical_risk + 2 complexity + sqrt(2 (log_choices + ln(1 / delta)) / n_effective)
        empirical_risk + 2 complexity + loss_scale sqrt(72 (log_choices + ln(2 / delta)) / N)

    Parameters
    ----------
    empirical_risk : number or array
        The mean over tasks of the loss on those rows.
    complexity : number or array
        The loss's Lipschitz constant L times `rademacher_complexity`, whose own `delta` adds to the
        probability of failure.
    n_effective : number or array
        The number of tasks times the harmonic mean of their sizes. With `loss_scale`, it is the
        number N of all rows.
    log_choices : number or array, default=0.0
        ln J, if the class was chosen by the data from J that were fixed in advance.
    loss_scale : number or array, optional
        Selects the second form: L times the radius times a bound, known in advance, on the inputs'
        length.
    """
    terms = {"empirical": amount("empirical_risk", empirical_risk)}
    return _uniform("risk", terms, (2, 72), complexity, n_effective, log_choices, loss_scale, delta)


def excess_risk_bound(
    *, gap: ArrayLike, complexity: ArrayLike, n_effective: ArrayLike, log_choices: ArrayLike = 0.0,
    loss_scale: ArrayLike | None = None, delta: ArrayLike = 0.05,
) -> Bound:  # fmt: skip
    """The excess risk of a model within `gap` of the least empirical risk. Our derivation.

    For a loss with values from 0 to 1, and for any Lipschitz loss::

        gap + 2 complexity + 3 sqrt((log_choices + ln(1 / delta)) / (2 n_effective))
        gap + 2 complexity + loss_scale sqrt(128 (log_choices + ln(2 / delta)) / N)

    The other arguments are those of `risk_bound`.
    """
    terms = {"optimisation": amount("gap", gap)}
    return _uniform(
        "excess risk", terms, (4.5, 128), complexity, n_effective, log_choices, loss_scale, delta
    )


def _uniform(
    quantity: str, first: dict[str, Array], factors: tuple[float, float], complexity: ArrayLike,
    n_effective: ArrayLike, log_choices: ArrayLike, loss_scale: ArrayLike | None, delta: ArrayLike,
) -> Bound:  # fmt: skip
    logarithm = amount("log_choices", log_choices) - np.log(chance("delta", delta))
    if loss_scale is None:
        spread, ceiling = factors[0] * logarithm, 1.0
    else:
        spread = factors[1] * amount("loss_scale", loss_scale) ** 2 * (logarithm + np.log(2))
        ceiling = np.inf
    terms = {
        **first,
        "complexity": 2 * amount("complexity", complexity),
        "confidence": np.sqrt(spread / positive("n_effective", n_effective)),
    }
    return total(quantity, terms, ceiling=ceiling)


def integer_cost(integers: ArrayLike) -> Array:
    """What a whole number that the data chose adds to `log_choices`.

    The shares ``2 / (3 (|k| + 1) (|k| + 2))`` of delta sum to 1 over all integers k.
    """
    magnitude = np.abs(integers)
    return np.log(1.5 * (magnitude + 1.0) * (magnitude + 2.0))


def round_up(values: ArrayLike, steps: int = STEPS) -> tuple[Array, Array]:
    """The least numbers of the form 0 or 2^(k / steps) that are large enough, and their costs.

    The grid has no ends, so no choice of units falls off it. Half of delta goes to 0.
    """
    used = np.greater(values, 0)
    exponents = np.ceil(steps * np.log2(np.where(used, values, 1.0)))
    return used * 2 ** (exponents / steps), np.log(2) + used * integer_cost(exponents)
