"""A model of a matrix or a tensor: every column of X holds ids."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from manyfit._predictors.base import Column, Predictor, schema_columns
from manyfit._table.levels import Levels
from manyfit._table.schema import Schema
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Array, UserTable


@dataclass(frozen=True)
class CellPredictor(Predictor):
    schema: Schema
    levels: list[Levels]
    values: Callable[[UserTable], Array]

    @property
    def columns(self) -> list[Column]:
        return schema_columns(self.schema, self.levels)

    @property
    def has_names(self) -> bool:
        return self.schema.names is not None

    @property
    def tasks(self) -> TaskIndex:
        """The ids of the first mode."""
        return TaskIndex(self.levels[:1], np.arange(len(self.levels[0]))[:, None])

    def predict(self, X: UserTable) -> Array:
        return self.values(X)
