"""What a model of several targets answers. Each target has a model of its own, on one reading of X.

Arrays have an axis of targets after that of the rows, and frames have a column ``target``.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from manyfit._checks import check_share, preview
from manyfit._model.model import Model
from manyfit._model.predictive import Predictive
from manyfit._model.records import HAS_COMMON_PARTS, storable
from manyfit._model.related import Conditional, Readings, moved_chance, score_ranges
from manyfit._model.terms.base import Inputs
from manyfit._predictors.base import Column, Predictor
from manyfit._predictors.roles import RolePredictor
from manyfit._predictors.wide_summary import WideSummary
from manyfit._table.roles import Roles
from manyfit._table.table import as_table
from manyfit._table.targets import class_positions, numeric_target
from manyfit._table.task_index import TaskIndex
from manyfit._table.wide import Name, WideCells
from manyfit._typing import Array, Floats, Ints, UserTable

ONE_TARGET_ONLY = frozenset({"sample", "test", "contrast", "residuals"})


@storable("wide_predictor")
@dataclass(frozen=True)
class WidePredictor(Predictor):
    names: list[Name]
    parts: list[RolePredictor] = field(metadata=HAS_COMMON_PARTS)
    roles: Roles  # with every level that any target has seen
    correlation: Floats  # of a row's normal scores, across its targets

    @property
    def columns(self) -> list[Column]:
        return replace(self.parts[0], roles=self.roles).columns

    @property
    def has_names(self) -> bool:
        return self.parts[0].has_names

    @property
    def tasks(self) -> TaskIndex:
        return replace(self.parts[0], roles=self.roles).tasks

    @property
    def targets(self) -> list[Name]:
        return self.names

    @property
    def classes(self) -> Array | None:
        return self.parts[0].classes

    @property
    def is_wide(self) -> bool:
        return True

    @property
    def methods(self) -> frozenset[str]:
        return self.parts[0].methods - ONE_TARGET_ONLY | {"known", "for_target"}

    @property
    def summary(self) -> WideSummary:
        summaries = [part.summary for part in self.parts]
        return WideSummary.of(dict(zip(self.names, summaries, strict=True)), self.correlation)

    def for_target(self, target: Name) -> RolePredictor:
        if target not in self.names:
            raise ValueError(
                f"{target!r} is not a target of this model; give one of {preview(self.names, 10)}."
            )
        part = self.parts[self.names.index(target)]
        settings = {"unseen": self.unseen, "typos": self.typos, "_origin": self.origin}
        return part.serving(self.estimator, settings)

    def predict(self, X: UserTable, known: UserTable = None) -> Array:
        if self.classes is not None:
            return self.classes[(self.predict_proba(X, known) > 0.5).astype(int)]
        if known is None:
            return np.hstack([model.mean(inputs) for model, inputs in self._read(X)])
        return self._given(X, known, Conditional.means)[..., 0]

    def predict_interval(
        self, X: UserTable, coverage: float = 0.9, known: UserTable = None
    ) -> Floats:
        if self.classes is not None:
            raise self._lacks("intervals")
        check_share("coverage", coverage)
        return self._numbers(X, known, lambda predictive: predictive.interval(coverage))

    def predict_quantiles(
        self, X: UserTable, quantiles: Sequence[float], known: UserTable = None
    ) -> Floats:
        if self.classes is not None:
            raise self._lacks("quantiles")
        levels = np.ravel(quantiles)
        for level in levels.tolist() or [[]]:
            check_share("quantiles", level)
        return self._numbers(X, known, lambda predictive: predictive.quantiles(levels))

    def predict_proba(self, X: UserTable, known: UserTable = None) -> Floats:
        """That of ``classes[1]``."""
        if self.classes is None:
            raise self._lacks("probabilities")
        each = list(self._read(X))
        chance = np.column_stack([model.mean(inputs)[:, 1] for model, inputs in each])
        if known is None:
            return chance
        readings, cells = self._readings(each, known)
        chance = moved_chance(chance, *readings.given_others(self.correlation))
        for j, rows, is_yes in cells:
            chance[rows, j] = is_yes
        return chance

    def decision_function(self, X: UserTable) -> Floats:
        chance = self.predict_proba(X).clip(1e-15, 1 - 1e-15)
        return np.log(chance / (1 - chance))

    def explain(self, X: UserTable, label: object = None, words: bool = False) -> UserTable:
        return self.stacked("explain", X, label, words)

    def effects(self, *arguments: Any) -> UserTable:
        return self.stacked("effects", *arguments)

    def shared_effects(self, *arguments: Any) -> UserTable:
        return self.stacked("shared_effects", *arguments)

    def predict_total(self, *arguments: Any) -> UserTable:
        return self.stacked("predict_total", *arguments)

    def forecast(self, *arguments: Any) -> UserTable:
        return self.stacked("forecast", *arguments)

    def future_rows(self, *arguments: Any) -> UserTable:
        """Those of the target that has seen the latest time."""
        latest = max(self.parts, key=lambda part: part.outlook.last if part.outlook else 0.0)
        return latest.future_rows(*arguments)

    def stacked(self, method: str, *arguments: Any) -> UserTable:
        """Each target's frame from this method, one below the other."""
        from manyfit._table.stacking import stack_frames

        frames = [getattr(self.for_target(name), method)(*arguments) for name in self.names]
        return stack_frames(frames, "target", self.names)

    def _read(self, X: UserTable) -> Iterator[tuple[Model, Inputs]]:
        """For each target. After an update their lists of levels may differ."""
        table = as_table(X)
        places = self.roles.schema.align(table, self.estimator)
        inputs = self.roles.read(table, places, self.unseen)
        for part in self.parts:
            codes = [
                own if len(ids.index) == len(every.index) else ids.codes(table, places)
                for ids, every, own in zip(
                    part.roles.groupings, self.roles.groupings, inputs.levels.T, strict=True
                )
            ]
            yield part.model, replace(inputs, levels=np.column_stack(codes)) if codes else inputs

    def _readings(
        self, each: list[tuple[Model, Inputs]], known: UserTable
    ) -> tuple[Readings, list[tuple[int, Ints, Floats]]]:
        """Also, for each column: its target, its rows that are not empty, and their numbers."""
        cells = WideCells.read(known, len(each[0][1]), "known")
        readings, found = Readings.empty(len(each[0][1]), len(each)), []
        places = cells.places(self.names, "known")
        for j, rows, values in zip(places, cells.rows, cells.values, strict=True):
            if len(rows):
                found.append((j, rows, self._numbers_of(j, values)))
                readings.add(
                    rows, j, *score_ranges(each[j][0], each[j][1].take(rows), found[-1][2])
                )
        return readings, found

    def add_readings(
        self, readings: Readings, target: int, X: UserTable, rows: Ints, values: Array
    ) -> None:
        """Of a target's `values` in these rows of X."""
        part, y = replace(self.parts[target], unseen="ignore"), self._numbers_of(target, values)
        readings.add(rows, target, *score_ranges(part.model, part.read(as_table(X)).take(rows), y))

    def _numbers_of(self, target: int, values: Array) -> Floats:
        if self.classes is None:
            return numeric_target(values, f"the column {self.names[target]!r}")
        return class_positions(self.classes, values).astype(float)

    def _numbers(
        self, X: UserTable, known: UserTable, answer: Callable[[Predictive], Floats]
    ) -> Floats:
        """(n_rows, n_targets, k)"""
        if known is not None:
            return self._given(X, known, answer)
        return np.stack([answer(Predictive(*own)) for own in self._read(X)], axis=1)

    def _given(
        self, X: UserTable, known: UserTable, answer: Callable[[Conditional], Floats]
    ) -> Floats:
        """A cell that is known has its own value."""
        each = list(self._read(X))
        readings, cells = self._readings(each, known)
        mean, variance = readings.given_others(self.correlation)
        moved = (Conditional(*own, mean[:, [j]], variance[:, [j]]) for j, own in enumerate(each))
        out = np.stack([answer(own) for own in moved], axis=1)
        for j, rows, y in cells:
            out[rows, j] = y[:, None]
        return out
