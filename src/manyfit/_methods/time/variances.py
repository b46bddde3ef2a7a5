"""Learning one layer's variances from its marginal likelihood.

Each variance is multiplied by the ratio of the sum of squares that its states show to the one that
they should (the update of MacKay, and of Fellner and Schall). It needs no step size or scaling.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._methods.numerics.status import Status
from manyfit._methods.time.bank import Bank
from manyfit._methods.time.kalman import Series, Smoothed, smooth
from manyfit._methods.time.panel import Layer
from manyfit._typing import Bools, Floats, Ints

MOST_CELLS, LEAST_CELLS = 12_000, 4000  # from which variances are learned
MOST_WORK = 2_000_000  # between those two: the cells times the square of their states
MOST_STEPS = 200
LEAST_GAIN, LEAST_GAIN_A_CELL = 0.1, 3e-4  # in deviance, for a step to be worth another
NEGLIGIBLE = 0.01  # degrees of freedom, below which a shrinking component is dropped
LEAST_DISPERSION = 1e-8


@dataclass(frozen=True)
class Readings:
    """A layer's cells, whose states have the variances `scales * own + floor`."""

    bank: Bank
    layer: Layer
    noise: Floats  # (n_cells,)
    columns: Floats  # (n_cells, n_columns)
    scales: Floats  # (n_levels, n_components)
    floor: Floats  # (n_levels, n_components): what the tasks' own states add to their mean

    def series(self, active: Bools) -> Series:
        states = self.bank.states.take(active[self.bank.component])
        features = self.layer.features
        features = features[:, active[self.bank.named("slope")][: features.shape[1]]]
        return Series(
            self.layer.starts, self.layer.time, states.loadings(self.layer.time, features)
        )

    def active(self, own: Floats) -> Bools:
        return (own > 0) | self.floor.any(axis=0)

    def smooth(
        self, own: Floats, dispersion: float = 1.0, series: Series | None = None
    ) -> Smoothed:
        """`signal` leaves the floor's part out, and `seen` and `expected` are by component."""
        kept = self.active(own)[self.bank.component]
        component = self.bank.component[kept]
        mine = (self.scales * own)[:, component]
        total = mine + self.floor[:, component]
        part = mine / np.where(total > 0, total, 1.0)
        series = series or self.series(self.active(own))
        noise = self.noise * dispersion
        result = smooth(self.bank.states.take(kept), series, total, noise, self.columns, part)
        member = component[:, None] == np.arange(len(own))
        seen, expected = ((sums * part) @ member for sums in (result.seen, result.expected))
        return replace(result, seen=seen.clip(min=0), expected=expected.clip(min=0))

    def sample(self) -> Self:
        """The latest cells of evenly spaced levels."""
        layer = self.layer
        most = int(np.clip(MOST_WORK / len(self.bank.component) ** 2, LEAST_CELLS, MOST_CELLS))
        if len(layer.time) <= most:
            return self
        starts = layer.starts
        present = np.flatnonzero(np.diff(starts))
        count = max(min(len(present), 4), len(present) * most // len(layer.time))
        levels: Ints = present[np.linspace(0, len(present) - 1, count).astype(int)]
        age = starts[layer.level + 1] - np.arange(len(layer.time))
        longest = most // min(count, 4)
        cells = np.flatnonzero(np.isin(layer.level, levels) & (age <= longest))
        level = np.searchsorted(levels, layer.level[cells])
        layer = replace(
            layer, n_levels=count, level=level, time=layer.time[cells],
            features=layer.features[cells],
        )  # fmt: skip
        parts = self.noise[cells], self.columns[cells], self.scales[levels], self.floor[levels]
        return type(self)(self.bank, layer, *parts)


def learn(
    readings: Readings, own: Floats, kept: Bools, with_noise: bool
) -> tuple[Floats, float, Status]:
    """The variances, and the factor by which the noise's should change.

    A component that explains next to nothing is dropped, unless it is marked in `kept`.
    """
    readings = readings.sample()
    least_gain = max(LEAST_GAIN, LEAST_GAIN_A_CELL * len(readings.noise))
    active, series, dispersion, deviance = np.empty(0, bool), None, 1.0, np.inf
    for count in range(1, MOST_STEPS + 1):
        if not np.array_equal(active, readings.active(own)):
            active = readings.active(own)
            series = readings.series(active)
        result = readings.smooth(own, dispersion, series)
        seen, expected = result.seen.sum(axis=0), result.expected.sum(axis=0)
        ratio = _ratio(seen, expected)
        dropped = (expected < NEGLIGIBLE * max(1, len(readings.noise) / 300)) & (ratio < 1)
        own = np.where(dropped, own * kept, own * ratio)
        if with_noise:
            parts = (result.solved[:, 0] ** 2, result.diagonal)
            sums = (dispersion * readings.noise @ part for part in parts)
            dispersion = max(dispersion * float(_ratio(*sums)), LEAST_DISPERSION)
        if (settled := abs(deviance - result.deviance) < least_gain) or count == MOST_STEPS:
            break
        deviance = result.deviance
    return own, dispersion, Status("the search for the drift's variances", settled, count)


def _ratio(seen: Floats, expected: Floats) -> Floats:
    return np.clip((seen + 1e-12) / (expected + 1e-12), 0.05, 20.0)
