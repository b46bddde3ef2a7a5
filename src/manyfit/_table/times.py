"""How a table spells a time: what reads it as a number, and writes it back in the user's form.

A date becomes days since 1970 on the local clock, so that 8:00 and Sunday stay what they are across
a change to summer time.
"""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Any, Self

import numpy as np

from manyfit._model.records import storable
from manyfit._table import date_formats
from manyfit._table.cells import as_numbers, is_empty, is_number
from manyfit._table.columns import required
from manyfit._table.levels import as_text, factorize
from manyfit._table.spelling import ISO_DATE, plain_text
from manyfit._table.table import Table
from manyfit._table.task_index import TaskIndex
from manyfit._table.time_grid import find_grid
from manyfit._typing import Array, Bools, Floats, Ints

INTEGER, FLOAT, DURATION, DATE, MOMENT, PERIOD, TEXT = (
    "integer", "float", "duration", "date", "moment", "period", "text",
)  # fmt: skip
SEVERAL = (
    "Give a year with its quarter, month or ISO week; a year, month and day; or a date and its hour"
)


@storable("time_form")
@dataclass(frozen=True)
class TimeForm:
    columns: list[int]
    types: list[str]  # of each column's cells
    formats: list[str] | None = None  # in which the columns spell a date, if not by their type
    zone: str | None = None  # to whose clock a time with a zone is moved; else it keeps its own
    period: str | None = None  # the frequency of pandas periods
    grid: tuple[float, float] | None = None  # an origin and a step, to which times are rounded

    @classmethod
    def of_column(cls, table: Table, position: int) -> Self:
        """By its type alone."""
        cells = table.column(position)
        first = _first(cells)
        zone = table.zone(position) or str(getattr(first, "tzinfo", ""))
        return cls(
            [position], [_type(cells)], None, zone if _is_zone(zone) else None,
            getattr(first, "freqstr", None),
        )  # fmt: skip

    @classmethod
    def learn(cls, table: Table, columns: Sequence[int], task: Ints | None = None) -> Self:
        """Of the columns that are named as the time. With `task`, a grid is looked for too."""
        form = cls.of_column(table, columns[0])
        if len(columns) > 1 or _may_spell_dates(table.column(columns[0])):
            labels, _ = _labels(table, columns)
            formats = date_formats.find_formats(labels, [table.describe(j)[8:-1] for j in columns])
            if formats is None and len(columns) > 1:
                raise ValueError(
                    f"The time is in {' and '.join(map(table.describe, columns))}, whose values, "
                    f"such as {', '.join(labels[0])}, do not spell dates. {SEVERAL}."
                )
            if formats is not None:
                return cls(list(columns), [_type(table.column(j)) for j in columns], formats)
        if task is None:
            return form
        times = form.read(table, range(table.n_columns))
        return replace(form, grid=find_grid(times, task, form.is_date or form.types == [DURATION]))

    @property
    def is_date(self) -> bool:
        return self.formats is not None or self.types[0] in (DATE, MOMENT, PERIOD)

    def read(self, table: Table, places: Sequence[int]) -> Floats:
        """Every row's time. `places` says where fit's columns are in this table."""
        times, what = self.cells(table, places), self._describe(table, places)
        required(times, np.isfinite(times), what, "a number or a date")
        if self.grid is None:
            return times
        origin, step = self.grid
        return origin + step * np.round((times - origin) / step)

    def cells(self, table: Table, places: Sequence[int]) -> Floats:
        """As `read`, with NaN in empty cells."""
        positions, what = [places[j] for j in self.columns], self._describe(table, places)
        cells = table.on_clock(positions[0], self.zone)
        has_dates = _type(cells) in (DATE, MOMENT, PERIOD)
        if self.formats is not None and not (has_dates and len(positions) == 1):
            return _spelled_days(table, positions, self.formats, what)
        if has_dates != self.is_date and (first := _first(cells)) is not None:
            given, known = ("a date", "numbers") if has_dates else ("no date", "dates")
            raise ValueError(
                f"{what[0].upper()}{what[1:]} has {as_text(first)!r}, which is {given}, but the "
                f"model was fitted on {known} there; give {known}, as in fit."
            )
        return _local_days(cells, self.zone, what) if has_dates else as_numbers(cells, what)

    def write(self, times: Floats) -> dict[int, Array]:
        """For each column, cells that `read` turns into these times. Some types are objects."""
        kind = self.types[0]
        if not self.is_date and kind != DURATION:
            is_whole = kind != FLOAT and np.allclose(times, times.round(), rtol=0, atol=1e-6)
            return {self.columns[0]: times.round().astype(int) if is_whole else times}
        elapsed = (times * 86_400_000).round().astype("timedelta64[ms]").astype("timedelta64[us]")
        moments = elapsed + np.datetime64("1970-01-01")
        if self.formats is not None:
            distinct, row = np.unique(moments, return_inverse=True)
            words = np.array([date_formats.spell(date, self.formats) for date in distinct.tolist()])
            types: dict[str, Any] = {INTEGER: int, FLOAT: float, DATE: "datetime64[D]"}
            types[MOMENT] = "datetime64[us]"
            return {
                j: column.astype(types.get(kind, str))
                for j, kind, column in zip(self.columns, self.types, words[row].T, strict=True)
            }
        cells: Array = elapsed if kind == DURATION else moments
        if kind == PERIOD:
            import pandas as pd

            cells = pd.PeriodIndex(moments, freq=self.period).to_numpy()
        elif self.zone is not None:
            zone = _zone(self.zone)
            cells = np.array([moment.replace(tzinfo=zone) for moment in moments.tolist()], object)
        elif kind == DATE and not (times % 1).any():
            cells = moments.astype("datetime64[D]")
        return {self.columns[0]: cells}

    def exist(self, times: Floats) -> Bools:
        """Which times the local clock shows. It skips an hour when summer time begins."""
        if self.zone is None:
            return np.ones(len(times), bool)
        moments = self.write(times)[self.columns[0]]
        return np.array([at.utcoffset() >= at.replace(fold=1).utcoffset() for at in moments], bool)

    def _describe(self, table: Table, places: Sequence[int]) -> str:
        return "the time in " + " and ".join(table.describe(places[j]) for j in self.columns)


def read_in_utc(table: Table, position: int) -> Floats:
    """The time of a model file that does not say how it was spelled."""
    form = TimeForm.of_column(table, position)
    if form.types == [TEXT] and "-" in _first(table.column(position))[4:5]:
        form = TimeForm.learn(table, [position])
    return replace(form, zone="UTC").read(table, range(table.n_columns))


def _first(cells: Array) -> Any:
    """The first cell that is not empty, or None."""
    for rows in (slice(1), slice(None)):
        if len(filled := np.flatnonzero(~is_empty(cells[rows]))):
            return cells[filled[0]]
    return None


def _type(cells: Array) -> str:
    first = _first(cells)
    if isinstance(first, np.datetime64):
        return DATE if first.dtype == "datetime64[D]" else MOMENT
    if isinstance(first, np.timedelta64 | datetime.timedelta):
        return DURATION
    if isinstance(first, datetime.date):
        return MOMENT if isinstance(first, datetime.datetime) else DATE
    if isinstance(first, str) and ISO_DATE.match(first):
        return MOMENT if len(first.strip()) > 10 else DATE
    if isinstance(first, str | datetime.time):
        return TEXT
    if hasattr(first, "start_time"):
        return PERIOD
    return INTEGER if isinstance(first, int | np.integer) else FLOAT


def _is_zone(name: str) -> bool:
    with suppress(KeyError, ValueError, OSError):
        return bool(_zone(name))
    return False


def _may_spell_dates(cells: Array) -> bool:
    if _type(cells) == TEXT:
        return True
    first = _first(cells)
    return _type(cells) in (INTEGER, FLOAT) and is_number(str(first)) and float(first) > 18_000


def _labels(table: Table, positions: Sequence[int]) -> tuple[list[list[str]], Ints]:
    """The distinct rows of these columns as text, and each row's place among them."""
    columns = [table.labels(j) for j in positions]
    for position, cells in zip(positions, columns, strict=True):
        marks = np.where(is_empty(cells), np.nan, 0.0)
        required(marks, marks == 0, f"the time in {table.describe(position)}", "a number or a date")
    index, rows = TaskIndex.find(columns)
    distinct = zip(*index.columns(), strict=True)
    return [[plain_text(as_text(cell)) for cell in cells] for cells in distinct], rows


def _spelled_days(table: Table, positions: Sequence[int], formats: list[str], what: str) -> Floats:
    labels, rows = _labels(table, positions)
    dates = date_formats.parse_all(labels, formats)
    if len(bad := np.flatnonzero(np.isnat(dates)[rows])):
        example = " ".join(date_formats.spell(datetime.datetime(2024, 12, 23), formats))
        weeks = " Weeks are those of ISO 8601." if "%V" in "".join(formats) else ""
        raise ValueError(
            f"In {what}, row {bad[0]} has {' '.join(labels[rows[bad[0]]])!r}, which is not a date "
            f"like {example!r}; correct it, or give the time as one column of dates.{weeks}"
        )
    return as_numbers(dates, what)[rows]


def _local_days(cells: Array, zone: str | None, what: str) -> Floats:
    if cells.dtype.kind == "M":
        return as_numbers(cells, what)
    distinct, rows = factorize(cells)
    local = distinct.astype(object)
    for place in np.flatnonzero(~is_empty(distinct)):
        cell = distinct[place]
        if isinstance(cell, str):
            try:
                cell = datetime.datetime.fromisoformat(cell.strip())
            except ValueError:
                raise ValueError(
                    f"In {what}, row {np.argmax(rows == place)} has {str(cell)!r}, which is not a "
                    "date like 2024-12-31; correct it, or give the column a type of dates."
                ) from None
        if getattr(cell, "tzinfo", None) is not None:
            cell = (cell.astimezone(_zone(zone)) if zone else cell).replace(tzinfo=None)
        local[place] = cell
    return as_numbers(local, what)[rows]


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo  # slow to import, and most models have no time

    return ZoneInfo(name)
