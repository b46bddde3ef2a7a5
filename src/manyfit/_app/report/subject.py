"""A fitted model together with the rows that it was fitted on."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from manyfit._predictors import Predictor, predictor_of
from manyfit._predictors.summary import Summary
from manyfit._table.cells import is_empty
from manyfit._table.table import as_table
from manyfit._typing import Array, Floats, Ints
from manyfit.model_selection._cells import Cells
from manyfit.plot._canvas import name_of

_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Subject:
    estimator: Any
    X: pl.DataFrame
    y: Array  # with a column a target if it is wide
    weights: Floats | None
    target: str

    @cached_property
    def quiet(self) -> Any:
        """The estimator, set to say nothing of tasks that it has not seen."""
        return copy(self.estimator).set_params(unseen="ignore")

    @cached_property
    def model(self) -> Predictor:
        return predictor_of(self.quiet)

    @cached_property
    def summary(self) -> Summary | None:
        return self.estimator.summary() if hasattr(self.estimator, "summary") else None

    @cached_property
    def parts(self) -> list["Subject"]:
        """One for each target, if they have models of their own."""
        parts = []
        for name, y in zip(self.model.targets, self.y.T, strict=False):
            if "for_target" in self.model.methods:
                is_filled = ~is_empty(y)
                weights = np.where(is_filled, 1.0 if self.weights is None else self.weights, 0.0)
                y = np.where(is_filled, y, y[is_filled][0])
                parts.append(
                    Subject(self.estimator.for_target(name), self.X, y, weights, str(name))
                )
        return parts

    def columns(self, *roles: str) -> list[str]:
        return [column.name for column in self.model.columns if column.role in roles]

    @cached_property
    def task_columns(self) -> list[str]:
        """Of a matrix or a tensor, the first column of ids. A wide y's tasks are its targets."""
        return [] if self.model.is_wide else self.columns("task")[: len(self.model.tasks.levels)]

    @property
    def has_only_ids(self) -> bool:
        """As a matrix or a tensor does."""
        return len(self.columns("task")) > len(self.model.tasks.levels)

    @property
    def noun(self) -> str:
        return "target" if self.model.is_wide else "task"

    @cached_property
    def labelled_y(self) -> Array | pl.DataFrame:
        if not self.model.is_wide or not isinstance(self.model.targets[0], str):
            return self.y
        return pl.DataFrame(dict(zip(self.model.targets, self.y.T.tolist(), strict=True)))

    @cached_property
    def cells(self) -> Cells:
        table, classes = as_table(self.X), self.model.classes
        weight = np.ones(self.X.height) if self.weights is None else self.weights
        ids = [self.X.columns.index(name) for name in self.task_columns]
        return Cells.read(table, self.labelled_y, weight, ids, classes is not None, classes)

    @cached_property
    def sample(self) -> Cells:
        order = np.random.default_rng(0).permutation(len(self.cells.row))
        return self.cells.take(order[:_SAMPLE_ROWS])

    @cached_property
    def sizes(self) -> Ints:
        """Each task's number of rows."""
        return np.bincount(self.cells.task, minlength=len(self.cells.tasks))

    @cached_property
    def task_names(self) -> list[str]:
        return [name_of(label) for label in self.cells.tasks.labels]

    def mention(self, task: int) -> str:
        """A bare number in a sentence would read as a count, so it gets its column's name."""
        name = self.task_names[task]
        if name.isdigit():
            name = f"{name_of(self.task_columns[0]) if self.task_columns else self.noun} {name}"
        return name if len(name) <= 60 else f"{name[:59]}…"

    def expected(self, cells: Cells, *changed: pl.Series | pl.Expr) -> Floats:
        """What the model expects of these cells, with some columns of their rows replaced."""
        return cells.expected(self.quiet, self.X[cells.row].with_columns(*changed))
