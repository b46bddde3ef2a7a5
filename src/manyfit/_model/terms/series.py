"""What the terms that forecast each series from its own latest values have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.certain import Closures
from manyfit._model.recent import Recent
from manyfit._model.seasons import Seasons, Windows, moving_sums, ratio
from manyfit._model.terms.base import Inputs, Parts, Source, Term
from manyfit._model.terms.learning import Learner, News
from manyfit._typing import Floats, Ints

CHUNK_CELLS = 2**18
NEIGHBOURS = 5  # periods, whose mean stands for one in the past
LEAST_SHARE = 0.05  # of its recent level, under which a series that is never negative is not put


@dataclass(frozen=True)
class Asked:
    """Rows, and the windows of their series."""

    inputs: Inputs
    windows: Windows
    which: Ints  # each row's window
    lead: Ints  # 1 or more


def scales(windows: Windows, shift: float) -> Floats:
    """How far each window has lately moved in a season's time; failing that, its size."""
    lag = round(min(windows.lengths, default=1))
    size = np.abs(windows.level(8) - shift)
    scale = windows.changes(lag, max(3 * lag, 12))
    if np.isnan(scale).any():
        level = windows.level(np.inf)[:, None]
        squares = ((windows.y - level * windows.index) ** 2).sum(axis=1)
        scale = np.where(np.isnan(scale), np.sqrt(squares / windows.is_seen.sum(axis=1)), scale)
    return scale + 0.002 * size


@dataclass(frozen=True)
class SeriesTerm(Term):
    """It predicts y itself, whatever the model's link: with the offset, it adds up to the mean."""

    recent: Recent
    seasons: Seasons
    overall: float  # the mean of y over its exposure, which a series with no rows gets
    closures: Closures  # whose zeros say nothing of a series' level

    @abstractmethod
    def forecast(self, asked: Asked) -> Floats:
        """Of the windows' values."""

    def predict(self, inputs: Inputs) -> Floats:
        rate = np.full(len(inputs), self.overall)
        for rows, asked, lead in self.chunks(inputs):
            windows, which = asked.windows, asked.which
            found, season = self.forecast(asked), windows.season(which, lead)
            if (lead < 1).any():
                total, mass = (moving_sums(own, NEIGHBOURS) for own in (windows.y, windows.index))
                near = (
                    ratio(total, mass, np.nan)[which, (lead - 1).clip(-len(windows.age), -1)]
                    * season
                )
                found = np.where((lead < 1) & ~np.isnan(near), near, found)
            least = LEAST_SHARE * np.minimum(windows.level(1), windows.level(8))[which] * season
            rate[rows] = np.maximum(found, least) - self.seasons.shift
        rate[self.closures.hold(inputs)] = 0.0
        return (rate * np.exp(inputs.offset) - inputs.offset)[:, None]

    def chunks(self, inputs: Inputs) -> Iterator[tuple[Ints, Asked, Ints]]:
        """The rows of known series, a few series at a time, and their true leads."""
        series, lead = self.recent.locate(inputs)
        order = np.argsort(series, kind="stable")[np.count_nonzero(series < 0) :]
        present, starts, which = np.unique(series[order], return_index=True, return_inverse=True)
        step, starts = max(1, CHUNK_CELLS // self.recent.width), np.append(starts, len(order))
        for first in range(0, len(present), step):
            some = present[first : first + step]
            part = slice(starts[first], starts[first + len(some)])
            windows = self.seasons.read(self.recent.values[some], self.recent.last[some])
            rows, own = order[part], which[part] - first
            yield rows, Asked(inputs.take(rows), windows, own, lead[rows].clip(min=1)), lead[rows]

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """The task is credited with its latest level, and the time with the rest."""
        exposure, level = np.exp(inputs.offset), np.full(len(inputs), self.overall)
        for rows, asked, _ in self.chunks(inputs):
            level[rows] = asked.windows.level(1)[asked.which] - self.seasons.shift
        parts.baseline[:, 0] += self.overall * exposure - inputs.offset
        own = parts.levels[:, 0, 0] if inputs.levels.shape[1] else parts.baseline[:, 0]
        own += (level - self.overall) * exposure
        parts.time[:, 0] += self.predict(inputs)[:, 0] + inputs.offset - level * exposure

    def by_source(self, inputs: Inputs) -> dict[Source, Floats]:
        parts = Parts.zeros(inputs, 1)
        self.explain(inputs, parts)
        found: dict[Source, Floats] = {(g,): own.T for g, own in enumerate(parts.levels.T)}
        return found | {"time": parts.time, "features": parts.values.sum(axis=2)}

    def learner(self, news: News) -> Learner:
        is_free = news.free_levels(0) >= 0 if news.inputs.levels.shape[1] else True
        closures = self.closures.with_rows(news.inputs, news.y)
        weight = news.weight * (is_free & ~closures.hold(news.inputs))
        recent = self.recent.with_rows(news.inputs, news.y, weight)
        return Learner(replace(self, recent=recent, closures=closures), news)

    def renumbered(self, sources: list[Ints]) -> Self:
        return replace(self, recent=self.recent.renumbered(sources))
