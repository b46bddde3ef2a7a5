"""Dates and times as people and spreadsheets write them."""

from datetime import date

import polars as pl

from manyfit._app.files.sheet import Sheet

_ZONE = r"(?<zone> ?(?:Z|UTC|[-+][\d:]+))?"
_DAY_AND_TIME = rf"^(?<day>.*?\d)(?:,?[ T:](?<time>\d\d?[:.]\d\d.*?){_ZONE})?$"
_YEAR = r"(\d{4}|\d\d)$"
_EITHER_ORDER = r"^\d\d?[-/]\d\d?[-/]" + _YEAR
_DAYS = {  # each shape, and its format once its parts have single spaces between them
    r"^\d{4}[-/.]\d\d?[-/.]\d\d?$": "%Y %m %d",
    r"^\d\d?\. ?\d\d?\. ?\d{4}$|^\d\d\.\d\d\.\d\d$": "%d %m %Y",  # but not a version such as 1.2.10
    r"^\d\d?\.?[- ]?[A-Za-z]{3,9}\.?,?[- ]?" + _YEAR: "%d %B %Y",
    r"^[A-Za-z]{3,9}\.? \d\d?,? \d{4}$": "%B %d %Y",
}
_TIMES = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p", "%I.%M.%S%.f%p")
_LAST_YEAR = 2068  # of those that two digits stand for, by the convention of POSIX
_YEARS_AHEAD = 20  # a later date is as likely to be a birth in the last century
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from the end of 1899


def read_dates(sheet: Sheet, name: str, text: pl.Series) -> pl.Series:
    """Times in UTC for `text`, a column without its missing values, and null for other words."""
    day, time, zone = text.str.extract_groups(_DAY_AND_TIME).struct.unnest()
    last_year = sheet.options.last_year or _LAST_YEAR
    day_first, month_first = (_days(day, order, last_year) for order in ("%d %m %Y", "%m %d %Y"))
    order = sheet.options.dates
    if order is None and day_first.count() == month_first.count():
        unlike = (day_first != month_first).fill_null(False)
        if unlike.any() and 2 * day_first.count() >= text.count():
            raise ValueError(
                f"{sheet.first(name, unlike)}, where the day or the month could come first; say "
                "which with --dates day-first or --dates month-first."
            )
    is_american = order == "month-first" or (not order and month_first.count() > day_first.count())
    days = month_first if is_american else day_first
    if sheet.options.last_year is None and 2 * days.count() >= text.count():
        _check_century(
            sheet, name, days.dt.year().set(day.str.contains(r"\d{4}").fill_null(True), None)
        )
    return (days.cast(pl.Datetime("us")) + _since_midnight(time) - _offset(zone)).alias(name)


def first_days(text: pl.Series) -> pl.Series:
    """With each month or quarter, such as 2024-03, Mar 2024 or 2024 Q1, as its first day."""
    for quarter in range(4):
        text = text.str.replace(rf"^(\d{{4}})[- ]?[Qq]{quarter + 1}$", f"$1-{3 * quarter + 1}-1")
    text = text.str.replace(r"^(\d{4})[-/M](\d\d?)$", "$1-$2-1")
    return text.str.replace(r"^(\pL{3,9})[- ](\d{4})$|^(\d{4})[- ](\pL{3,9})$", "1 $1$4 $2$3")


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


def _days(day: pl.Series, order: str, last_year: int) -> pl.Series:
    words = day.drop_nulls().unique().alias("word")
    word = pl.col("word")
    short = word.str.extract(r"\D(\d\d)$").cast(pl.Int32)
    year = last_year - (last_year - short) % 100
    whole = (
        pl.when(word.str.contains(r"\d{4}"))
        .then(word)
        .otherwise(word.str.head(-2) + year.cast(pl.String))
    )
    parts = whole.str.replace("(?i)sept\\b", "sep").str.extract_all(r"\d+|\pL+").list.join(" ")
    readings = [
        pl.when(word.str.contains(shape)).then(parts.str.to_date(form, strict=False))
        for shape, form in (_DAYS | {_EITHER_ORDER: order}).items()
    ]
    table = words.to_frame().with_columns(day=pl.coalesce(readings))
    return day.to_frame("word").join(table, on="word", how="left", maintain_order="left")["day"]


def _since_midnight(time: pl.Series) -> pl.Series:
    text = pl.lit(time.fill_null("00:00").str.replace(" ", "").str.replace(",", "."))
    clock = pl.coalesce(text.str.to_time(form, strict=False) for form in _TIMES)
    return pl.select(clock).to_series().cast(pl.Duration("us"))


def _offset(zone: pl.Series) -> pl.Series:
    sign, hours, minutes = zone.str.extract_groups(r"([-+])(\d\d?):?(\d\d)?$").struct.unnest()
    total = 60 * (sign + hours).cast(pl.Int64) + (sign + minutes).cast(pl.Int64).fill_null(0)
    return (60_000_000 * total.fill_null(0)).cast(pl.Duration("us"))


def _check_century(sheet: Sheet, name: str, years: pl.Series) -> None:
    """`years` are those that were written with two digits."""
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
