"""Several models' predictions of the same held-out cells, and their errors."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from manyfit._estimators.fitted_rows import take_rows
from manyfit._progress import Report, silent
from manyfit._typing import Floats, Ints, UserTable
from manyfit.model_selection._cells import Cells
from manyfit.model_selection._change import Change, paired_change

MANY_TASKS = 20  # with fewer, errors summed by task say too little about their own spread


@dataclass(frozen=True)
class HeldOut:
    cells: Cells
    predictions: dict[str, Floats]  # of `cells.truth`, by each model
    metric: str  # "rmse", "mae", "log_loss" or "error_rate"
    intervals: dict[float, Floats] = field(default_factory=dict)  # the first model's, by coverage
    seconds: dict[str, float] = field(default_factory=dict)  # the mean time of one fit
    units: Floats | None = None  # each task's, by which its errors are divided in sums over tasks

    @property
    def power(self) -> float:
        """What turns a mean loss into the metric."""
        return 0.5 if self.metric == "rmse" else 1.0

    @cached_property
    def losses(self) -> dict[str, Floats]:
        """Each cell's, times its weight relative to the mean weight."""
        weight = self.cells.weight / self.cells.weight.mean()
        if self.units is not None:
            weight = weight / self.units[self.cells.task] ** (1 / self.power)
        return {name: weight * self._loss(guess) for name, guess in self.predictions.items()}

    def error(self, name: str) -> float:
        return float(self.losses[name].mean() ** self.power)

    def standard_error(self, name: str) -> float:
        losses, error = self.losses[name], self.error(name)
        spread = losses.std() / np.sqrt(max(len(losses) - 1, 1))
        return float(self.power * error * spread / losses.mean()) if error else 0.0

    def task_sizes(self) -> Ints:
        return np.bincount(self.cells.task, minlength=len(self.cells.tasks))

    def task_errors(self, name: str) -> Floats:
        """In each task's own units; NaN for one with no held-out cell."""
        cells, loss = self.cells, self._loss(self.predictions[name])
        total, mass = (
            np.bincount(cells.task, cells.weight * v, len(cells.tasks)) for v in (loss, 1)
        )
        return (total / np.where(mass > 0, mass, np.nan)) ** self.power

    def change(self, name: str, baseline: str) -> Change:
        groupings = [self.cells.row]
        if np.count_nonzero(self.task_sizes()) >= MANY_TASKS:
            groupings.append(self.cells.task)
        return paired_change(self.losses[name], self.losses[baseline], groupings, self.power)

    def _loss(self, guess: Floats) -> Floats:
        truth = self.cells.truth
        if self.cells.classes is None:
            return np.abs(guess - truth)[:, 0] ** (1 / self.power)
        if self.metric == "error_rate":
            return 1 - truth[np.arange(len(truth)), guess.argmax(axis=1)]
        return -np.log(np.maximum(np.vecdot(guess, truth), 1e-15))


def cross_validate(
    models: Mapping[str, tuple[Any, UserTable]], y: UserTable, weight: Floats | None, cells: Cells,
    splits: Sequence[tuple[Ints, Ints]], metric: str, coverages: Sequence[float] = (),
    report: Report = silent,
) -> HeldOut:  # fmt: skip
    """Fit each estimator afresh on each fold of the X that stands beside it."""
    tested = [np.flatnonzero(np.isin(cells.row, test)) for _, test in splits]
    predictions: dict[str, list[Floats]] = {name: [] for name in models}
    intervals: dict[float, list[Floats]] = {coverage: [] for coverage in coverages}
    seconds = dict.fromkeys(models, 0.0)
    for fold, ((train, _), some) in enumerate(zip(splits, map(cells.take, tested), strict=True)):
        rows, places = np.unique(some.row, return_inverse=True)
        weights = {} if weight is None else {"sample_weight": weight[train]}
        for number, (name, (estimator, X)) in enumerate(models.items() if len(rows) else ()):
            report(f"{name}, fold {fold + 1}", (fold + number / len(models)) / len(splits))
            start, queries = time.perf_counter(), take_rows(X, rows)
            model = _quiet(estimator).fit(take_rows(X, train), take_rows(y, train), **weights)
            seconds[name] += (time.perf_counter() - start) / len(splits)
            predictions[name].append(some.expected(model, queries, places))
            for coverage, found in intervals.items() if number == 0 else ():
                found.append(some.picked(model, model.predict_interval(queries, coverage), places))
    guesses = {name: np.concatenate(own) for name, own in predictions.items()}
    kept = ~np.isnan(np.hstack(list(guesses.values()))).any(axis=1) | (not cells.is_wide)
    return HeldOut(
        cells.take(np.concatenate(tested)[kept]), {n: own[kept] for n, own in guesses.items()},
        metric, {c: np.concatenate(own)[kept] for c, own in intervals.items()}, seconds,
    )  # fmt: skip


def _quiet(estimator: Any) -> Any:
    """An unfitted copy that takes a task which its fold lacks for granted."""
    own = {"unseen": "ignore", "verbose": False} if hasattr(estimator, "unseen") else {}
    known = estimator.get_params(deep=False)
    return clone(estimator).set_params(**{name: own[name] for name in own if name in known})
