"""Predictions of held-out rows by the model and its baselines, and their errors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyfit._app.report.change import Change, paired_change
from manyfit._app.report.subject import Cells, Subject
from manyfit._typing import Bools, Floats, Ints
from manyfit.plot._gains import size_groups

MODEL, POOLED, SEPARATE = "model", "pooled", "separate"
BASELINES = {
    POOLED: "one model for all",
    SEPARATE: "a model for each",
    "last": "the last value",
    "season": "the last season",
}
_MEANINGS = {
    POOLED: "a linear model, blind to the task",
    SEPARATE: "a linear model, task by task",
    "last": "each task's latest value",
    "season": "its value a season before",
}
RMSE, LOG_LOSS, ERROR_RATE = "root mean squared error", "log loss", "error rate"
COVERAGES, COVERAGE = (0.5, 0.8, 0.9, 0.95), 0.9
MANY_TASKS = 20  # with fewer, errors summed by task say too little about their own spread


@dataclass(frozen=True)
class HeldOut:
    cells: Cells
    predictions: dict[str, Floats]  # of `cells.truth`, by the model and then by each baseline
    intervals: dict[float, Floats]  # the model's, by their coverage
    metric: str
    meanings: dict[str, str]  # what each baseline is
    method: str  # how the rows were held out
    fold: Ints | None = None  # of a forecast: rows of one fold were forecast from the same time

    @property
    def expected(self) -> Floats:
        return self.predictions[MODEL]

    @property
    def baselines(self) -> list[str]:
        return [name for name in BASELINES if name in self.predictions]

    @property
    def power(self) -> float:
        """What turns a mean loss into the metric."""
        return 0.5 if self.metric == RMSE else 1.0

    @cached_property
    def losses(self) -> dict[str, Floats]:
        """Each row's, times its weight relative to the mean weight."""
        weight = self.cells.weight / self.cells.weight.mean()
        return {name: weight * self._loss(guess) for name, guess in self.predictions.items()}

    def error(self, name: str = MODEL) -> float:
        return float(self.losses[name].mean() ** self.power)

    def task_errors(self, name: str = MODEL, n_tasks: int = 0) -> Floats:
        """NaN for a task with no held-out row."""
        weight = self.cells.weight / self.cells.weight.mean()
        total, mass = (
            np.bincount(self.cells.task, v, n_tasks) for v in (self.losses[name], weight)
        )
        return (total / np.where(mass > 0, mass, np.nan)) ** self.power

    def change(self, baseline: str) -> Change:
        groupings = [self.cells.row]
        if len(np.unique(self.cells.task)) >= MANY_TASKS:
            groupings.append(self.cells.task)
        return paired_change(self.losses[MODEL], self.losses[baseline], groupings, self.power)

    def size_groups(self, sizes: Ints) -> dict[str, Bools]:
        """The rows of small, middling and large tasks, if the tasks differ enough in size."""
        tasks, own = np.unique(self.cells.task, return_inverse=True)
        if len(tasks) < 9 or sizes[tasks].max() <= 1.25 * sizes[tasks].min():
            return {}
        group, rows = size_groups(sizes[tasks], 3), {}
        for number in range(group.max() + 1):
            ends = dict.fromkeys(np.sort(sizes[tasks][group == number])[[0, -1]].tolist())
            span = " to ".join(f"{size:,}" for size in ends)
            rows[f"Tasks of {span} row{'' if span == '1' else 's'}"] = group[own] == number
        return rows if len(rows) > 1 else {}

    def _loss(self, guess: Floats) -> Floats:
        if self.metric == RMSE:
            return (guess - self.cells.truth)[:, 0] ** 2
        chance = (guess * self.cells.truth).sum(axis=1)
        return 1 - chance if self.metric == ERROR_RATE else -np.log(np.maximum(chance, 1e-15))


def kept_by_fit(subject: Subject) -> HeldOut | None:
    """What a `ManyfitRegressor` or `ManyfitClassifier` held out as it was fitted."""
    kept = getattr(subject.estimator, "held_out_", None)
    if kept is None:
        return None
    cells = subject.cells.take(np.searchsorted(subject.cells.row, kept.rows))
    cells = replace(cells, weight=cells.weight / np.bincount(cells.row)[cells.row])
    guesses = {name: guess.reshape(len(kept.rows), -1) for name, guess in kept.predictions.items()}
    fallback = guesses.get(POOLED, guesses[MODEL])  # a new task has no last value
    predictions = {
        name: np.where(np.isnan(guess), fallback, guess)
        for name, guess in guesses.items()
        if name in (MODEL, *BASELINES) and not np.isnan(guess).all()
    }
    how = "Rows were held out inside each task, and predicted from the others."
    if subject.columns("time"):
        how = "The latest times were held out, and forecast from those before them."
    is_class = subject.model.classes is not None
    return HeldOut(
        cells, predictions, {} if is_class else {c: kept.interval(c) for c in COVERAGES},
        LOG_LOSS if is_class else RMSE, _MEANINGS,
        f"{how} The same rows guided the fit's own choices, so new rows may do slightly worse.",
        kept.source.fold,
    )  # fmt: skip
