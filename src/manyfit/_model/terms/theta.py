"""The Theta method: exponential smoothing, with a part of the series' long-run slope.

That is the form of Hyndman and Billah (2003). Here the slope fades, and the rates of smoothing are
averaged by how well each has forecast the series' next value.
"""

from dataclasses import dataclass

import numpy as np

from manyfit._model.records import storable
from manyfit._model.seasons import Windows, ratio
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.series import Asked, SeriesTerm, scales
from manyfit._typing import Floats

RATES = np.array([0.01, 0.03, 0.06, 0.1, 0.17, 0.27, 0.4, 0.55, 0.75, 1 - 1e-6])
SLOPE_SHARE, FADING = 0.65, 0.98
LEAST_GROWTH = 0.05  # of the variance in each period, for a level that has not moved yet
MOST_STEPS = 400  # the latest, which are smoothed


@dataclass(frozen=True)
class Smoothing:
    level: Floats
    slope: Floats
    rate: Floats
    noise: Floats  # the variance of the latest errors one period ahead, at an index of 1

    @classmethod
    def of(cls, windows: Windows) -> "Smoothing":
        slope = SLOPE_SHARE * windows.slope(np.inf)
        flat = windows.y + windows.index * slope[:, None] * windows.age
        amount, mass, squares = np.zeros((3, len(RATES), len(flat)))
        level, latest = np.zeros((2, len(RATES), len(flat)))
        count, latest_mass = np.zeros((2, len(flat)))
        kept = 1 - RATES[:, None]
        fading = 1 - 1 / max([12, *(2 * own for own in windows.lengths if own < 100)])
        for value, index in zip(flat.T[-MOST_STEPS:], windows.index.T[-MOST_STEPS:], strict=True):
            counts = (index > 0) & (mass[0] > 0)
            square = (value - level * index) ** 2 * counts
            squares, count = squares + square, count + counts
            latest, latest_mass = fading * latest + square, fading * latest_mass + counts * index
            amount, mass = kept * amount + value, kept * mass + index
            level = np.where(index > 0, amount / (mass + 1e-300), level)
        weight = ratio(squares.min(axis=0), squares, 1.0) ** (count / 2)
        weight /= weight.sum(axis=0)
        noise = ratio((weight * latest).sum(axis=0), latest_mass, np.nan)
        return cls((weight * level).sum(axis=0), slope, RATES @ weight, noise)


@storable("theta_term")
@dataclass(frozen=True)
class Theta(SeriesTerm):
    def forecast(self, asked: Asked) -> Floats:
        own, which = Smoothing.of(asked.windows), asked.which
        steps = FADING * (1 - FADING**asked.lead) / (1 - FADING)
        level = own.level[which] + own.slope[which] * steps
        return level * asked.windows.season(which, asked.lead)

    def variance(self, inputs: Inputs) -> Floats:
        return np.nan_to_num(self.clues(inputs)[:, :1]) ** 2

    def clues(self, inputs: Inputs) -> Floats:
        """To each forecast's error; NaN for a row that is none, or whose series is too short.

        They are its deviation by the smoothing's own errors, that by the changes over a season,
        the series' size, and the lead.
        """
        clues, shift = np.full((len(inputs), 4), np.nan), self.seasons.shift
        for rows, asked, lead in self.chunks(inputs):
            windows, which = asked.windows, asked.which
            own, season = Smoothing.of(windows), windows.season(which, asked.lead)
            growth = 1 + (asked.lead - 1) * np.maximum(own.rate[which] ** 2, LEAST_GROWTH)
            change = scales(windows, shift)[which] * np.sqrt(season)
            size = change if shift else windows.level(3)[which] * season
            clues[rows] = np.array(
                [np.sqrt(own.noise[which] * growth * season), change, size, lead]
            ).T
            clues[rows[lead < 1]] = np.nan
        clues[:, :-1] *= np.exp(inputs.offset)[:, None]
        clues[self.closures.hold(inputs)] = np.nan
        return clues
