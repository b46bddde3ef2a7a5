"""Tasks whose targets differ in size or unit. The model then predicts y in each task's own."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from manyfit._model.matrices import sums_by
from manyfit._model.records import storable
from manyfit._typing import Floats, Ints

Measure = Literal["magnitude", "spread"]

CHANCE = 3.0  # standard errors, within which a task's size is taken for the typical one


@storable("task_sizes")
@dataclass(frozen=True)
class Sizes:
    measure: Measure  # the root mean square of a task's y, or its deviation
    typical: float
    by_task: Floats  # NaN for a task with no rows

    @classmethod
    def learn(cls, measure: Measure, task: Ints, n_tasks: int, y: Floats, weight: Floats) -> Self:
        logs = _log_sizes(measure, task, n_tasks, y, weight)[0]
        typical = np.exp(np.nanmedian(logs)) if np.isfinite(logs).any() else 1.0
        return cls(measure, float(typical), np.full(n_tasks, np.nan)).with_rows(task, y, weight)

    def with_rows(self, task: Ints, y: Floats, weight: Floats) -> Self:
        """A task that has no size yet takes it from these rows.

        One that chance could explain is the typical size exactly, since any error in a task's size
        would pass for a difference in its effects.
        """
        logs, error = _log_sizes(self.measure, task, len(self.by_task), y, weight)
        gap = np.nan_to_num(logs - np.log(self.typical))
        found = self.typical * np.exp(gap * (np.abs(gap) > CHANCE * error))
        is_new = np.isnan(self.by_task) & np.isin(np.arange(len(found)), task)
        return replace(self, by_task=np.where(is_new, found, self.by_task))

    def of(self, task: Ints) -> Floats:
        """(n, 1). A new task has the mean size, so that predictions add up over tasks."""
        sizes = np.append(self.by_task, np.nan)[task]
        return np.where(np.isnan(sizes), np.nanmean(self.by_task), sizes)[:, None]

    def renumbered(self, source: Ints) -> Self:
        return replace(self, by_task=np.append(self.by_task, np.nan)[source])


def _log_sizes(
    measure: Measure, task: Ints, n_tasks: int, y: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """With their standard errors. One or two rows show a magnitude, but no spread."""
    count, mass = np.bincount(task, minlength=n_tasks), sums_by(task, weight, n_tasks) + 1e-300
    mean = sums_by(task, weight * y, n_tasks) / mass
    spread = sums_by(task, weight * (y - mean[task]) ** 2, n_tasks) / mass
    square = spread + mean**2 if measure == "magnitude" else spread * (count > 2)
    is_known = square > 1e-20 * mean**2
    logs = np.log(np.where(is_known, square, np.nan)) / 2
    error = 1 / np.sqrt(2 * np.maximum(count - 1, 1))
    return logs, error
