"""A model that scores each row by its task, and past two classes each class against the rest."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from manyfit._model.likelihoods.logistic import sigmoid, softplus
from manyfit._predictors.base import Column, Predictor, schema_columns
from manyfit._table.layout import Layout
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Array, Floats, UserTable


@dataclass(frozen=True)
class TaskPredictor(Predictor):
    layout: Layout

    @abstractmethod
    def scores(self, X: UserTable) -> Floats:
        """Raw predictions: (n_rows, n_groups), or (n_rows, n_tasks, n_groups) after a wide y."""

    def log_odds(self, X: UserTable) -> Floats:
        """Of each class against the rest; shaped as `scores`."""
        return self.scores(X)

    @property
    def columns(self) -> list[Column]:
        return schema_columns(self.layout.schema, self.layout.index.levels)

    @property
    def has_names(self) -> bool:
        return self.layout.schema.names is not None

    @property
    def tasks(self) -> TaskIndex:
        return self.layout.index

    @property
    def classes(self) -> Array | None:
        return self.layout.classes

    @property
    def methods(self) -> frozenset[str]:
        return frozenset(() if self.classes is None else {"decision_function", "predict_proba"})

    @property
    def is_wide(self) -> bool:
        return self.layout.wide

    def predict(self, X: UserTable) -> Array:
        scores = self.scores(X)
        if self.classes is None:
            return scores[..., 0]
        chosen = (scores[..., 0] > 0).astype(int) if scores.shape[-1] == 1 else scores.argmax(-1)
        return self.classes[chosen]

    def decision_function(self, X: UserTable) -> Floats:
        scores = self.scores(X)
        return scores[..., 0] if scores.shape[-1] == 1 else scores

    def predict_proba(self, X: UserTable) -> Floats | list[Floats]:
        if "predict_proba" not in self.methods:
            raise self._lacks("probabilities")
        scores = self.log_odds(X)
        if scores.shape[-1] == 1:
            return sigmoid(scores[..., 0] if self.is_wide else scores * [-1, 1])
        logs = -softplus(-scores)
        shares = np.exp(logs - logs.max(axis=-1, keepdims=True))
        shares /= shares.sum(axis=-1, keepdims=True)
        return list(shares.transpose(1, 0, 2)) if self.is_wide else shares
