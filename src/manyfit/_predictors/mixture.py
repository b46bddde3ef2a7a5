"""The model that progressive validation covers: several fits, with shares for each task."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyfit._predictors.base import Column, Predictor
from manyfit._predictors.row_sample import column_places, input_hashes
from manyfit._table.table import Table, as_table
from manyfit._table.task_index import TaskIndex, UnseenWarning, read_ids
from manyfit._typing import Array, Floats, Ints, UserTable


@dataclass(frozen=True)
class MixturePredictor(Predictor):
    """Numbers are clipped and averaged. A class comes from one member, drawn for that row."""

    members: Sequence[Predictor]  # the last knows every task, level and class that any other does
    index: TaskIndex
    task_columns: Sequence[int]
    shares: Floats  # (n_tasks, n_members)
    y_range: tuple[float, float] | None
    seed: int

    @property
    def columns(self) -> list[Column]:
        return self.members[-1].columns

    @property
    def has_names(self) -> bool:
        return self.members[-1].has_names

    @property
    def tasks(self) -> TaskIndex:
        return self.members[-1].tasks

    @property
    def classes(self) -> Array | None:
        return self.members[-1].classes

    @property
    def is_wide(self) -> bool:
        return self.members[-1].is_wide

    @property
    def methods(self) -> frozenset[str]:
        return frozenset() if self.is_wide else self.members[-1].methods & {"predict_proba"}

    def predict(self, X: UserTable) -> Array:
        answers, table = np.stack(self._ask("predict", X), axis=-1), as_table(X)
        if self.y_range is not None:
            return (answers.clip(*self.y_range) * self._shares(table)).sum(axis=-1)
        return np.take_along_axis(answers, self._draw(table)[..., None], -1)[..., 0]

    def predict_proba(self, X: UserTable) -> Floats:
        if self.classes is None or "predict_proba" not in self.methods:
            raise self._lacks("probabilities")
        answers, drawn = self._ask("predict_proba", X), self._draw(as_table(X))
        out = np.zeros(answers[-1].shape)
        for number, (member, answer) in enumerate(zip(self.members, answers, strict=True)):
            assert member.classes is not None
            rows = drawn == number
            out[np.ix_(rows, np.isin(self.classes, member.classes))] = answer[rows]
        return out

    def _ask(self, method: str, X: UserTable) -> list[Array]:
        last = getattr(self.members[-1], method)(X)
        with warnings.catch_warnings(action="ignore", category=UnseenWarning):
            return [*(getattr(member, method)(X) for member in self.members[:-1]), last]

    def _shares(self, table: Table) -> Floats:
        """Of each prediction. An unseen task gets the last member alone."""
        if self.is_wide or not self.task_columns:
            return self.shares
        places = column_places(self, table)
        task = self.index.lookup(read_ids(table, [places[j] for j in self.task_columns]))
        return np.vstack([self.shares, np.eye(len(self.members))[-1]])[task]

    def _draw(self, table: Table) -> Ints:
        """A row's cells seed its draw, so predictions repeat. Its copies in a table draw anew."""
        hashes = input_hashes(table, column_places(self, table), self.seed)
        order = np.argsort(hashes, kind="stable")
        copy_number = np.empty(len(order))
        copy_number[order] = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
        # Steps of the golden ratio spread the copies evenly.
        uniform = (hashes / 2.0**64 + copy_number * (5**0.5 - 1) / 2 + self._offset) % 1
        below = np.cumsum(self._shares(table), axis=-1)[..., :-1]
        return (uniform.reshape(-1, *[1] * (1 + self.is_wide)) >= below).sum(axis=-1)

    @property
    def _offset(self) -> float:
        """It makes each draw uniform over the seeds, whatever the hash."""
        return np.random.RandomState(self.seed).random_sample()
