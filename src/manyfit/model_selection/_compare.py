"""Kinds of sharing against separate and pooled models, on the same folds."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import log_expit, softmax
from sklearn.base import clone, is_classifier

from manyfit import sharing
from manyfit._checks import check_choice
from manyfit._estimators.default.base import ManyfitEstimator
from manyfit._estimators.fitted_rows import take_rows
from manyfit._estimators.linear.estimators import MultiTaskClassifier, MultiTaskRegressor
from manyfit._estimators.splitters import check_cv, split_rows
from manyfit._progress import Report, progress, silent
from manyfit._table.assignment import Assignment
from manyfit._table.cells import blank, is_empty
from manyfit._table.frames import make_frame
from manyfit._table.layout import Layout
from manyfit._table.table import as_table
from manyfit._table.targets import class_positions, read_target
from manyfit._table.task_index import UnseenWarning
from manyfit._typing import Array, RandomState, Splitter, UserTable
from manyfit.model_selection._split import ForwardSplit, TaskKFold
from manyfit.sharing._choice import listed_kinds

SEPARATE, POOLED, DEFAULT = "Independent", "Pooled", "manyfit"
_COUNT_LOSSES = ("poisson", "negative_binomial")


@dataclass(frozen=True)
class Validation:
    """Held-out losses: one for each row, or each measured cell of a wide y, that a fold tested."""

    layout: Layout
    metric: str
    task: Array
    losses: dict[str, Array]  # squared errors for "rmse"
    seconds: dict[str, float]  # the mean time of one fit

    def error(self, name: str) -> tuple[float, float]:
        """The metric, and its standard error over rows."""
        losses = self.losses[name]
        mean, error = losses.mean(), losses.std() / np.sqrt(max(len(losses) - 1, 1))
        if self.metric == "rmse":
            mean, error = np.sqrt(mean), error / (2 * np.sqrt(mean) or 1.0)
        return float(mean), float(error)

    def task_sizes(self) -> Array:
        return np.bincount(self.task, minlength=len(self.layout.index))

    def task_errors(self, name: str) -> Array:
        sizes = self.task_sizes()
        means = np.bincount(self.task, self.losses[name], len(sizes)) / np.where(
            sizes, sizes, np.nan
        )
        return np.sqrt(means) if self.metric == "rmse" else means

    def helped(self, name: str) -> float:
        """The share of tasks with a lower error than under separate models."""
        better = self.task_errors(name) < self.task_errors(SEPARATE)
        return float(better[self.task_sizes() > 0].mean())


def compare(
    X: UserTable,
    y: UserTable,
    *,
    task: Any = None,
    sharings: Any = None,
    estimator: Any = None,
    cv: Splitter = 5,
    metric: str | None = None,
    per_task: bool = False,
    random_state: RandomState = 0,
    verbose: bool = False,
) -> Any:
    """Cross-validate kinds of sharing beside separate and pooled models, all on the same folds.

    Each kind is tuned inside each fold's training rows, so the errors are not flattered.

    Parameters
    ----------
    X, y, task
        As for `manyfit.MultiTaskRegressor`.
    sharings : list or dict, optional
        What to compare: objects from `manyfit.sharing` or "auto", or a dict of them by name. The
        default is "auto", random effects, the trace norm, the mean and joint sparsity.
        ``Independent()`` and ``Pooled()`` are always included.
    estimator : estimator, optional
        A `MultiTaskRegressor` or `MultiTaskClassifier` supplies all other settings. The default is
        a classifier if y holds text, booleans or just two values, and a regressor otherwise.
        A `ManyfitRegressor` or `ManyfitClassifier` is itself measured, as "manyfit", and no kinds
        are added unless they are named. The linear models then take its factors as categories.
    cv : int, splitter or iterable of (train, test), default=5
        A number of folds is drawn inside each task, or forward if the estimator has a `time`.
    metric : {"rmse", "mae", "log_loss", "error_rate"}, optional
        The default is "rmse" for regression, "error_rate" for the hinge, and else "log_loss".
    per_task : bool, default=False
        Return a row a task instead: its labels, ``n_rows``, and each kind's error.
    random_state : int, RandomState or None, default=0
        Seeds the folds.
    verbose : bool, default=False
        Show a progress bar on standard error.

    Returns
    -------
    data frame
        pandas if X is, else polars. A row a kind, best first: ``sharing``, ``error``, its
        ``standard_error``, ``helped`` (the share of tasks with a lower error than under separate
        models) and ``seconds`` (for one fit).
    """
    if estimator is None:
        estimator = MultiTaskClassifier() if _looks_like_classes(X, y) else MultiTaskRegressor()
    estimator = clone(estimator).set_params(**({} if task is None else {"task": task}))
    linear, others = estimator, {}
    if isinstance(estimator, ManyfitEstimator):
        linear, others = _linear_twin(estimator), {DEFAULT: estimator}
        sharings = [] if sharings is None else sharings
        if estimator.time is not None and isinstance(cv, Integral):
            cv = ForwardSplit(estimator.time, int(cv))
    kinds = _named_kinds(sharings, linear.loss)
    models = {name: clone(linear).set_params(sharing=kind) for name, kind in kinds.items()} | others
    with progress(verbose) as report:
        result = validate(models, X, y, cv, metric, random_state, report)
    schema, library = result.layout.schema, as_table(X).library
    if per_task:
        names = [schema.name(j) for j in schema.task_columns] or ["task"]
        columns = [*result.layout.index.columns(), result.task_sizes()]
        columns += [result.task_errors(name) for name in models]
        return make_frame([*names, "n_rows", *models], columns, library)
    rows = [
        (name, *result.error(name), result.helped(name), result.seconds[name]) for name in models
    ]
    table = [list(column) for column in zip(*sorted(rows, key=lambda row: row[1]), strict=True)]
    return make_frame(["sharing", "error", "standard_error", "helped", "seconds"], table, library)


def _linear_twin(model: ManyfitEstimator) -> MultiTaskRegressor | MultiTaskClassifier:
    twin = MultiTaskClassifier() if is_classifier(model) else MultiTaskRegressor()
    if not is_classifier(model) and (model.exposure is not None or model.loss in _COUNT_LOSSES):
        twin.set_params(loss="poisson", exposure=model.exposure)
    names = ("task", "weights", "n_jobs", "random_state")
    return twin.set_params(missing="impute", **{name: getattr(model, name) for name in names})


def _with_categories(X: UserTable, model: ManyfitEstimator) -> UserTable:
    """For a linear model, to which only text is a category: the factors' ids as text."""
    table = as_table(X)
    roles = Assignment.of(table, model.get_params(deep=False))
    ids = {*roles.categorical, *chain(*roles.factors)}
    ids = {j for j in range(table.n_columns) if j in ids or table.is_declared(j)} - {*roles.task}
    if not ids:
        return X
    columns = [table.column(j) for j in range(table.n_columns)]
    for j in ids:
        columns[j] = blank(np.char.add("=", columns[j].astype(str)), is_empty(columns[j]))
    return dict(zip(table.names or range(table.n_columns), columns, strict=True))


def validate(
    models: Mapping[str, Any],
    X: UserTable,
    y: UserTable,
    cv: Splitter = 5,
    metric: str | None = None,
    random_state: RandomState = 0,
    report: Report = silent,
) -> Validation:
    """Fit unfitted estimators of one `task`, a linear one first, and score the held-out rows."""
    first = next(iter(models.values()))
    metric = _metric(first, metric)
    check_cv(cv)
    default, own_y = models.get(DEFAULT), y
    linear_X = _with_categories(X, default) if isinstance(default, ManyfitEstimator) else X
    layout, observed = Layout.learn(
        linear_X, y, None, task=first.task, impute=getattr(first, "missing", None) == "impute",
        classify=is_classifier(first),
    )  # fmt: skip
    rows, table = observed.rows, as_table(X)
    y = read_target(y, table.n_rows, layout.wide)[0]
    if isinstance(cv, Integral):
        cv = TaskKFold(first.task, int(cv), random_state=random_state)
    splits = split_rows(cv, X, y, None if layout.wide or first.task is None else rows.task)
    origin = np.arange(table.n_rows) if rows.source is None else rows.source
    losses = {name: np.full(len(origin), np.nan) for name in models}
    seconds = dict.fromkeys(models, 0.0)
    for fold, (train, test) in enumerate(splits):
        place = np.full(table.n_rows, -1)
        place[test] = np.arange(len(place[test]))
        cells = np.flatnonzero(place[origin] >= 0)
        where = (place[origin[cells]], rows.task[cells]) if layout.wide else place[origin[cells]]
        for number, (name, model) in enumerate(models.items()):
            report(f"{name}, fold {fold + 1}", (fold + number / len(models)) / len(splits))
            start = time.perf_counter()
            has_roles = isinstance(model, ManyfitEstimator)
            data, target = (X, own_y) if has_roles else (linear_X, y)  # y may order its classes
            fitted = clone(model).set_params(unseen="ignore")
            fitted.fit(take_rows(data, train), take_rows(target, train))
            seconds[name] += (time.perf_counter() - start) / len(splits)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UnseenWarning)  # a rare category, held out whole
                guesses = _guesses(fitted, take_rows(data, test))[where]
            losses[name][cells] = _losses(metric, guesses, rows.y[cells], fitted, layout)
    tested = ~np.isnan(next(iter(losses.values())))
    losses = {name: values[tested] for name, values in losses.items()}
    return Validation(layout, metric, rows.task[tested], losses, seconds)


def _guesses(fitted: Any, X: UserTable) -> Array:
    """Predictions, or with a last axis of classes their probabilities."""
    if not is_classifier(fitted):
        return fitted.predict(X)
    if isinstance(fitted, ManyfitEstimator):
        return fitted.predict_proba(X)
    scores = fitted.__manyfit_predictor__().scores(X)
    scores = np.concatenate([-scores, scores], axis=-1) if scores.shape[-1] == 1 else scores
    return softmax(log_expit(scores), axis=-1)


def _losses(metric: str, guesses: Array, truth: Array, fitted: Any, layout: Layout) -> Array:
    if layout.classes is None:
        return np.abs(guesses - truth) ** (2 if metric == "rmse" else 1)
    known = class_positions(layout.classes, fitted.classes_)  # a fold may lack a rare class
    if metric == "error_rate":
        return (known[guesses.argmax(axis=1)] != truth).astype(float)
    shares = np.zeros((len(truth), len(layout.classes)))
    shares[:, known] = guesses
    return -np.log(np.maximum(shares[np.arange(len(truth)), truth], 1e-15))


def _metric(model: Any, metric: str | None) -> str:
    choices = ["rmse", "mae"]
    if is_classifier(model):
        choices = ["log_loss", "error_rate"] if hasattr(model, "predict_proba") else ["error_rate"]
    check_choice("metric", metric or choices[0], choices)
    return metric or choices[0]


def _looks_like_classes(X: UserTable, y: UserTable) -> bool:
    values = read_target(y, as_table(X).n_rows, wide=True)[0].ravel()
    distinct = set(values[~is_empty(values)].tolist())
    return len(distinct) == 2 or any(isinstance(value, str | bool) for value in distinct)


def _named_kinds(sharings: Any, loss: str) -> dict[str, Any]:
    if sharings is None:
        usual = [
            sharing.RandomEffects(),
            sharing.TraceNorm(),
            sharing.Mean(),
            sharing.JointSparse(),
        ]
        sharings = [
            "auto",
            *(kind for kind in usual if kind.losses is None or loss in kind.losses),
        ]
    elif isinstance(sharings, str) or not isinstance(sharings, Mapping | Sequence):
        sharings = [sharings]
    for kind in sharings.values() if isinstance(sharings, Mapping) else sharings:
        listed_kinds(kind, loss)
    if not isinstance(sharings, Mapping):
        labels = [kind.label() if hasattr(kind, "label") else str(kind) for kind in sharings]
        sharings = {
            label if labels.count(label) == 1 else repr(kind): kind
            for label, kind in zip(labels, sharings, strict=True)
        }
    return {SEPARATE: sharing.Independent(), POOLED: sharing.Pooled(), **sharings}
