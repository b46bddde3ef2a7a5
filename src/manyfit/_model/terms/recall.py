"""The term that only remembers targets: their mean, each task's, its last or its last season's."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from manyfit._model.likelihoods import Likelihood
from manyfit._model.matrices import sums_by
from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Term
from manyfit._model.terms.drift import cells, track_levels
from manyfit._model.terms.learning import Learner, News
from manyfit._typing import Floats, Ints

Memory = Literal["constant", "mean", "last", "season"]


@storable("recall_term")
@dataclass(frozen=True)
class Recall(Term):
    """A cell holds a task's rows at one time, or at all times. Cells are sorted by both.

    A class's probability is its share of the cell, with one more row spread as the table is.
    """

    memory: Memory
    likelihood: Likelihood  # whose link it predicts
    overall: Floats  # the mean target, which a row with no cell gets
    task: Ints
    time: Floats
    sums: Floats  # (n_cells, n_targets)
    mass: Floats  # the rows' weights times their exposures
    season: float = 0.0
    slack: float = 0.0  # by which a time may miss the season's length

    @classmethod
    def learn(
        cls, memory: Memory, likelihood: Likelihood, inputs: Inputs, y: Floats, weight: Floats,
        season: float = 0.0, slack: float = 0.0,
    ) -> Self:  # fmt: skip
        overall = weight @ likelihood.targets(y) / (weight @ np.exp(inputs.offset))
        none = np.zeros(0, int), np.zeros(0), np.zeros((0, len(overall))), np.zeros(0)
        empty = cls(memory, likelihood, overall, *none, season, slack)
        return empty.with_rows(track_levels(inputs, 0), inputs, y, weight)

    def with_rows(self, task: Ints, inputs: Inputs, y: Floats, weight: Floats) -> Self:
        """It keeps only the cells that a later row could ask for."""
        rows = (task >= 0) & (weight > 0)
        if self.memory == "constant" or not rows.any():
            return self
        task, time = (
            np.append(self.task, task[rows]),
            np.append(self.time, self._time(inputs)[rows]),
        )
        sums = np.vstack([self.sums, (self.likelihood.targets(y) * weight[:, None])[rows]])
        mass = np.append(self.mass, (weight * np.exp(inputs.offset))[rows])
        first, cell = cells(task, time)
        task, time = task[first], time[first]
        last = time[np.searchsorted(task, task, "right") - 1]
        kept = time >= last - self.season - self.slack
        sums = np.column_stack([sums_by(cell, own) for own in sums.T])
        mass = sums_by(cell, mass)
        return replace(self, task=task[kept], time=time[kept], sums=sums[kept], mass=mass[kept])

    def predict(self, inputs: Inputs) -> Floats:
        task, time = track_levels(inputs, 0), self._time(inputs)
        cell = self._latest(task, time)
        if self.season and len(self.task):
            turns = np.ceil((time - self.time[cell] - self.slack) / self.season).clip(min=1)
            before = self._latest(task, time - turns * self.season + self.slack)
            cell = np.where(before < 0, cell, before)
        extra, is_known = float(len(self.overall) > 1), cell >= 0
        means, cell = np.tile(self.overall, (len(cell), 1)), cell[is_known]
        means[is_known] = (self.sums[cell] + extra * self.overall) / (self.mass[cell, None] + extra)
        return self.likelihood.link_for(means)

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        baseline = self.likelihood.link_for(self.overall[None])
        parts.baseline += baseline
        own = parts.levels[..., 0] if inputs.levels.shape[1] else parts.time
        own += self.predict(inputs) - baseline

    def learner(self, news: News) -> Learner:
        task = news.free_levels(0) if news.inputs.levels.shape[1] else np.zeros(len(news.y), int)
        return Learner(self.with_rows(task, news.inputs, news.y, news.weight), news)

    def renumbered(self, sources: list[Ints]) -> Self:
        number = np.full(max(self.task.max(initial=0), sources[0].max()) + 2, -1)
        number[sources[0]] = np.arange(len(sources[0]))  # sources of -1 land in the spare place
        task = number[self.task]
        kept = np.argsort(task, kind="stable")[np.count_nonzero(task < 0) :]
        arrays = {name: getattr(self, name)[kept] for name in ("time", "sums", "mass")}
        return replace(self, task=task[kept], **arrays)

    def _time(self, inputs: Inputs) -> Floats:
        is_timed = self.memory in ("last", "season") and inputs.time is not None
        return np.asarray(inputs.time) if is_timed else np.zeros(len(inputs))

    def _latest(self, task: Ints, time: Floats) -> Ints:
        """Each task's last cell up to a time; -1 with none."""
        moments = np.unique(self.time)

        def keys(own_task: Ints, own_time: Floats) -> Ints:
            return own_task * (len(moments) + 1) + np.searchsorted(moments, own_time, "right")

        place = np.searchsorted(keys(self.task, self.time), keys(task, time), "right") - 1
        return np.where(np.append(self.task, -1)[place] == task, place, -1)
