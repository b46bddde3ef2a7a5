"""Times that a program stores as counts from a day of its own. A period becomes its first day."""

import re
from datetime import datetime

import polars as pl

from manyfit._app.files.dates import MONTHS

_UNIX, _SAS, _SPSS = datetime(1970, 1, 1), datetime(1960, 1, 1), datetime(1582, 10, 14)
_HOUR, _DAY = 3600, 86_400

# For each program: the formats, their origin, and the seconds in a unit. The first match counts.
# pyreadstat knows only some of these formats, and drops the days of a duration.
_DURATIONS = "[DM]?TIME|HHMM|HOUR|MMSS|TOD|TIMEAMPM|NLTIME?|.*8601(TM|TZ|LZ)"
_SPSS_FORMATS = [("[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR", _SPSS, 1.0)]
_SAS_FORMATS = [
    (f"{_DURATIONS}|DATETIME|DATEAMPM|MDYAMPM|DT.*|NLDATM.*|.*8601D[TNXZ]|EURDFDT", _SAS, 1.0),
    (
        "DATE|NLDATE.*|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|YEAR|JULIAN|"
        "W(EEK|ORD)DAT[EX]|(YY)?WEEK[UVW]|.*8601DA|EURDF(DD|DE|MY|WDX|WKX)",
        _SAS,
        _DAY,
    ),
]
_PANDAS_SECONDS = {
    "D": _DAY, "h": _HOUR, "H": _HOUR, "min": 60, "T": 60, "s": 1, "S": 1,
    "ms": 1e-3, "L": 1e-3, "us": 1e-6, "U": 1e-6, "ns": 1e-9, "N": 1e-9,
}  # fmt: skip
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


def from_statistical(counts: pl.Series, program: str, shown_as: str) -> pl.Series:
    """Times or durations if the column's format says so, and otherwise its numbers."""
    if program == "dta":
        return _from_stata(counts, shown_as)
    name = shown_as.upper().rstrip("0123456789.")
    is_clock = re.fullmatch(_DURATIONS, name)
    if is_clock and not (name == "TOD" and _has_days(counts)):
        return _lasting(counts, 1)
    for formats, origin, unit in _SPSS_FORMATS if program in ("sav", "por") else _SAS_FORMATS:
        if re.fullmatch(formats, name):
            return _after(origin, counts, unit)
    return counts


def from_periods(counts: pl.Series, frequency: str) -> pl.Series:
    """Those of pandas, whose `frequency` is such as M, W-SUN or Q-MAR."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if n_months := {"M": 1, "Q": 3, "A": 12, "Y": 12}.get(unit):
        early = 11 - list(MONTHS).index(end.title() or "Dec")
        return _months_after(1970, n_months * counts - early)
    if unit == "W":  # week 1 starts on 29 December 1969, or in the six days after
        return _after(_UNIX, 7 * counts - 10 + _WEEKDAYS.index(end or "SUN"), _DAY)
    if unit == "B":
        return _after(_UNIX, 7 * ((counts + 3) // 5) + (counts + 3) % 5 - 3, _DAY)
    return _after(_UNIX, counts, _PANDAS_SECONDS[unit])


def _from_stata(counts: pl.Series, shown_as: str) -> pl.Series:
    if not (match := re.match(r"%-?(?:t([cCdwmqh])|d)(.*)", shown_as)):
        return counts
    unit, details = match[1] or "d", match[2]
    if unit in "cC":
        is_clock = re.match("_?[Hh][Hh]|MM", details) and not _has_days(counts / 1000)
        return _lasting(counts, 1e-3) if is_clock else _after(_SAS, counts, 1e-3)
    if unit == "w":  # each year has 52, and the last one is longer
        return _months_after(1960, counts // 52 * 12) + _lasting(counts % 52, 7 * _DAY)
    if unit == "d":
        return _after(_SAS, counts, _DAY)
    return _months_after(1960, counts * {"m": 1, "q": 3, "h": 6}[unit])


def _has_days(seconds: pl.Series) -> bool:
    """Whether a column that shows only the clock holds whole dates."""
    return bool((seconds.abs() > 366 * _DAY).any())


def _lasting(counts: pl.Series, seconds: float) -> pl.Series:
    microseconds = (counts.cast(pl.Float64) * (1e6 * seconds)).round()
    return microseconds.cast(pl.Int64, strict=False).cast(pl.Duration("us"))


def _after(origin: datetime, counts: pl.Series, seconds: float) -> pl.Series:
    since_1970 = counts.cast(pl.Float64) + (origin - _UNIX).total_seconds() / seconds
    return _lasting(since_1970, seconds).cast(pl.Int64).cast(pl.Datetime("us"))


def _months_after(year: int, counts: pl.Series) -> pl.Series:
    months = counts.cast(pl.Int32, strict=False)
    firsts = pl.select(pl.datetime(year + months // 12, months % 12 + 1, 1, time_unit="us"))
    return firsts.to_series().alias(counts.name)
