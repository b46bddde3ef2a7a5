"""Held-out predictions as the report speaks of them, and those that a fit has kept."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from manyfit._app.report.subject import Subject
from manyfit._typing import Bools, Floats, Ints
from manyfit.model_selection._held_out import HeldOut
from manyfit.plot._gains import size_groups

MODEL, POOLED, SEPARATE, ALONE = "model", "pooled", "separate", "alone"
METRICS = {"rmse": "root mean squared error", "log_loss": "log loss", "error_rate": "error rate"}
COVERAGES, COVERAGE = (0.5, 0.8, 0.9, 0.95), 0.9
MOST_RIVALS = 3
FAR_BEHIND = 3.0  # times the best baseline's error; to beat such a baseline says nothing


@dataclass(frozen=True)
class Baseline:
    title: str
    meaning: str


BASELINES = {
    POOLED: Baseline("one model for all", "a linear model, blind to the task"),
    SEPARATE: Baseline("a model for each", "a linear model, task by task"),
    "last": Baseline("the last value", "each task's latest value"),
    "season": Baseline("the last season", "each task's value a season before"),
    "mean": Baseline("each task's mean", "blind to the features"),
    "constant": Baseline("one mean for all", "blind to every column"),
}
_WITHOUT_TASKS = {
    POOLED: Baseline("a linear model", "on the same columns"),
    "constant": Baseline("the mean", "blind to every column"),
}


@dataclass(frozen=True, kw_only=True)
class Check(HeldOut):
    baselines: dict[str, Baseline]
    method: str  # how the rows were held out
    fold: Ints | None = None  # of a forecast: rows of one fold were forecast from the same time
    scores: Floats | None = None  # the quantile residuals of a regression
    parts: list["Check"] = field(default_factory=list)  # one for each of the subject's

    @property
    def expected(self) -> Floats:
        return self.predictions[MODEL]

    @cached_property
    def rivals(self) -> list[str]:
        """The few baselines that are worth beating."""
        ranked = sorted(self.baselines, key=self.error)[:MOST_RIVALS]
        close = [name for name in ranked if self.error(name) <= FAR_BEHIND * self.error(ranked[0])]
        return [name for name in self.baselines if name in close]

    def hits(self, coverage: float) -> Bools:
        (low, high), truth = self.intervals[coverage].T, self.cells.truth[:, 0]
        return (low <= truth) & (truth <= high)

    def title(self, name: str) -> str:
        return self.baselines[name].title

    def size_groups(self, sizes: Ints, noun: str) -> dict[str, Bools]:
        """The rows of small, middling and large tasks, if the tasks differ enough in size."""
        tasks, own = np.unique(self.cells.task, return_inverse=True)
        if len(tasks) < 9 or sizes[tasks].max() <= 1.25 * sizes[tasks].min():
            return {}
        group, rows = size_groups(sizes[tasks], 3), {}
        for number in range(group.max() + 1):
            ends = dict.fromkeys(np.sort(sizes[tasks][group == number])[[0, -1]].tolist())
            span = " to ".join(f"{size:,}" for size in ends)
            rows[f"{noun.title()}s of {span} row{'' if span == '1' else 's'}"] = (
                group[own] == number
            )
        return rows if len(rows) > 1 else {}


def target_units(subject: Subject) -> Floats | None:
    """The standard deviations of a wide y's numbers, which may be in any units."""
    cells = subject.cells
    if not cells.is_wide or cells.classes is not None:
        return None
    y, sizes = cells.truth[:, 0], subject.sizes.clip(min=1)
    means = np.bincount(cells.task, y, len(sizes)) / sizes
    spread = np.sqrt(np.bincount(cells.task, (y - means[cells.task]) ** 2, len(sizes)) / sizes)
    return np.where(spread > 0, spread, 1.0)


def kept_by_fit(subject: Subject) -> Check | None:
    """What the estimator held out as it was fitted, if it keeps that."""
    if subject.parts:
        parts = [kept_by_fit(part) for part in subject.parts]
        return _joined(subject, parts) if all(parts) else None  # type: ignore[arg-type]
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
        if not np.isnan(guess).all()
    }
    how = f"Rows were held out{' inside each task' * bool(subject.task_columns)}, and predicted"
    how = f"{how} from the others."
    if subject.columns("time"):
        how = "The latest times were held out, and forecast from those before them."
    if not (subject.summary and subject.summary.tables):  # a plain model chooses nothing
        how += " The same rows guided the fit's choices, so new rows may do slightly worse."
    is_class = cells.classes is not None
    return Check(
        cells, predictions, "log_loss" if is_class else "rmse",
        {} if is_class else {c: kept.interval(c) for c in COVERAGES},
        baselines={name: own for name, own in _baselines(subject).items() if name in predictions},
        method=how, fold=kept.source.fold, scores=kept.source.scores,
    )  # fmt: skip


def _baselines(subject: Subject) -> dict[str, Baseline]:
    """The fit's linear ones read neither text nor sparse columns. With no others they are means."""
    assert subject.summary is not None
    found = BASELINES | ({} if subject.task_columns else _WITHOUT_TASKS)
    roles = subject.summary.roles
    dense = [name for role in ("numbers", "dates", "categories") for name in roles[role]]
    for name in (POOLED, SEPARATE):
        if not (dense or roles["time"]):
            del found[name]
        elif set(subject.columns("number", "text")) - set(dense):
            found[name] = replace(found[name], meaning="linear, without text or sparse columns")
    return found


def _joined(subject: Subject, parts: list[Check]) -> Check:
    def joined(arrays: list) -> Any:
        return np.concatenate(arrays)

    first, task = parts[0], np.repeat(np.arange(len(parts)), [len(p.cells.row) for p in parts])
    arrays = {n: joined([getattr(p.cells, n) for p in parts]) for n in ("row", "truth", "weight")}
    names = [name for name in first.predictions if all(name in p.predictions for p in parts)]
    return replace(
        first, cells=replace(subject.cells, task=task, **arrays),
        predictions={name: joined([p.predictions[name] for p in parts]) for name in names},
        intervals={c: joined([p.intervals[c] for p in parts]) for c in first.intervals},
        baselines={name: own for name, own in first.baselines.items() if name in names},
        units=target_units(subject), fold=None, parts=parts,
        scores=None if first.scores is None else joined([p.scores for p in parts]),
    )  # fmt: skip
