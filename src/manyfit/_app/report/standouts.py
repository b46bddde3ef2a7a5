"""Which tasks stand out: ranked effects with their intervals, and a table of all tasks."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from scipy import stats

from manyfit import plot
from manyfit._app.report.content import Picture, Section
from manyfit._app.report.held_out import BASELINES, COVERAGE, MODEL, POOLED, HeldOut
from manyfit._app.report.subject import Subject
from manyfit._predictors import TaskPredictor
from manyfit._predictors.roles import RolePredictor
from manyfit._roles.roles import Key
from manyfit._typing import Floats, Ints
from manyfit.plot._canvas import BLUE, GREY, MANY_POINTS, ORANGE, literal, name_of

ROWS_AT_ONCE = 200  # of the table of tasks; the others wait as data, or 10,000 would be slow
_N_NAMED = 16
_QUESTION = "Which tasks stand out?"
_LEGEND = f"Lines are {COVERAGE:.0%} intervals, and are grey where they include no difference."


@dataclass(frozen=True)
class Effects:
    """How far each task or level departs from what is shared. NaN where it is not known."""

    names: list[str]
    estimate: Floats
    lower: Floats
    upper: Floats
    unit: str
    method: str

    @property
    def ranked(self) -> Ints:
        return np.argsort(self.estimate, kind="stable")[: np.isfinite(self.estimate).sum()]

    def colors(self, tasks: Ints) -> list[str]:
        return [BLUE if self.lower[t] > 0 else ORANGE if self.upper[t] < 0 else GREY for t in tasks]


def task_effects(subject: Subject, held: HeldOut | None) -> Effects | None:
    if isinstance(subject.model, RolePredictor):
        return _posterior(subject, subject.model, None) if subject.task_columns else None
    if held is None or POOLED not in held.predictions:
        return None
    return _mean_residuals(subject, held)


def _posterior(subject: Subject, model: RolePredictor, of: Key | None) -> Effects:
    """The intercepts at the features' means; of many classes, those of the one that varies most."""
    table = model.effects(of, COVERAGE, centered=True).filter(pl.col("term") == "intercept")
    unit = literal(subject.target)
    if "class" in table.columns:
        table = max(table.partition_by("class"), key=lambda part: part["estimate"].abs().sum())
        unit = f"the log odds of {literal(table['class'][0])}"
    elif model.classes is not None:
        what = literal(model.classes[1]) if len(model.classes) == 2 else "a higher class"
        unit = f"the log odds of {what}"
    ends = table["estimate", "lower", "upper"].to_numpy().T
    if model.model.likelihood.link == "log":
        ends, unit = 100 * np.expm1(ends), f"{unit}, in percent"
    return Effects(
        subject.task_names if of is None else list(map(name_of, table["level"])), *ends,
        f"Difference in {unit}",
        "An effect is how far a task lies from a typical one with the same features. It is drawn "
        "towards zero where there are few rows, so a small task needs stronger evidence.",
    )  # fmt: skip


def _mean_residuals(subject: Subject, held: HeldOut) -> Effects | None:
    """For a model that keeps no posterior: Student's intervals, with the tasks' pooled variance."""
    task, weight, n_tasks = held.cells.task, held.cells.weight, len(subject.sizes)
    residual = (held.cells.truth - held.predictions[POOLED])[:, -1]
    mass = np.bincount(task, weight, n_tasks)
    mass = np.where(mass > 0, mass, np.nan)
    mean = np.bincount(task, weight * residual, n_tasks) / mass
    if (freedom := len(task) - np.isfinite(mass).sum()) < 1:
        return None
    variance = np.average((residual - mean[task]) ** 2, weights=weight) * len(task) / freedom
    error = np.sqrt(variance * np.bincount(task, weight**2, n_tasks)) / mass
    half, classes = stats.t.ppf(0.5 + COVERAGE / 2, freedom) * error, subject.model.classes
    unit = literal(subject.target) if classes is None else f"chance of {literal(classes[-1])}"
    return Effects(
        subject.task_names, mean, mean - half, mean + half, f"Difference in {unit}",
        "An effect here is how far a task's held-out rows lay above the one model for all, on "
        "average. It is not shrunk, so the extremes are mostly small tasks. The models of manyfit "
        "auto give each task's effect with its standard error.",
    )  # fmt: skip


def standouts(subject: Subject, effects: Effects | None) -> Section:
    if len(subject.sizes) == 1:
        return Section(_QUESTION, "There is only one task.", pictures=_structure(subject))
    if effects is None:
        answer = "The tasks have too few held-out rows to tell."
        return Section(_QUESTION, answer, pictures=_structure(subject))
    ranked = effects.ranked
    above, below = np.sum(effects.lower > 0), np.sum(effects.upper < 0)
    points = []
    for word, sure in (("above", effects.lower), ("below", -effects.upper)):
        if top := [task for task in np.argsort(-sure, kind="stable")[:3] if sure[task] > 0]:
            points.append(
                f"Furthest {word}, even allowing for luck: {'; '.join(map(subject.mention, top))}."
            )
    is_cut = len(ranked) > _N_NAMED
    title = "The highest and the lowest" if is_cut else "Each task's effect"
    pictures = [Picture(title, _LEGEND, partial(_draw_named, effects))]
    if is_cut:
        pictures.append(Picture("All tasks, ranked", _LEGEND, partial(_draw_all, effects)))
    return Section(
        _QUESTION,
        f"Of {len(ranked):,} tasks, {above:,} lie clearly above what their features would suggest "
        f"and {below:,} clearly below: their {COVERAGE:.0%} intervals leave out zero.",
        points=points,
        pictures=pictures + _structure(subject),
        method=effects.method,
    )


def _structure(subject: Subject) -> list[Picture]:
    """The effects of the first factors or, for a model of weights, how those differ."""
    if isinstance(model := subject.model, RolePredictor):
        factors = [ids.columns for ids in model.roles.groupings if ids.role == "factor"][:2]
        return [
            Picture(
                f"Effects of {name_of(model.roles.name(columns))}",
                f"Up to {_N_NAMED} levels are shown: the highest and the lowest.",
                partial(_draw_named, _posterior(subject, model, model.roles.key(columns))),
            )
            for columns in factors
        ]
    if not isinstance(subject.model, TaskPredictor):
        return []
    return [
        Picture(
            "Map of tasks",
            "Tasks that lie close together have similar weights. The outermost are named.",
            lambda ax: plot.task_map(subject.estimator, ax=ax),
        ),
        Picture(
            "In how many ways they differ",
            "How the differences between the tasks' weights divide among directions. A few tall "
            "bars mean that the tasks differ in a few ways only.",
            lambda ax: plot.spectrum(subject.estimator, ax=ax),
        ),
    ]


def _draw_named(effects: Effects, ax: Axes) -> None:
    half, ranked = _N_NAMED // 2, effects.ranked
    tasks = np.delete(ranked, slice(half, max(len(ranked) - half, half)))
    places, colors = np.arange(len(tasks)), effects.colors(tasks)
    ax.axvline(0, color=GREY, linewidth=1)
    ax.hlines(places, effects.lower[tasks], effects.upper[tasks], colors)
    ax.scatter(effects.estimate[tasks], places, 18, colors)
    ax.set_yticks(places, [literal(effects.names[task], 22) for task in tasks], fontsize=8)
    ax.set_xlabel(effects.unit)


def _draw_all(effects: Effects, ax: Axes) -> None:
    tasks = effects.ranked
    ranks, is_many = 1 + np.arange(len(tasks)), len(tasks) > MANY_POINTS
    ax.axhline(0, color=GREY, linewidth=1)
    ax.vlines(
        ranks, effects.lower[tasks], effects.upper[tasks], effects.colors(tasks),
        linewidth=np.clip(150 / len(tasks), 0.05, 2), alpha=0.6, rasterized=is_many,
    )  # fmt: skip
    ax.plot(ranks, effects.estimate[tasks], color="black", linewidth=1)
    ax.set(xlabel="Rank", ylabel=effects.unit)


def task_table(
    subject: Subject, held: HeldOut | None, effects: Effects | None
) -> dict[str, object]:
    """What the page's script sorts and searches."""
    n_tasks = len(subject.sizes)
    columns: dict[str, tuple[Floats | Ints, int]] = {"Rows": (subject.sizes, 0)}
    if effects is not None:
        digits = _decimals(effects.upper - effects.lower)
        ends = {"Effect": effects.estimate, "From": effects.lower, "To": effects.upper}
        columns |= {name: (values, digits) for name, values in ends.items()}
    if held is not None:
        ours = held.task_errors(MODEL, n_tasks)
        columns["Held out"] = np.bincount(held.cells.task, minlength=n_tasks), 0
        columns["Error"] = ours, _decimals(ours)
        for name in held.baselines:
            gains = held.task_errors(name, n_tasks) - ours
            columns[f"Gain over {BASELINES[name]}"] = gains, _decimals(ours)
    cells = [
        [round(value, digits + 2) if np.isfinite(value) else None for value in values.tolist()]
        for values, digits in columns.values()
    ]
    return {
        "heads": ["Task", *columns],
        "digits": [None, *(digits for _, digits in columns.values())],
        "signed": [False, *(name.startswith(("Gain", "Effect")) for name in columns)],
        "rows": list(zip(subject.task_names, *cells, strict=True)),
        "step": ROWS_AT_ONCE,
    }


def _decimals(sizes: Floats) -> int:
    """Enough for three digits of a typical size."""
    typical = np.median(sizes[sizes > 0]) if (sizes > 0).any() else 1.0
    return int(np.clip(2 - np.floor(np.log10(typical)), 0, 20))
