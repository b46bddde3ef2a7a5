"""Which column of X is what, and how a table becomes a model's inputs. Fixed at fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from manyfit._model.design import EMPTY, NUMBER, Design
from manyfit._model.products import monomials
from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.ranges import OwnRanges
from manyfit._table.blocks import Block, read_blocks
from manyfit._table.cells import is_empty
from manyfit._table.columns import read_exposure, read_trials
from manyfit._table.features import TASK_MEAN, Feature, read_features
from manyfit._table.fences import Fences
from manyfit._table.levels import as_text
from manyfit._table.schema import Schema
from manyfit._table.table import Table
from manyfit._table.task_index import TaskIndex, check_ids, read_ids, report_unseen
from manyfit._table.times import TimeForm, read_in_utc
from manyfit._typing import Bools, Floats, Ints

Key = str | int | tuple[str | int, ...]
"""A column's name, or its position if X had no names; a tuple for a combination."""


@storable("ids")
@dataclass(frozen=True)
class Ids:
    """A grouping of the rows. A category with many levels is one too."""

    role: Literal["task", "factor", "category"]
    columns: list[int]
    index: TaskIndex
    is_nested: bool = False  # each level lies inside one task

    @classmethod
    def learn(
        cls, role: Literal["task", "factor", "category"], table: Table, columns: list[int],
        rows: Bools,
    ) -> tuple[Self, Ints]:  # fmt: skip
        """The levels in these rows, and every row's level."""
        cells, filled = _read(role, table, columns)
        kept = rows & filled
        if kept.all():
            index, codes = TaskIndex.find(cells)
            return cls(role, columns, index), codes
        if not kept.any():
            raise ValueError(f"The id {table.describe(columns[0])} is empty in every row; drop it.")
        index = TaskIndex.find([column[kept] for column in cells])[0]
        return cls(role, columns, index), index.lookup(cells)

    def codes(self, table: Table, places: Sequence[int], unseen: str = "ignore") -> Ints:
        cells, _ = _read(self.role, table, [places[j] for j in self.columns])
        codes = self.index.lookup(cells)
        if self.role == "task":
            report_unseen(unseen, cells, codes < 0, "They get the shared model.")
        return codes

    def extended(self, table: Table, places: Sequence[int], rows: Bools) -> tuple[Self, Ints]:
        """With the levels of these rows too, and each level's old number or -1."""
        cells, filled = _read(self.role, table, [places[j] for j in self.columns])
        index = self.index.union([np.asarray(own[rows & filled]) for own in cells])
        source = np.full(len(index), -1)
        source[index.lookup(self.index.columns())] = np.arange(len(self.index))
        return replace(self, index=index), source


def _read(role: str, table: Table, positions: list[int]) -> tuple[list, Bools]:
    """The id columns, and the rows that have them all. Only a task must be there."""
    if role == "task":
        return read_ids(table, positions), np.ones(table.n_rows, bool)
    cells = [table.labels(position) for position in positions]
    filled = ~np.any([is_empty(own) for own in cells], axis=0)
    for position, own in zip(positions, cells, strict=True):
        if role != "category" and filled.any():
            check_ids(own if filled.all() else own[filled], f"The id {table.describe(position)}")
    return cells, filled


@storable("roles")
@dataclass(frozen=True)
class Roles:
    schema: Schema  # for the columns' names and places
    groupings: list[Ids]  # the task first, if there is one
    features: list[Feature]
    design: Design
    exposure: int | None
    time: int | None  # its first column
    ranges: OwnRanges | None = None
    time_form: TimeForm | None = None  # older files do not say how the time was spelled
    trials: int | None = None
    blocks: tuple[Block, ...] = ()  # which fill `Inputs.sparse`
    fences: Fences | None = None  # of the `table_features`
    unusual: Floats | None = None  # each task's latest target, if it may be the start of a change

    @property
    def time_columns(self) -> list[int]:
        if self.time_form is not None:
            return self.time_form.columns
        return [] if self.time is None else [self.time]

    @property
    def has_task(self) -> bool:
        return bool(self.groupings) and self.groupings[0].role == "task"

    def key(self, columns: Sequence[int]) -> Key:
        keys = tuple(j if self.schema.names is None else self.schema.names[j] for j in columns)
        return keys[0] if len(keys) == 1 else keys

    def name(self, columns: Sequence[int]) -> str:
        return "/".join(map(self.schema.name, columns))

    def term_names(self) -> list[str]:
        """A name for each column of the design."""
        names = ["intercept"]
        terms = monomials(self.design)[1:]
        for source, level, term in zip(self.design.source, self.design.level, terms, strict=True):
            if len(term) > 1:
                names.append(":".join(names[j] for j in term))
                continue
            feature = self.features[source]
            name = self.schema.name(feature.column) + (f" ({feature.part})" if feature.part else "")
            ending = {NUMBER: self.design.ending(source), EMPTY: " is empty"}.get(level)
            names.append(name + (f"={feature.label(level)}" if ending is None else ending))
        return names

    def term_columns(self) -> Ints:
        """For each column of the design but the first, the column of X that it comes from."""
        return np.array([feature.column for feature in self.features], int)[self.design.source]

    def level_labels(self, grouping: int) -> np.ndarray:
        """One plain label a level; those of a combination are joined by slashes."""
        columns = self.groupings[grouping].index.columns()
        if len(columns) == 1:
            return columns[0]
        return np.array(["/".join(map(as_text, own)) for own in zip(*columns, strict=True)])

    @property
    def table_features(self) -> list[Feature]:
        return [feature for feature in self.features if feature.part != TASK_MEAN]

    def read(self, table: Table, places: Sequence[int], unseen: str) -> Inputs:
        """`places` says where fit's columns are in this table."""
        return self.encoded(self.fenced(self.cells(table, places, unseen), table, places))

    def fenced(self, cells: Inputs, table: Table, places: Sequence[int]) -> Inputs:
        """With the cells that fit would have taken for typos emptied."""
        if self.fences is None:
            return cells
        values = self.fences.cleared(
            cells.values, lambda j: table.describe(places[self.table_features[j].column])
        )
        return cells if values is cells.values else replace(cells, values=values)

    def encoded(self, cells: Inputs) -> Inputs:
        values = cells.values
        if self.ranges is not None:
            values = self.ranges.split(values, cells.levels[:, 0])
        return replace(cells, values=values, design=self.design.matrix(values))

    def cells(self, table: Table, places: Sequence[int], unseen: str) -> Inputs:
        """The values of `table_features` as the user gave them, with no design yet."""
        values = read_features(self.table_features, table, places, quiet=unseen == "ignore")
        levels = np.empty((table.n_rows, len(self.groupings)), int)
        for g, ids in enumerate(self.groupings):
            levels[:, g] = ids.codes(table, places, unseen)
        offset, time = read_offset_and_time(
            table, places, self.exposure, self.time_form or self.time
        )
        trials = None if self.trials is None else read_trials(table, places[self.trials])
        sparse = read_blocks(self.blocks, table, places)
        return Inputs(values, values[:, :0], levels, offset, time, sparse=sparse, trials=trials)


def read_offset_and_time(
    table: Table, places: Sequence[int], exposure: int | None, time: TimeForm | int | None
) -> tuple[Floats, Floats | None]:
    offset = np.zeros(table.n_rows)
    if exposure is not None:
        offset = np.log(read_exposure(table, places[exposure]))
    if isinstance(time, TimeForm):
        return offset, time.read(table, places)
    return offset, None if time is None else read_in_utc(table, places[time])
