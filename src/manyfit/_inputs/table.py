"""One view of a frame, an array or a sparse matrix, a column at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from manyfit._checks import suggestion
from manyfit._typing import Array

TRANSPOSED_ROWS = 4096  # at a time, so that they stay in the cache


class Table(ABC):
    names: list[str] | None = None
    library = "polars"  # in which tables for this user are made

    def __init__(self, source: Any) -> None:
        self.source = source
        self.n_rows, self.n_columns = source.shape

    @abstractmethod
    def column(self, position: int) -> Array:
        """Values as they are, so that no id is rounded. Empty cells are NaN, NaT or None."""

    @abstractmethod
    def is_categorical(self, position: int) -> bool: ...

    def numbers(self, positions: Sequence[int]) -> Any:
        """Numeric columns as an array or a CSR matrix, which may share memory with the source."""
        columns = [self.column(position) for position in positions]
        single = any(column.dtype == np.float32 for column in columns) and all(
            np.can_cast(column.dtype, np.float32) for column in columns
        )
        columns = [
            column if column.dtype.kind in "fiub" else as_numbers(column, self.describe(position))
            for position, column in zip(positions, columns, strict=True)
        ]
        # By rows, so that a large fit can work on this array and need not copy it again.
        out = np.empty((self.n_rows, len(columns)), np.float32 if single else float)
        for start in range(0, self.n_rows if columns else 0, TRANSPOSED_ROWS):
            rows = slice(start, start + TRANSPOSED_ROWS)
            out[rows] = np.array([column[rows] for column in columns], out.dtype).T
        return out

    def describe(self, position: int) -> str:
        return f"column {position if self.names is None else self.names[position]!r}"

    def locate(self, key: Any, role: str = "task") -> int:
        """The position of a column that is given by its name or its position."""
        if isinstance(key, str):
            if self.names is None:
                raise ValueError(
                    f"{role}={key!r} names a column, but X has no column names; pass a data frame "
                    "(in a Pipeline, call set_output(transform='pandas')) or give the position."
                )
            if key not in self.names:
                raise ValueError(
                    f"{role}={key!r} is not a column of X; {suggestion(key, self.names)}"
                )
            return self.names.index(key)
        if isinstance(key, bool) or not isinstance(key, Integral):
            raise ValueError(
                f"{role}={key!r} is not valid; give the name or the position of a column of X, "
                "or a list of them."
            )
        if not -self.n_columns <= int(key) < self.n_columns:
            raise ValueError(f"{role}={key} is out of range: X has {self.n_columns} columns.")
        return int(key) % self.n_columns

    def locate_all(self, keys: Any, role: str = "task") -> list[int]:
        """As `locate`, for None, one column or a list."""
        if keys is None:
            return []
        is_list = isinstance(keys, list | tuple | np.ndarray)
        if is_list and len(keys) > self.n_columns:
            raise ValueError(
                f"{role} has {len(keys)} entries, but X has {self.n_columns} columns; {role} says "
                "which column of X holds the ids, so put the ids into X."
            )
        positions = [self.locate(key, role) for key in (keys if is_list else [keys])]
        if not positions or len(set(positions)) < len(positions):
            raise ValueError(f"{role}={keys!r} is not valid; list each column once, or give None.")
        return positions


class _Frame(Table):
    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        super().__init__(frame)
        self.keys = frame.columns
        if any(isinstance(key, str) for key in self.keys):
            self.names = [str(key) for key in self.keys]
        if frame.implementation.is_pandas():
            self.library = "pandas"

    def column(self, position: int) -> Array:
        series = self.source.get_column(self.keys[position])
        if series.dtype.is_numeric() or series.dtype in (nw.Date, nw.Datetime, nw.Duration):
            return series.to_numpy()
        values, empty = series.to_numpy(), series.is_null().to_numpy()
        return _blank(values, empty) if empty.any() else values

    def is_categorical(self, position: int) -> bool:
        dtype = self.source.get_column(self.keys[position]).dtype
        if dtype in (nw.Categorical, nw.Enum):
            return True
        return not dtype.is_numeric() and _holds_text(self.column(position), parse=False)


class _Array(Table):
    def column(self, position: int) -> Array:
        return self.source[:, position]

    def is_categorical(self, position: int) -> bool:
        # Stacking text ids beside numbers turns the numbers into text too.
        return self.source.dtype.kind in "OUST" and _holds_text(self.column(position), parse=True)

    def numbers(self, positions: Sequence[int]) -> Any:
        if self.source.dtype.kind not in "fiub" or not positions:
            return super().numbers(positions)
        first, count = positions[0], len(positions)
        if list(positions) == list(range(first, first + count)):
            chosen = self.source[:, first : first + count]
        else:
            chosen = np.take(self.source, positions, axis=1)
        return chosen if chosen.dtype in (np.float32, np.float64) else chosen.astype(float)


class _Sparse(Table):
    def column(self, position: int) -> Array:
        entries = self.source[:, [position]].tocoo()
        out = np.zeros(self.n_rows, self.source.dtype)
        np.add.at(out, entries.row, entries.data)
        return out

    def is_categorical(self, position: int) -> bool:
        return False

    def numbers(self, positions: Sequence[int]) -> Any:
        chosen = self.source[:, np.asarray(positions, int)].astype(float, copy=False)
        chosen.sum_duplicates()
        return chosen


def as_table(X: Any) -> Table:
    if isinstance(X, Table):
        return X
    if nw.dependencies.is_dask_dataframe(X):
        raise ValueError(
            "X is a Dask frame, which only fit and the predictions of MultiTaskRegressor and "
            "MultiTaskClassifier take; pass X.compute()."
        )
    try:
        frame = nw.from_native(X, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"X repeats a column's name; rename one. {error}") from None
    if isinstance(frame, nw.DataFrame):
        if not all(frame.shape):
            raise ValueError(
                f"X has the shape {frame.shape}; it needs at least one row and column."
            )
        return _Frame(frame)
    if isinstance(X, np.ma.MaskedArray):
        X = unmask(X)
    X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")
    return _Sparse(sparse.csr_array(X)) if sparse.issparse(X) else _Array(X)


def unmask(values: np.ma.MaskedArray) -> Array:
    """A plain array in which the masked cells are empty."""
    mask = np.ma.getmaskarray(values)
    if values.dtype.kind in "fiub":
        return np.where(mask, np.nan, values.data)
    return _blank(values.data, mask)


def _blank(values: Array, empty: Array) -> Array:
    cells = values.astype(object)
    cells[empty] = None
    return cells


def is_empty(values: Array) -> Array:
    """Which cells hold NaN, NaT, None, NA or blank text."""
    match values.dtype.kind:
        case "f" | "M" | "m":
            return np.isnan(values)
        case "U" | "S" | "T":
            return np.strings.str_len(np.strings.strip(values)) == 0
        case "O":
            return np.fromiter(map(_is_empty, values.flat), bool, values.size).reshape(values.shape)
    return np.zeros(values.shape, bool)


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or type(value).__name__ == "NAType" or bool(np.any(value != value))


def _is_number(text: Any) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _holds_text(values: Array, parse: bool) -> bool:
    """Whether a column is made of words. One of numbers with a few stray words is not."""
    if values.dtype.kind not in "OUST":
        return False
    cells = values[~is_empty(values)].tolist()
    texts = [cell for cell in cells if isinstance(cell, str | bytes)]
    if parse:
        words = {text for text in set(texts) if not _is_number(text)}
        texts = [text for text in texts if text in words]
    return 2 * len(texts) > len(cells)


def as_numbers(values: Array, what: str) -> Array:
    """Floats, with NaN in empty cells and dates as days since 1970."""
    kind = values.dtype.kind
    if kind == "c":
        raise ValueError(f"Complex data not supported: {what} holds complex numbers.")
    if kind in "Mm":
        elapsed = values - np.datetime64("1970-01-01") if kind == "M" else values
        return elapsed / np.timedelta64(1, "D")
    if kind in "fiub":
        return values.astype(float, copy=False)
    cells = np.where(is_empty(values), np.nan, values.astype(object))
    if any(hasattr(cell, "isoformat") for cell in cells.flat[:100]):
        dates = _blank(values, is_empty(values)).astype("datetime64[us]")
        return as_numbers(dates, what)
    try:
        return cells.astype(float)
    except ValueError:
        place, cell = next((p, c) for p, c in np.ndenumerate(cells) if not _is_number(c))
        raise ValueError(
            f"{what[0].upper()}{what[1:]} should hold numbers, but row {place[0]} has "
            f"{str(cell)!r}; correct that cell or leave it empty."
        ) from None
