"""A saved model, and a file's columns read the way that model needs them."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from manyfit._app.cli import tables
from manyfit._app.cli.options import Reading
from manyfit._app.cli.targets import for_estimator, read_known_targets, with_target
from manyfit._app.cli.training import note_empty_cells
from manyfit._app.files.columns import as_integers, read_column, read_ids
from manyfit._app.files.missing import read_categories
from manyfit._app.files.sheet import Sheet
from manyfit._checks import preview
from manyfit._inputs.levels import Levels, as_text
from manyfit._inputs.schema import Schema
from manyfit._loading import load


@dataclass(frozen=True)
class Saved:
    """A fitted estimator, whether the command or Python made it."""

    estimator: Any

    @classmethod
    def load(cls, path: str) -> "Saved":
        return cls(load(path))

    @property
    def origin(self) -> dict[str, Any]:
        return getattr(self.estimator, "_origin", {})

    @property
    def is_completion(self) -> bool:
        return hasattr(self.estimator, "ids_")

    @property
    def schema(self) -> Schema:
        return (self.estimator._grid if self.is_completion else self.estimator._layout).schema

    @property
    def id_levels(self) -> list[Levels]:
        return (self.estimator._grid if self.is_completion else self.estimator._layout.index).levels

    @property
    def id_names(self) -> list[str]:
        return [self.schema.name(position) for position in self.schema.task_columns]

    @property
    def classes(self) -> Any:
        return getattr(self.estimator, "classes_", None)

    @property
    def is_wide(self) -> bool:
        return not self.is_completion and self.estimator._layout.wide

    @property
    def n_tasks(self) -> int:
        return len(self.id_levels[0] if self.is_completion else self.estimator._layout.index)

    @property
    def targets(self) -> list[str]:
        """The names of the target's columns, if they are known."""
        if self.is_wide:
            return [as_text(label) for label in self.estimator.tasks_]
        return self.origin.get("targets", [])

    def read(self, path: str, reading: Reading) -> Sheet:
        """With the words for no value, and the century, that the model's own file had."""
        missing = (*self.origin.get("missing", ()), *reading.missing)
        last_year = reading.last_year or self.origin.get("last_year")
        reading = replace(reading, missing=missing, last_year=last_year)
        return tables.read(path, reading, (self.schema.names or [])[:100])

    def columns(self, sheet: Sheet, spare: list[str]) -> list[pl.Series]:
        """Each column of X, under its name in the file. `spare` ones are known to be none."""
        ids = dict(zip(self.schema.task_columns, self.id_levels, strict=False))
        columns = [
            self._ids(sheet, name, ids[place])
            if place in ids
            else self._feature(sheet, name, place)
            for place, name in enumerate(self._names(sheet, spare))
        ]
        note_empty_cells(columns)
        return columns

    def as_X(self, columns: list[pl.Series]) -> pl.DataFrame:
        return pl.DataFrame([c.alias(self.schema.name(j)) for j, c in enumerate(columns)])

    def labelled(self, sheet: Sheet, target: tuple[str, ...]) -> tuple[Sheet, pl.DataFrame, Any]:
        """The rows that have a target, and their X and y."""
        names = sheet.columns(target, "--target") or self._usual_targets(sheet)
        if len(names) > 1 and not self.is_wide:
            raise ValueError(f"This model has one target, but --target names {preview(names)}.")
        sheet, y = with_target(sheet, read_known_targets(sheet, names, self.classes))
        X = self.as_X(self.columns(sheet, names))
        if self.is_wide:
            return (
                sheet,
                X,
                y.rename({sheet.find(name) or "": name for name in self.targets}, strict=False),
            )
        return sheet, X, for_estimator(y)

    def _usual_targets(self, sheet: Sheet) -> list[str]:
        if found := [name for name in map(sheet.find, self.targets) if name]:
            return found
        if self.targets:
            raise ValueError(
                f"{sheet.source} lacks the model's target, {preview(self.targets)}; name its "
                f"column with --target: {sheet.suggest(self.targets[0])}"
            )
        raise ValueError("This model does not know its target's name; give it with --target.")

    def _names(self, sheet: Sheet, spare: list[str]) -> list[str]:
        wanted = self.schema.names
        if wanted is None:
            names = [name for name in sheet.names if name not in spare]
            if len(names) != self.schema.n_columns:
                raise ValueError(
                    f"The model was fitted on {self.schema.n_columns} columns with no names, but "
                    f"{sheet.source} has {len(names)}; give just those columns, in the same order."
                )
            return names
        found = {name: sheet.find(name) for name in wanted}
        if absent := [name for name in wanted if found[name] is None]:
            others = [name for name in sheet.names if name not in found.values()]
            hint = sheet.suggest(absent[0], others) if others else "add what is missing."
            raise ValueError(
                f"{sheet.source} lacks {preview(absent)}, which the model needs; {hint}"
            )
        return [name for name in found.values() if name is not None]

    def _ids(self, sheet: Sheet, name: str, levels: Levels) -> pl.Series:
        ids = read_ids(sheet, name)
        if levels.labels.dtype.kind != "i":
            return ids
        # A reader in Python has already turned 007 into 7; the command never does.
        numbers = ids.cast(pl.Int64, strict=False)
        return as_integers(ids) if self.origin or numbers.has_nulls() else numbers

    def _feature(self, sheet: Sheet, name: str, place: int) -> pl.Series:
        levels = self.schema.categories.get(place)
        if levels is not None:
            column = read_categories(sheet, name, [as_text(label) for label in levels.labels])
        else:
            column = read_column(
                sheet, name, self.origin.get("kinds", {}).get(self.schema.name(place))
            )
            if column.dtype == pl.String:
                column = read_column(sheet, name, "number")
        if column.has_nulls() and self.schema.fill is None:
            raise ValueError(
                f"{sheet.first(name, column.is_null())}, and this model does not impute; fill it "
                "in, or fit the model with missing='impute'."
            )
        return column
