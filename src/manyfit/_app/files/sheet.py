"""A table as a file holds it, before its columns have types."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import polars as pl

from manyfit._checks import preview, suggestion

_PADDING = " \t\r\n\0\u200b\ufeff\u3000"


@dataclass(frozen=True)
class ReadOptions:
    """What the user has settled about a file. None leaves it to be found out."""

    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header_row: int | None = None  # counted from 1; 0 if there is no header
    decimal: str | None = None
    dates: str | None = None  # "day-first", "month-first" or "serial"
    last_year: int | None = None  # the latest that a year of two digits can mean
    missing: Sequence[str] = ()
    expected: Sequence[str] = ()  # names of columns, which give the header away
    usual: Mapping[str, str] = field(default_factory=dict)  # an earlier file's `spellings`
    in_utc: bool = (
        False  # whether times written with an offset go by UTC, and not by their local clock
    )
    note: Callable[[str], None] = lambda sentence: None  # is told what was done to the data


@dataclass(frozen=True)
class Wide:
    """How a panel's columns become two."""

    across: Literal["times", "seasons", "tasks"]  # what the file has a column for
    header: str  # the new column of their names
    value: str  # and that of their cells
    kept: Sequence[str]  # the columns that have other roles


@dataclass(frozen=True)
class Sheet:
    """Named columns of trimmed text, or of a Parquet file's own types. Empty cells are null."""

    source: str  # how messages name the file
    cells: pl.DataFrame
    rows: pl.Series  # each row's number, as a spreadsheet would show it
    options: ReadOptions
    separator: str | None = None
    stored: pl.DataFrame | None = None  # the number behind each cell, where the file has one
    unnamed: frozenset[str] = field(default_factory=frozenset)  # had no name in the header
    found: dict[str, set[str]] = field(default_factory=dict)  # facts of the whole file, cached
    spellings: dict[str, str] = field(default_factory=dict)  # how doubts were settled, by topic
    wide: Wide | None = None  # if the file had many columns for what is now one

    @cached_property
    def names(self) -> list[str]:
        return self.cells.columns

    def find(self, name: str) -> str | None:
        """The column of this name or else the only one that differs in case and spacing."""
        close = self._by_key.get(name_key(name), [])
        if name in close or not close:
            return name if close else None
        if len(close) > 1:
            raise ValueError(
                f"{self.source} has the columns {preview(close)}, and {name!r} could be any of "
                "them; spell it exactly."
            )
        return close[0]

    def column(self, name: str, flag: str) -> str:
        """As `find`, for a column that the user asked for with `flag`."""
        found = self.find(name)
        if found is None:
            raise ValueError(
                f"{flag} {name!r} is not a column of {self.source}; {self.suggest(name)}"
            )
        return found

    def columns(self, names: Sequence[str], flag: str) -> list[str]:
        """As `column`, for a flag that is repeated or that lists names with commas between."""
        parts = [part for name in names for part in self.split(name, ",")]
        return list(dict.fromkeys(self.column(part, flag) for part in parts))

    def split(self, text: str, marks: str) -> list[str]:
        """The parts between the marks, which are a pattern, unless the whole is a column's name."""
        return [text] if self.find(text) else re.split(marks, text)

    def suggest(self, name: str, among: Sequence[str] = ()) -> str:
        if len(self.names) == 1:
            return f"its only column is {self.names[0][:80]!r}. Does it need --separator?"
        hint = suggestion(name, among or self.names)
        return hint if hint.endswith("?") else f"its columns are {preview(self.names, 10)}."

    def keep(self, rows: pl.Series) -> "Sheet":
        """With the rows that are marked true."""
        stored = None if self.stored is None else self.stored.filter(rows)
        return replace(
            self, cells=self.cells.filter(rows), rows=self.rows.filter(rows), stored=stored
        )

    def text(self, name: str) -> pl.Series:
        """A column as text, whatever its type."""
        column = self.cells[name]
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
            raise ValueError(
                f"The column {name!r} of {self.source} holds {column.dtype}, not one plain value "
                f"a cell; leave it out with --drop {name!r}."
            )
        return as_text(column)

    def numbers(self, name: str) -> pl.Series:
        """The numbers that the file itself stores for a column, and null in its other cells."""
        column = self.cells[name] if self.stored is None else self.stored[name]
        if not column.dtype.is_numeric():
            return pl.Series(name, dtype=pl.Float64).extend_constant(None, len(column))
        return column.cast(pl.Float64).fill_nan(None)

    def first(self, name: str, marked: pl.Series) -> str:
        """Begin a message about the first of a column's cells that are marked."""
        places = marked.arg_true()
        value = self.text(name)[places[0]]
        holds = "is empty" if value is None else f"has {value[:60]!r}"
        if self.wide and name == self.wide.header:
            return f"In {self.source}, a column is named {value!r}"
        if self.wide and name == self.wide.value:
            name = self.cells[self.wide.header][places[0]]
        others = f" (the first of {len(places):,} such cells)" if len(places) > 1 else ""
        return (
            f"In {self.source}, row {self.rows[places[0]]} of the column {name!r} {holds}{others}"
        )

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.names:
            names.setdefault(name_key(name), []).append(name)
        return names


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").split()).casefold()


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Datetime:
        return column.cast(pl.String).str.replace(r"( 00:00:00)?\.0+$|\.0+([-+])", "$2")
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    return column.cast(pl.String)


def trimmed(cells: pl.DataFrame, is_ascii: bool = False) -> pl.DataFrame:
    """Text without padding and with its accents composed. Blank cells become null."""
    text = pl.col(pl.String)
    if not is_ascii:
        text = text.str.replace_all("[\xa0\u202f\u2009]", " ").str.normalize("NFC")
    return cells.with_columns(text.str.strip_chars(_PADDING).replace("", None))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
