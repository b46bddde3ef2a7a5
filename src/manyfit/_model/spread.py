"""How far a forecast will err, from its series' own latest errors, its size and its lead."""

from dataclasses import dataclass

import numpy as np

from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.records import storable
from manyfit._typing import Floats

FARTHEST = 4.0  # a clue counts as within this logarithm of the posterior's deviation
LEAST_EXCESS = 0.02  # the share of the variance that is left to the noise, beside a count's own


@dataclass(frozen=True)
class Doubt:
    """Rows' distributions as the posterior gives them, and what `Theta.clues` says of them."""

    likelihood: NumericLikelihood
    mean: Floats  # (n, 1)
    variance: Floats  # (n, 1), of the link
    clues: Floats  # deviations of y, and last the lead; NaN where a row is no forecast

    @property
    def unit(self) -> Floats | float:
        """What takes a deviation of the link to one of y."""
        return self.mean.clip(min=1e-12) if self.likelihood.link == "log" else 1.0

    def noise(self, ratio: float) -> Floats:
        """Its variance on the link, which is linear in the ratio that scales it."""
        mean = self.mean.clip(min=1e-12) if self.likelihood.link == "log" else self.mean
        scaled = self.likelihood.scaled(np.full(mean.shape, ratio))
        return 1 / scaled.information(mean, scaled.link_for(mean)).clip(min=1e-300)

    def columns(self) -> tuple[Floats, Floats]:
        """The logarithm of the posterior's deviation, and the clues' logarithms beside it."""
        own = np.log(self.unit * np.sqrt(self.noise(1.0) + self.variance))
        logs = np.log(self.clues.clip(min=1e-300))
        relative = (logs[:, :-1] - own).clip(-FARTHEST, FARTHEST)
        return own[:, 0], np.column_stack([np.ones(len(own)), relative, logs[:, -1]])


@storable("forecast_spread")
@dataclass(frozen=True)
class Spread:
    coef: Floats  # of `Doubt.columns`, for the logarithm of the error's deviation
    member: int = 0  # whose first term gives the clues

    def rescaled(self, doubt: Doubt) -> tuple[Floats, Floats]:
        """The ratio for each row's noise, and its link's variance, that give it this deviation."""
        own, columns = doubt.columns()
        wanted = (np.exp(own + columns @ self.coef)[:, None] / doubt.unit) ** 2
        is_left, likelihood = np.isnan(wanted), doubt.likelihood
        if likelihood.link == "log" and likelihood.is_quadratic:
            wanted = np.log1p(wanted)
        noise = doubt.noise(1.0)
        slope = doubt.noise(2.0) - noise
        excess = np.maximum(wanted - (noise - slope), LEAST_EXCESS * wanted)
        if likelihood.noise is None:
            return np.ones(excess.shape), np.where(is_left, doubt.variance, np.log1p(excess))
        ratio = (excess / slope.clip(min=1e-300)).clip(1e-8, 1e4)
        return np.where(is_left, 1.0, ratio), doubt.variance * is_left
