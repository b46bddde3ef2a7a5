"""The term that moves with time: states for all rows together, and for each level.

A track keeps its states at each level's last row, from which a forecast is one step. It also keeps
one number and one precision for each of its latest rows and for a sample of the older ones, from
which earlier times are smoothed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Source, Term
from manyfit._model.terms.effects import Effects
from manyfit._model.terms.learning import EVERYONE, Learner, News
from manyfit._model.terms.states import LEVEL, LINE, SLOPE, States, Sweep
from manyfit._typing import Bools, Floats, Ints

GRAIN = 4  # shared tracks round the time to this part of a step, so that near rows are pooled
CHUNK_CELLS = 2**22
LATEST, OLDER = 256, 128  # the most times of a level whose readings are kept
LASTING = 10.0  # a state with a higher rate is a shock, and no part of a level


@storable("drift_rows")
@dataclass(frozen=True)
class History:
    """Noisy readings of a track's signal."""

    level: Ints
    time: Floats
    features: Floats  # (n, n_slopes)
    value: Floats
    precision: Floats

    def take(self, rows: Ints) -> Self:
        return type(self)(*(part[rows] for part in vars(self).values()))

    def merged(self, other: Self) -> tuple[Self, Ints]:
        """Both, sorted by level and time, and the places that the rows of `other` have got."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        both = type(self)(*map(np.concatenate, pairs))
        order = np.lexsort((both.time, both.level))
        return both.take(order), np.argsort(order)[len(self.time) :]

    def thinned(self) -> Self:
        """Each level's latest times, and older ones ever more sparsely. It must be sorted."""
        first, cell = cells(self.level, self.time)
        level, time = self.level[first], self.time[first]
        starts, ends = (np.searchsorted(level, level, side) for side in ("left", "right"))
        is_late = ends - np.arange(len(first)) <= LATEST
        if is_late.all():
            return self
        span = time[np.maximum(ends - LATEST, starts)] - time[starts]
        width = 2.0 ** np.ceil(np.log2(span / OLDER + 1e-9))  # so that a later sample is within it
        is_new = (np.diff(time // width, prepend=np.nan) != 0) | (starts == np.arange(len(first)))
        return self.take(np.flatnonzero((is_late | is_new)[cell]))


@storable("drift_track")
@dataclass(frozen=True)
class Track:
    """The states of one grouping's levels. Each array ends with an unseen level's prior."""

    grouping: int
    states: States
    columns: Ints  # of the design, which have slopes
    centers: Floats  # (n_levels + 1, n_slopes): the features at which a level's slopes add nothing
    variances: Floats  # (n_levels + 1, d)
    last: Floats  # (n_levels + 1,): the time of `mean` and `covariance`; -inf with no rows
    mean: Floats  # (n_levels + 1, d)
    covariance: Floats  # (n_levels + 1, d, d)
    history: History  # sorted by level and time

    def locate(self, inputs: Inputs, time: Floats) -> History:
        """The rows as this track sees them, with nothing read yet."""
        level = track_levels(inputs, self.grouping)
        features = inputs.design[:, self.columns] - self.centers[level]
        return History(level, track_time(time, self.grouping), features, *np.zeros((2, len(time))))

    def moments(self, rows: History, with_variance: bool = True) -> Floats:
        """The signal's mean and variance: (2, n)."""
        out = np.zeros((2, len(rows.time)))
        is_past = rows.time < self.last[rows.level]
        ahead, step = np.flatnonzero(~is_past), CHUNK_CELLS // self.states.shape.size
        for start in range(0, len(ahead), step):
            chunk = ahead[start : start + step]
            out[:, chunk] = self._forecast(rows.take(chunk), with_variance)
        if is_past.any():
            history, places = self.history.merged(rows.take(np.flatnonzero(is_past)))
            smoothed = np.empty((2, len(history.time)))
            for _, chunk, sweep in self._sweeps(history, np.unique(rows.level[is_past])):
                smoothed[:, chunk] = sweep.backward()
            out[:, is_past] = smoothed[:, places]
        return out

    def absorbed(self, rows: History) -> Self:
        history, _ = self.history.merged(rows)
        last, mean, covariance = self.last.copy(), self.mean.copy(), self.covariance.copy()
        np.maximum.at(last, rows.level, rows.time)
        again = np.unique(rows.level[rows.time < self.last[rows.level]])
        later, onward = (
            rows.take(np.lexsort((rows.time, rows.level))),
            np.setdiff1d(rows.level, again),
        )
        for levels, _, sweep in (*self._sweeps(history, again), *self._sweeps(later, onward, True)):
            mean[levels], covariance[levels] = sweep.mean, sweep.covariance
        return replace(self, last=last, mean=mean, covariance=covariance, history=history.thinned())

    def renumbered(self, sources: list[Ints]) -> Self:
        if self.grouping == EVERYONE:
            return self
        source = np.append(sources[self.grouping], -1)
        number = np.full(len(self.last), -1)
        number[source] = np.arange(len(source))
        history = replace(self.history, level=number[self.history.level])
        kept = np.argsort(history.level, kind="stable")[np.count_nonzero(history.level < 0) :]
        names = ("centers", "variances", "last", "mean", "covariance")
        arrays = {name: getattr(self, name)[source] for name in names}
        return replace(self, history=history.take(kept), **arrays)

    def intercept_loadings(self, level: Ints) -> Floats:
        """A level's intercept is where it stood at its last row, without seasons or shocks."""
        kinds, last = self.states.kinds, np.nan_to_num(self.last[level], neginf=0.0)
        lasts = np.isin(kinds, [LEVEL, LINE]) & (self.states.rates < LASTING)
        return self.states.loadings(last, -self.centers[level]) * (lasts | (kinds == SLOPE))

    def effects(self, columns: Ints) -> tuple[Floats, Floats, Floats]:
        """The prior, and each level's mean and covariance, of its weights on these columns."""
        kinds = self.states.kinds
        maps = np.zeros((len(self.last), 1 + len(self.columns), len(kinds)))
        maps[:, 0] = self.intercept_loadings(np.arange(len(self.last)))
        maps[:, 1:, kinds == SLOPE] = np.eye(len(self.columns))
        maps = (columns[:, None] == np.append(0, self.columns)) @ maps
        mean, covariance = np.vecdot(maps, self.mean[:, None]), maps @ self.covariance @ maps.mT
        return covariance[-1], mean[:-1], covariance[:-1]

    def _forecast(self, rows: History, with_variance: bool) -> tuple[Floats, Floats]:
        states, level = self.states, rows.level
        loadings = states.loadings(rows.time, rows.features)
        gap = np.minimum(rows.time - self.last[level], 1e300)
        faded = loadings * np.exp(-gap[:, None] * states.rates)
        mean = np.vecdot(faded, self.mean[level])
        if not with_variance:
            return mean, np.zeros(len(mean))
        fresh = loadings * (loadings @ states.shape) - faded * (faded @ states.shape)
        old = np.einsum("ni,nij,nj->n", faded, self.covariance[level], faded)
        return mean, np.maximum(old + np.vecdot(fresh, self.variances[level]), 0.0)

    def _sweeps(
        self, history: History, levels: Ints, goes_on: bool = False
    ) -> Iterator[tuple[Ints, Ints, Sweep]]:
        """Filter these levels, a few at a time. Yields the levels, their rows and the result."""
        if not len(levels):
            return
        starts, ends = np.searchsorted(history.level, [levels, levels + 1])
        d = len(self.states.rates)
        chunk = np.cumsum((ends - starts + d) * d) // CHUNK_CELLS
        for some in np.split(np.arange(len(levels)), np.flatnonzero(np.diff(chunk)) + 1):
            counts = (ends - starts)[some]
            places = np.arange(counts.sum()) + np.repeat(ends[some] - np.cumsum(counts), counts)
            rows, variances = history.take(places), self.variances[levels[some]]
            loadings = self.states.loadings(rows.time, rows.features)
            readings = (rows.time, loadings, rows.value, rows.precision)
            own = levels[some]
            start = (self.last[own], self.mean[own], self.covariance[own]) if goes_on else None
            yield own, places, Sweep.forward(self.states, variances, counts, *readings, start)


@storable("drift_term")
@dataclass(frozen=True)
class Drift(Term):
    """Tracks count the time in steps since `origin`, the last time of the fit."""

    origin: float
    step: float
    tracks: list[list[Track]]  # for each output, from the coarsest grouping to the task
    noise: Floats | None  # (n_tasks + 1,): each task's noise variance, if y is normal

    def predict(self, inputs: Inputs) -> Floats:
        return self.moments(inputs, False)[0]

    def variance(self, inputs: Inputs) -> Floats:
        return self.moments(inputs, True)[1]

    def effects(self, grouping: int, width: int) -> Effects:
        """Where a grouping's levels stood when last seen, for a design of this width."""
        tracks = [track for own in self.tracks for track in own if track.grouping == grouping]
        columns = np.unique([0, *(column for track in tracks for column in track.columns)])
        prior, mean, covariance = zip(*(track.effects(columns) for track in tracks), strict=True)
        basis = np.eye(width)[columns]
        return Effects(grouping, basis, np.stack(prior), np.stack(mean, 1), np.stack(covariance, 1))

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """A level gets its intercept, a feature its slopes, and the time the rest."""
        for output, track, rows in self._located(inputs):
            mean = track.mean[rows.level]
            intercept = np.vecdot(mean, track.intercept_loadings(rows.level))
            sloped = mean[:, track.states.kinds == SLOPE] * inputs.design[:, track.columns]
            parts.time[:, output] += track.moments(rows, False)[0] - intercept - sloped.sum(axis=1)
            parts.design[:, output, track.columns] += sloped
            if track.grouping == EVERYONE or not inputs.levels.shape[1]:
                parts.baseline[:, output] += intercept
            else:
                parts.levels[:, output, track.grouping] += intercept

    def by_source(self, inputs: Inputs) -> dict[Source, Floats]:
        parts = Parts.zeros(inputs, len(self.tracks))
        self.explain(inputs, parts)
        found: dict[Source, Floats] = {(g,): own.T for g, own in enumerate(parts.levels.T)}
        return found | {"time": parts.time + parts.baseline, "features": parts.design.sum(axis=2)}

    def learner(self, news: News) -> Learner:
        return _DriftLearner(self, news)

    def renumbered(self, sources: list[Ints]) -> Self:
        tracks = [[track.renumbered(sources) for track in own] for own in self.tracks]
        noise = None if self.noise is None else self.noise[np.append(sources[0], -1)]
        return replace(self, tracks=tracks, noise=noise)

    def steps(self, inputs: Inputs) -> Floats:
        assert inputs.time is not None
        return (inputs.time - self.origin) / self.step

    def _located(self, inputs: Inputs) -> Iterator[tuple[int, Track, History]]:
        time = self.steps(inputs)
        for output, tracks in enumerate(self.tracks):
            for track in tracks:
                yield output, track, track.locate(inputs, time)

    def moments(self, inputs: Inputs, with_variance: bool) -> Floats:
        out = np.zeros((2, len(inputs), len(self.tracks)))
        for output, track, rows in self._located(inputs):
            if track.grouping:
                first, cell = cells(rows.level, rows.time)
                out[..., output] += track.moments(rows.take(first), with_variance)[:, cell]
            else:
                out[..., output] += track.moments(rows, with_variance)
        return out


class _DriftLearner(Learner):
    tolerance = 0.01

    def __init__(self, term: Drift, news: News) -> None:
        super().__init__(term, news)
        self.old, self.news = term, news

    def read(self, value: Floats, precision: Floats) -> None:
        old, inputs = self.old, self.news.inputs
        if old.noise is not None:
            precision = (self.news.weight / old.noise[track_levels(inputs, 0)])[:, None]
        readings = zip(old.tracks, value.T, precision.T, strict=True)
        new = replace(old, tracks=[_absorb(old, inputs, self.news.free, *own) for own in readings])
        self.term, (self.links, self.variance) = new, new.moments(inputs, old.noise is None)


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


def track_levels(inputs: Inputs, grouping: int) -> Ints:
    """A table with no grouping is one task."""
    is_one = grouping == EVERYONE or not inputs.levels.shape[1]
    return np.zeros(len(inputs), int) if is_one else inputs.levels[:, grouping]


def track_time(time: Floats, grouping: int) -> Floats:
    return np.rint(time * GRAIN) / GRAIN if grouping else time


def cells(level: Ints, time: Floats) -> tuple[Ints, Ints]:
    """A row of each pair of level and time, in their order, and each row's pair."""
    moments, moment = np.unique(time, return_inverse=True)
    _, first, cell = np.unique(
        level * len(moments) + moment, return_index=True, return_inverse=True
    )
    return first, cell
