"""From the `cv` argument to folds."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from manyfit._checks import check_count
from manyfit._data.build import Rows
from manyfit._data.folds import Folds
from manyfit._data.tasks import TaskData
from manyfit._typing import Array


def check_cv(cv: Any) -> None:
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        check_count("cv", cv, least=2)


def make_folds(
    cv: Any, X: Any, y: Any, rows: Rows, data: TaskData, order: Array, seed: int
) -> Folds:
    """`order` and `data` are what `build` made of `rows`."""
    if isinstance(cv, Integral):
        return Folds.within_tasks(data, int(cv), seed, stratify=rows.n_classes == 2)
    origin = order if rows.source is None else rows.source[order]
    splits = []
    for pair in cv.split(X, y) if hasattr(cv, "split") else cv:
        train, test = np.zeros((2, rows.X.shape[0]), bool)
        train[pair[0]], test[pair[1]] = True, True
        splits.append((train[origin], test[origin]))
    if not any(test.any() for _, test in splits):
        raise ValueError(f"cv={cv!r} holds out no rows; give a number of folds, or a splitter.")
    return Folds.given(data, splits)
