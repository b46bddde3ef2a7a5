"""Which column of X is what, and how the features become numbers. Fixed at fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyfit._checks import Message, Option, preview, suggestion, warn
from manyfit._model.matrices import Matrix, is_sparse, sparse
from manyfit._model.records import storable
from manyfit._table.cells import Coded, is_empty
from manyfit._table.columns import (
    find_levels,
    marked_cells,
    read_codes,
    read_exposure,
    read_numbers,
)
from manyfit._table.fences import Fences
from manyfit._table.levels import Levels, as_text
from manyfit._table.table import Table
from manyfit._table.task_index import read_ids
from manyfit._typing import Array

DENSE_LEVELS = 256  # more indicator columns than these are kept sparse
MAX_LEVELS = 100_000


@storable("schema")
@dataclass(frozen=True)
class Schema:
    """Encoded features keep the columns' order; a categorical one has an indicator a level."""

    n_columns: int
    names: list[str] | None
    library: str
    task_columns: list[int]
    categories: dict[int, Levels]
    fill: Array | None = None  # for each numeric column, the mean that stands in for empty cells
    exposure: int | None = None  # the column to which the expected y is proportional
    fences: Fences | None = None  # of the encoded features, if fit set typos aside

    @classmethod
    def learn(
        cls, table: Table, task: object, impute: bool = False, count: Array | None = None,
        exposure: object = None,
    ) -> "Schema":  # fmt: skip
        """`count` is each row's sample weight; rows that have none leave no trace."""
        task_columns = table.locate_all(task)
        place = None if exposure is None else table.locate(exposure, "exposure")
        if place is not None and place in task_columns:
            raise ValueError(
                f"The {table.describe(place)} is both the task and the exposure; give it one role."
            )
        count = np.ones(table.n_rows) if count is None else count
        categories, rows = {}, count > 0
        for j in table.columns_of_objects():
            levels = None if j in (*task_columns, place) else find_levels(table, j, rows)
            if levels is not None:
                categories[j] = levels
                if len(levels) > MAX_LEVELS:
                    raise ValueError(
                        f"The {table.describe(j)} has {len(levels):,} different values, over the "
                        f"limit of {MAX_LEVELS:,} for a category; drop it if it is an id."
                    )
        schema = cls(
            table.n_columns, table.names, table.library, task_columns, categories, None, place
        )
        if impute:
            numbers = read_numbers(table, schema.numeric_columns)[0]
            return replace(schema, fill=_column_means(numbers, count))
        return schema

    @cached_property
    def feature_columns(self) -> list[int]:
        return [j for j in range(self.n_columns) if j not in (*self.task_columns, self.exposure)]

    @cached_property
    def numeric_columns(self) -> list[int]:
        return [j for j in self.feature_columns if j not in self.categories]

    def name(self, position: int) -> str:
        return f"x{position}" if self.names is None else self.names[position]

    def feature_names(self) -> list[str]:
        names = []
        for j in self.feature_columns:
            if j in self.categories:
                names += [f"{self.name(j)}={as_text(label)}" for label in self.categories[j].labels]
            else:
                names.append(self.name(j))
        return names

    def align(self, table: Table, estimator: str) -> list[int]:
        """Where each column of fit is in `table`: by name if both have names, else by position."""
        if self.names is None or table.names is None:
            if table.n_columns != self.n_columns:
                raise ValueError(
                    f"X has {table.n_columns} features, but {estimator} is expecting "
                    f"{self.n_columns} features as input; give the same columns as in fit."
                )
            if self.names is not None:
                warn(
                    f"X does not have valid feature names, but {estimator} was fitted with feature "
                    "names; its columns are taken to be in the same order as in fit.",
                )
            return list(range(self.n_columns))
        places = {name: place for place, name in enumerate(table.names)}
        absent = [name for name in self.names if name not in places]
        if absent:
            spare = set(table.names) - set(self.names)
            hint = suggestion(absent[0], sorted(spare)) if spare else "add what is missing."
            raise ValueError(f"X lacks the column(s) {preview(absent)} that fit saw; {hint}")
        return [places[name] for name in self.names]

    def ids(
        self, table: Table, places: list[int], rows: Array | slice = slice(None)
    ) -> list[Array | Coded]:
        return read_ids(table, [places[j] for j in self.task_columns], rows)

    def offsets(self, table: Table, places: list[int]) -> Array | None:
        """The logarithm of each row's exposure, if there is one."""
        if self.exposure is None:
            return None
        return np.log(read_exposure(table, places[self.exposure]))

    def features(self, table: Table, places: list[int], quiet: bool = False) -> Matrix:
        """The encoded features, as an array or a CSR matrix. `quiet` accepts unknown levels."""
        X = self._encoded(table, places, quiet)
        return X if self.fences is None else self.fences.cleared(X, self.describe, fill=True)

    def describe(self, feature: int) -> str:
        position = np.searchsorted(self._starts[0], feature, "right") - 1
        return f"column {self.name(int(position))!r}"

    def _encoded(self, table: Table, places: list[int], quiet: bool) -> Matrix:
        numeric = self.numeric_columns
        positions = [places[j] for j in numeric]
        X, is_complete = read_numbers(table, positions)
        X = X if is_complete else self._filled(X, table, positions)
        if not self.categories:
            return X
        (starts, width), rows, columns = self._starts, [], []
        for j, levels in self.categories.items():
            codes = self._codes(levels, table, places[j], quiet)
            rows.append(np.flatnonzero(codes >= 0))
            columns.append(starts[j] + codes[rows[-1]])
        ones = np.concatenate(rows), np.concatenate(columns)
        if is_sparse(X) or width - len(numeric) > DENSE_LEVELS:
            cells = sparse().coo_array(X)
            where = np.append(cells.row, ones[0]), np.append(starts[numeric][cells.col], ones[1])
            values = np.append(cells.data, np.ones(len(ones[0])))
            return sparse().csr_array((values, where), (table.n_rows, width))
        encoded = np.zeros((table.n_rows, width))
        encoded[:, starts[numeric]], encoded[ones] = X, 1.0
        return encoded

    @cached_property
    def _starts(self) -> tuple[Array, int]:
        """Where each column's features begin, and how many there are in all."""
        widths = np.zeros(self.n_columns, int)
        widths[self.numeric_columns] = 1
        widths[list(self.categories)] = [len(levels) for levels in self.categories.values()]
        return np.cumsum(widths) - widths, int(widths.sum())

    def _codes(self, levels: Levels, table: Table, position: int, quiet: bool) -> Array:
        outcome = None if quiet else "They count as none of the known ones."
        codes = read_codes(levels, table, position, outcome)
        if self.fill is None and len(unknown := np.flatnonzero(codes < 0)):
            empty = unknown[is_empty(table.labels(position)[unknown])]
            if len(empty):
                raise _empty_cell(table, position, empty[0])
        return codes

    def _filled(self, X: Matrix, table: Table, positions: list[int]) -> Matrix:
        empty = np.isnan(X.data if is_sparse(X) else X)
        rows, columns = marked_cells(X, empty)
        if self.fill is None:
            raise _empty_cell(table, positions[columns[0]], rows[0])
        X = X.copy()
        (X.data if is_sparse(X) else X)[empty] = self.fill[columns]
        return X


def _empty_cell(table: Table, position: int, row: int) -> ValueError:
    found = f"X has an empty cell (NaN) in {table.describe(position)}, row {row}; "
    remedy = Message("fill it in, drop the row, or set ", Option("missing", "impute"), ".")
    return ValueError(Message(found, remedy))


def _column_means(X: Matrix, count: Array) -> Array:
    """Weighted means of the finite cells, or 0 for a column that has none."""
    if is_sparse(X):
        entries = X.tocoo()
        good, weight = np.isfinite(entries.data), count[entries.row]
        sums = np.bincount(entries.col[good], (weight * entries.data)[good], X.shape[1])
        mass = count.sum() - np.bincount(entries.col[~good], weight[~good], X.shape[1])
    else:
        good = np.isfinite(X)
        sums, mass = count @ np.where(good, X, 0.0), count @ good
    return sums / np.where(mass > 0, mass, 1.0)
