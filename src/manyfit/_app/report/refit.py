"""Held-out predictions for a model that kept none: it is fitted again without each fold."""

import warnings
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from manyfit import sharing
from manyfit._app.files.sheet import count
from manyfit._app.report.held_out import (
    BASELINES,
    COVERAGES,
    MODEL,
    POOLED,
    SEPARATE,
    Check,
    target_units,
)
from manyfit._app.report.subject import Subject
from manyfit._progress import Report
from manyfit._table.copies import find_observations
from manyfit._table.frames import make_frame
from manyfit._table.table import as_table
from manyfit._typing import Floats, Ints, UserTable
from manyfit.model_selection import TaskKFold
from manyfit.model_selection._baselines import linear_twin
from manyfit.model_selection._held_out import cross_validate

N_FOLDS = 5
LEAST_HELD_OUT, LEAST_ROWS = 1000, 10
BUDGET = 7e7  # rows times squared width, over all folds: a few seconds


def refit(subject: Subject, report: Report) -> Check:
    """Every model is tuned and fitted afresh. The baselines tune even what the model was given."""
    if subject.X.height < LEAST_ROWS:
        raise ValueError(f"It takes {LEAST_ROWS} rows or more, and there are {subject.X.height}.")
    if subject.columns("time"):
        raise ValueError("The fit kept no forecasts of held-out times.")
    subject = _independent(subject)
    splits, model = _splits(subject), subject.model
    metric = "log_loss" if "predict_proba" in model.methods else "error_rate"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        held = cross_validate(
            _models(subject), subject.labelled_y, subject.weights, subject.cells, splits,
            "rmse" if model.classes is None else metric,
            COVERAGES if "predict_interval" in model.methods else (),
            lambda _, done: report("Checking the fit", 0.9 * done),
        )  # fmt: skip
    if subject.has_only_ids:
        first, *others = subject.X.columns
        for name, ids in ((POOLED, others), (SEPARATE, [first])):
            held.predictions[name] = np.vstack([_means(subject, ids, *fold) for fold in splits])
    if not all(np.isfinite(values).all() for values in held.predictions.values()):
        raise ValueError("Some held-out predictions were not finite.")
    whose = "The" if model.is_wide else "Each task's"
    method = (
        f"{whose} rows were dealt into {N_FOLDS} parts. Every model was tuned and fitted "
        f"afresh without one part and scored on it, for {len(splits)} of the parts. With a fifth "
        "fewer rows, all do somewhat worse than on the whole table, a model for each above all."
    )
    if n_short := sum(issubclass(warning.category, ConvergenceWarning) for warning in caught):
        method += f" The errors may be too high, as {count(n_short, 'fit')} stopped short."
    baselines = {
        name: replace(BASELINES[name], meaning=meaning.replace("task", subject.noun))
        for name, meaning in _meanings(subject).items()
        if name in held.predictions
    }
    units = target_units(subject)
    return Check(**vars(replace(held, units=units)), baselines=baselines, method=method)


def with_zero_rows(subject: Subject) -> Subject:
    """If periods with no row count as zeros, the same fit on a table that has rows for them."""
    model: Any = subject.estimator
    if getattr(model, "gaps", None) != "zero":
        return subject
    weight = np.ones(len(subject.y)) if subject.weights is None else subject.weights
    table, y, weight = model._filled(as_table(subject.X), subject.y, weight)  # noqa: SLF001
    columns = (table.column(j) for j in range(table.n_columns))
    cells = [own.tolist() if own.dtype == object else own for own in columns]
    X, weights = make_frame(subject.X.columns, cells, "polars"), subject.weights
    weights = None if weights is None else weight
    fitted = clone(model).set_params(gaps="unknown", verbose=False).fit(X, y, weights)
    return Subject(fitted, X, y, weights, subject.target)


def _independent(subject: Subject) -> Subject:
    """With copies as one row, which no two folds share, and rows that are counts spelled out."""
    cells = subject.cells
    if subject.model.is_wide:
        return subject
    codes = subject.X[cells.row].select(pl.all().rank("dense").fill_null(0)).to_numpy()
    meaning = getattr(subject.estimator, "weights", "auto")
    y = cells.truth @ np.arange(1, cells.truth.shape[1] + 1)
    rows, counts = find_observations(
        codes.astype(float), cells.task, y, cells.weight, meaning
    ).rows()
    if rows is None:
        return subject
    rows = cells.row[rows]
    weights = None if subject.weights is None and not np.ptp(counts) else counts
    return replace(subject, X=subject.X[rows], y=subject.y[rows], weights=weights)


def _splits(subject: Subject) -> list[tuple[Ints, Ints]]:
    """All folds while that is cheap; else as few as hold out enough rows. No clock is read."""
    model, n_cells = subject.model, len(subject.cells.row)
    cost = n_cells * (subject.X.width + 20) ** 2
    if model.classes is not None:
        cost *= 3 * (len(model.classes) if len(model.classes) > 2 else 1)
    n_run = int(max(BUDGET // cost, np.ceil(LEAST_HELD_OUT * N_FOLDS / n_cells)))
    return list(islice(TaskKFold(subject.task_columns or None, N_FOLDS).split(subject.X), n_run))


def _models(subject: Subject) -> dict[str, tuple[Any, UserTable]]:
    own = clone(subject.estimator)
    if not isinstance(getattr(own, "cv", 5), Integral) and not hasattr(own.cv, "split"):
        own.set_params(cv=5)  # listed folds number the whole table's rows
    if subject.has_only_ids or len(subject.sizes) == 1:
        return {MODEL: (own, subject.X)}
    twin, X = linear_twin(own, subject.X, subject.model.is_wide)
    twin.set_params(shared_alpha=None)
    kinds = {POOLED: sharing.Pooled(), SEPARATE: sharing.Independent()}
    baselines = {name: (clone(twin).set_params(sharing=kind), X) for name, kind in kinds.items()}
    return {MODEL: (own, subject.X), **baselines}


def _meanings(subject: Subject) -> dict[str, str]:
    if subject.has_only_ids:
        return {POOLED: "each cell's mean over the tasks", SEPARATE: "each task's own mean"}
    kind = "the same kind of" if hasattr(subject.estimator, "sharing") else "a linear"
    return {POOLED: f"{kind} model, blind to the task", SEPARATE: f"{kind} model, task by task"}


def _means(subject: Subject, ids: list[str], train: Ints, test: Ints) -> Floats:
    """The mean of the rows with the same `ids`, shrunk as by one row of the average."""
    y, queries = subject.y[train], subject.X[np.intersect1d(test, subject.cells.row)]
    weight = np.ones(len(y)) if subject.weights is None else subject.weights[train]
    mean = np.average(y, weights=weight)
    rows = subject.X[train].select(key=pl.struct(ids), total=weight * y, mass=weight / 1)
    means = rows.group_by("key").agg(
        (pl.sum("total") + mean * weight.mean()) / (pl.sum("mass") + weight.mean())
    )
    found = queries.select(key=pl.struct(ids)).join(means, "key", "left", maintain_order="left")
    return found["total"].fill_null(mean).to_numpy()[:, None]
