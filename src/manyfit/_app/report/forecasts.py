"""A few tasks' forecasts beside what then happened."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from manyfit._app.report.content import SMALL, Picture, Section
from manyfit._app.report.held_out import COVERAGE, MODEL, Check
from manyfit._app.report.subject import Subject
from manyfit._table.table import as_table
from manyfit._typing import Array, Ints
from manyfit.plot._canvas import BLUE, GREY, INK, literal, name_of

_N_TASKS = 6
_QUESTION = "What do the forecasts look like?"


def forecasts(subject: Subject, held: Check | None) -> Section | None:
    if not subject.columns("time"):
        return None
    if held is None:
        return Section(_QUESTION, "There are too few times to hold any out.")
    band = f", with {COVERAGE:.0%} bands" if held.intervals else ""
    pairs = list(zip(subject.parts, held.parts, strict=True))[:_N_TASKS] or [(subject, held)]
    panels = [
        _panel(part, own, task, is_named=part is not subject)
        for part, own in pairs
        for task in _spread(own, _N_TASKS // len(pairs))
    ]
    order = ", from a task with one of the smallest errors to a task with one of the largest"
    return Section(
        _QUESTION,
        f"These are forecasts of held-out times{band}{order * (len(pairs) == 1 < len(panels))}.",
        panels=panels,
        method="Dots are what happened, and are grey where they were only learned from. Each blue "
        "stretch was forecast from the rows before it. To forecast further, run manyfit forecast.",
    )


def _spread(held: Check, count: int) -> list[int]:
    """So many tasks with plenty of held-out rows, evenly by the rank of their errors."""
    sizes = held.task_sizes()
    tasks = np.flatnonzero(sizes >= np.median(sizes[sizes > 0]))
    tasks = tasks[np.argsort(held.task_errors(MODEL)[tasks], kind="stable")]
    return tasks[np.unique((np.arange(count) + 0.5) * len(tasks) // count).astype(int)].tolist()


def _times(subject: Subject) -> Array:
    """As the model reads them, which may be from several columns."""
    model: Any = subject.model
    days = model.read(as_table(subject.X)).time
    if not model.roles.time_form.is_date:
        return days
    return (days * 86_400).round().astype(int).astype("datetime64[s]")


def _panel(subject: Subject, held: Check, task: int, is_named: bool) -> Picture:
    """Of a task with several rows at a time, the series of its commonest levels of the factors."""
    times, factors = _times(subject), subject.columns("factor")
    rows, title = subject.cells.row[subject.cells.task == task], subject.mention(task)
    if factors and len(np.unique(times[rows])) < len(rows):
        tested = subject.X[held.cells.row[held.cells.task == task]].select(pl.struct(factors))
        usual = tested.to_series().mode().sort()[0]
        is_usual = pl.all_horizontal(pl.col(name).eq_missing(usual[name]) for name in factors)
        series = rows[subject.X[rows].select(is_usual).to_series().to_numpy()]
        if len(series) >= 5:
            rows, title = series, ", ".join([title, *map(name_of, usual.values())])
    names = [name_of(subject.target)] * (is_named or not subject.task_columns)
    title = ", ".join(names + [title] * bool(subject.task_columns))
    return Picture(title, "", partial(_draw, subject, held, times, rows), SMALL)


def _draw(subject: Subject, held: Check, times: Array, rows: Ints, ax: Axes) -> None:
    tested = np.flatnonzero(np.isin(held.cells.row, rows))
    tested = tested[np.argsort(times[held.cells.row[tested]], kind="stable")]
    when = times[held.cells.row[tested]]
    past = subject.cells.take(np.isin(subject.cells.row, np.setdiff1d(rows, held.cells.row)))
    past = past.take(np.argsort(times[past.row])[-max(4 * len(tested), 40) :])
    for x, cells, color in ((times[past.row], past, GREY), (when, held.cells.take(tested), INK)):
        ax.plot(x, cells.truth[:, -1], ".", color=color, markersize=4, rasterized=len(x) > 500)
    folds = np.zeros(len(tested)) if held.fold is None else held.fold[tested]
    for fold in np.unique(folds):
        own, x = tested[folds == fold], when[folds == fold]
        is_moment = len(np.unique(x)) == 1
        ax.plot(x, held.expected[own, -1], color=BLUE, marker="_" if is_moment else "")
        if held.intervals:
            band = partial(ax.vlines, linewidth=8) if is_moment else partial(ax.fill_between, lw=0)
            band(x, *held.intervals[COVERAGE][own].T, color=BLUE, alpha=0.2)
    classes = subject.model.classes
    ax.set_ylabel(literal(subject.target if classes is None else classes[-1], 22))
    if times.dtype.kind != "M":
        ax.locator_params(axis="x", nbins=5)
    ax.tick_params(labelsize=8)
