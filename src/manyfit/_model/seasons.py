"""Seasons in proportion to each series' level, read from a window of its values.

An index is a ratio of sums, of the values over their moving mean, so that zeros and gaps need no
care. It is shrunk towards the season that all series share, as far as the series' noise calls for.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from manyfit._model.matrices import sums_by
from manyfit._model.records import storable
from manyfit._typing import Bools, Floats, Ints

MEMORY = 0.8  # the weight of a turn of the longest season, over that of the next one
SHORT_MEMORY = 0.93  # the same for a week or a day, whose turns come quickly
LOADING_VARIANCE = 0.1  # of how strongly a series follows the shared season, about 1
STANDS_OUT = 4.0  # a shared index whose square is so many times the usual is judged by itself
FAR = 50.0  # in ranges of y


def ratio(top: Floats, bottom: Floats, otherwise: float = 0.0) -> Floats:
    out = np.full(np.broadcast_shapes(np.shape(top), np.shape(bottom)), otherwise)
    return np.divide(top, bottom, out, where=bottom > 0)


def moving_sums(values: Floats, length: int) -> Floats:
    """Centred along the rows; near their ends, over the nearest whole length."""
    sums, width = np.pad(values.cumsum(axis=1), [(0, 0), (1, 0)]), values.shape[1]
    length = min(length, width)
    starts = [(np.arange(width) - (length - k) // 2).clip(0, width - length) for k in (0, 1)]
    early, late = (sums[:, start + length] - sums[:, start] for start in starts)
    return (early + late).clip(min=0) / 2


def phases(periods: Ints, length: float) -> Ints:
    return np.rint(periods % length).astype(int) % round(length)


@dataclass(frozen=True)
class Windows:
    """Some series' latest values, with their seasons."""

    last: Ints  # the period of each one's last column
    is_seen: Bools  # (n, width)
    y: Floats  # shifted; 0 where not seen
    index: Floats  # the product of the seasons' indices; 0 where not seen
    lengths: tuple[float, ...]
    profiles: list[Floats]  # for each season, (n, its length)

    @cached_property
    def age(self) -> Floats:
        return np.arange(self.y.shape[1] - 1.0, -1.0, -1.0)

    def level(self, half_life: float) -> Floats:
        """The mean of the values without their seasons, the older ones fading."""
        weight = 0.5 ** (self.age / half_life)
        return ratio(self.y @ weight, self.index @ weight)

    def slope(self, half_life: float) -> Floats:
        """Of a line through them."""
        powers = 0.5 ** (self.age / half_life) * (-self.age) ** np.arange(3)[:, None]
        (mass, first, second), (total, moment) = powers @ self.index.T, powers[:2] @ self.y.T
        spread = mass * second - first**2
        return ratio(mass * moment - first * total, spread * (spread > 1e-9 * mass * second))

    def season(self, which: Ints, lead: Ints) -> Floats:
        """The index of these windows, so many periods after their last."""
        index = np.ones(len(which))
        for length, profile in zip(self.lengths, self.profiles, strict=True):
            index *= profile[which, phases(self.last[which] + lead, length)]
        return index

    def changes(self, lag: int, half_life: float) -> Floats:
        """The root mean square of the changes over this lag; NaN with none."""
        both = self.is_seen[:, lag:] & self.is_seen[:, :-lag]
        weight = 0.5 ** (self.age[lag:] / half_life)
        squares = (both * (self.y[:, lag:] - self.y[:, :-lag]) ** 2) @ weight
        return np.sqrt(ratio(squares, both @ weight, np.nan))


@storable("seasons")
@dataclass(frozen=True)
class Seasons:
    lengths: tuple[float, ...]  # in periods, the shortest first
    shift: float  # added to a y that may be negative; so far from 0, a proportion is an amount
    shared: list[Floats]  # each season's indices, over all series

    @classmethod
    def learn(cls, lengths: tuple[float, ...], values: Floats, last: Ints) -> Self:
        low, high = np.nanmin(values), np.nanmax(values)
        found = cls((), 0.0 if low >= 0 else float(FAR * (high - low) - low), [])
        for length in lengths:
            shared = _Turns(found.read(values, last), length).shared()
            found = cls((*found.lengths, length), found.shift, [*found.shared, shared])
        return found

    def read(self, values: Floats, last: Ints) -> Windows:
        is_seen = ~np.isnan(values)
        y = np.where(is_seen, values + self.shift, 0.0)
        found = Windows(last, is_seen, y, 1.0 * is_seen, self.lengths, [])
        for length, shared in zip(self.lengths, self.shared, strict=True):
            turns = _Turns(found, length)
            profile = _shrunk(*turns.own(), shared)
            index = found.index * np.take_along_axis(profile, turns.phase, 1)
            found = replace(found, index=index, profiles=[*found.profiles, profile])
        return found


class _Turns:
    """The values, and what they would be without one season, weighted for ratios of sums."""

    def __init__(self, windows: Windows, length: float) -> None:
        self.length, self.size = length, round(length)
        self.period = windows.last[:, None] - windows.age.astype(int)
        self.phase = phases(self.period, length)
        level = ratio(moving_sums(windows.y, self.size), moving_sums(windows.index, self.size))
        memory = SHORT_MEMORY if self.size < 12 or self.size == 24 else MEMORY
        weight = ratio(memory ** (windows.age / length), np.sqrt(level))
        weight = ratio(weight, np.sqrt(level.mean(axis=1, keepdims=True)))
        self.y, self.expected = weight * windows.y, weight * level * windows.index

    def own(self) -> tuple[Floats, Floats, Floats]:
        """Each series' indices, their noise variance, and their shares of its weight."""
        y, expected, size = self.y, self.expected, self.size
        cell = (np.arange(len(y))[:, None] * size + self.phase).ravel()

        def sums(values: Floats) -> Floats:
            return sums_by(cell, values.ravel(), len(y) * size).reshape(-1, size)

        mass = sums(expected)
        own, count = ratio(sums(y), mass, 1.0), ratio(mass**2, sums(expected**2))
        squares = sums((y - expected * np.take_along_axis(own, self.phase, 1)) ** 2)
        shares = ratio(mass, mass.sum(axis=1, keepdims=True))
        freedom = ratio((count - 1 - 1e-9).clip(min=0).sum(axis=1), count.sum(axis=1))
        noise = ratio((ratio(squares, mass**2) * shares).sum(axis=1), freedom, np.inf)
        return own, noise[:, None] + 1e-14, shares

    def shared(self) -> Floats:
        """The indices of all series together, as far as odd and even turns agree on them."""
        cell = (self.period // self.length % 2 * self.size + self.phase).astype(int).ravel()
        y, expected = (
            sums_by(cell, own.ravel(), 2 * self.size).reshape(2, -1)
            for own in (self.y, self.expected)
        )
        wave, has_both = ratio(y.sum(axis=0), expected.sum(axis=0), 1.0) - 1, expected.all(axis=0)
        if not has_both.any():
            return np.ones(self.size)
        noise = np.mean(np.diff(ratio(y, expected), axis=0)[0, has_both] ** 2) / 4
        signal = np.maximum(np.mean(wave**2), wave**2 / STANDS_OUT)
        return 1 + wave * (1 - ratio(noise, signal, 1.0)).clip(min=0)


def _shrunk(own: Floats, noise: Floats, mass: Floats, shared: Floats) -> Floats:
    def mean(values: Floats) -> Floats:
        return (mass * values).sum(axis=1, keepdims=True)

    wave, firmness = shared - 1, LOADING_VARIANCE * len(shared) / noise
    loading = (1 + firmness * mean((own - 1) * wave)) / (1 + firmness * mean(wave**2))
    prior = (1 + loading * wave).clip(min=0)
    trust = (1 - ratio(noise, mean((own - prior) ** 2), 1.0)).clip(min=0) * (mass > 0)
    profile = prior + trust * (own - prior)
    return ratio(profile, profile.mean(axis=1, keepdims=True), 1.0)
