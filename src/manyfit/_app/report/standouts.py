"""Which tasks stand out: ranked effects with their intervals, and a table of all tasks."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import stats

from manyfit import plot
from manyfit._app.report.content import Picture, Section
from manyfit._app.report.held_out import ALONE, COVERAGE, MODEL, POOLED, Check
from manyfit._app.report.subject import Subject
from manyfit._typing import Floats, Ints
from manyfit.plot._canvas import literal, name_of
from manyfit.plot._effects import Ranking

ROWS_AT_ONCE = 200  # of the table of tasks; the others wait as data, or 10,000 would be slow
_N_NAMED, _N_TARGETS = 16, 4
_QUESTION = "Which tasks stand out?"
_LEGEND = f"Lines are {COVERAGE:.0%} intervals, and are grey where they include no difference."
_SHRUNK = (
    "An effect is how far a task's rows lie from a typical task's with the same features. It is "
    "drawn towards zero where there are few rows, so a small task needs stronger evidence."
)
_UNSHRUNK = (
    "An effect here is how far a task's held-out rows lay above the one model for all, on "
    "average. It is not shrunk, so the extremes are mostly small tasks. The models of manyfit "
    "auto give each task's effect with its standard error."
)


def task_effects(subject: Subject, held: Check | None) -> Ranking | None:
    if "effects" in subject.model.methods:
        if not subject.task_columns:
            return None
        ranking = Ranking.of(subject.model, None, COVERAGE, target=subject.target, at=subject.X)
        places = subject.model.tasks.lookup(subject.cells.tasks.columns())
        ends = (
            np.append(v, np.nan)[places] for v in (ranking.estimate, ranking.lower, ranking.upper)
        )
        return Ranking(subject.task_names, *ends, ranking.unit)  # type: ignore[call-arg,arg-type]
    if held is None or POOLED not in held.predictions or subject.model.is_wide:
        return None
    return _mean_residuals(subject, held)


def _mean_residuals(subject: Subject, held: Check) -> Ranking | None:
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
    return Ranking(subject.task_names, mean, mean - half, mean + half, f"Difference in {unit}")


def standouts(subject: Subject, effects: Ranking | None) -> Section | None:
    if subject.model.is_wide or len(subject.sizes) == 1:
        return _without_tasks(subject)
    if effects is None:
        answer = "The tasks have too few held-out rows to tell."
        return Section(_QUESTION, answer, pictures=_structure(subject))
    ranked = effects.ranked
    above, below = int(np.sum(effects.lower > 0)), int(np.sum(effects.upper < 0))
    points = []
    for word, sure in (("above", effects.lower), ("below", -effects.upper)):
        if top := [task for task in np.argsort(-sure, kind="stable")[:3] if sure[task] > 0]:
            points.append(
                f"Furthest {word}, even allowing for luck: {'; '.join(map(subject.mention, top))}."
            )
    method = _SHRUNK if "effects" in subject.model.methods else _UNSHRUNK
    is_cut = len(ranked) > _N_NAMED
    title = "The highest and the lowest" if is_cut else "Each task's effect"
    pictures = [Picture(title, _LEGEND, partial(effects.draw_named, _N_NAMED // 2))]
    if is_cut:
        pictures.append(Picture("All tasks, ranked", _LEGEND, effects.draw_all))
    return Section(
        _QUESTION,
        f"Of {len(ranked):,} tasks, {_lie(above)} clearly above what the other columns suggest, "
        f"and {_lie(below)} clearly below. Clearly means that the {COVERAGE:.0%} interval leaves "
        "out zero.",
        points=points,
        pictures=pictures + _structure(subject),
        method=method + " It is that of the task's latest time." * bool(subject.columns("time")),
    )


def _lie(n_tasks: int) -> str:
    return f"{n_tasks:,} lie" if n_tasks > 1 else "one lies" if n_tasks else "none lies"


def _without_tasks(subject: Subject) -> Section | None:
    """Where the rows have no task, or the targets take its place."""
    if subject.summary is None:
        answer = "These figures compare their weights."
        section = Section("How do the targets differ?", answer, pictures=_structure(subject))
        return section if subject.model.is_wide else None
    pictures = [
        replace(picture, title=f"{picture.title} on {name_of(part.target)}")
        for part in (subject.parts or [subject])[:_N_TARGETS]
        for picture in _level_effects(part, "task", "factors")
    ]
    answer = f"These are the effects of the ids. {_LEGEND}"
    return (
        Section("Which ids stand out?", answer, pictures=pictures, method=_SHRUNK)
        if pictures
        else None
    )


def _level_effects(subject: Subject, *roles: str) -> list[Picture]:
    assert subject.summary is not None
    names = [name for role in roles for name in subject.summary.roles[role]][:2]
    ranking = partial(Ranking.of, subject.model, coverage=COVERAGE, target=subject.target)
    return [
        Picture(
            f"Effects of {name_of(name)}",
            f"Up to {_N_NAMED} levels are shown: the highest and the lowest.",
            partial(ranking(name).draw_named, _N_NAMED // 2),
        )
        for name in names
    ]


def _structure(subject: Subject) -> list[Picture]:
    """The effects of the first factors or, for a model of weights, how those differ."""
    if subject.summary is not None:
        return _level_effects(subject, "factors")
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


def task_table(subject: Subject, held: Check | None, effects: Ranking | None) -> dict[str, object]:
    """What the page's script sorts and searches."""
    columns: dict[str, tuple[Floats | Ints, int | None]] = {"Rows": (subject.sizes, 0)}
    if effects is not None:
        digits = _decimals(effects.upper - effects.lower)
        ends = {"Effect": effects.estimate, "From": effects.lower, "To": effects.upper}
        columns |= {name: (values, digits) for name, values in ends.items()}
    if held is not None:
        ours = held.task_errors(MODEL)
        places = _decimals(ours) if held.units is None else None  # targets have unlike units
        columns |= {"Held out": (held.task_sizes(), 0), "Error": (ours, places)}
        shown = held.rivals if len(held.baselines) > 2 else held.baselines
        for name in shown:
            columns[f"Gain over {held.title(name)}"] = (
                held.task_errors(name) - ours,
                places,
            )
        if ALONE in held.predictions:
            columns["Gain from the others"] = held.task_errors(ALONE) - ours, places
        if held.intervals and subject.model.is_wide:
            inside = np.bincount(held.cells.task, held.hits(COVERAGE), len(ours))
            columns[f"Inside {COVERAGE:.0%}"] = 100 * inside / held.task_sizes().clip(min=1), 0
    cells = [
        [_rounded(value, digits) for value in values.tolist()]
        for values, digits in columns.values()
    ]
    return {
        "heads": [subject.noun.title(), *columns],
        "digits": [None, *(digits for _, digits in columns.values())],
        "signed": [False, *(name.startswith(("Gain", "Effect")) for name in columns)],
        "rows": list(zip(subject.task_names, *cells, strict=True)),
        "step": ROWS_AT_ONCE,
        "unit": effects and effects.unit.replace("\\$", "$").removeprefix("Difference in "),
    }


def _rounded(value: float, decimals: int | None) -> float | None:
    """To two more decimals than are shown, for sorting; or else to four digits."""
    if not np.isfinite(value):
        return None
    return float(f"{value:.4g}") if decimals is None else round(value, decimals + 2)


def _decimals(sizes: Floats) -> int:
    """Enough for three digits of a typical size."""
    typical = np.median(sizes[sizes > 0]) if (sizes > 0).any() else 1.0
    return int(np.clip(2 - np.floor(np.log10(typical)), 0, 20))
