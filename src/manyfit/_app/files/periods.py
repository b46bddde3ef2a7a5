"""Months, quarters, halves and weeks as people write them. Each becomes its first day."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np
import polars as pl

from manyfit._app.files.dates import MONTHS, check_century, in_english, read_dates, whole_year
from manyfit._app.files.sheet import Sheet, name_key

_NO_PERIOD = "[0-9][-/.][0-9]+[-/.][0-9]|[0-9]:[0-9]"  # a day or a clock
_GAP = r"[-/.,:_' ]{0,2}"
_YEAR, _LONG_YEAR = r"(?P<year>\d{4}|\d\d)", r"(?P<year>\d{4})"
_NAME, _NUMBER = f"(?P<n>{'|'.join(MONTHS)})", r"(?P<n>\d\d?)"


def _marked(marks: str) -> list[str]:
    """Such as 2021-Q1, Q1 21 and 1Q21."""
    return [
        f"{_YEAR}{_GAP}(?:{marks}) ?{_NUMBER}",
        f"(?:{marks}) ?{_NUMBER}[-/.,:_' ]+{_YEAR}",
        rf"{_NUMBER}\.? ?(?:{marks}){_GAP}{_YEAR}",
    ]


_SHORT_MONTHS = [f"{_NAME}{_GAP}{_YEAR}", f"{_YEAR}{_GAP}{_NAME}", r"(?P<n>\d\d)/(?P<year>\d\d)"]
_SHAPES = {  # by the periods in a year
    12: [
        *_SHORT_MONTHS,
        *_marked("m|month"),
        f"{_LONG_YEAR}[-/_ ]{_NUMBER}",
        f"{_NUMBER}[-/._ ]{_LONG_YEAR}",
        rf"{_LONG_YEAR}\.(?P<n>\d\d)",
    ],
    4: _marked("q|qtr|quarter|quartal|t"),
    2: _marked("h|s"),
    53: [*_marked("w|wk|week|cw|kw"), rf"{_LONG_YEAR}-?W(?P<n>\d\d)-?(?P<day>[1-7])"],
}


def holds_periods(sheet: Sheet, name: str, may_be_numbers: bool = True) -> bool:
    """Whether a column's text is all periods. Those such as 01.2021 are numbers too."""
    if sheet.cells[name].dtype != pl.String or sheet.numbers(name).count():
        return False
    words = sheet.cells[name].drop_nulls().unique()
    if not may_be_numbers and not words.cast(pl.Float64, strict=False).has_nulls():
        return False
    return all(0 < len(some) == first_days(sheet, some).count() for some in (words[:1], words))


def read_periods(sheet: Sheet, name: str, text: pl.Series) -> pl.Series:
    """As `read_dates`, for a column that is known to hold times and so may hold periods."""
    words = text.filter(~text.str.contains(_NO_PERIOD)).unique()
    starts = first_days(sheet, words)
    if not starts.count():
        return read_dates(sheet, name, text)
    days = text.replace_strict(words, starts, default=None, return_dtype=pl.Datetime("us"))
    _check_years(sheet, name, text, days)
    check_century(sheet, name, days.dt.year(), text)
    return days.fill_null(
        read_dates(sheet, name, text.set(days.is_not_null(), None)).cast(days.dtype)
    )


def first_days(sheet: Sheet, words: pl.Series) -> pl.Series:
    """Null for a word that is no period. Weeks are those of ISO 8601."""
    days = [_first_day(sheet, in_english(word)) for word in words]
    return pl.Series(words.name, days, pl.Datetime("us"))


def _first_day(sheet: Sheet, word: str) -> datetime | None:
    for in_year, shapes in _SHAPES.items():
        for match in filter(None, (re.fullmatch(shape, word, re.I | re.A) for shape in shapes)):
            year, part = whole_year(match["year"], sheet), match["n"]
            number = list(MONTHS).index(part) + 1 if part in MONTHS else int(part)
            weekday = int(match.groupdict().get("day", 1))
            with suppress(ValueError):  # no such period
                if in_year == 53:
                    return datetime.fromisocalendar(year, number, weekday)
                return datetime(year, 12 // in_year * (number - 1) + 1, 1)
    return None


def _check_years(sheet: Sheet, name: str, text: pl.Series, days: pl.Series) -> None:
    """Jan-21 may also be a day with no year. It is, if the times lie closer together that way."""
    is_short = not text.str.contains("[0-9]{4}").any() and all(
        any(re.fullmatch(shape, in_english(word)) for shape in _SHORT_MONTHS)
        for word in text.drop_nulls().unique()
    )
    topic, starts = f"two digits of {name_key(name)}", days.drop_nulls().unique()
    if not is_short or sheet.options.last_year or topic in sheet.options.usual:
        return
    month, digits = starts.dt.month().cast(int), starts.dt.year() % 100
    as_months, as_days = 12 * starts.dt.year() + month, 31 * month + digits
    if (
        digits.is_between(1, 31).all()
        and month.n_unique() > 1
        and np.ptp(as_days.to_numpy()) < np.ptp(as_months.to_numpy())
    ):
        raise ValueError(
            f"{sheet.first(name, days.is_not_null())}, which looks like a day with no year; write "
            "the year too or, if those digits are years, give the latest with --last-year."
        )
    sheet.spellings[topic] = "year"
