"""A y with a column for each target, and empty cells where nothing was measured."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from manyfit._checks import preview
from manyfit._table.cells import is_empty, unmask
from manyfit._table.table import Table, as_table, is_records
from manyfit._typing import Array, Ints, UserTable

Name = str | int
"""A target's name, or its position if y had no names."""


def is_wide(y: UserTable) -> bool:
    """A single column is a plain target."""
    if is_records(y):
        return True
    if hasattr(y, "shape"):
        return len(y.shape) == 2 and y.shape[1] > 1
    return isinstance(y, list | tuple) and bool(y) and np.ndim(y[0]) == 1 and len(y[0]) > 1


@dataclass(frozen=True)
class WideCells:
    """The cells that are not empty. Those that a sparse matrix leaves out hold 0."""

    names: list[Name]
    rows: list[Ints]  # each target's
    values: list[Array]

    @classmethod
    def read(cls, y: UserTable, n_rows: int, what: str = "y") -> Self:
        table = _as_table(y, what)
        if table.n_rows != n_rows:
            raise ValueError(
                f"X has {n_rows} rows but {what} has {table.n_rows}: inconsistent numbers of "
                "samples. Give a row of targets for each row of X."
            )
        rows, values, every = [], [], np.arange(n_rows)
        for j in range(table.n_columns):
            column = table.column(j)
            is_filled = ~is_empty(column)
            rows.append(every if is_filled.all() else every[is_filled])
            values.append(column[is_filled])
        return cls([*(table.names or range(table.n_columns))], rows, values)

    def places(self, names: list[Name], what: str, may_add: bool = False) -> list[int]:
        """Each column's position among a model's targets; those that it adds come after them.

        Columns go by name if both have names, and then some may be left out.
        """
        if isinstance(self.names[0], str) and isinstance(names[0], str):
            new = [name for name in self.names if name not in names]
            if new and not may_add:
                raise ValueError(
                    f"{what} has columns that are not targets of this model: {preview(new)}. Its "
                    f"targets are {preview(names, 10)}."
                )
            return [[*names, *new].index(name) for name in self.names]
        extra = len(self.names) - len(names)
        if extra < 0 or (extra and not (may_add and isinstance(names[0], int))):
            ending = ", and any new targets after them" if may_add else ""
            raise ValueError(
                f"{what} has {len(self.names)} column(s), but the model has {len(names)} targets. "
                f"Give a column for each, with NaN where nothing was measured{ending}; or, after a "
                "fit on a frame, a frame whose columns name the targets."
            )
        return list(range(len(self.names)))


def _as_table(y: UserTable, what: str) -> Table:
    """A series is a table of one column."""
    if isinstance(y, np.ma.MaskedArray):
        y = unmask(y)
    elif isinstance(y, list | tuple) and not is_records(y):
        y = np.array(y, object)
    if len(shape := getattr(y, "shape", (0, 0))) == 1 and hasattr(y, "to_frame"):
        return as_table(y.to_frame())
    if len(shape) != 2 or not (hasattr(y, "shape") or is_records(y)):
        raise ValueError(f"{what} must be a table with a row for each of X and a column a target.")
    return as_table(y)
