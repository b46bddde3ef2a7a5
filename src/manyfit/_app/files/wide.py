"""Panels with a column for each time or for each task, as one row for each value."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from manyfit._app.files.columns import kind_of, read_column
from manyfit._app.files.dates import MONTHS, in_english, read_dates
from manyfit._app.files.margins import is_total
from manyfit._app.files.periods import first_days
from manyfit._app.files.sheet import Sheet, Wide
from manyfit._checks import preview

_FOOTNOTE = r" *(\*+|\(.*\)|\[.*\])$"  # as in 2024 (provisional)


def time_headers(sheet: Sheet, names: Sequence[str]) -> dict[str, str]:
    """Of these columns, those that are named by a time, each with the words that say it.

    The names may share a beginning, as do X2019 and X2020, or sales_1 and sales_2.
    """
    headers = pl.Series("header", names, pl.String)
    beginnings = headers.str.extract(r"^(\D*)\d").drop_nulls().mode().sort()
    # Here it only matters whether a name is a date, and not which.
    options = replace(sheet.options, dates=None, last_year=2068, note=lambda sentence: None)
    found: dict[str, str] = {}
    for beginning in ["", *beginnings.head(1)]:
        words = headers.str.strip_prefix(beginning).str.replace(_FOOTNOTE, "")
        is_time = words.str.contains(r"^\d+(\.\d+)?$") | first_days(sheet, words).is_not_null()
        for order in ("day-first", "month-first"):
            any_order = replace(sheet, options=replace(options, dates=order), spellings={})
            is_time |= read_dates(any_order, "header", words).is_not_null()
        is_time &= headers.str.starts_with(beginning) & ~headers.is_in(list(sheet.unnamed))
        if is_time.sum() > len(found):
            found = dict(zip(headers.filter(is_time), words.filter(is_time), strict=True))
    return found


def season_headers(sheet: Sheet, names: Sequence[str]) -> dict[str, str]:
    """Those that are named by a month or a quarter with no year, if there is a year of them."""
    words = [re.sub("(?i)^q(tr)? ?", "Q", in_english(name)) for name in names]
    for year in (set(MONTHS), {"Q1", "Q2", "Q3", "Q4"}):
        if year <= set(words):
            return {name: word for name, word in zip(names, words, strict=True) if word in year}
    return {}


def task_headers(sheet: Sheet, names: Sequence[str]) -> dict[str, str]:
    """Of these columns, those that hold numbers."""
    quiet = replace(sheet, options=replace(sheet.options, note=lambda sentence: None))
    return {
        name: name
        for name in names
        if name not in sheet.unnamed
        and not is_total(name)
        and kind_of(read_column(quiet, name)) == "number"
    }


HEADERS = {"times": time_headers, "seasons": season_headers, "tasks": task_headers}


def lengthen(sheet: Sheet, headers: dict[str, str], wide: Wide) -> Sheet:
    """With a row for each cell of the `headers` columns. A task's values stay together."""
    header, value = wide.header, wide.value
    if totals := [name for name in sheet.names if name not in headers and is_total(name)]:
        sheet.options.note(f"Left out {preview(totals)}, which holds totals.")
    kept = [name for name in sheet.names if name not in headers and name not in totals]
    if taken := [name for name in (header, value) if name in kept]:
        raise ValueError(f"{sheet.source} has a column {taken[0]!r} already; rename it for --wide.")
    places = np.arange(len(headers) * len(sheet.rows)).reshape(len(headers), -1)
    order = places.ravel() if wide.across == "tasks" else places.T.ravel()
    column, row = np.divmod(order, len(sheet.rows))
    labels = pl.Series(header, list(headers.values()), pl.String).gather(column)
    values = pl.concat([sheet.text(name) for name in headers]).gather(order).alias(value)
    numbers = pl.concat([sheet.numbers(name) for name in headers]).gather(order).alias(value)
    stored = [sheet.numbers(name).gather(row) for name in kept]
    stored += [labels.clear(len(labels)).cast(pl.Float64), numbers]
    sheet.options.note(
        f"Read {preview(headers, 3)} as one column, {value!r}, with their names in {header!r}."
    )
    return replace(
        sheet,
        cells=pl.DataFrame([*(sheet.cells[name].gather(row) for name in kept), labels, values]),
        rows=sheet.rows.gather(row),
        stored=pl.DataFrame(stored) if any(column.count() for column in stored) else None,
        wide=wide,
    )
