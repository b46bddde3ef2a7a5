"""From the `cv` argument to folds."""

from collections.abc import Iterable
from functools import cache, partial
from numbers import Integral
from typing import Any

import numpy as np

from manyfit._checks import check_count
from manyfit._rows.build import Rows
from manyfit._rows.problem import Control
from manyfit._rows.tasks import TaskData
from manyfit._tuning.folds import Folds
from manyfit._tuning.search import Search
from manyfit._typing import Array


def check_cv(cv: Any) -> None:
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        check_count("cv", cv, least=2)


def make_search(
    cv: Any, X: Any, y: Any, rows: Rows, data: TaskData, order: Array, control: Control
) -> Search:
    """`order` and `data` are what `build` made of `rows`. No folds are made until some are used."""
    if not isinstance(cv, Integral):
        return Search(cache(partial(_given_folds, cv, X, y, rows, data, order)), control)
    return dealt_search(int(cv), data, rows.n_classes, control)


def dealt_search(n_folds: int, data: TaskData, n_classes: int, control: Control) -> Search:
    deal = partial(Folds.within_tasks, n_folds=n_folds, seed=control.seed, stratify=n_classes == 2)
    return Search(cache(partial(deal, data)), control, deal_folds=deal)


def _given_folds(cv: Any, X: Any, y: Any, rows: Rows, data: TaskData, order: Array) -> Folds:
    origin = order if rows.source is None else rows.source[order]
    splits = []
    for pair in cv.split(X, y) if hasattr(cv, "split") else cv:
        train, test = np.zeros((2, rows.X.shape[0]), bool)
        train[pair[0]], test[pair[1]] = True, True
        splits.append((train[origin], test[origin]))
    if not any(test.any() for _, test in splits):
        raise ValueError(f"cv={cv!r} holds out no rows; give a number of folds, or a splitter.")
    return Folds.given(data, splits)
