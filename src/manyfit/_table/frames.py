"""Data frames in, and tables out in the library that the user's own came in.

This is the only file that imports narwhals, and nothing imports it until a frame turns up.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from manyfit._table.cells import Coded, blank, holds_text
from manyfit._table.table import Table
from manyfit._typing import Array, UserTable

CODED_ROWS = 1000  # in a shorter column the library's hash table costs more than it saves
TEXT = (nw.String, nw.Categorical, nw.Enum)
NESTED = (nw.List, nw.Array, nw.Struct)


def make_frame(names: Sequence[str], columns: Sequence[UserTable], library: str) -> UserTable:
    """A frame in that library. A name that is taken already gets underscores after it."""
    named: dict[str, UserTable] = {}
    for name, column in zip(names, columns, strict=True):
        while name in named:
            name += "_"
        named[name] = column
    backend: Any = library if find_spec(library) else "polars"
    return nw.from_dict(named, backend=backend).to_native()


def read_frame(X: UserTable, what: str = "X") -> Table | None:
    """None if X is not a frame."""
    try:
        frame = nw.from_native(X, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{what} repeats a column's name; rename one. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise ValueError(
            f"{what} is a lazy frame ({type(X).__name__}), whose rows need not come in the same "
            f"order each time; collect it first, as with {what}.collect()."
        )
    return FrameTable(frame) if isinstance(frame, nw.DataFrame) else None


def read_series(values: UserTable, what: str) -> tuple[Array, bool] | None:
    """A series' cells and whether its type is categorical; None if it is not a series."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return None
    return _cells(series, what), series.dtype in (nw.Categorical, nw.Enum)


class FrameTable(Table):
    def __init__(self, frame: nw.DataFrame[UserTable]) -> None:
        super().__init__(frame, frame.shape)
        self.keys = frame.columns
        if any(isinstance(key, str) for key in self.keys):
            self.names = [str(key) for key in self.keys]
        if frame.implementation.is_pandas():
            self.library = "pandas"
        self.is_arrow = frame.implementation.is_pyarrow()

    def beside(self, frame: UserTable) -> UserTable:
        return frame.set_axis(self.source.to_native().index) if self.library == "pandas" else frame

    def _series(self, position: int) -> nw.Series[UserTable]:
        return self.source.get_column(self.keys[position])

    def column(self, position: int) -> Array:
        return _cells(self._series(position), f"The {self.describe(position)}")

    def labels(self, position: int) -> Array | Coded:
        series = self._series(position)
        if self.n_rows < CODED_ROWS or series.dtype not in TEXT:
            return self.column(position)
        return _coded(series)

    def is_categorical(self, position: int) -> bool:
        if self._series(position).dtype.is_numeric():
            return False
        return self.is_declared(position) or holds_text(self.labels(position), parse=False)

    def is_declared(self, position: int) -> bool:
        return self._series(position).dtype in (nw.Categorical, nw.Enum)

    def declared_order(self, position: int) -> Array | None:
        series = self._series(position)
        if hasattr(native := series.to_native(), "cat") and self.library == "pandas":
            return np.asarray(native.cat.categories)
        if self.is_declared(position) and nw.is_ordered_categorical(series):
            return series.cat.get_categories().to_numpy()
        return None

    def zone(self, position: int) -> str | None:
        return getattr(self._series(position).dtype, "time_zone", None)

    def on_clock(self, position: int, zone: str | None) -> Array:
        if self.zone(position) is None:
            return self.column(position)
        series = self._series(position)
        series = series if zone is None else series.dt.convert_time_zone(zone)
        if self.is_arrow:  # where dropping the zone leaves the time in UTC
            return np.fromiter(series.to_list(), object)
        return series.dt.replace_time_zone(None).to_numpy()


def _coded(series: nw.Series[UserTable]) -> Coded:
    """A series of text or categories."""
    if series.implementation.is_pandas():
        codes, distinct = series.to_native().factorize()
        distinct = np.asarray(distinct)
    elif series.null_count() == len(series):
        codes, distinct = np.full(len(series), -1), np.empty(0)
    else:
        series = series.cast(nw.String)
        distinct = series.unique().drop_nulls()
        numbers = np.arange(len(distinct)).tolist()
        found = series.replace_strict(distinct.to_list(), numbers, default=-1)
        codes, distinct = found.to_numpy(), distinct.to_numpy()
    empty = np.full(int(codes.min() < 0), None)  # which has the code -1
    return Coded(np.append(distinct.astype(object), empty), codes)


def _native_type(series: UserTable) -> object:
    return getattr(series, "dtype", None) or getattr(series, "type", None)


def _cells(series: nw.Series[UserTable], what: str) -> Array:
    dtype = series.dtype
    if dtype in NESTED:
        raise ValueError(
            f"{what} holds a {type(dtype).__name__.lower()} in each cell; spread it over several "
            "columns, or drop it."
        )
    if dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
        return np.array(series.to_list(), object)
    if dtype in (nw.Categorical, nw.Enum) and series.null_count():
        # To make room for NaN, NumPy would change the type of the other cells.
        return np.asarray(_coded(series))
    if dtype == nw.Unknown and "arrow.uuid" in str(_native_type(series.to_native())):
        # NumPy would get their bytes, and pandas cannot convert them at all.
        return np.fromiter(series.to_arrow().to_pylist(), object)
    values = series.to_numpy()
    if values.dtype.kind != "O" or dtype.is_numeric():
        return values
    empty = series.is_null().to_numpy()
    return blank(values, empty) if empty.any() else values
