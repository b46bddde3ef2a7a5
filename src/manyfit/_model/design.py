"""The features as linear terms take them: centred, scaled, and one indicator a category."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._typing import Floats, Ints

NUMBER, EMPTY = -1, -2  # in place of a level: the value itself, and whether it is missing
REACH = 0.5  # a clipped value may pass the range seen in training by this share of it


@storable("design")
@dataclass(frozen=True)
class Design:
    """Every array has an entry for each column but the first, which holds ones."""

    source: Ints  # the column of `Inputs.values`
    level: Ints  # the category that it indicates, or NUMBER, or EMPTY
    center: Floats
    scale: Floats
    low: Floats
    high: Floats

    @classmethod
    def learn(
        cls, values: Floats, n_levels: Ints, weight: Floats, *, contrasts: bool, clip: bool
    ) -> Self:
        """`n_levels` is 0 for a number. With `contrasts` a first category has no indicator.

        A constant column is left out.
        """
        columns = []
        for source, count in enumerate(n_levels):
            column = np.ascontiguousarray(values[:, source])
            empty = np.isnan(column)
            share = weight[~empty] if empty.any() else weight
            column, share = column[~empty] if empty.any() else column, share / (share.sum() or 1)
            if count:
                mass = np.bincount(column.astype(int), share, count)
                used = np.flatnonzero((mass > 0) & (mass < mass.sum()))[int(contrasts) :]
                # Indicators share one scale, so that a rare category is shrunk the most.
                columns += [(source, level, mass[level], 0.5, 0.0, 1.0) for level in used]
            elif len(column) and (low := column.min()) < (high := column.max()):
                center = share @ column
                scale = np.sqrt(share @ ((column - center) / (high - low)) ** 2) * (high - low)
                reach = REACH * (high - low) if clip else np.inf
                columns.append((source, NUMBER, center, scale, low - reach, high + reach))
            if empty.any() and not empty.all():
                columns.append((source, EMPTY, np.average(empty, weights=weight), 0.5, 0.0, 1.0))
        sources, levels, *numbers = np.array(columns).reshape(-1, 6).T.copy()
        return cls(sources.astype(int), levels.astype(int), *numbers)

    @property
    def width(self) -> int:
        return len(self.source) + 1

    def matrix(self, values: Floats) -> Floats:
        """An empty cell, or a category that was not seen, gets its column's mean."""
        out = np.ones((len(values), self.width))
        step = max(1, 2**16 // self.width)
        for start in range(0, len(values), step):
            given = values[start : start + step, self.source]
            if (self.level != NUMBER).any():
                empty = np.isnan(given)
                marks = np.where(self.level == EMPTY, empty, given == self.level)
                kept = (self.level == NUMBER) | (empty & (self.level != EMPTY))
                given = np.where(kept, given, marks)
            scaled = (given.clip(self.low, self.high) - self.center) / self.scale
            out[start : start + step, 1:] = np.where(np.isnan(scaled), 0.0, scaled)
        return out

    def ending(self, source: int) -> str:
        """What the name of a number's column adds to that of its feature."""
        return ""

    def to_user(self, centered: bool = False) -> Floats:
        """The matrix that takes weights to the user's units, as `weights @ matrix`.

        The intercept is then that at features of 0 or, if `centered`, at their means.
        """
        matrix = np.diag(np.append(1.0, 1 / self.scale))
        matrix[1:, 0] = 0.0 if centered else -self.center / self.scale
        return matrix
