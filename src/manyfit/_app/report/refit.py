"""Held-out predictions for a model that kept none: it is fitted again without each fold."""

import warnings
from dataclasses import replace
from itertools import islice
from numbers import Integral

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning

from manyfit import MultiTaskClassifier, MultiTaskRegressor, sharing
from manyfit._app.files.sheet import count
from manyfit._app.report import held_out
from manyfit._app.report.held_out import COVERAGES, MODEL, POOLED, SEPARATE, HeldOut
from manyfit._app.report.subject import Subject
from manyfit._predictors import CellPredictor, LinearPredictor, predictor_of
from manyfit._progress import Report
from manyfit._table.copies import find_observations
from manyfit._typing import Floats, Ints, UserTable
from manyfit.model_selection import TaskKFold

N_FOLDS = 5
LEAST_HELD_OUT, LEAST_ROWS = 1000, 10
BUDGET = 7e7  # rows times squared width, over all folds: a few seconds


def refit(subject: Subject, report: Report) -> HeldOut:
    """Every model is tuned and fitted afresh. The baselines tune even what the model was given."""
    if subject.X.height < LEAST_ROWS:
        raise ValueError(f"It takes {LEAST_ROWS} rows or more, and there are {subject.X.height}.")
    subject = _independent(subject)
    splits, cells = _splits(subject), subject.cells
    places = [np.flatnonzero(np.isin(cells.row, test)) for _, test in splits]
    folds = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for number, ((train, _), tested) in enumerate(zip(splits, places, strict=True)):
            report("Checking the fit", 0.9 * number / len(splits))
            folds.append(_fold(subject, train, cells.row[tested], cells.task[tested]))
    predictions, intervals = (
        {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        for parts in zip(*folds, strict=True)
    )
    if not all(np.isfinite(values).all() for values in predictions.values()):
        raise ValueError("Some held-out predictions were not finite.")
    method = (
        f"Each task's rows were dealt into {N_FOLDS} parts. Every model was tuned and fitted "
        f"afresh without one part and scored on it, for {len(splits)} of the parts. With a fifth "
        "fewer rows, all do somewhat worse than on the whole table, a model for each above all."
    )
    if n_short := sum(issubclass(warning.category, ConvergenceWarning) for warning in caught):
        method += f" The errors may be too high, as {count(n_short, 'fit')} stopped short."
    model = subject.model
    metric = held_out.LOG_LOSS if "predict_proba" in model.methods else held_out.ERROR_RATE
    metric = held_out.RMSE if model.classes is None else metric
    all_tested = cells.take(np.concatenate(places))
    return HeldOut(all_tested, predictions, intervals, metric, _meanings(subject), method)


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


def _fold(
    subject: Subject, train: Ints, rows: Ints, task: Ints
) -> tuple[dict[str, Floats], dict[float, Floats]]:
    weights = {} if subject.weights is None else {"sample_weight": subject.weights[train]}
    X, queries = subject.X[train], subject.X[rows]
    y: UserTable = subject.y[train]
    if subject.model.is_wide:
        y = pl.DataFrame(dict(zip(subject.task_names, y.T.tolist(), strict=True)))
    models = {
        name: predictor_of(estimator.fit(X, y, **weights))
        for name, estimator in _estimators(subject).items()
    }
    predictions = {name: subject.expected(queries, task, model) for name, model in models.items()}
    if isinstance(subject.model, CellPredictor):
        first, *others = subject.X.columns
        predictions[POOLED] = _means(subject, train, queries, others)
        predictions[SEPARATE] = _means(subject, train, queries, [first])
    if "predict_proba" not in subject.model.methods and subject.model.classes is not None:
        predictions = {name: np.eye(p.shape[1])[p.argmax(1)] for name, p in predictions.items()}
    if "predict_interval" not in subject.model.methods:
        return predictions, {}
    picked = (np.arange(len(rows)), task) if subject.model.is_wide else ...
    return predictions, {c: models[MODEL].predict_interval(queries, c)[picked] for c in COVERAGES}


def _estimators(subject: Subject) -> dict[str, BaseEstimator]:
    own = clone(subject.estimator).set_params(unseen="ignore")
    params = own.get_params(deep=False)
    if "verbose" in params:
        own.set_params(verbose=False)
    if not isinstance(params.get("cv", 5), Integral) and not hasattr(own.cv, "split"):
        own.set_params(cv=5)  # listed folds number the whole table's rows
    if isinstance(subject.model, CellPredictor) or len(subject.sizes) == 1:
        return {MODEL: own}
    if isinstance(subject.model, LinearPredictor):
        base = clone(own).set_params(shared_alpha=None)
    else:
        linear = MultiTaskRegressor if subject.model.classes is None else MultiTaskClassifier
        base = linear(own.task, missing="impute", unseen="ignore")
    return {
        MODEL: own,
        POOLED: clone(base).set_params(sharing=sharing.Pooled()),
        SEPARATE: clone(base).set_params(sharing=sharing.Independent()),
    }


def _meanings(subject: Subject) -> dict[str, str]:
    if isinstance(subject.model, CellPredictor):
        return {POOLED: "each cell's mean over the tasks", SEPARATE: "each task's own mean"}
    kind = "the same kind of" if isinstance(subject.model, LinearPredictor) else "a linear"
    return {POOLED: f"{kind} model, blind to the task", SEPARATE: f"{kind} model, task by task"}


def _means(subject: Subject, train: Ints, queries: pl.DataFrame, ids: list[str]) -> Floats:
    """The mean of the rows with the same `ids`, shrunk as by one row of the average."""
    y = subject.y[train]
    weight = np.ones(len(y)) if subject.weights is None else subject.weights[train]
    mean = np.average(y, weights=weight)
    rows = subject.X[train].select(key=pl.struct(ids), total=weight * y, mass=weight / 1)
    means = rows.group_by("key").agg(
        (pl.sum("total") + mean * weight.mean()) / (pl.sum("mass") + weight.mean())
    )
    found = queries.select(key=pl.struct(ids)).join(means, "key", "left", maintain_order="left")
    return found["total"].fill_null(mean).to_numpy()[:, None]
