"""What the cells of a column hold: nothing, words or numbers."""

import datetime
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from manyfit._typing import Array, Bools, Floats, Ints

ROUNDING = 16 * float(np.finfo(np.float32).eps)  # the relative range that a few operations leave
DOUBLE_ROUNDING = 256 * float(np.finfo(float).eps)


@dataclass(frozen=True)
class Coded:
    """The column `values[codes]`, so that a million cells of text need not become objects."""

    values: Array  # some may be in no row
    codes: Ints

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> "Coded":
        return Coded(self.values, self.codes[rows])

    def __array__(self, dtype: None = None, copy: None = None) -> Array:
        return self.values[self.codes]

    def counts(self) -> Ints:
        """How many rows hold each value."""
        return np.bincount(self.codes % len(self.values), minlength=len(self.values))


def unmask(values: np.ma.MaskedArray) -> Array:
    """A plain array in which the masked cells are empty."""
    mask = np.ma.getmaskarray(values)
    if values.dtype.kind in "fiub":
        return np.where(mask, np.nan, values.data)
    return blank(values.data, mask)


def blank(values: Array, empty: Bools) -> Array:
    cells = values.astype(object)
    cells[empty] = None
    return cells


def is_empty(values: Array | Coded) -> Bools:
    """Which cells hold NaN, NaT, None, NA or blank text."""
    if isinstance(values, Coded):
        return is_empty(values.values)[values.codes]
    match values.dtype.kind:
        case "f" | "M" | "m":
            return np.isnan(values)
        case "U" | "S" | "T":
            return np.strings.str_len(np.strings.strip(values)) == 0
        case "O" if is_all_text(values):
            return ~np.fromiter(map(bool, map(str.strip, values)), bool, len(values))
        case "O":
            return np.fromiter(map(_is_empty, values.flat), bool, values.size).reshape(values.shape)
    return np.zeros(values.shape, bool)


def is_all_text(values: Array) -> bool:
    """Whether a column of objects holds only `str`, so that no cell needs a look of its own."""
    return values.ndim == 1 and set(map(type, values)) == {str}


def _is_empty(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or type(value).__name__ == "NAType" or bool(np.any(value != value))


def is_number(cell: str | bytes | Decimal) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def holds_text(column: Array | Coded, parse: bool) -> bool:
    """Whether a column is made of words. One of numbers with a few stray words is not."""
    values = column.values if isinstance(column, Coded) else column
    if values.dtype.kind not in "OUST":
        return False
    counts = column.counts() if isinstance(column, Coded) else np.ones(len(values))
    filled = ~is_empty(values)
    cells, counts = values[filled].tolist(), counts[filled]
    texts = {cell for cell in cells if isinstance(cell, str | bytes)}
    words = {text for text in texts if not (parse and is_number(text))}
    is_word = [cell in words if isinstance(cell, str | bytes) else _is_name(cell) for cell in cells]
    return bool(2 * counts[is_word].sum() > counts.sum())


def _is_name(cell: object) -> bool:
    return type(cell).__name__ in ("UUID", "Interval")


def as_numbers(values: Array, what: str) -> Floats:
    """Floats, with NaN in empty cells. Dates are days since 1970, and other times are days."""
    kind = values.dtype.kind
    if kind == "c":
        raise ValueError(f"Complex data not supported: {what} holds complex numbers.")
    if kind in "Mm":
        elapsed = values - np.datetime64("1970-01-01") if kind == "M" else values
        return elapsed / np.timedelta64(1, "D")
    if kind in "fiub":
        return values.astype(float, copy=False)
    cells = np.where(is_empty(values), np.nan, values.astype(object))
    if {np.datetime64, np.timedelta64}.isdisjoint(map(type, cells.flat)):  # those cast as ticks
        with suppress(TypeError, ValueError):
            return cells.astype(float)
    numbers: dict[object, float] = {}
    for place, cell in np.ndenumerate(cells):
        if not isinstance(cell, Hashable) or cell not in numbers:
            numbers[cell] = _as_number(cell, place[0], what)
    return np.reshape([numbers[cell] for cell in cells.flat], cells.shape)


class CellTypeError(ValueError, TypeError):
    """A cell of a type that is no number. scikit-learn's checks expect a TypeError."""


def _as_number(cell: object, row: int, what: str) -> float:
    cell = getattr(cell, "start_time", cell)  # of a period in pandas
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(datetime.date(1970, 1, 1), cell, None)
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(cell, datetime.date | np.datetime64):
        cell = np.array(cell, "datetime64[us]")[()] - np.datetime64("1970-01-01")
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return float(np.timedelta64(cell, "us") / np.timedelta64(1, "D"))
    wanted = f"{what[0].upper()}{what[1:]} should hold numbers, but row {row} has"
    try:
        return float(cell)  # type: ignore[arg-type]
    except ValueError:
        raise ValueError(f"{wanted} {str(cell)!r}; correct that cell or leave it empty.") from None
    except TypeError:
        raise CellTypeError(
            f"{wanted} a value of type {type(cell).__name__}. Each cell of this argument must be a "
            "string, a date or a number: spread the column over several, or drop it."
        ) from None


def varies_by_rounding(column: Array) -> bool:
    """Whether a column is one number but for errors of rounding. NaN is skipped.

    It may have been widened since, or printed and read again. Whole numbers are exact.
    """
    low, high = float(np.fmin.reduce(column)), float(np.fmax.reduce(column))
    if not high - low <= ROUNDING * abs(high) or abs(high) > float(np.finfo(np.float32).max):
        return False
    values = np.unique(column[column == column])
    if column.dtype == np.float32 or len(values) == 1:
        return True
    if high - low <= DOUBLE_ROUNDING * abs(high):
        return bool((values % 1).any())
    single = values[:100].astype(np.float32)
    was_single = (single == values[:100]) | (single.astype(str).astype(float) == values[:100])
    return bool(was_single.all() and (values % 1).any())
