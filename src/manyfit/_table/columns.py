"""Reading a column as categories or as numbers, for every estimator alike."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import numpy as np

from manyfit._checks import preview, warn
from manyfit._model.matrices import Matrix, is_sparse
from manyfit._table.cells import CellTypeError, as_numbers, is_empty
from manyfit._table.levels import Levels, as_text
from manyfit._table.spelling import ISO_DATE, YES_NO, spell_quantities
from manyfit._table.table import Table
from manyfit._table.task_index import UnseenWarning
from manyfit._threads import parallel_stream
from manyfit._typing import Array, Bools, Floats, Ints

CHECKED_CELLS = 2**22


def find_levels(table: Table, position: int, rows: Bools, is_named: bool = False) -> Levels | None:
    """The categories in these rows, or None for a column of numbers or dates.

    A column that `is_named` as a category is one, whatever it holds.
    """
    if not (is_named or table.is_categorical(position)):
        return None
    try:
        levels = Levels.find(table.labels(position)[rows])[0]
    except TypeError as error:
        raise ValueError(
            f"The {table.describe(position)} holds a cell that is no category ({error}); spread "
            "the column over several, or make it text."
        ) from None
    if is_named or table.is_declared(position):
        return levels
    if len(levels) and _spelled(levels.labels).dtype.kind == "M":
        return None
    if spell_quantities([as_text(label) for label in levels.labels[:: len(levels) // 1000 + 1]]):
        warn(
            f"The {table.describe(position)} holds numbers as text ({preview(levels.labels, 3)}), "
            f"so each of its {len(levels):,} values is a category of its own. Convert it to "
            "numbers or, if they are codes, give it a categorical type.",
        )
    return levels


def read_codes(levels: Levels, table: Table, position: int, outcome: str | None) -> Ints:
    """Each row's category, or -1. Unseen ones get a warning that ends in `outcome`, if given."""
    cells = table.labels(position)
    codes = levels.lookup(cells)
    if outcome and (codes < 0).any() and not is_empty(cells[codes < 0]).all():
        warn(
            f"The {table.describe(position)} has categories that were not seen in fit: "
            f"{preview(Levels.find(cells[codes < 0])[0].labels)}. {outcome}",
            UnseenWarning,
        )
    return codes


def read_numbers(table: Table, positions: Sequence[int]) -> tuple[Matrix, bool]:
    """Numeric columns with NaN in their empty cells, and whether there are none of those.

    Columns of yes and no, or of ISO dates, may have come as text. An infinite value is refused.
    """
    try:
        X = table.numbers(positions)
    except CellTypeError:
        raise
    except ValueError:
        columns = [as_numbers(_spelled(table.column(j)), table.describe(j)) for j in positions]
        X = np.column_stack(columns)
    values = X.data if is_sparse(X) else X
    if values.size < CHECKED_CELLS:
        if np.isfinite(values).all():
            return X, True
    elif all(parallel_stream(_has_finite_sum, _pieces(values))):
        return X, True
    rows, places = marked_cells(X, np.isinf(values))
    if len(rows):
        raise ValueError(
            f"X has an infinite value (inf) in {table.describe(positions[places[0]])}, row "
            f"{rows[0]}; correct it, leave the cell empty or drop the row."
        )
    return X, not np.isnan(values).any()


def marked_cells(X: Matrix, marks: Bools) -> tuple[Ints, Ints]:
    """The rows and columns of the marked cells, or of a sparse matrix's marked entries."""
    if not is_sparse(X):
        return np.nonzero(marks)  # type: ignore[return-value]
    entries = np.flatnonzero(marks)
    return np.searchsorted(X.indptr, entries, "right") - 1, X.indices[entries]


def read_exposure(table: Table, position: int) -> Floats:
    what = f"the exposure {table.describe(position)}"
    numbers = as_numbers(table.column(position), what)
    return required(numbers, np.isfinite(numbers) & (numbers > 0), what, "a finite number above 0")


def read_trials(table: Table, position: int) -> Floats:
    what = f"the trials {table.describe(position)}"
    numbers = as_numbers(table.column(position), what)
    is_whole = np.isfinite(numbers) & (numbers >= 0) & (numbers == numbers.round())
    return required(numbers, is_whole, what, "a whole number of 0 or more")


def required(numbers: Floats, is_valid: Bools, what: str, wanted: str) -> Floats:
    """The numbers of a column with a role, which every row must have."""
    if len(bad := np.flatnonzero(~is_valid)):
        held = "is empty" if np.isnan(numbers[bad[0]]) else f"has {numbers[bad[0]]:g}"
        raise ValueError(
            f"In {what}, row {bad[0]} {held}, but every row needs {wanted}; correct or drop the "
            f"{len(bad):,} row(s) like it."
        )
    return numbers


def _pieces(values: Array) -> list[Array]:
    """Views that lie together in memory, for threads to share."""
    if abs(values.strides[0]) < abs(values.strides[-1]):
        values = values.T
    return np.array_split(values, min(values.size // CHECKED_CELLS + 1, len(values) or 1))


def _has_finite_sum(values: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.isfinite(values.sum()))


def _spelled(values: Array) -> Array:
    """The values that a whole column of text spells, or the column as it is."""
    if values.dtype.kind not in "OUT":
        return values
    levels, codes = Levels.find(values)
    words = [as_text(label).strip() for label in levels.labels]
    if all(word.lower() in YES_NO for word in words):
        return np.array([*(YES_NO[word.lower()] for word in words), np.nan])[codes]
    if all(map(ISO_DATE.match, words)):
        with suppress(ValueError):
            times = [as_text(datetime.fromisoformat(word)) for word in words]
            return np.array([*times, "NaT"], "datetime64[us]")[codes]
    return values
