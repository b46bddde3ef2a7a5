"""The Poisson distribution with a log link: counts whose variance is their mean."""

from dataclasses import dataclass

import numpy as np

from manyfit._model.likelihoods.base import ConvexLoss
from manyfit._model.likelihoods.numeric import Counts
from manyfit._typing import Floats


@dataclass(frozen=True)
class Poisson(Counts, ConvexLoss):
    """`value` is half the deviance, so that a perfect fit has the loss 0 and gaps are relative."""

    name = "poisson"
    has_newton_solve = True

    @property
    def largest_gradient(self) -> float:
        return np.inf

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return self.from_link(fitted) - y - y * (fitted - _log(y))

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return self.from_link(fitted) - y

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        return self.from_link(fitted)

    curvature_gradient = curvature

    def normalizer(self, y: Floats) -> Floats:
        from scipy.special import gammaln

        return gammaln(y + 1) + y - y * _log(y)

    def room(self, y: Floats, gradient: Floats) -> Floats:
        return y + gradient

    def conjugate(self, y: Floats, gradient: Floats) -> Floats:
        mean = np.maximum(y + gradient, 0.0)
        return mean * (_log(mean) - _log(y)) + gradient * (_log(y) - 1)

    def prox(self, y: Floats, point: Floats, step: float) -> Floats:
        from scipy.special import wrightomega

        pull = wrightomega(point + step * y + np.log(step))  # step times the mean at the result
        return np.where(pull > 1, _log(pull / step), point + step * y - pull)

    def typical_curvature(self, spread: float) -> float:
        return spread

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        from scipy.special import gammaincc

        return np.where(y < 0, 0.0, gammaincc(np.maximum(y, 0) + 1, self.from_link(fitted)))


def _log(values: Floats) -> Floats:
    """0 at 0, where the logarithm is only ever multiplied by 0 or cancels."""
    return np.log(values + (values == 0))
