"""Estimators and kinds of sharing against separate and pooled models, on the same folds."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from manyfit import sharing
from manyfit._checks import check_choice, invalid, preview
from manyfit._estimators.linear.estimators import MultiTaskClassifier, MultiTaskRegressor
from manyfit._estimators.splitters import check_cv, split_rows
from manyfit._progress import progress
from manyfit._table.frames import make_frame
from manyfit._table.table import as_table
from manyfit._table.wide import is_wide
from manyfit._typing import RandomState, Splitter, UserTable
from manyfit.model_selection._baselines import linear_twin
from manyfit.model_selection._cells import Cells, looks_like_classes
from manyfit.model_selection._held_out import HeldOut, cross_validate
from manyfit.model_selection._split import ForwardSplit, TaskKFold
from manyfit.sharing._choice import listed_kinds

SEPARATE, POOLED, DEFAULT = "Independent", "Pooled", "manyfit"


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
    """Cross-validate estimators or kinds of sharing beside two baselines, all on the same folds.

    Each is tuned inside each fold's training rows, so the errors are not flattered.

    Parameters
    ----------
    X, y, task
        As for `manyfit.MultiTaskRegressor`.
    sharings : list or dict, optional
        What to compare: objects from `manyfit.sharing` or "auto", or a dict of them by name. The
        default is "auto", random effects, the trace norm, the mean and joint sparsity.
        ``Independent()`` and ``Pooled()`` are always included.
    estimator : estimator, or a dict or list of them, optional
        A `MultiTaskRegressor` or `MultiTaskClassifier` supplies all other settings. The default is
        a classifier if y holds text, booleans or just two values, and a regressor otherwise.
        A `ManyfitRegressor` or `ManyfitClassifier` is itself measured, as "manyfit", and no kinds
        are added unless they are named. The linear models then take its factors as categories.
        Several estimators, which may be any of scikit-learn's kind, are each measured under their
        key or their class's name. The first that has a `task` settles the folds and the baselines.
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
        pandas if X is, else polars. A row a model, best first: its name in ``sharing``, ``error``,
        its ``standard_error``, ``helped`` (the share of tasks with a lower error than under
        separate models) and ``seconds`` (for one fit). ``difference`` is the error less the best
        one, from ``lower`` to ``upper`` with 95% confidence. That interval pairs the two models'
        errors row by row, so it is far narrower than their standard errors suggest.
    """
    table = as_table(X)
    if estimator is None:
        is_class = looks_like_classes(y, table.n_rows)
        estimator = MultiTaskClassifier() if is_class else MultiTaskRegressor()
    named = _named_estimators(estimator, task)
    first = next((own for own in named.values() if hasattr(own, "task")), named[next(iter(named))])
    linear, linear_X = linear_twin(first, X, is_wide(y), task)
    if hasattr(estimator, "sharing"):
        named = {}
    kinds = _named_kinds([] if named and sharings is None else sharings, linear.loss)
    if taken := kinds.keys() & named.keys():
        raise ValueError(f"Two models are named {preview(sorted(taken))}; rename the estimator.")
    models = {
        name: (clone(linear).set_params(sharing=own), linear_X) for name, own in kinds.items()
    }
    models |= {name: (own, X) for name, own in named.items()}

    metric, ids = (
        _metric([own for own, _ in models.values()], metric),
        table.locate_all(linear.task),
    )
    cells = Cells.read(table, y, np.ones(table.n_rows), ids, is_classifier(first))
    check_cv(cv)
    if isinstance(cv, Integral) and getattr(first, "time", None) is not None:
        cv = ForwardSplit(first.time, int(cv))
    elif isinstance(cv, Integral):
        cv = TaskKFold(getattr(first, "task", task), int(cv), random_state=random_state)
    row_tasks = np.zeros(table.n_rows, int)
    row_tasks[cells.row] = cells.task
    splits = split_rows(cv, X, y, row_tasks if ids else None)
    with progress(verbose) as report:
        held = cross_validate(models, y, None, cells, splits, metric, report=report)
    if not per_task:
        return _ranking(held, table.library)
    names = [table.names[j] if table.names else f"x{j}" for j in ids]
    columns = [*cells.tasks.columns(), held.task_sizes(), *map(held.task_errors, models)]
    return make_frame([*(names or ["task"]), "n_rows", *models], columns, table.library)


def _ranking(held: HeldOut, library: str) -> UserTable:
    names, is_tested = sorted(held.predictions, key=held.error), held.task_sizes() > 0
    best, separate = held.error(names[0]), held.task_errors(SEPARATE)
    changes = [held.change(name, names[0]) for name in names[1:]]
    columns = {
        "sharing": names,
        "error": [held.error(name) for name in names],
        "standard_error": [held.standard_error(name) for name in names],
        "helped": [(held.task_errors(name) < separate)[is_tested].mean() for name in names],
        "seconds": [held.seconds[name] for name in names],
        "difference": [held.error(name) - best for name in names],
        "lower": [0.0, *(best * change.low if best else np.nan for change in changes)],
        "upper": [0.0, *(best * change.high if best else np.nan for change in changes)],
    }
    return make_frame(list(columns), list(columns.values()), library)


def _named_estimators(estimator: Any, task: Any) -> dict[str, Any]:
    """Unfitted copies. Those that take a task get this one, if it is given."""
    if hasattr(estimator, "fit"):
        estimator = {DEFAULT if hasattr(estimator, "task") else type(estimator).__name__: estimator}
    elif isinstance(estimator, list | tuple):
        names = [type(own).__name__ for own in estimator]
        estimator = {
            f"{name} {names[: k + 1].count(name)}" if names.count(name) > 1 else name: own
            for k, (name, own) in enumerate(zip(names, estimator, strict=True))
        }
    found = list(estimator.values()) if isinstance(estimator, Mapping) else []
    if not found or not all(hasattr(own, "fit") for own in found):
        raise invalid("estimator", estimator, "give an estimator, or a dict or a list of them")
    if len(set(map(is_classifier, found))) > 1:
        raise ValueError("estimator holds both classifiers and regressors; compare one kind.")
    return {
        str(name): clone(own).set_params(task=task)
        if task is not None and hasattr(own, "task")
        else clone(own)
        for name, own in estimator.items()
    }


def _metric(models: list[Any], metric: str | None) -> str:
    choices = ["rmse", "mae"]
    if is_classifier(models[0]):
        has_odds = all(hasattr(model, "predict_proba") for model in models)
        choices = ["log_loss", "error_rate"] if has_odds else ["error_rate"]
    check_choice("metric", metric or choices[0], choices)
    return metric or choices[0]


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
