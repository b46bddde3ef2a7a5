"""Scores for each task, and scorers that weigh all tasks alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import metrics as _metrics

from manyfit._checks import check_choice
from manyfit._table.cells import Coded
from manyfit._table.frames import make_frame
from manyfit._table.table import as_table
from manyfit._table.targets import numeric_target, read_target
from manyfit._table.task_index import TaskIndex, read_ids
from manyfit._typing import Array, UserTable

__all__ = ["make_task_scorer", "mean_task_score", "task_scores"]

_ERRORS = ("mse", "rmse", "mae")
_METRICS = (*_ERRORS, "r2", "accuracy", "roc_auc")

Metric = str | Callable[[Array, Array], float]


def task_scores(
    y_true: UserTable, y_pred: UserTable, tasks: UserTable, metric: Metric = "rmse"
) -> Any:
    """Score each task by itself.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        For "roc_auc", `y_pred` holds scores for the greater of two labels.
    tasks : array-like of shape (n_rows,) or (n_rows, n_task_columns)
        Each row's task.
    metric : {"rmse", "mse", "mae", "r2", "accuracy", "roc_auc"} or callable
        A callable gets one task's `y_true` and `y_pred`.

    Returns
    -------
    data frame
        The columns ``task``, ``n_rows`` and ``score``; pandas if `tasks` is, else polars. The score
        is NaN where it is undefined: "r2" or "roc_auc" on a task whose `y_true` is constant.
    """
    library = "pandas" if type(tasks).__module__.startswith("pandas") else "polars"
    index, task = TaskIndex.find(_id_columns(tasks))
    columns = index.columns()
    names = ["task"] if len(columns) == 1 else [f"task_{j}" for j in range(len(columns))]
    columns += [np.bincount(task), _scores(y_true, y_pred, task, metric)]
    return make_frame([*names, "n_rows", "score"], columns, library)


def mean_task_score(
    y_true: UserTable, y_pred: UserTable, tasks: UserTable, metric: Metric = "rmse"
) -> float:
    """The mean of `task_scores` over the tasks on which it is defined."""
    return _mean(_scores(y_true, y_pred, TaskIndex.find(_id_columns(tasks))[1], metric))


def make_task_scorer(
    task: Any, metric: Metric = "rmse", *, greater_is_better: bool | None = None
) -> Callable[[Any, Any, Any], float]:
    """A ``scoring`` argument for scikit-learn that is the mean of a metric over tasks.

    Parameters
    ----------
    task : str, int or list of them
        The task column of X.
    metric : str or callable
        As in `task_scores`.
    greater_is_better : bool, optional
        If false the score is negated, as scikit-learn expects. By default that is done for "rmse",
        "mse" and "mae".
    """
    if not callable(metric):
        check_choice("metric", metric, _METRICS)
    higher = metric not in _ERRORS if greater_is_better is None else greater_is_better
    return _Scorer(task, metric, 1 if higher else -1)


@dataclass(frozen=True)
class _Scorer:
    task: Any
    metric: Metric
    sign: int

    def __call__(self, estimator: Any, X: UserTable, y: UserTable) -> float:
        table = as_table(X)
        ids = read_ids(table, table.locate_all(self.task)) or [np.zeros(table.n_rows, int)]
        if self.metric != "roc_auc":
            predicted = estimator.predict(X)
        elif hasattr(estimator, "decision_function"):
            predicted = estimator.decision_function(X)
        else:
            predicted = estimator.predict_proba(X)[:, 1]
        return self.sign * _mean(_scores(y, predicted, TaskIndex.find(ids)[1], self.metric))


def _id_columns(tasks: UserTable) -> list[Array | Coded]:
    if np.ndim(tasks) == 1:
        values = tasks.to_numpy() if hasattr(tasks, "to_numpy") else np.asarray(tasks)
        tasks = values.reshape(-1, 1)
    table = as_table(tasks)
    return read_ids(table, range(table.n_columns))


def _mean(scores: Array) -> float:
    return float(np.nanmean(scores)) if not np.isnan(scores).all() else np.nan


def _scores(y_true: UserTable, y_pred: UserTable, task: Array, metric: Metric) -> Array:
    truth, predicted = (read_target(y, len(task), wide=False)[0] for y in (y_true, y_pred))
    sizes = np.bincount(task)

    def means(values: Array) -> Array:
        return np.bincount(task, values) / sizes

    if callable(metric) or metric == "roc_auc":
        function = metric if callable(metric) else _auc
        groups = np.split(np.argsort(task, kind="stable"), np.cumsum(sizes)[:-1])
        return np.array([function(truth[rows], predicted[rows]) for rows in groups], float)
    check_choice("metric", metric, _METRICS)
    if metric == "accuracy":
        return means((truth == predicted).astype(float))
    truth = numeric_target(truth)
    errors = np.abs(truth - numeric_target(predicted))
    if metric == "r2":
        shifted = truth - truth[np.unique(task, return_index=True)[1]][task]
        variance = means((shifted - means(shifted)[task]) ** 2)
        return 1 - means(errors**2) / np.where(variance > 0, variance, np.nan)
    return (
        means(errors) if metric == "mae" else means(errors**2) ** (0.5 if metric == "rmse" else 1)
    )


def _auc(truth: Array, scores: Array) -> float:
    return _metrics.roc_auc_score(truth, scores) if len(np.unique(truth)) > 1 else np.nan
