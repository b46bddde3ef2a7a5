"""Tweedie's distribution with a log link: a Poisson number of gamma amounts, and so often 0."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods.base import weighted_moments
from manyfit._model.likelihoods.numeric import LogLink
from manyfit._typing import Floats

LOWEST, HIGHEST = 1.01, 1.99  # powers; at 1 the density becomes a row of spikes
TERMS = np.arange(24)  # of the density's series, about its largest
CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Tweedie(LogLink):
    """The variance of y / unit is dispersion * (mean / unit) ** power.

    With `unit` near the mean of y, the other two hardly trade off, whatever y is measured in.
    """

    dispersion: float = 1.0
    power: float = 1.5
    unit: float = 1.0
    name = "tweedie"
    positive = ("dispersion", "power")

    @property
    def noise(self) -> float:
        """The coefficient of variation at a mean of `unit`."""
        return self.dispersion**0.5

    @property
    def judge(self) -> "Deviance":
        return Deviance(self.dispersion, self.power, self.unit)

    @property
    def parameters(self) -> Floats:
        return np.log([self.dispersion, (self.power - LOWEST) / (HIGHEST - self.power)])

    def with_parameters(self, parameters: Floats) -> Self:
        dispersion, odds = np.exp(parameters).tolist()
        return replace(self, dispersion=dispersion, power=(LOWEST + HIGHEST * odds) / (1 + odds))

    def value(self, y: Floats, fitted: Floats) -> Floats:
        """Half the deviance."""
        rising, falling = self._pulls(y, fitted)
        return rising / (2 - self.power) + falling / (self.power - 1) - self._least(y)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        rising, falling = self._pulls(y, fitted)
        return rising - falling

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        rising, falling = self._pulls(y, fitted)
        return (2 - self.power) * rising + (self.power - 1) * falling

    def curvature_gradient(self, y: Floats, fitted: Floats) -> Floats:
        rising, falling = self._pulls(y, fitted)
        return (2 - self.power) ** 2 * rising - (self.power - 1) ** 2 * falling

    def normalizer(self, y: Floats) -> Floats:
        least, series = self._least(y), np.zeros(y.shape)
        peaks = ((self.power - 1) * least[y > 0]).clip(min=1e-300)
        chunks = np.split(peaks, range(CHUNK_ROWS, len(peaks), CHUNK_ROWS))
        series[y > 0] = np.concatenate([_log_series(own, self._shape) for own in chunks])
        return least - series + np.log(np.where(y > 0, y, 1.0))

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        mean, deviation = weighted_moments(y, weight)
        unit, dispersion = (mean, min((deviation / mean) ** 2, 5.0)) if mean else (1.0, 1.0)
        return replace(self, dispersion=dispersion, unit=unit), super().start(y, weight, offset)[1]

    def scaled(self, ratio: Floats) -> Self:
        return replace(self, dispersion=self.dispersion * ratio)  # type: ignore[arg-type]

    def below(self, y: Floats) -> Floats:
        return y - (y == 0)

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        """Exact for no amount and for one, and for more within 0.015 at powers from 1.2.

        The whole series would take ten times as long.
        """
        from scipy.special import gammainc

        shape, (rising, falling) = self._shape, self._pulls(y.clip(min=0), fitted)
        rate, size = rising / (2 - self.power), falling / (self.power - 1)
        many = _cdf_of_several(size, rate.clip(1e-3, 1e30), shape)
        none = np.exp(-rate)
        some = none * rate * gammainc(shape, size) + (1 - none * (1 + rate)) * many
        return none * (y >= 0) + some * (y > 0)

    @property
    def _shape(self) -> float:
        """Of one amount."""
        return (2 - self.power) / (self.power - 1)

    def _pulls(self, y: Floats, fitted: Floats) -> tuple[Floats, Floats]:
        """The parts of the gradient that rise and fall with the link."""
        link = fitted - np.log(self.unit)
        rising, falling = (self.from_link((k - self.power) * link) for k in (2, 1))
        return rising / self.dispersion, y * falling / (self.unit * self.dispersion)

    def _least(self, y: Floats) -> Floats:
        """What `value` takes off, so that a perfect fit has the loss 0."""
        power = self.power
        return (y / self.unit) ** (2 - power) / (self.dispersion * (2 - power) * (power - 1))


@dataclass(frozen=True)
class Deviance(Tweedie):
    """For scoring means only: the power is fixed, and the dispersion is the mean deviance."""

    @property
    def parameters(self) -> Floats:
        return np.log([self.dispersion])

    def with_parameters(self, parameters: Floats) -> Self:
        return replace(self, dispersion=float(np.exp(parameters[0])))

    def normalizer(self, y: Floats) -> Floats:
        return np.full(y.shape, np.log(self.dispersion) / 2)


def _log_series(peak: Floats, shape: float) -> Floats:
    """The log of the sum over j of z^j / (j! Gamma(j shape)), whose largest term is at `peak`.

    The terms form a bell, so where it is wide a sum over every few of them is as good.
    """
    from scipy.special import gammaln

    stride = np.round(0.8 * np.sqrt(peak / (1 + shape))).clip(min=1)
    counts = (np.round(peak) - 10 * stride).clip(min=1) + stride * TERMS[:, None]
    log_z = (1 + shape) * np.log(peak) + shape * np.log(shape)
    if (most := counts.max(initial=0)) < counts.size:
        each = np.arange(most + 1)
        factorials = (gammaln(each + 1) + gammaln(each * shape))[counts.astype(int)]
    else:
        factorials = gammaln(counts + 1) + gammaln(counts * shape)
    logs = counts * log_z - factorials
    top = logs.max(axis=0)
    return top + np.log(stride * np.exp(logs - top).sum(axis=0))


def _cdf_of_several(size: Floats, rate: Floats, shape: float) -> Floats:
    """For a sum of two or more standard gamma amounts, by a law with its first three moments."""
    from scipy.special import gammainc

    mean, variance, third = _moments_past_one(rate)
    if shape < 0.6:  # the amounts vary more than their number, for which two values then do
        middle = third / (2 * variance)
        half = np.sqrt(variance + middle**2)
        few, more = (gammainc(shape * (mean + middle + own), size) for own in (-half, half))
        return few + (more - few) * (half - middle) / (2 * half)
    spread = mean + shape * variance
    scale = (2 * mean + shape * (3 * variance + shape * third)) / (2 * spread)
    count = shape * spread / scale**2
    return gammainc(count, (count + (size - shape * mean) / scale).clip(min=0))


def _moments_past_one(rate: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean, the variance and the third central moment of a Poisson count that is 2 or more."""
    none = np.exp(-rate)
    mass = -np.expm1(-rate) - none * rate
    first, second, third = (
        (rate * (k > 1) - none * ((-rate) ** k + rate * (1 - rate) ** k)) / mass for k in (1, 2, 3)
    )
    return rate + first, second - first**2, third - 3 * first * second + 2 * first**3
