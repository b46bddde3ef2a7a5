"""Dates and times as people and spreadsheets write them."""

import re
from datetime import UTC, datetime

import polars as pl

from manyfit._app.files.sheet import Sheet

_MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip
_TIME = (
    r"(?:,?[ T](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]m)?(?: ?UTC)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",  # but not a version such as 1.2.10
        r"(?P<first>\d\d?)[-/](?P<other>\d\d?)[-/]" + _YEAR,
        r"(?P<day>\d\d?)\.?[- ]?(?P<month>[a-z]{3,9})\.?,?[- ]?" + _YEAR,
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
_SHAPE = r"\d[-/.] ?\d\d?[-/.] ?\d|\d\.?[- ]?[A-Za-z]{3,9}\.?,?[- ]?\d\d|[a-zA-Z]\.? \d\d?,? \d{4}"
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from the end of 1899


def read_dates(sheet: Sheet, name: str, text: pl.Series) -> pl.Series:
    """Times in UTC for `text`, a column without its missing values, and null for other words."""
    words = text.filter(text.str.contains(_SHAPE)).unique().to_list()
    order = sheet.options.dates
    times = [_parse(word, order != "month-first") for word in words]
    if order is None and text.str.contains(r"^\d\d?[-/]\d\d?[-/]").any():
        others = [_parse(word, day_first=False) for word in words]
        if others.count(None) < times.count(None):
            times = others
        elif others.count(None) == times.count(None):
            _refuse_if_unlike(sheet, name, text, words, times, others)
    parsed = pl.Series(times, dtype=pl.Datetime("us"))
    if not words:
        return parsed.extend_constant(None, len(text)).alias(name)
    return text.replace_strict(words, parsed, default=None, return_dtype=parsed.dtype)


def from_serial(days: pl.Series) -> pl.Series:
    """The times that a spreadsheet's day numbers stand for, or null outside 1950 to 2100."""
    days = days.set(~days.is_between(18_264, 73_051).fill_null(False), None)
    seconds = ((days - _SERIAL_OF_1970) * 86_400).round().cast(pl.Int64)
    return (seconds * 1_000_000).cast(pl.Datetime("us"))


def _refuse_if_unlike(
    sheet: Sheet, name: str, text: pl.Series, words: list[str], *readings: list[datetime | None]
) -> None:
    unlike = [word for word, one, other in zip(words, *readings, strict=True) if one != other]
    if unlike and 2 * readings[0].count(None) <= len(words):
        raise ValueError(
            f"{sheet.first(name, text.is_in(unlike))}, where the day or the month could come "
            "first; say which with --dates day-first or --dates month-first."
        )


def _parse(word: str, day_first: bool) -> datetime | None:
    try:
        time = datetime.fromisoformat(word)
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    except (ValueError, OverflowError):
        match = next(filter(None, (form.fullmatch(word) for form in _FORMS)), None)
    if match is None:
        return None
    parts = match.groupdict()
    if "first" in parts:
        pair = parts["first"], parts["other"]
        parts["day"], parts["month"] = pair if day_first else pair[::-1]
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    minute, second = int(parts["minute"] or 0), int(parts["second"] or 0)
    try:
        return datetime(year, _month(parts["month"]), int(parts["day"]), hour, minute, second)
    except ValueError:
        return None


def _month(word: str) -> int:
    """0 if the word is no month."""
    if word.isdigit():
        return int(word)
    return next((n for n, month in enumerate(_MONTHS, 1) if month.startswith(word.lower())), 0)
