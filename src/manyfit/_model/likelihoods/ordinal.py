"""The cumulative logit: ordered classes 0, 1, ... with P(y <= k) = sigmoid(threshold_k - link)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods.base import Likelihood
from manyfit._model.likelihoods.logistic import flattened, mean_sigmoid, sigmoid, softplus
from manyfit._typing import Floats


@dataclass(frozen=True)
class Ordinal(Likelihood):
    """The first threshold is 0, since the model's intercept plays its part."""

    gaps: tuple[float, ...] = (1.0,)  # between neighbouring thresholds
    name = "ordinal"
    link = "logit"

    @property
    def thresholds(self) -> Floats:
        return np.cumsum([0.0, *self.gaps])

    @property
    def parameters(self) -> Floats:
        return np.log(self.gaps)

    def with_parameters(self, parameters: Floats) -> Self:
        return replace(self, gaps=tuple(np.exp(parameters).tolist()))

    def value(self, y: Floats, fitted: Floats) -> Floats:
        lower, upper = self._margins(y, fitted)
        return softplus(lower) + softplus(-upper)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        lower, upper = self._margins(y, fitted)
        return sigmoid(-upper) - sigmoid(lower)

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        below, above = (sigmoid(-np.abs(margin)) for margin in self._margins(y, fitted))
        return below * (1 - below) + above * (1 - above)

    def normalizer(self, y: Floats) -> Floats:
        return -np.log(-np.expm1(-np.array([np.inf, *self.gaps, np.inf])))[y.astype(int)]

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        mass = np.cumsum(np.bincount(y.astype(int), weight, len(self.gaps) + 2) + 0.5)
        logits = np.log(mass[:-1] / (mass[-1] - mass[:-1]))
        return replace(self, gaps=tuple(np.diff(logits).tolist())), -logits[:1]

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        return np.diff(mean_sigmoid(self.thresholds - fitted, variance), prepend=0.0, append=1.0)

    def link_of_mean(self, mean: Floats) -> None:
        return None

    def link_for(self, mean: Floats) -> Floats:
        """That at which the mean position among the classes is the same."""
        links = np.linspace(-10, 10 + self.thresholds[-1], 200)
        positions = sigmoid(links[:, None] - self.thresholds).sum(axis=1)
        return np.interp(mean @ np.arange(mean.shape[1]), positions, links)[:, None]

    def averaged(self, fitted: Floats, variance: Floats) -> tuple[Floats, Floats]:
        middle = self.thresholds.mean()
        link, left = flattened(fitted - middle, variance)
        return link + middle, left

    def _margins(self, y: Floats, fitted: Floats) -> tuple[Floats, Floats]:
        """The thresholds on either side of each class, less the link."""
        edges, place = np.array([-np.inf, *self.thresholds, np.inf]), y.astype(int)
        return edges[place] - fitted, edges[place + 1] - fitted
