"""States that drift in continuous time, and their Kalman filter and smoother in NumPy.

Every state is an Ornstein-Uhlenbeck process, which forgets at its own rate, and a row sees the sum
of the states times their loadings. That one form holds a constant (rate 0), a shock (a high rate),
a season (waves as loadings), a slope (a feature as loading) and a damped trend (the difference of
two states that are driven by the same noise).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._typing import Bools, Floats, Ints

LEVEL, LINE, COSINE, SINE, SLOPE = range(5)  # the kinds of loading


@storable("states")
@dataclass(frozen=True)
class States:
    rates: Floats  # (d,)
    shape: Floats  # (d, d): the stationary covariance when each state's variance factor is 1
    kinds: Ints  # (d,)
    speeds: Floats  # (d,): what multiplies the time in a line or a wave

    def take(self, kept: Bools) -> Self:
        shape = self.shape[np.ix_(kept, kept)]
        return type(self)(self.rates[kept], shape, self.kinds[kept], self.speeds[kept])

    def loadings(self, time: Floats, features: Floats) -> Floats:
        """`features` has a column for each slope."""
        moments, moment = np.unique(time, return_inverse=True)
        angle = moments[:, None] * self.speeds
        loadings = np.choose(self.kinds, [1.0, angle, np.cos(angle), np.sin(angle), 1.0])[moment]
        loadings[:, self.kinds == SLOPE] = features
        return loadings


@dataclass(frozen=True)
class Sweep:
    """A pass forward through rows that are sorted by level and time, for all levels at once."""

    steps: list[Ints]  # the levels' first rows, their second rows, ...; the longest levels first
    loadings: Floats  # (n, d)
    decay: Floats  # (n, d): since the level's previous row
    reach: Floats  # (n, d): the covariance of the states with the row's signal, given earlier rows
    forecast: Floats  # (n,): of the row's signal from earlier rows
    error: Floats  # (n,)
    weight: Floats  # (n,): the inverse of the error's variance
    mean: Floats  # (n_levels, d): at each level's last row
    covariance: Floats  # (n_levels, d, d)

    @classmethod
    def forward(
        cls,
        states: States,
        variances: Floats,
        counts: Ints,
        time: Floats,
        loadings: Floats,
        value: Floats,
        precision: Floats,
        start: tuple[Floats, Floats, Floats] | None = None,
    ) -> Self:
        """A row of precision 0 tells nothing, and so asks for a prediction.

        `start` has a time, a mean and a covariance for each level, from rows before these.
        """
        order = np.argsort(-counts, kind="stable")
        firsts = (np.cumsum(counts) - counts)[order]
        alive = np.searchsorted(-counts[order], -np.arange(counts.max()))
        steps = [firsts[:count] + step for step, count in enumerate(alive)]
        decay = np.exp(-np.abs(np.diff(time, prepend=0.0))[:, None] * states.rates)
        prior = variances[order, :, None] * states.shape
        mean, excess = np.zeros(prior.shape[:2]), np.zeros(prior.shape)  # covariance less prior
        if start is not None:
            mean, excess = start[1][order], start[2][order] - prior
            gap = np.minimum(time[firsts] - start[0][order], 1e300)
            decay[firsts] = np.exp(-gap[:, None] * states.rates)
        reach, (forecast, weight) = np.empty(loadings.shape), np.empty((2, len(time)))
        for rows in steps:
            f, z, a, P = decay[rows], loadings[rows], mean[: len(rows)], excess[: len(rows)]
            a *= f
            P *= f[:, :, None] * f[:, None]
            g = reach[rows] = np.einsum("lij,lj->li", P + prior[: len(rows)], z)
            forecast[rows] = np.vecdot(a, z)
            weight[rows] = precision[rows] / (1 + precision[rows] * np.vecdot(g, z))
            gain = g * weight[rows, None]
            a += gain * (value[rows] - forecast[rows])[:, None]
            P -= gain[:, :, None] * g[:, None]
        back = np.argsort(order)
        last = mean[back], (excess + prior)[back]
        return cls(steps, loadings, decay, reach, forecast, value - forecast, weight, *last)

    def backward(self) -> tuple[Floats, Floats]:
        """The mean and variance of each row's signal, given the rows on both sides."""
        mean, variance = self.forecast.copy(), np.vecdot(self.reach, self.loadings)
        score, information = np.zeros(self.mean.shape), np.zeros(self.covariance.shape)
        for rows in reversed(self.steps):
            f, z, g = self.decay[rows], self.loadings[rows], self.reach[rows]
            r, N, weight = score[: len(rows)], information[: len(rows)], self.weight[rows]
            r += z * (weight * (self.error[rows] - np.vecdot(g, r)))[:, None]
            pull = np.einsum("lij,lj->li", N, g) * weight[:, None]
            pull -= z * (weight * (1 + np.vecdot(g, pull)) / 2)[:, None]
            N -= z[:, :, None] * pull[:, None] + pull[:, :, None] * z[:, None]
            mean[rows] += np.vecdot(g, r)
            variance[rows] -= np.einsum("li,lij,lj->l", g, N, g)
            r *= f
            N *= f[:, :, None] * f[:, None]
        return mean, np.maximum(variance, 0.0)
