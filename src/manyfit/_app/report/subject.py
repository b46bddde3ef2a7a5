"""A fitted model together with the rows that it was fitted on."""

import warnings
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from manyfit._predictors import Predictor, predictor_of
from manyfit._table.levels import Levels
from manyfit._table.task_index import UnseenWarning
from manyfit._typing import Array, Floats, Ints
from manyfit.plot._canvas import name_of

_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Cells:
    """The measured targets: one for each row, or for each filled cell of a wide target."""

    row: Ints
    task: Ints
    truth: Floats  # (n, 1) for a regression; for classes, 1 in the column of the true one
    weight: Floats

    def take(self, places: Array) -> "Cells":
        return Cells(*(part[places] for part in vars(self).values()))


@dataclass(frozen=True)
class Subject:
    estimator: BaseEstimator
    X: pl.DataFrame
    y: Array  # with a column a task if it is wide
    weights: Floats | None
    target: str

    @cached_property
    def model(self) -> Predictor:
        return predictor_of(copy(self.estimator).set_params(unseen="ignore"))

    def columns(self, *roles: str) -> list[str]:
        return [column.name for column in self.model.columns if column.role in roles]

    @cached_property
    def task_columns(self) -> list[str]:
        """Of a matrix or a tensor, the first column of ids."""
        return self.columns("task")[: len(self.model.tasks.levels)]

    @cached_property
    def cells(self) -> Cells:
        if self.model.is_wide:
            row, task = np.nonzero(self.y.astype(object) != None)  # noqa: E711
            y = self.y[row, task]
            row, task, y = (part[y == y] for part in (row, task, y))
        else:
            ids = [self.X[name].to_numpy() for name in self.task_columns]
            row, y = np.arange(self.X.height), self.y
            task = self.model.tasks.lookup(ids) if ids else np.zeros(len(y), int)
        classes = self.model.classes
        truth = y[:, None] if classes is None else np.eye(len(classes))[Levels(classes).lookup(y)]
        weight = np.ones(len(row)) if self.weights is None else self.weights[row]
        return Cells(row, task, truth.astype(float), weight).take(weight > 0)

    @cached_property
    def sample(self) -> Cells:
        order = np.random.default_rng(0).permutation(len(self.cells.row))
        return self.cells.take(order[:_SAMPLE_ROWS])

    @cached_property
    def sizes(self) -> Ints:
        """Each task's number of rows."""
        return np.bincount(self.cells.task, minlength=len(self.model.tasks))

    @cached_property
    def task_names(self) -> list[str]:
        return [name_of(label) for label in self.model.tasks.labels]

    def mention(self, task: int) -> str:
        """A bare number in a sentence would read as a count, so it gets its column's name."""
        name = self.task_names[task]
        if name.isdigit():
            name = f"{name_of(self.task_columns[0]) if self.task_columns else 'task'} {name}"
        return name if len(name) <= 60 else f"{name[:59]}…"

    def expected(self, X: pl.DataFrame, task: Ints, model: Predictor | None = None) -> Floats:
        """What a model expects of `Cells.truth`. `task` picks the target, if they are several."""
        model = model or self.model
        classes, picked = self.model.classes, (np.arange(X.height), task) if model.is_wide else ...
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnseenWarning)  # a rare category, held out whole
            if classes is None or model.classes is None:
                return model.predict(X)[picked][:, None]
            if "predict_proba" not in model.methods:
                return np.eye(len(classes))[Levels(classes).lookup(model.predict(X)[picked])]
            shares = model.predict_proba(X)
        if isinstance(shares, list):
            shares = np.stack(shares, axis=1)
        elif model.is_wide:
            shares = np.stack([1 - shares, shares], axis=-1)
        every = np.zeros((X.height, len(classes)))  # a fold may lack a rare class
        every[:, Levels(classes).lookup(model.classes)] = shares[picked]
        return every
