"""Features of which each task has its own range, split into the task's mean and the rest.

Effects are shrunk as if tasks were alike at one common point. Where a feature moves y inside a task
but its level does not, they are alike at their own means instead (Mundlak, 1978).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Term
from manyfit._typing import Floats, Ints


@storable("own_ranges")
@dataclass(frozen=True)
class OwnRanges:
    places: Ints  # among the values
    means: Floats  # (n_tasks, n_places); NaN for a task with no value
    overall: Floats
    between: Floats  # the share of each feature's variance that lies between tasks

    def split(self, values: Floats, task: Ints) -> Floats:
        """The values less their task's means, then those means. A new task's are guessed by row."""
        own, means = values[:, self.places], np.where(task[:, None] < 0, np.nan, self.means[task])
        guessed = self.overall + self.between * np.nan_to_num(own - self.overall)
        out = np.hstack([values, np.where(np.isnan(means), guessed, means)])
        out[:, self.places] -= out[:, values.shape[1] :]
        return out

    def joined(self, split: Floats) -> Floats:
        """The inverse of `split`."""
        values = split[:, : -len(self.places)].copy()
        values[:, self.places] += split[:, -len(self.places) :]
        return values

    def renumbered(self, source: Ints, values: Floats, task: Ints) -> Self:
        """For a new list of tasks. One whose source is -1 takes its means from these rows."""
        old = np.where(source[:, None] < 0, np.nan, self.means[source])
        new = task_means(values[:, self.places], task, len(source))
        return replace(self, means=np.where(np.isnan(old), new, old))


def task_means(values: Floats, task: Ints, n_tasks: int) -> Floats:
    """(n_tasks, n_columns), skipping NaN."""
    out = np.full((n_tasks, values.shape[1]), np.nan)
    for j, column in enumerate(values.T):
        known = ~np.isnan(column)
        count = np.bincount(task, known, n_tasks)
        total = np.bincount(task, np.where(known, column, 0.0), n_tasks)
        np.divide(total, count, out[:, j], where=count > 0)
    return out


@storable("unknown_range_term")
@dataclass(frozen=True)
class UnknownRange(Term):
    """What a new task's link owes to where the row lies in that task's range, which is unknown."""

    spread: Floats  # (n_outputs,): its variance
    lift: float | None = None  # what it adds to the mean's logarithm, under a log link

    def predict(self, inputs: Inputs) -> Floats:
        return np.zeros((len(inputs), 1))

    def variance(self, inputs: Inputs) -> Floats:
        return (inputs.levels[:, :1] < 0) * self.spread

    def temper(
        self, inputs: Inputs, log_mean: Floats, is_normal: bool, only_if_wild: bool
    ) -> Floats:
        if self.lift is None:
            return log_mean
        return log_mean + (inputs.levels[:, :1] < 0) * self.lift - self.variance(inputs) / 2

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """Its mean is 0."""
