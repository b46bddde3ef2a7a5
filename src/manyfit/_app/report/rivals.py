"""The unfitted models that a report compares: the user's, separate ones and a pooled one."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier

from manyfit import sharing
from manyfit._estimators.base import TaskEstimator
from manyfit._estimators.linear import LinearEstimator
from manyfit._estimators.multitask import MultiTaskClassifier, MultiTaskRegressor
from manyfit._inputs.table import as_table
from manyfit._inputs.task_index import TaskIndex, read_ids
from manyfit._typing import Array
from manyfit.model_selection._compare import POOLED, SEPARATE

MODEL = "model"


def rivals(model: Any, n_columns: int) -> dict[str, Any]:
    """The baselines tune their own strengths, even if the model's were given."""
    own = clone(model)
    if "verbose" in own.get_params(deep=False):
        own.set_params(verbose=False)
    if not isinstance(getattr(own, "cv", 5), Integral) and not hasattr(own.cv, "split"):
        own.set_params(cv=5)  # listed folds number the whole table's rows
    if not isinstance(model, TaskEstimator):
        others = list(range(1, n_columns))
        return {MODEL: _Completion(own), SEPARATE: _Means([0]), POOLED: _Means(others)}
    if isinstance(model, LinearEstimator):
        base = clone(own).set_params(shared_alpha=None)
    else:
        linear = MultiTaskClassifier if is_classifier(model) else MultiTaskRegressor
        base = linear(own.task, missing=getattr(own, "missing", "error"))
    return {
        MODEL: own,
        SEPARATE: clone(base).set_params(sharing=sharing.Independent()),
        POOLED: clone(base).set_params(sharing=sharing.Pooled()),
    }


def baseline_meanings(model: Any) -> tuple[str, str]:
    """What the separate and the pooled models are, in a few words."""
    if not isinstance(model, TaskEstimator):
        return "each task's own mean", "the mean over tasks of each cell"
    kind = "model" if isinstance(model, LinearEstimator) else "linear model"
    return f"a {kind} for each task", f"one {kind} for all tasks"


class _Completion(RegressorMixin, BaseEstimator):
    """A completer as a multitask regressor, with a task for each id in the first column."""

    task = 0

    def __init__(self, completer: Any, unseen: str = "ignore") -> None:
        self.completer = completer
        self.unseen = unseen

    def fit(self, X: Any, y: Any) -> Self:
        self.fitted_ = clone(self.completer).set_params(unseen=self.unseen).fit(X, y)
        return self

    def _scores(self, X: Any) -> Array:
        return self.fitted_.predict(X)[:, None]


class _Means(RegressorMixin, BaseEstimator):
    """The mean of the rows with the same ids in `columns`, shrunk as by one row of the average."""

    def __init__(self, columns: list[int], unseen: str = "ignore") -> None:
        self.columns = columns
        self.unseen = unseen

    def fit(self, X: Any, y: Array) -> Self:
        self.index_, group = TaskIndex.find(read_ids(as_table(X), self.columns))
        means = (np.bincount(group, y) + y.mean()) / (np.bincount(group) + 1)
        self.means_ = np.append(means, y.mean())  # the last is for unseen ids, numbered -1
        return self

    def _scores(self, X: Any) -> Array:
        return self.means_[self.index_.lookup(read_ids(as_table(X), self.columns)), None]
