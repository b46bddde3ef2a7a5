"""Dates and times as people and spreadsheets write them."""

import functools
import re
from contextlib import suppress
from datetime import date

import polars as pl

from manyfit._app.files.sheet import Sheet, name_key

_ZONE = r"(?<zone> ?(?:Z|UTC|[-+][\d:]+))?"
_DAY_AND_TIME = rf"^(?<day>.*?\d)(?:,?[ T:](?<time>\d\d?[:.]\d\d.*?){_ZONE})?$"
_YEAR = r"(\d{4}|\d\d)"
_ROUGHLY_A_DAY = "^[^0-9]{0,12}[0-9]{1,4}([^0-9]{1,14}[0-9]{1,4}){1,2}$"
_ORDERS = ("day-first", "month-first")
_DAYS = [  # each shape, and the order of its parts if the day comes first, and if the month does
    (re.compile(shape, re.ASCII), orders)
    for shape, orders in {
        r"\d{4}[-/.]\d\d?[-/.]\d\d?": ("ymd", "ymd"),
        r"\d\d?[-/]\d\d?[-/]" + _YEAR: ("dmy", "mdy"),
        r"\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d": ("dmy", "dmy"),  # but not a version, 1.2.10
        r"\d\d?\.?[- ]?[A-Za-z]{3},?[- ]?" + _YEAR: ("dmy", "dmy"),
        r"[A-Za-z]{3} \d\d?,? \d{4}": ("mdy", "mdy"),
    }.items()
]
MONTHS = {  # in English, German, French and Spanish
    "Jan": "jan(?:uary?|v|vier)?|jän(?:ner)?|ene(?:ro)?",
    "Feb": "feb(?:ruary?|rero)?|f[eé]v(?:r|rier)?",
    "Mar": "mar(?:ch|s|zo)?|märz?|mrz",
    "Apr": "apr(?:il)?|a[vb]r(?:il)?",
    "May": "mayo?|mai",
    "Jun": "jun(?:e|io?)?|juin",
    "Jul": "jul(?:y|io?)?|juil(?:l|let)?",
    "Aug": "aug(?:ust)?|ao[uû]t|ago(?:sto)?",
    "Sep": "sep(?:t|tember|ti?embre)?",
    "Oct": "o[ck]t(?:ober|[ou]bre)?",
    "Nov": "nov(?:ember|i?embre)?",
    "Dec": "d[eé][cz](?:ember|embre)?|dic(?:iembre)?",
}
_TIMES = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p", "%I.%M.%S%.f%p")
_LAST_YEAR = 2068  # of those that two digits stand for, by the convention of POSIX
_YEARS_AHEAD = 20  # a later date is as likely to be a birth in the last century
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from the end of 1899


def read_dates(sheet: Sheet, name: str, text: pl.Series) -> pl.Series:
    """Local times for `text`, a column without its missing values, and null for other words."""
    day, time, zone = text.str.extract_groups(_DAY_AND_TIME).struct.unnest()
    readings = _days(day, sheet)
    days = readings[_order(sheet, name, text, readings)]
    if 2 * days.count() >= text.count():
        check_century(sheet, name, days.dt.year(), day)
    times = days.cast(pl.Datetime("us")) + _since_midnight(time)
    if sheet.options.in_utc:
        times -= _offset(zone)
    elif zone.count() == times.count() > 0 and zone.str.contains("Z|UTC").all():
        times = times.dt.replace_time_zone("UTC")  # which a model may move to its own clock
    return times.alias(name)


def _order(sheet: Sheet, name: str, text: pl.Series, readings: dict[str, pl.Series]) -> str:
    """By the flag, by the column's own dates, or else as an earlier file had it."""
    day_first, month_first = readings.values()
    unlike, topic = day_first.ne_missing(month_first), f"order of {name_key(name)}"
    if sheet.options.dates in readings:
        order = str(sheet.options.dates)
    elif not unlike.any() or 2 * max(day_first.count(), month_first.count()) < text.count():
        return max(readings, key=lambda order: readings[order].count())
    elif day_first.count() != month_first.count():
        order = max(readings, key=lambda order: readings[order].count())
    elif sheet.options.usual.get(topic) in readings:
        order = sheet.options.usual[topic]
    elif monthly := [order for order, days in readings.items() if _starts_months(days)]:
        order = monthly[0]
        sheet.options.note(
            f"Read {name!r} as {order}, which makes each date the first of a month; --dates "
            "changes that."
        )
    else:
        raise ValueError(
            f"{sheet.first(name, unlike)}, where the day or the month could come first; say "
            "which with --dates day-first or --dates month-first."
        )
    sheet.spellings[topic] = order
    return order


def _starts_months(days: pl.Series) -> bool:
    """The other reading of over a year of these is the first twelve days of each January."""
    return days.drop_nulls().n_unique() > 12 and bool((days.dt.day() == 1).all())


def in_english(text: str) -> str:
    """With a month's name as its three English letters."""
    return re.sub(r"([^\W\d_]{3,})\.?", lambda word: _month(word[1]) or word[0], text)


@functools.lru_cache(1000)
def _month(word: str) -> str | None:
    return next((name for name, known in MONTHS.items() if re.fullmatch(known, word.lower())), None)


def whole_year(digits: str, sheet: Sheet) -> int:
    """Of a year that is written with two digits or with four."""
    last = sheet.options.last_year or _LAST_YEAR
    return int(digits) if len(digits) > 2 else last - (last - int(digits)) % 100


def from_serial(days: pl.Series) -> pl.Series:
    """The times that a spreadsheet's day numbers stand for, or null outside 1950 to 2100."""
    days = days.set(~days.is_between(18_264, 73_051).fill_null(False), None)
    seconds = ((days - _SERIAL_OF_1970) * 86_400).round().cast(pl.Int64)
    return (seconds * 1_000_000).cast(pl.Datetime("us"))


def clock_in_days(text: pl.Series) -> pl.Series:
    """Times of day or durations, such as 36:15:00, in days as a spreadsheet counts them."""
    parts = text.str.extract_groups(r"^(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$")
    hours, minutes, seconds = parts.struct.unnest().cast(pl.Float64)
    return (3600 * hours + 60 * minutes + seconds.fill_null(0)) / 86_400


def _days(day: pl.Series, sheet: Sheet) -> dict[str, pl.Series]:
    """For each order of the day and the month."""
    words = day.filter(day.str.contains(_ROUGHLY_A_DAY)).unique()
    days = [_day(in_english(word), sheet) for word in words]
    return {
        order: day.replace_strict(
            words, pl.Series([both[k] for both in days], dtype=pl.Date), default=None
        ).cast(pl.Date)
        for k, order in enumerate(_ORDERS)
    }


def _day(word: str, sheet: Sheet) -> list[date | None]:
    orders = next((orders for shape, orders in _DAYS if shape.fullmatch(word)), None)
    days: list[date | None] = [None, None]
    for place, order in enumerate(orders or ()):
        part = dict(zip(order, re.findall(r"\d+|[A-Za-z]+", word), strict=True))
        with suppress(ValueError):  # no such day
            month = list(MONTHS).index(part["m"]) + 1 if part["m"].isalpha() else int(part["m"])
            days[place] = date(whole_year(part["y"], sheet), month, int(part["d"]))
    return days


def _since_midnight(time: pl.Series) -> pl.Series:
    text = pl.lit(time.fill_null("00:00").str.replace(" ", "").str.replace(",", "."))
    clock = pl.coalesce(text.str.to_time(form, strict=False) for form in _TIMES)
    return pl.select(clock).to_series().cast(pl.Duration("us"))


def _offset(zone: pl.Series) -> pl.Series:
    sign, hours, minutes = zone.str.extract_groups(r"([-+])(\d\d?):?(\d\d)?$").struct.unnest()
    total = 60 * (sign + hours).cast(pl.Int64) + (sign + minutes).cast(pl.Int64).fill_null(0)
    return (60_000_000 * total.fill_null(0)).cast(pl.Duration("us"))


def check_century(sheet: Sheet, name: str, years: pl.Series, written: pl.Series) -> None:
    """Of the `years` that were `written` with two digits."""
    if sheet.options.last_year is not None:
        return
    years = years.set(written.str.contains(r"\d{4}").fill_null(True), None)
    today = date.today().year
    if (far := (years > today + _YEARS_AHEAD).fill_null(False)).any():
        year = years.filter(far)[0]
        raise ValueError(
            f"{sheet.first(name, far)}, which could be in {year - 100} or in {year}; give the "
            f"latest year that two digits can mean, such as --last-year {today}."
        )
    if (years > today).any():
        sheet.options.note(
            f"Read some two-digit years in {name!r} as years to come; "
            f"--last-year {today} puts them in the past."
        )
