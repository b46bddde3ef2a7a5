"""A correction of a model's intervals by where its held-out rows really fell.

Each held-out y has a normal score in its predictive distribution. If the model were exactly right
the scores would be standard normal. Their quantiles replace the normal ones, so an interval keeps
the model's shape from row to row and gets the coverage that validation saw.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._typing import Floats

GRID = np.linspace(-3.0, 3.0, 25)
LEAST_TAIL = 3  # rows beyond a quantile, for it to be read from the data
NORMAL_ROWS = 200  # with this many rows, their shape and the normal one count equally


@storable("calibration")
@dataclass(frozen=True)
class Calibration:
    nominal: tuple[float, ...] = (-1.0, 1.0)
    observed: tuple[float, ...] = (-1.0, 1.0)

    @classmethod
    def learn(cls, scores: Floats, weight: Floats) -> Self:
        n_rows = weight.sum() ** 2 / (weight @ weight)
        levels = np.array([NormalDist().cdf(z) for z in GRID])
        kept = (np.minimum(levels, 1 - levels) * n_rows >= LEAST_TAIL) | (np.abs(GRID) <= 1)
        # As in conformal prediction, n rows cut the line into n + 1 equally likely pieces.
        order = np.argsort(scores)
        middles = (np.cumsum(weight[order]) - weight[order] / 2) / weight.sum()
        seen = np.interp(levels[kept], (middles * n_rows + 0.5) / (n_rows + 1), scores[order])
        spread = np.sqrt(
            (n_rows * np.average(scores.clip(-5, 5) ** 2, weights=weight) + 2) / n_rows
        )
        trust = n_rows / (n_rows + NORMAL_ROWS)
        observed = trust * seen + (1 - trust) * spread * GRID[kept]
        return cls(tuple(GRID[kept].tolist()), tuple(observed.tolist()))

    def at(self, wanted: Floats) -> Floats:
        """The scores that stand for these normal ones. Past the table the tails are normal."""
        inside = wanted.clip(self.nominal[0], self.nominal[-1])
        slope = (self.observed[-1] - self.observed[0]) / (self.nominal[-1] - self.nominal[0])
        return np.interp(inside, self.nominal, self.observed) + slope * (wanted - inside)

    def scores(self, coverage: float) -> Floats:
        """For the two ends of a central interval."""
        return self.at(NormalDist().inv_cdf((1 + coverage) / 2) * np.array([-1.0, 1.0]))

    def after_few(self, n_levels: int, share: float, is_validated: bool) -> Self:
        """For a new level, which owes this share of its variance to an estimate from so few.

        That is Student's t with Satterthwaite's degrees of freedom. Validation on whole levels has
        already met the error in their mean.
        """
        from scipy.special import ndtr, stdtrit

        degrees = max(n_levels - 1, 1) / max(share, 1e-3) ** 2
        scale = 1.0 if is_validated else np.sqrt(1 + share / n_levels)
        observed = self.at(scale * stdtrit(degrees, ndtr(GRID)))
        return type(self)(tuple(GRID.tolist()), tuple(observed.tolist()))
