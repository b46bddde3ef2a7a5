"""Where a regression's answers must stay: in the target's range, and under a forecast's ceiling."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.drift import track_levels
from manyfit._typing import Floats, Ints

HEADROOM = 1.75


@storable("target_range")
@dataclass(frozen=True)
class Range:
    low: float = -np.inf
    high: float = np.inf

    def clip(self, values: Floats) -> Floats:
        is_open = self.low == -np.inf and self.high == np.inf
        return values if is_open else values.clip(self.low, self.high)

    def admitting(self, y: Floats) -> Self:
        """An end that these targets pass was no end."""
        low, high = (y < self.low).any(), (y > self.high).any()
        return replace(self, low=-np.inf if low else self.low, high=np.inf if high else self.high)


UNLIMITED = Range()


@storable("ceiling")
@dataclass(frozen=True)
class Ceiling:
    """A trend on a log link compounds, and no fold can vouch for it further ahead than it looked.

    So a member's forecast may pass its task's highest value only by HEADROOM, and by the growth
    that every fold has borne out.
    """

    highest: Floats  # each task's y over its exposure; -inf with no rows
    last: Floats  # each task's last time
    least: float  # the least y above 0, which even a task of zeros may reach
    rate: float = 0.0  # of that growth, in the logarithm for a unit of time

    def with_rows(self, inputs: Inputs, y: Floats) -> Self:
        assert inputs.time is not None
        task, highest, last = track_levels(inputs, 0), self.highest.copy(), self.last.copy()
        rows = task >= 0
        highest[task[rows & (highest[task] == -np.inf)]] = highest.max()
        np.maximum.at(highest, task[rows], (y / np.exp(inputs.offset))[rows])
        np.maximum.at(last, task[rows], inputs.time[rows])
        return replace(self, highest=highest, last=last)

    def at(self, inputs: Inputs) -> Floats:
        """(n, 1). A new or short task may not have met its peak, and so has the highest."""
        assert inputs.time is not None
        task = track_levels(inputs, 0)
        is_seen = (task >= 0) & (self.highest[task] > -np.inf)
        highest = np.where(is_seen, self.highest[task], self.highest.max())
        lead = inputs.time - np.where(is_seen, self.last[task], self.last.max())
        growth = np.exp(np.clip(self.rate * lead, 0.0, 100.0))
        return (HEADROOM * growth * (highest * np.exp(inputs.offset) + self.least))[:, None]

    def renumbered(self, source: Ints) -> Self:
        highest, last = (np.append(own, -np.inf)[source] for own in (self.highest, self.last))
        return replace(self, highest=highest, last=last)
