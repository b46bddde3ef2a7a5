"""Finding seasons: peaks of the tasks' periodograms that are harmonics of one period."""

import numpy as np
from scipy import fft, ndimage

from manyfit._typing import Floats, Ints

CALENDAR = (1.0, 7.0, 365.25)  # in days; 1 is also a year where the time counts years
CUSTOMARY = (4.0, 7.0, 12.0, 24.0, 52.0, 365.25 / 7, 168.0)  # in steps
LOW_HARMONICS = 6  # of a season are always kept; higher ones if they stand out
MOST_HARMONICS = 18
MOST_CELLS = 2**19  # of the grid of tasks by steps
MOST_REPLICATES = 8  # more tasks would turn every bend of the spectrum into a peak
LEAST_REPETITION = 2.8
CUSTOMARY_PRICE, OTHER_PRICE, HARMONIC_PRICE = 2.0, 9.0, 1.5  # in log likelihood


def find_seasons(
    task: Ints, time: Floats, residual: Floats, step: float
) -> tuple[list[float], Floats]:
    """Their lengths, and their waves' frequencies, in steps.

    `time` counts steps, each `step` long in the user's units.
    """
    grid = _on_grid(task, time, residual)
    length = grid.shape[1]
    if length < 6:
        return [], np.empty(0)
    frequencies, evidence = _evidence(grid)
    calendar = [_whole(period / step) for period in CALENDAR]
    calendar = [period for period in calendar if 2 <= period <= length / 1.4]
    lengths: list[float] = []
    found: list[float] = []

    def harmonics(period: float) -> tuple[Floats, Floats]:
        """Those that are not yet found, and the evidence for each."""
        waves = np.arange(1, min(int(period / 2), 60) + 1) / period
        if found:
            waves = waves[np.abs(waves[:, None] - found).min(axis=1) > 0.7 / length]
        return waves, np.interp(waves, frequencies, evidence)

    def worth(period: float, price: float) -> float:
        strength = harmonics(period)[1][:12]
        gains = np.cumsum(strength - HARMONIC_PRICE)
        return float(gains.max(initial=-np.inf)) - price

    def add(period: float) -> None:
        waves, strength = harmonics(period)
        wanted = (waves * period < LOW_HARMONICS + 0.5) | (strength > 2 * HARMONIC_PRICE)
        found.extend(waves[wanted])
        lengths.append(period)
        for wave in waves[wanted]:  # with its side lobes
            evidence[:] *= 1 - np.minimum(2 / (length * np.abs(frequencies - wave) + 1e-9), 1)

    # Steps of 1 may count anything. A year is still offered, since few turns of it leave no peak.
    for period in calendar:
        if step != 1 or period > length / 4 > 100:
            add(period)
    prices = {float(period): OTHER_PRICE for period in range(2, min(length // 3, 400) + 1)}
    prices |= {period: CUSTOMARY_PRICE for period in CUSTOMARY if period <= length / 1.9}
    prices |= dict.fromkeys(calendar, CUSTOMARY_PRICE / 2)
    for _ in range(3):
        evidence[frequencies < 1.8 / length] = 0.0  # the trend's business
        peak = 1 / max(frequencies[evidence.argmax()], 3 / length)
        offers = {peak: OTHER_PRICE + 2} | prices
        worths = {period: worth(period, price) for period, price in offers.items()}
        best = max(worths, key=worths.__getitem__)
        if worths[best] <= 0:
            break
        add(best)
    # A sharp season has so many harmonics that, in a few turns, none stands out from the rest.
    repeats = {} if lengths else {own: _repetition(grid, round(own)) for own in CUSTOMARY}
    if repeats and max(repeats.values()) > LEAST_REPETITION:
        add(max(repeats, key=repeats.__getitem__))
    return lengths, np.array(found[:MOST_HARMONICS])


def _repetition(grid: Floats, lag: int) -> float:
    """How surely the series' changes come again after this lag, in one's standard errors."""
    changes = np.diff(grid, axis=1)
    now, before = changes[:, lag:], changes[:, :-lag]
    both = np.isfinite(now + before)
    now, before = (np.where(both, own, 0.0) for own in (now, before))
    count = both.sum(axis=1, keepdims=True)
    now, before = (
        own - both * own.sum(axis=1, keepdims=True) / count.clip(1) for own in (now, before)
    )
    sizes = np.sqrt((now**2).sum(axis=1) * (before**2).sum(axis=1))
    scores = (now * before).sum(axis=1) * np.sqrt(count[:, 0]) / np.where(sizes > 0, sizes, np.inf)
    return float(scores[sizes > 0].mean()) if sizes.any() else 0.0


def _whole(period: float) -> float:
    return float(round(period)) if abs(period - round(period)) < 0.002 * period else period


def _on_grid(task: Ints, time: Floats, residual: Floats) -> Floats:
    """The longest tasks' latest steps, with NaN where a task has no row."""
    place = np.rint(time.max() - time).astype(int)
    length = min(int(place.max()) + 1, MOST_CELLS // 16)
    rank = np.argsort(np.argsort(-np.bincount(task), kind="stable"))[task]
    n_tasks = min(int(rank.max()) + 1, MOST_CELLS // length)
    kept = (place < length) & (rank < n_tasks)
    cell, size = rank[kept] * length + place[kept], n_tasks * length
    count = np.bincount(cell, minlength=size)
    means = np.bincount(cell, residual[kept], size) / np.where(count, count, np.nan)
    return means.reshape(n_tasks, length)


def _evidence(grid: Floats) -> tuple[Floats, Floats]:
    """At each frequency, the log likelihood ratio of a wave that tasks share or have each."""
    known = np.isfinite(grid)
    grid = np.where(known, grid, 0.0)
    grid = known * (grid - (grid.sum(axis=1) / np.maximum(known.sum(axis=1), 1))[:, None])
    shared = grid.sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    size = fft.next_fast_len(8 * grid.shape[1])
    frequencies = fft.rfftfreq(size)
    evidence = np.zeros(len(frequencies))
    for series, present in (
        (shared[None], np.any(known, axis=0, keepdims=True)),
        (grid - shared, known),
    ):
        pairs = present[:, 1:] & present[:, :-1]
        now, before = series[:, 1:] * pairs, series[:, :-1] * pairs
        memory = np.clip((now * before).sum() / ((before**2).sum() or 1.0), 0.0, 1.0)
        whitened = now - memory * before if 3 * pairs.sum() > present.sum() else series * present
        energy = (whitened**2).sum(axis=1)
        if not energy.any():
            continue
        whitened = whitened[energy > 0] / np.sqrt(energy[energy > 0, None])
        power = (np.abs(fft.rfft(whitened, size)) ** 2).mean(axis=0)
        replicates = min(len(whitened), MOST_REPLICATES)
        floor = ndimage.median_filter(power, min(8 * 25, len(power)), mode="mirror")
        floor /= 1 - 0.31 / len(whitened)  # from a gamma variable's median to its mean
        ratio = np.maximum(power / np.maximum(floor, 1e-9), 1.0)
        evidence += replicates * (ratio - 1 - np.log(ratio))
    return frequencies, evidence
