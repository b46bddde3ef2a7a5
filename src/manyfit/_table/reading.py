"""The first reading of a table with roles: its groupings, its features, and their values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._checks import Message, Option
from manyfit._model.terms.base import Inputs
from manyfit._table.assignment import Assignment
from manyfit._table.blocks import Block, find_blocks, read_blocks
from manyfit._table.columns import find_levels
from manyfit._table.features import Feature, learn_features, number_feature
from manyfit._table.levels import Levels
from manyfit._table.nesting import renames, restarts_in
from manyfit._table.roles import Ids, read_offset_and_time
from manyfit._table.table import Table
from manyfit._table.times import TimeForm
from manyfit._typing import Bools, Floats, Ints

MANY_LEVELS = 50  # a category with more is one more grouping, not so many indicators
MOST_FIXED_LEVELS = 2000  # in the plain model, where each has a weight


@dataclass(frozen=True)
class Reading:
    """It has all the rows of X, and has not seen y."""

    groupings: list[Ids]
    features: list[Feature]
    time: TimeForm | None
    inputs: Inputs  # with no design yet
    notes: list[str]
    renaming: list[int]  # columns that were left out because they only rename an id
    blocks: list[Block]

    @classmethod
    def of(cls, table: Table, assignment: Assignment, counted: Bools, is_plain: bool) -> Self:
        """Only the rows that are `counted` leave a trace. The plain model chooses nothing."""
        found = [Ids.learn("task", table, assignment.task, counted)] if assignment.task else []
        found += [Ids.learn("factor", table, columns, counted) for columns in assignment.factors]
        features, notes, renaming, time = [], [], [], None
        if assignment.time is not None:
            task = found[0][1] if assignment.task else np.zeros(table.n_rows, int)
            time = TimeForm.learn(table, assignment.time_columns, task)
            features.append(Feature(assignment.time, is_time=True, form=time))
            if time.grid is not None:
                notes.append(f"The times were rounded to a grid with steps of {time.grid[1]:.4g}.")
        found += [] if is_plain else _parts_of_task(table, found, counted)
        blocks, in_blocks = find_blocks(table, assignment, counted)
        for j in assignment.feature_columns(table.n_columns):
            if j in in_blocks or (time is not None and j in time.columns):
                continue
            levels = find_levels(table, j, counted, is_named=j in assignment.categorical)
            if levels is None:
                features.append(number_feature(table, j))
            elif not is_plain and (same := _renamed(table, j, levels, found, counted)):
                renaming.append(j)
                notes.append(f"The {table.describe(j)} only renames {same}, and was not used.")
            elif len(levels) > MANY_LEVELS and not is_plain:
                found.append(Ids.learn("category", table, [j], counted))
            else:
                _check_fixed(table, j, levels)
                features.append(Feature(j, levels.in_order(table.declared_order(j))))
        features.sort(key=lambda feature: feature.column)
        features, values = learn_features(features, table, counted, calendar=not is_plain)
        codes = np.array([codes for _, codes in found], int).reshape(-1, table.n_rows).T.copy()
        everywhere = range(table.n_columns)
        offset, times = read_offset_and_time(table, everywhere, assignment.exposure, time)
        inputs = Inputs(values, np.empty((table.n_rows, 0)), codes, offset, times)
        inputs = replace(inputs, sparse=read_blocks(blocks, table, everywhere))
        return cls([ids for ids, _ in found], features, time, inputs, notes, renaming, blocks)

    def with_nested_ids(self, table: Table, y: Floats, counted: Bools, origin: Ints) -> Self:
        """With one more grouping if the task's ids start again in each level of another column.

        `origin` are the rows that are independent observations.
        """
        levels, values = self.inputs.levels, self.inputs.values
        if not self.groupings or self.groupings[0].role != "task":
            return self
        others = [(ids.columns, levels[:, g]) for g, ids in enumerate(self.groupings) if g]
        others += [
            ([feature.column], np.nan_to_num(values[:, j], nan=-1).astype(int))
            for j, feature in enumerate(self.features)
            if feature.levels is not None
        ]
        task, taken = self.groupings[0].columns, [set(ids.columns) for ids in self.groupings]
        for columns, codes in others:
            rows = origin[codes[origin] >= 0]
            if {*columns, *task} not in taken and restarts_in(
                levels[rows, 0], codes[rows], y[rows]
            ):
                ids, pairs = Ids.learn("factor", table, [*dict.fromkeys(columns + task)], counted)
                note = (
                    f"The ids in {table.describe(task[-1])} seem to start again with each value of "
                    f"{table.describe(columns[-1])}, so each pair has an effect of its own."
                )
                return replace(
                    self, groupings=[*self.groupings, ids], notes=[*self.notes, note],
                    inputs=replace(self.inputs, levels=np.column_stack([levels, pairs])),
                )  # fmt: skip
        return self


def _parts_of_task(
    table: Table, found: list[tuple[Ids, Ints]], rows: Bools
) -> list[tuple[Ids, Ints]]:
    """Each id of a task that has several, so that a new combination of them is no stranger."""
    if not found or found[0][0].role != "task" or len(found[0][0].columns) < 2:
        return []
    task, taken = found[0][0], [ids.columns for ids, _ in found]
    parts = [Ids.learn("factor", table, [j], rows) for j in task.columns if [j] not in taken]
    return [(ids, codes) for ids, codes in parts if 1 < len(ids.index) < len(task.index)]


def _renamed(
    table: Table, position: int, levels: Levels, found: list[tuple[Ids, Ints]], rows: Bools
) -> str | None:
    """The id whose levels are just this column's categories under other names."""
    for ids, codes in found:
        if len(ids.index) == len(levels) > 1 and renames(
            levels.lookup(table.labels(position))[rows], codes[rows]
        ):
            return " and ".join(map(table.describe, ids.columns))
    return None


def _check_fixed(table: Table, position: int, levels: Levels) -> None:
    if len(levels) > MOST_FIXED_LEVELS:
        found = (
            f"The {table.describe(position)} has {len(levels):,} categories, over the limit of "
            f"{MOST_FIXED_LEVELS:,} that get a weight each in the plain mixed model; name it in "
        )
        raise ValueError(Message(found, Option("factors"), ", or drop it."))
