"""One set of trees for all series, on their latest values, each measured on its own scale."""

from dataclasses import dataclass

import numpy as np

from manyfit._model.records import storable
from manyfit._model.seasons import phases, ratio
from manyfit._model.terms.base import Inputs, Parts
from manyfit._model.terms.series import Asked, SeriesTerm, scales
from manyfit._model.terms.trees import Forest
from manyfit._typing import Floats, Ints

HALF_LIVES = (0.1, 3.0, 8.0, 24.0)  # of the levels that are compared with the latest


def lag_features(asked: Asked, shift: float) -> tuple[Floats, Floats, Floats]:
    """The trees' columns, the forecast that they correct, and the unit of their correction."""
    windows, which, lead = asked.windows, asked.which, asked.lead
    level, scale = windows.level(1), scales(asked.windows, shift)
    moves = [windows.level(half_life) - level for half_life in HALF_LIVES]
    moves += [windows.slope(3), windows.slope(24), level - shift, windows.changes(1, 8)]
    fading = 0.5 ** (windows.age / 8)
    zeros = ratio((windows.is_seen & (windows.y == shift)) @ fading, windows.is_seen @ fading)
    columns = [own[which] for own in (*ratio(np.array(moves), scale), zeros)]
    season, level, scale = windows.season(which, lead), level[which], scale[which]
    base = level * season
    columns += [lead, ratio(base - level, scale), lead * columns[5], season]
    for length in windows.lengths:
        columns.append(phases(windows.last[which] + lead, length))
        for turns in np.ceil(lead / length) + np.arange(2)[:, None]:
            place = len(windows.age) - 1 + lead - np.rint(turns * length).astype(int)
            at = which, place.clip(0, len(windows.age) - 1)
            change = ratio(windows.y[at] - base, scale)
            columns.append(np.where((place >= 0) & windows.is_seen[at], change, np.nan))
    # Rounded, so that no split depends on the units of y.
    return np.column_stack(columns).round(6), base, scale


@storable("lags_term")
@dataclass(frozen=True)
class Lags(SeriesTerm):
    forest: Forest
    columns: Ints  # of the features, which are the forest's first

    def forecast(self, asked: Asked) -> Floats:
        matrix, base, scale = self._matrix(asked)
        return base + scale * self.forest.predict(matrix, 1)[:, 0]

    def variance(self, inputs: Inputs) -> Floats:
        """As of a walk that takes one step a season."""
        variance = np.zeros(len(inputs))
        for rows, asked, _ in self.chunks(inputs):
            turns = 1 + (asked.lead - 1) / max(self.seasons.lengths, default=1)
            variance[rows] = scales(asked.windows, self.seasons.shift)[asked.which] ** 2 * turns
        return (variance * np.exp(2 * inputs.offset))[:, None]

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """The features get their credit from the trees, at the time's expense."""
        super().explain(inputs, parts)
        for rows, asked, lead in self.chunks(inputs) if len(self.columns) else ():
            matrix, _, scale = self._matrix(asked)
            credit = self.forest.contributions(matrix, 1)[:, 0, : len(self.columns)]
            credit = credit * (scale * np.exp(asked.inputs.offset) * (lead > 0))[:, None]
            parts.values[rows[:, None], 0, self.columns] += credit
            parts.time[rows, 0] -= credit.sum(axis=1)

    def _matrix(self, asked: Asked) -> tuple[Floats, Floats, Floats]:
        matrix, base, scale = lag_features(asked, self.seasons.shift)
        return np.hstack([asked.inputs.values[:, self.columns], matrix]), base, scale
