"""From the columns of a 2-D y to one target each."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from manyfit._checks import preview
from manyfit._model.matrices import as_dense, is_sparse
from manyfit._table.frames import make_frame
from manyfit._table.table import as_table, is_records
from manyfit._table.targets import find_classes
from manyfit._table.wide import Name, WideCells
from manyfit._typing import Array, Bools, Floats, UserTable


@dataclass(frozen=True)
class TargetColumn:
    """One column, in the form that the reader of a plain y takes."""

    name: str  # for messages
    values: Array  # a row that was not measured holds the value of one that was
    is_measured: Bools

    @classmethod
    def of(cls, cells: WideCells, j: int, n_rows: int) -> "TargetColumn":
        values, is_measured = np.repeat(cells.values[j][:1], n_rows), np.zeros(n_rows, bool)
        values[cells.rows[j]], is_measured[cells.rows[j]] = cells.values[j], True
        return cls(str(cells.names[j]), values, is_measured)

    def __array__(self, dtype: None = None, copy: None = None) -> Array:
        return self.values


def as_columns(y: UserTable, classify: bool) -> UserTable:
    """A sparse matrix as an array, and a dict of columns as a frame."""
    if is_records(y) and (names := (table := as_table(y)).names):
        columns = map(table.column, range(table.n_columns))
        return make_frame(
            names, [c.tolist() if c.dtype == object else c for c in columns], "polars"
        )
    if is_sparse(y) and not classify:
        raise ValueError(
            "y is a sparse matrix, which cannot tell a 0 from a number that was not measured; pass "
            "an array or a frame, with NaN in unmeasured cells."
        )
    return as_dense(y)


def read_cells(y: UserTable, counted: Bools) -> WideCells:
    """Without the rows that have no weight."""
    cells = WideCells.read(y, len(counted))
    if not counted.all():
        values = [own[counted[rows]] for rows, own in zip(cells.rows, cells.values, strict=True)]
        cells = WideCells(cells.names, [rows[counted[rows]] for rows in cells.rows], values)
    if not any(map(len, cells.rows)):
        raise ValueError("Every cell of y is empty (NaN); there is nothing to fit.")
    return cells


def check_measured(names: list[Name], cells: WideCells) -> None:
    empty = [n for n, rows in zip(cells.names, cells.rows, strict=True) if not len(rows)]
    if empty := [name for name in empty if name in names]:
        raise ValueError(
            f"These targets are empty in every row: {preview(empty)}. Leave them out of y; update "
            "can add them once they have been measured."
        )


def common_classes(cells: WideCells) -> Array:
    """The two labels that all columns share."""
    distinct = [list(dict.fromkeys(own.tolist())) for own in cells.values]
    every = list(dict.fromkeys(label for own in distinct for label in own))
    is_plain = len({own.dtype for own in cells.values}) == 1
    classes = find_classes(np.array(every, cells.values[0].dtype if is_plain else object))
    if len(classes) > 2:
        raise ValueError(
            f"The columns of y must be yes-or-no labels with the same two values, but they hold "
            f"{preview(classes)}. Recode them, or fit a classifier for each column."
        )
    return classes


def stand_in(cells: WideCells, targets: list[Floats], n_rows: int) -> Floats:
    """One number a row, which differs where any target does, and is never far from the rest.

    It depends neither on the targets' units nor on the order of the rows or of the columns.
    """
    ranks = [rankdata(own) / len(own) for own in targets]
    keys = [
        (len(y), z.std().round(9), np.corrcoef(z, y)[0, 1].round(9) if np.ptp(y) else 0.0)
        for z, y in zip(ranks, targets, strict=True)
    ]
    total = np.zeros(n_rows)
    for turn, j in enumerate(sorted(range(len(keys)), key=keys.__getitem__)):
        total[cells.rows[j]] += (2 + np.sin(turn + 1)) * (1 + ranks[j])
    return rankdata(total) / n_rows
