"""The two plain ways with many tasks: a linear model for each, and one for all."""

from itertools import chain
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from manyfit._estimators.linear.estimators import MultiTaskClassifier, MultiTaskRegressor
from manyfit._table.assignment import Assignment
from manyfit._table.cells import blank, is_empty
from manyfit._table.table import as_table
from manyfit._typing import UserTable

COUNT_LOSSES = ("poisson", "negative_binomial")


def linear_twin(
    estimator: Any, X: UserTable, is_wide: bool, task: Any = None
) -> tuple[Any, UserTable]:
    """An estimator like this one that takes any `sharing`, and X as it needs it.

    The tasks of a wide y are its columns, so a column of tasks is then one more category.
    """
    settings = estimator.get_params(deep=False)
    if "sharing" in settings:
        return clone(estimator), X
    twin = MultiTaskClassifier(task) if is_classifier(estimator) else MultiTaskRegressor(task)
    if settings.get("exposure") is not None or settings.get("loss") in COUNT_LOSSES:
        twin.set_params(loss="poisson", exposure=settings.get("exposure"))
    names = {"task", "weights", "n_jobs", "random_state"} if "task" in settings else set()
    twin.set_params(missing="impute", **{name: settings[name] for name in names & settings.keys()})
    if twin.weights == "precision":
        twin.set_params(weights="relative")
    twin.set_params(task=None if is_wide else twin.task)
    return twin, _with_categories(X, settings, is_wide) if "factors" in settings else X


def _with_categories(X: UserTable, settings: dict[str, Any], is_wide: bool) -> UserTable:
    """For a linear model, to which only text is a category: the factors' ids as text."""
    table = as_table(X)
    roles = Assignment.of(table, settings)
    ids = {*roles.categorical, *chain(*roles.factors)}
    ids = {j for j in range(table.n_columns) if j in ids or table.is_declared(j)} - {*roles.task}
    ids |= {*roles.task} if is_wide else set()
    if not ids:
        return X
    columns = [table.column(j) for j in range(table.n_columns)]
    for j in ids:
        columns[j] = blank(np.char.add("=", columns[j].astype(str)), is_empty(columns[j]))
    return dict(zip(table.names or range(table.n_columns), columns, strict=True))
