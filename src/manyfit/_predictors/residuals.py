"""Quantile residuals: where each y lies in its predicted distribution, as a normal score."""

from typing import TYPE_CHECKING

import numpy as np

from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.predictive import normal_scores
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.drift import track_levels
from manyfit._typing import Bools, Floats

if TYPE_CHECKING:
    from manyfit._predictors.roles import RolePredictor

MOST_LEVERAGE = 0.9


def quantile_residuals(
    predictor: "RolePredictor", inputs: Inputs, y: Floats, weight: Floats, was_fitted: Bools
) -> Floats:
    """`y` is as the likelihood takes it, and `weight` is in independent rows.

    A row that was fitted has drawn its own prediction towards it, so its pull is taken out first.
    """
    model, column = predictor.model, y[:, None]
    uniform = np.random.default_rng(0).random(column.shape)
    pull = (weight * was_fitted)[:, None]
    if isinstance(model.likelihood, NumericLikelihood):
        likelihood, link, variance = model.predictive(inputs)
        if model.sizes is not None:
            column = column / model.sizes.of(track_levels(inputs, 0))
        link, variance = _without_own_row(likelihood, column, link, variance, pull)
        if likelihood.is_quadratic:
            likelihood = likelihood.scaled(1 / weight[:, None])
        return likelihood.score(column, link, variance, uniform)[:, 0]
    classes, chances = model.likelihood, model.mean(inputs)
    if pull.any():
        link, variance = classes.link_for(chances), model.overlap * model.variance(inputs)
        moved = _without_own_row(classes, column, link, variance, pull)[0]
        chances = chances * (classes.mean(moved, 0 * link) + 1e-12)
        chances /= classes.mean(link, 0 * link) + 1e-12
        chances /= chances.sum(axis=1, keepdims=True)
    own = classes.targets(y)
    level = np.vecdot(chances.cumsum(axis=1) - uniform * chances, own)
    return normal_scores(level.clip(1e-12, 1 - 1e-12))


def _without_own_row(
    likelihood: Likelihood, y: Floats, link: Floats, variance: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """The link's posterior, divided by the normal reading of it that the row gave."""
    leverage = variance * weight * likelihood.information(y, link)
    variance = variance * np.minimum(1, MOST_LEVERAGE / (leverage + 1e-300)) ** (weight > 0)
    variance = variance / (1 - np.minimum(leverage, MOST_LEVERAGE))
    return link + variance * weight * likelihood.gradient(y, link), variance
