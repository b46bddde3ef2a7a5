"""How the errors of forecasts go together, as shares of the variance of their normal scores."""

from dataclasses import dataclass

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.drift import cells
from manyfit._typing import Floats, Ints


@storable("surprise")
@dataclass(frozen=True)
class Surprise:
    """One that the rows of a level meet together. A lasting one builds up as a random walk."""

    grouping: int  # or EVERYONE
    lasts: bool
    share: float = 0.0

    def correlation(self, is_same: Floats, lead: Floats, other_lead: Floats) -> Floats:
        """Of pairs of rows, which may have the same level, and lie so far ahead."""
        if not self.lasts:
            return is_same * (lead == other_lead)
        return is_same * np.sqrt(np.minimum(lead, other_lead) / np.maximum(lead, other_lead))

    def draw(self, level: Ints, lead: Floats, n: int, rng: "np.random.Generator") -> Floats:
        """(n_rows, n) standard normal scores with that correlation. Nothing lasts in the past."""
        first, cell = cells(level, lead)
        draws, level, lead = rng.standard_normal((len(first), n)), level[first], lead[first]
        ahead = np.flatnonzero(lead > 0)
        if self.lasts and len(ahead):
            level, lead = level[ahead], lead[ahead]
            start = np.searchsorted(level, level)
            gaps = np.where(start == np.arange(len(lead)), lead, np.diff(lead, prepend=0.0))
            steps = draws[ahead] * np.sqrt(gaps)[:, None]
            walks = steps.cumsum(axis=0)
            draws[ahead] = (walks - (walks - steps)[start]) / np.sqrt(lead)[:, None]
        return draws[cell]
