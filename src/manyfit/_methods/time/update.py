"""Rows of any likelihood as normal readings of their links, and a drift that reads more of them."""

from dataclasses import replace

import numpy as np

from manyfit._methods.numerics.status import Status
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.base import normal_nodes
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.drift import EVERYONE, Drift, History, Track, cells, track_levels
from manyfit._typing import Bools, Floats

LONGEST_STEP = 1.5  # of a link between two linearisations, in units of the likelihood's scale
UPDATE_ROUNDS, UPDATE_TOLERANCE = 60, 0.01


def updated(
    drift: Drift, likelihood: Likelihood, inputs: Inputs, y: Floats, weight: Floats, rest: Floats,
    free: dict[int, Bools],
) -> tuple[Drift, Status]:  # fmt: skip
    """The drift with these rows read too. `rest` is what other terms add to their links.

    `free` marks, for each grouping and for EVERYONE, the levels that may change.
    """
    link, variance = rest + drift.predict(inputs), np.zeros(rest.shape)
    pace, last = np.ones(rest.shape), np.zeros(rest.shape)
    for count in range(1, UPDATE_ROUNDS + 1):
        value, precision = linearize(likelihood, y, weight, link, variance)
        if drift.noise is not None:
            precision = (weight / drift.noise[track_levels(inputs, 0)])[:, None]
        readings = zip(drift.tracks, (value - rest).T, precision.T, strict=True)
        new = replace(drift, tracks=[_absorb(drift, inputs, free, *own) for own in readings])
        if settled := likelihood.is_quadratic:
            break
        mean, variance = new.moments(inputs, True)
        moves = np.abs(rest + mean - link) / likelihood.link_scale
        if (settled := bool(moves.max() < UPDATE_TOLERANCE)) or count == UPDATE_ROUNDS:
            break
        # A row that swings to and fro slows down, and one that creeps speeds up.
        step = approach(likelihood, link, rest + mean) - link
        pace = np.where(step * last < 0, pace / 2, np.minimum(pace * (1 + (last != 0) / 4), 3))
        link, last = approach(likelihood, link, link + pace * step), step
    return new, Status("the update of the drift", settled, count)


def _absorb(
    drift: Drift, inputs: Inputs, free: dict[int, Bools], tracks: list[Track], value: Floats,
    precision: Floats,
) -> list[Track]:  # fmt: skip
    """Each track reads the surprise that coarser ones leave; finer ones count as its noise."""
    time = drift.steps(inputs)
    located = [track.locate(inputs, time) for track in tracks]
    means, variances = np.stack(list(map(Track.moments, tracks, located)), axis=1)
    updated = []
    for place, (track, rows) in enumerate(zip(tracks, located, strict=True)):
        noise = 1 / precision + variances[place + 1 :].sum(axis=0)
        own = value - means.sum(axis=0) + means[place]
        # What all tasks shared during the fit stays as it is.
        is_news = np.append(free[track.grouping], False)[rows.level]
        is_news &= (time > 0) | (track.grouping != EVERYONE)
        if is_news.any():
            news = replace(rows, value=own, precision=1 / noise).take(np.flatnonzero(is_news))
            track = track.absorbed(_pooled(news) if track.grouping else news)
            if track.grouping:
                means[place] = track.moments(rows, False)[0]
        updated.append(track)
    return updated


def _pooled(rows: History) -> History:
    first, cell = cells(rows.level, rows.time)
    precision = np.bincount(cell, rows.precision).astype(float)
    value = np.bincount(cell, rows.precision * rows.value) / precision
    return replace(rows.take(first), value=value, precision=precision)


def linearize(
    likelihood: Likelihood, y: Floats, weight: Floats, link: Floats, variance: Floats
) -> tuple[Floats, Floats]:
    """The normal readings of the links, and their precisions, that stand for the targets.

    The derivatives are averaged over each link's posterior, as in variational inference. At the
    mode alone they would make rare counts and classes too common.
    """
    points, masses = normal_nodes(1 if likelihood.is_quadratic else 3)
    spread = np.minimum(np.sqrt(variance), LONGEST_STEP * likelihood.link_scale)
    # Classes' links go opposite ways, since a shift of them all would change nothing.
    spread = spread * (-1.0) ** np.arange(link.shape[1])
    gradient, information = np.zeros((2, *link.shape))
    for point, mass in zip(points, masses, strict=True):
        gradient += mass * likelihood.gradient(y[:, None], link + point * spread)
        information += mass * likelihood.information(y[:, None], link + point * spread)
    # Each output's step assumes that the others stay.
    information = np.maximum(information, 1e-6 / likelihood.link_scale**2) * min(link.shape[1], 2)
    return link - gradient / information, information * weight[:, None]


def approach(likelihood: Likelihood, link: Floats, target: Floats) -> Floats:
    """Move the point of linearisation, but not so far that the next step is wild."""
    longest = np.inf if likelihood.is_quadratic else LONGEST_STEP * likelihood.link_scale
    return link + np.clip(target - link, -longest, longest)
