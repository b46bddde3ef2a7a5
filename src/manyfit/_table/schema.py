"""Which column of X is what, and how the features become numbers. Fixed at fit."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from manyfit._checks import preview, suggestion, warn
from manyfit._model.matrices import Matrix, is_sparse, sparse
from manyfit._model.records import storable
from manyfit._table.cells import CellTypeError, Coded, as_numbers, is_empty
from manyfit._table.levels import Levels, as_text
from manyfit._table.spelling import YES_NO, spell_quantities
from manyfit._table.table import Table
from manyfit._table.targets import read_exposure
from manyfit._table.task_index import UnseenWarning, read_ids
from manyfit._threads import parallel_stream
from manyfit._typing import Array, Bools

CHECKED_CELLS = 2**22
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
        categories = {}
        for position in range(table.n_columns):
            if position not in (*task_columns, place) and table.is_categorical(position):
                levels = categories[position] = find_categories(table, position, count > 0)
                if len(levels) > MAX_LEVELS:
                    raise ValueError(
                        f"The {table.describe(position)} has {len(levels):,} different values, "
                        f"over the limit of {MAX_LEVELS:,} for a category; drop it if it is an id."
                    )
                warn_if_numbers(table, position, levels)
        schema = cls(
            table.n_columns, table.names, table.library, task_columns, categories, None, place
        )
        if impute:
            return replace(schema, fill=_column_means(table.numbers(schema.numeric_columns), count))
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
        numeric = self.numeric_columns
        positions = [places[j] for j in numeric]
        X = self._complete(read_spelled(table, positions), table, positions)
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
        values = table.labels(position)
        codes = levels.lookup(values)
        unknown = np.flatnonzero(codes < 0)
        if not len(unknown):
            return codes
        empty = is_empty(values[unknown])
        if empty.any() and self.fill is None:
            raise _empty_cell(table, position, unknown[empty][0])
        if not quiet and not empty.all():
            new = Levels.find(values[unknown])[0].labels
            warn(
                f"The {table.describe(position)} has categories that were not seen in fit: "
                f"{preview(new)}. They count as none of the known ones.",
                UnseenWarning,
            )
        return codes

    def _complete(self, X: Matrix, table: Table, positions: list[int]) -> Matrix:
        """Refuse infinite values, and refuse or fill empty cells."""
        values = X.data if is_sparse(X) else X
        if values.size < CHECKED_CELLS and np.isfinite(values).all():
            return X
        if all(parallel_stream(_has_finite_sum, _pieces(values))):
            return X
        if is_sparse(X):
            bad: Any = np.flatnonzero(~np.isfinite(values))
            rows, columns = np.searchsorted(X.indptr, bad, "right") - 1, X.indices[bad]
        else:
            bad = rows, columns = np.nonzero(~np.isfinite(values))
        infinite = np.flatnonzero(np.isinf(values[bad]))
        if len(infinite):
            row, column = rows[infinite[0]], table.describe(positions[columns[infinite[0]]])
            raise ValueError(
                f"X has an infinite value (inf) in {column}, row {row}; correct it or drop the row."
            )
        if not len(rows):
            return X
        if self.fill is None:
            raise _empty_cell(table, positions[columns[0]], rows[0])
        X = X.copy()
        (X.data if is_sparse(X) else X)[bad] = self.fill[columns]
        return X


def find_categories(table: Table, position: int, rows: Bools) -> Levels:
    try:
        return Levels.find(table.labels(position)[rows])[0]
    except TypeError as error:
        raise ValueError(
            f"The {table.describe(position)} holds a cell that is no category ({error}); spread "
            "the column over several, or make it text."
        ) from None


def spell_dates(levels: Levels) -> bool:
    """Whether all labels are ISO dates as text."""
    return len(levels) > 0 and _spelled(levels.labels).dtype.kind == "M"


def warn_if_numbers(table: Table, position: int, levels: Levels) -> None:
    """Question a column of text that became categories although its `levels` are numbers."""
    sample = levels.labels[:: len(levels) // 1000 + 1]
    if not table.is_declared(position) and spell_quantities([as_text(label) for label in sample]):
        warn(
            f"The {table.describe(position)} holds numbers as text ({preview(levels.labels, 3)}), "
            f"so each of its {len(levels):,} values is a category of its own. Convert it to "
            "numbers or, if they are codes, give it a categorical type.",
        )


def _pieces(values: Array) -> list[Array]:
    """Views that lie together in memory, for threads to share."""
    if abs(values.strides[0]) < abs(values.strides[-1]):
        values = values.T
    return np.array_split(values, min(values.size // CHECKED_CELLS + 1, len(values) or 1))


def _has_finite_sum(values: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.isfinite(values.sum()))


def read_spelled(table: Table, positions: Sequence[int]) -> Matrix:
    """The numeric columns. Those of yes and no, or of ISO dates, may have been read as text."""
    try:
        return table.numbers(positions)
    except CellTypeError:
        raise
    except ValueError:
        columns = [as_numbers(_spelled(table.column(j)), table.describe(j)) for j in positions]
        return np.column_stack(columns)


def _spelled(values: Array) -> Array:
    """The values that a whole column of text spells, or the column as it is."""
    if values.dtype.kind not in "OUT":
        return values
    levels, codes = Levels.find(values)
    words = [as_text(label).strip() for label in levels.labels]
    if all(word.lower() in YES_NO for word in words):
        return np.array([*(YES_NO[word.lower()] for word in words), np.nan])[codes]
    if all(re.match(r"\d{4}-\d\d-\d\d", word) for word in words):
        with suppress(ValueError):
            times = [as_text(datetime.datetime.fromisoformat(word)) for word in words]
            return np.array([*times, "NaT"], "datetime64[us]")[codes]
    return values


def _empty_cell(table: Table, position: int, row: int) -> ValueError:
    return ValueError(
        f"X has an empty cell (NaN) in {table.describe(position)}, row {row}; fill it in, drop "
        "the row, or set missing='impute'."
    )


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
