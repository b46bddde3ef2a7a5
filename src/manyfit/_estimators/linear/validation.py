"""From the `cv` argument to folds."""

from functools import cache, partial
from numbers import Integral

import numpy as np

from manyfit._estimators.splitters import split_rows
from manyfit._methods.rows.build import Rows
from manyfit._methods.rows.problem import Control
from manyfit._methods.rows.tasks import TaskData
from manyfit._methods.tuning.folds import Folds
from manyfit._methods.tuning.search import Search
from manyfit._typing import Array, UserTable


def make_search(
    cv: object,
    X: UserTable,
    y: UserTable,
    rows: Rows,
    data: TaskData,
    order: Array,
    control: Control,
) -> Search:
    """`order` and `data` are what `build` made of `rows`. No folds are made until some are used."""
    if not isinstance(cv, Integral):
        return Search(cache(partial(_given_folds, cv, X, y, rows, data, order)), control)
    return dealt_search(int(cv), data, rows.n_classes, control)


def dealt_search(n_folds: int, data: TaskData, n_classes: int, control: Control) -> Search:
    deal = partial(Folds.within_tasks, n_folds=n_folds, seed=control.seed, stratify=n_classes == 2)
    return Search(cache(partial(deal, data)), control, deal_folds=deal)


def _given_folds(
    cv: object, X: UserTable, y: UserTable, rows: Rows, data: TaskData, order: Array
) -> Folds:
    n_rows = rows.X.shape[0]
    source = np.arange(n_rows) if rows.source is None else rows.source
    task = np.zeros(n_rows, int)  # a row of no weight is in no fold, whatever its group
    task[source] = rows.task
    has_tasks = rows.n_tasks > 1 and np.array_equal(task[source], rows.task)
    splits = []
    for pair in split_rows(cv, X, y, task if has_tasks else None):
        train, test = np.zeros((2, n_rows), bool)
        train[pair[0]], test[pair[1]] = True, True
        splits.append((train[source[order]], test[source[order]]))
    return Folds.given(data, splits)
