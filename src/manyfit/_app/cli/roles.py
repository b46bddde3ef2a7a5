"""The columns that have a role: how flags name them, and what their cells must hold."""

from collections.abc import Sequence

import polars as pl

from manyfit._app.cli.console import note
from manyfit._app.files.columns import Kind, kind_of, read_column
from manyfit._app.files.dates import from_serial
from manyfit._app.files.periods import holds_periods
from manyfit._app.files.sheet import Sheet
from manyfit._typing import Floats


def listed_or_none(sheet: Sheet, names: Sequence[str], flag: str) -> list[str]:
    """Columns, for a flag that also takes the word none."""
    return [] if list(names) == ["none"] and not sheet.find("none") else sheet.columns(names, flag)


def read_factors(
    sheet: Sheet, texts: Sequence[str], flag: str = "--factor"
) -> dict[str | tuple[str, ...], list[str]]:
    """Each as the estimators take it, with its columns. Commas part them.

    A colon or a star joins the columns of one, as in block:variety, and a slash nests them.
    """
    found: dict[str | tuple[str, ...], list[str]] = {}
    for part in (part for text in texts for part in sheet.split(text, ",")):
        names = [sheet.column(name, flag) for name in sheet.split(part, "[:*/]")]
        is_nested = len(names) == 1 or "/" in part
        found["/".join(names) if is_nested else tuple(names)] = names
    return found


def read_time(
    sheet: Sheet, name: str, kind: Kind | None = None, is_part: bool = False
) -> pl.Series:
    """Dates or numbers, as `kind` says a model had them. One part of a time may be words too."""
    if is_part and sheet.text(name).str.contains(r"^\d\d?:\d\d").all():
        times = sheet.text(name)
    elif is_part:
        times = read_column(sheet, name, kind)
    elif kind == "date" or holds_periods(sheet, name, may_be_numbers=kind is None):
        times = read_column(sheet, name, "date")
    else:
        times = read_column(sheet, name)
        if kind_of(times) not in ("number", "date"):
            times = read_column(sheet, name, kind or "date")
        times = times if kind else with_serials(sheet, times)
    if times.has_nulls():
        raise ValueError(
            f"{sheet.first(name, times.is_null())}, but every row needs a time; fill it in or "
            "delete the row."
        )
    is_whole = times.dtype.is_float() and (
        times.cast(pl.Int64, strict=False) == times
    ).sum() == len(times)
    return times.cast(pl.Int64) if is_whole else times


def with_serials(sheet: Sheet, column: pl.Series) -> pl.Series:
    """Numbers that could be a spreadsheet's days are dates only if the user says so."""
    if not column.dtype.is_float() or (days := from_serial(column)).count() < column.count():
        return column
    if sheet.options.dates == "serial":
        return days
    first, last = days.drop_nulls().sort().dt.date().gather([0, -1])
    note(
        f"The numbers in {column.name!r} look like a spreadsheet's days, from "
        f"{first} to {last}; --dates serial reads them as dates."
    )
    return column


def read_size(sheet: Sheet, name: str, role: str) -> pl.Series:
    """An exposure, or a number of trials."""
    values = read_column(sheet, name, "number")
    bad, rule = values <= 0, "an exposure is a number above 0"
    if role == "trials":
        bad, rule = values < 0, "a number of trials is 0 or more"
    if (bad := bad.fill_null(True)).any():
        raise ValueError(f"{sheet.first(name, bad)}, but {rule}; correct it or delete the row.")
    return values


def read_weights(sheet: Sheet, weight: str | None) -> Floats | None:
    if weight is None:
        return None
    values = read_column(sheet, sheet.column(weight, "--weight"), "number")
    bad = (values < 0).fill_null(True)
    if bad.any():
        raise ValueError(f"{sheet.first(values.name, bad)}, but a weight is a number of 0 or more.")
    return values.to_numpy()
