"""One view of a frame, an array, a sparse matrix or a dict, a column at a time."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Sized
from itertools import chain
from numbers import Integral

import numpy as np

from manyfit._checks import suggestion
from manyfit._model.matrices import Matrix, is_sparse, sparse
from manyfit._table.cells import Coded, as_numbers, holds_text, unmask
from manyfit._typing import Array, UserTable

TRANSPOSED_ROWS = 4096  # at a time, so that they stay in the cache


class Table(ABC):
    names: list[str] | None = None
    library = "polars"  # in which tables for this user are made
    is_arrow = False

    def __init__(self, source: UserTable, shape: tuple[int, ...]) -> None:
        if not all(shape):
            raise ValueError(f"X has the shape {shape}; it needs at least one row and column.")
        self.source = source
        self.n_rows, self.n_columns = shape

    @abstractmethod
    def column(self, position: int) -> Array:
        """Values as they are, so that no id is rounded. Empty cells are NaN, NaT or None."""

    @property
    def own_library(self) -> str:
        """As `library`, which must stay polars for pyarrow where a release has answered so."""
        return "pyarrow" if self.is_arrow else self.library

    def beside(self, frame: UserTable) -> UserTable:
        """A frame with a row for each of these rows, with their index if they have one."""
        return frame

    def labels(self, position: int) -> Array | Coded:
        """A column of ids or categories, in the form that `Levels` reads fastest."""
        return self.column(position)

    @abstractmethod
    def is_categorical(self, position: int) -> bool: ...

    def columns_of_objects(self) -> Sequence[int]:
        """The columns that may hold something other than numbers."""
        return range(self.n_columns)

    def is_declared(self, position: int) -> bool:
        """Whether the column's type says that it is categorical, whatever it holds."""
        return False

    def declared_order(self, position: int) -> Array | None:
        """The categories of a column whose type lists them in an order."""
        return None

    def zone(self, position: int) -> str | None:
        """That of a column whose type has a time zone."""
        return None

    def on_clock(self, position: int, zone: str | None) -> Array:
        """As `column`, but a type with a zone gives what the clock shows there, or in `zone`."""
        return self.column(position)

    def numbers(self, positions: Sequence[int]) -> Matrix:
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

    def locate(self, key: object, role: str = "task") -> int:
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

    def locate_all(self, keys: UserTable, role: str = "task") -> list[int]:
        """As `locate`, for None, one column or a list."""
        if keys is None:
            return []
        is_list = not _is_cell(keys)
        if is_list and len(keys) > self.n_columns:
            raise ValueError(
                f"{role} has {len(keys)} entries, but X has {self.n_columns} columns; {role} says "
                "which column of X holds the ids, so put the ids into X."
            )
        positions = [self.locate(key, role) for key in (keys if is_list else [keys])]
        if not positions or len(set(positions)) < len(positions):
            raise ValueError(f"{role}={keys!r} is not valid; list each column once, or give None.")
        return positions


class _Array(Table):
    def column(self, position: int) -> Array:
        return self.source[:, position]

    def columns_of_objects(self) -> Sequence[int]:
        return range(self.n_columns if self.source.dtype.kind not in "fiub" else 0)

    def is_categorical(self, position: int) -> bool:
        # Stacking text ids beside numbers turns the numbers into text too.
        return self.source.dtype.kind in "OUST" and holds_text(self.column(position), parse=True)

    def numbers(self, positions: Sequence[int]) -> Matrix:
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

    def columns_of_objects(self) -> Sequence[int]:
        return ()

    def is_categorical(self, position: int) -> bool:
        return False

    def numbers(self, positions: Sequence[int]) -> Matrix:
        chosen = self.source[:, np.asarray(positions, int)].astype(float, copy=False)
        chosen.sum_duplicates()
        return chosen


class _Columns(Table):
    """A dict of columns. One of single values is one row."""

    def __init__(self, columns: Mapping[object, UserTable]) -> None:
        if all(_is_cell(column) for column in columns.values()):
            columns = {name: [cell] for name, cell in columns.items()}
        if any(isinstance(name, str) for name in columns):
            self.names = [str(name) for name in columns]
        read = [read_column(cells, f"The column {name!r}") for name, cells in columns.items()]
        lengths = {name: len(values) for name, (values, _) in zip(columns, read, strict=True)}
        if len(set(lengths.values())) > 1:
            short, long = (pick(lengths, key=lengths.__getitem__) for pick in (min, max))
            raise ValueError(
                f"X has {lengths[long]} rows in column {long!r} but {lengths[short]} in column "
                f"{short!r}; give every column one value a row."
            )
        super().__init__(read, (max(lengths.values(), default=0), len(read)))

    def column(self, position: int) -> Array:
        return self.source[position][0]

    def is_categorical(self, position: int) -> bool:
        return self.is_declared(position) or holds_text(self.column(position), parse=False)

    def is_declared(self, position: int) -> bool:
        return self.source[position][1]


def _by_column(rows: Sequence[Mapping[object, object]]) -> dict[object, list[object]]:
    """A name that a row lacks is an empty cell there."""
    if stray := [number for number, row in enumerate(rows) if not isinstance(row, Mapping)]:
        raise ValueError(f"X starts with a dict, but its row {stray[0]} is not one.")
    names = dict.fromkeys(chain.from_iterable(rows))
    return {name: [row.get(name) for row in rows] for name in names}


def _is_cell(value: object) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Sized)


def read_column(cells: UserTable, what: str) -> tuple[Array, bool]:
    """A list, array or series as an array, and whether its type declares it categorical."""
    if _is_cell(cells):
        return np.array([cells]), False
    if isinstance(cells, np.ndarray):
        if cells.ndim != 1:
            raise ValueError(f"{what} has the shape {cells.shape}; give it one value a row.")
        return unmask(cells) if type(cells) is np.ma.MaskedArray else cells, False
    if isinstance(cells, Mapping):
        raise ValueError(f"{what} is a dict; give a list of its values, as to_dict('list') does.")
    if not isinstance(cells, Sequence):
        from manyfit._table.frames import read_series

        if found := read_series(cells, what):
            return found
    # NumPy would turn a NaN among words into "nan", and round large ids beside one.
    is_plain = len(kinds := set(map(type, cells))) == 1 and kinds < {bool, int, float, str}
    return np.array(cells) if is_plain else np.fromiter(cells, object, len(cells)), False


def as_table(X: UserTable) -> Table:
    """X is a frame, an array, a sparse matrix, a dict of columns or a list of dicts."""
    if isinstance(X, Table):
        return X
    if is_dask(X):
        raise ValueError(
            "X is a Dask frame, which only fit and the predictions of the Manyfit and MultiTask "
            "regressors and classifiers take; pass X.compute()."
        )
    X = _as_records(X)
    if is_records(X):
        return _Columns(X if isinstance(X, Mapping) else _by_column(X))
    if not isinstance(X, np.ndarray | list | tuple):
        from manyfit._table.frames import read_frame

        if table := read_frame(X):
            return table
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiubUO"):
        from sklearn.utils import check_array

        X = unmask(X) if isinstance(X, np.ma.MaskedArray) else X
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")
    return _Sparse(sparse().csr_array(X), X.shape) if is_sparse(X) else _Array(X, X.shape)


def _as_records(X: UserTable) -> UserTable:
    """A structured array or a batch of pyarrow's as a dict of columns; anything else as it is."""
    if isinstance(X, np.ndarray):
        return {name: X[name] for name in X.dtype.names} if X.dtype.names else X
    return X.to_pydict() if type(X).__name__ == "RecordBatch" else X


def is_records(X: UserTable) -> bool:
    """Whether X is a dict of columns or a list of dicts."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, Mapping) and not is_sparse(first)


def is_dask(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in ("dask", "dask_expr")
