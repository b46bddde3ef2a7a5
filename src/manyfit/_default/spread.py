"""Learning the spread of forecasts from the blend's own errors in the forward folds."""

from dataclasses import replace

import numpy as np

from manyfit._default.calibrate import HeldOut
from manyfit._default.member import Member
from manyfit._methods.numerics.lbfgs import minimize_in_box
from manyfit._model.calibration import Calibration
from manyfit._model.spread import FARTHEST, Doubt, Spread
from manyfit._typing import Floats

PRIOR = np.array([0.0, 0.4, 0.2, 0.0, 0.0])  # an intercept, and the clues of `Theta.clues`
BOX = [(-10.0, 10.0), (0.0, 1.0), (0.0, 1.0), (0.0, 0.5), (0.0, 0.5)]
FIRMNESS = 10.0  # of that prior, in log likelihood
ROWS_A_SERIES = 8  # its errors last, so it counts for at most this many rows
LEAST_ROWS = 20


def with_spread(held_out: HeldOut, member: Member, position: int) -> tuple[HeldOut, Spread | None]:
    """The held-out rows under the spread. `position` is the member's among the model's."""
    errors, mean = held_out.errors, held_out.predictions["model"]
    assert errors is not None and member.clues is not None
    ratios = np.ones(len(mean)) if held_out.noise_ratios is None else held_out.noise_ratios
    likelihood = errors.likelihood.scaled(ratios[:, None])
    doubt = Doubt(likelihood, mean, errors.variance, member.clues[held_out.rows])
    own, columns = doubt.columns()
    is_moving = columns[:, 1] > -FARTHEST
    rows = np.isfinite(own + columns.sum(axis=1)) & is_moving
    if rows.sum() < LEAST_ROWS:
        return held_out, None
    count = min(rows.sum(), ROWS_A_SERIES * len(np.unique(errors.task)) + LEAST_ROWS)
    weight = errors.weight[rows] * count / errors.weight[rows].sum()
    sizes = np.abs(errors.y - mean)[rows, 0] * np.sqrt(np.pi / 2) / np.exp(own[rows])
    spread = Spread(_regression(columns[rows], sizes, weight), position)

    ratio, variance = spread.rescaled(doubt)
    link = likelihood.scaled(ratio).link_around(mean, variance)
    errors, ratios = replace(errors, link=link, variance=variance), ratios * ratio[:, 0]
    scores = errors.scores(ratios)
    both = np.append(scores[rows], -scores[rows])
    calibration = Calibration.learn(both, np.tile(errors.weight[rows], 2))
    found = replace(held_out, errors=errors, noise_ratios=ratios, scores=scores)
    return replace(found, calibration=calibration), spread


def _regression(columns: Floats, sizes: Floats, weight: Floats) -> Floats:
    """For the logarithm of the mean size, by Laplace's likelihood, which one error cannot rule."""
    sizes, center = np.minimum(sizes, np.quantile(sizes, 0.995)), weight @ columns / weight.sum()
    center[0], firmness = 0.0, FIRMNESS * (np.arange(len(PRIOR)) > 0)

    def objective(coef: Floats) -> tuple[float, Floats]:
        logs, pull = (columns - center) @ coef, firmness * (coef - PRIOR)
        relative = sizes * np.exp(-logs)
        value = weight @ (logs + relative) + pull @ (coef - PRIOR) / 2
        gradient = (weight * (1 - relative)) @ (columns - center) + pull
        return float(value / weight.sum()), gradient / weight.sum()

    coef, status = minimize_in_box(
        objective, PRIOR.copy(), BOX, gtol=1e-7, ftol=1e-13, max_iter=500,
        method="the search for the forecasts' spread",
    )  # fmt: skip
    status.note()
    return np.append(coef[0] - center @ coef, coef[1:])
