"""The risk of a linear or kernel model, from the rows that it was fitted on. Our derivation.

The bound holds for all models of a space at once, so the fitted one may be written in whichever
way gives the least value: with or without a shared part and, for a classifier, at any scale.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from manyfit._typing import Array
from manyfit.bounds._complexity import Sizes
from manyfit.bounds._linear import LinearFit
from manyfit.bounds._spaces import Space, kernel_space, linear_spaces
from manyfit.bounds._uniform import STEPS, risk_bound, round_up

SIMULATION_SHARE = 0.1  # of delta, spent on the drawn signs
PARTS = ("task weights", "shared weights", "task intercepts", "shared intercept")


def training_terms(
    fit: LinearFit, empirical: float, y_range: tuple[float, float] | None, delta: float,
    rng: np.random.Generator,
) -> dict[str, float]:  # fmt: skip
    """The terms of the bound on a loss from 0 to 1, whose mean on these rows is `empirical`."""
    sizes, kernel_map, margins = fit.sizes, fit.predictor.landmarks, fit.y * fit.scores
    if kernel_map is not None:
        spaces = [kernel_space(fit, kernel_map, rng)]
    else:
        spaces = linear_spaces(fit, rng)
    candidates = []
    for space in spaces:
        prices = _prices(space, sizes, SIMULATION_SHARE * delta / len(spaces))
        if y_range is None:
            ways = _classifier_ways(space, sizes, margins, prices)
        else:
            ways = _regressor_ways(space, sizes, empirical, y_range)
        rest = (1 - SIMULATION_SHARE) * delta
        candidates += [_least(loss, radii, prices, space, sizes, rest) for loss, radii in ways]
    terms = min(candidates, key=lambda terms: sum(terms.values()))
    if y_range is not None:
        return terms
    ramp = terms.pop("empirical")
    return {"empirical": empirical, "small margins": max(ramp - empirical, 0.0), **terms}


def _prices(space: Space, sizes: Sizes, delta: float) -> Array:
    """The Rademacher complexity of each of the PARTS at a radius of 1."""
    root_tasks, root_variance = np.sqrt(len(sizes.counts)), sizes.n_effective**-0.5
    shared = np.sqrt(sizes.weight**2 @ space.squared_lengths)
    return np.array([root_tasks * space.signs.upper(delta), shared, root_variance, root_variance])


def _radii(coef: Array, intercept: Array, sizes: Sizes) -> Iterator[Array]:
    """The norms of the PARTS, with and without the mean task taken out."""
    # Measured from the first task, the mean of equal tasks leaves a radius of exactly 0.
    mean = coef[0] + np.average(coef - coef[0], axis=0, weights=sizes.task_scale**2)
    level = intercept[0] + np.mean(intercept - intercept[0])
    weights = [(sizes.radius(coef - shared), np.linalg.norm(shared)) for shared in (0.0, mean)]
    intercepts = [(np.linalg.norm(intercept - shared), abs(shared)) for shared in (0.0, level)]
    return (np.ravel(pair) for pair in product(weights, intercepts))


def _regressor_ways(
    space: Space, sizes: Sizes, empirical: float, y_range: tuple[float, float]
) -> Iterator[tuple[Array, Array]]:
    """Losses and radii, in the units in which the loss is 1-Lipschitz."""
    low, high = y_range
    for radii in _radii(space.coef, space.intercept - (low + high) / 2, sizes):
        yield np.array([empirical]), radii[None] * 2 / (high - low)


def _classifier_ways(
    space: Space, sizes: Sizes, margins: Array, prices: Array
) -> Iterator[tuple[Array, Array]]:
    """Ramp losses and radii at many scales. No task's predictions change with its scale."""
    spread = np.sqrt(sizes.task_sums(sizes.weight, margins**2) * len(sizes.counts))
    for evened in (np.ones(len(spread)), 1 / np.where(spread > 0, spread, np.inf)):
        own = margins * np.repeat(evened, sizes.counts)
        order = np.argsort(own)
        ordered, weight = own[order].clip(min=0), sizes.weight[order]
        mass, moment = (np.append(0, np.cumsum(part)) for part in (weight, weight * ordered))
        for radii in _radii(space.coef * evened[:, None], space.intercept * evened, sizes):
            scales = _scales(radii, prices)
            below = np.searchsorted(ordered, 1 / scales)
            yield (mass[below] - scales * moment[below]).clip(min=0), scales[:, None] * radii


def _scales(radii: Array, prices: Array) -> Array:
    """Factors that put the dearest radius on its grid, from a complexity of 1 downwards."""
    dearest = np.argmax(radii * prices)
    if not radii[dearest] * prices[dearest]:
        return np.ones(1)
    grid = round_up(1 / prices[dearest])[0] * 2 ** -(np.arange(20 * STEPS) / STEPS)
    return grid / radii[dearest] * (1 - 1e-9)


def _least(
    loss: Array, radii: Array, prices: Array, space: Space, sizes: Sizes, delta: float
) -> dict[str, float]:
    rounded, costs = round_up(radii)
    bound = risk_bound(
        empirical_risk=loss, complexity=rounded @ prices, n_effective=sizes.n_effective,
        log_choices=space.log_choices + costs.sum(axis=1), delta=delta,
    )  # fmt: skip
    best = np.argmin(bound.value)
    parts = zip(PARTS, (2 * rounded[best] * prices).tolist(), strict=True)
    return {
        "empirical": float(loss[best]),
        **{name: value for name, value in parts if value},
        "confidence": float(bound.terms["confidence"][best]),
    }
