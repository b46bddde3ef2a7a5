"""Dates that are spelled as digits, as words or over several columns, in `strftime`'s formats.

There is one more field, %q, for the quarter. It always ends its format.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import permutations, product

import numpy as np

from manyfit._typing import Array, Bools

YEARS = range(1800, 2200)
DIGITS = {  # by their number
    5: ["%Y%q"], 6: ["%Y%m", "%G%V"], 8: ["%Y%m%d"], 10: ["%Y%m%d%H"], 12: ["%Y%m%d%H%M"],
    14: ["%Y%m%d%H%M%S"],
}  # fmt: skip
WORDS = ["%Y-%m", "%Y/%m", "%m/%Y", "%Y/%m/%d", "%G-W%V", "%YQ%q", "%Y-Q%q", "%Y Q%q", "%b %Y"]
FIELDS = {  # what a column's name may say that it holds, and the formats of that
    "year": ("year|^yr", ["%Y"]),
    "quarter": ("quarter|qtr", ["%q", "Q%q"]),
    "month": ("month|^mon?$", ["%m", "%b", "%B"]),
    "week": ("week|^wk", ["%V", "W%V"]),
    "day": ("day", ["%d"]),
    "day of the year": ("day|doy", ["%j"]),
    "date": ("date|day", ["%Y-%m-%d", "%Y%m%d"]),
    "hour": ("hour|^hr", ["%H", "%H:%M", "%H:%M:%S"]),
    "minute": ("minute", ["%M"]),
}
SHAPES = [
    *(("year", part) for part in ("quarter", "month", "week", "day of the year")),
    *(("year", "month", "day", "hour", "minute")[:count] for count in (3, 4, 5)),
    ("year", "day of the year", "hour"),
    *(("date", "hour", "minute")[:count] for count in (2, 3)),
]


def parse(words: Sequence[str], formats: Sequence[str]) -> datetime | None:
    """The date that has just these words, one for each format, or None if there is none."""
    given, fields = list(words), list(formats)
    try:
        for j, field in enumerate(fields):
            if field.endswith("%q"):
                given[j] = f"{given[j][:-1]}{3 * int(given[j][-1:]) - 2:02}"
                fields[j] = field.replace("%q", "%m")
        if any("%V" in field for field in fields):  # a week starts on its Monday
            given, fields = [*given, "1"], [*fields, "%u"]
        date = datetime.strptime("|".join(given), "|".join(fields))
    except ValueError:
        return None
    # strptime takes 20181 for a month, and week 53 of a year that has 52.
    is_same = all(_plain(a) == _plain(b) for a, b in zip(words, spell(date, formats), strict=True))
    return date if is_same else None


def spell(date: datetime, formats: Sequence[str]) -> list[str]:
    return [date.strftime(field.replace("%q", str((date.month + 2) // 3))) for field in formats]


def parse_all(labels: Sequence[Sequence[str]], formats: Sequence[str]) -> Array:
    """NaT stands for what is no such date."""
    return np.array([parse(words, formats) for words in labels], "datetime64[us]")


def find_formats(labels: Sequence[Sequence[str]], names: Sequence[str]) -> list[str] | None:
    """The formats in which these distinct rows of some columns, or nearly all, are dates."""
    sample = labels[:: len(labels) // 200 + 1]
    best, most = None, 0.8
    for formats in _of_one(sample[0][0]) if len(names) == 1 else _of_several(names):
        years = np.array([getattr(parse(words, formats), "year", 0) for words in sample])
        is_date: Bools = np.isin(years, YEARS)
        # Months with one slip are not weeks, and a counter that starts at 20001 is no quarter.
        has_turned = len(set(years[is_date])) > 1
        if is_date.all() and (has_turned or formats != ["%Y%q"]):
            return best or formats
        if is_date.mean() > most and (has_turned or len(names) > 1):
            best, most = formats, is_date.mean()
    return best


def _of_one(word: str) -> Iterator[list[str]]:
    return ([field] for field in (DIGITS.get(len(word), []) if word.isdigit() else WORDS))


def _of_several(names: Sequence[str]) -> Iterator[list[str]]:
    """A column whose name tells its field has no other. The rest are tried in their own order."""
    named = [
        [field for field, (hint, _) in FIELDS.items() if re.search(hint, name.lower())] or FIELDS
        for name in names
    ]
    for shape in (shape for shape in SHAPES if len(shape) == len(names)):
        for fields in permutations(shape):
            if all(field in allowed for field, allowed in zip(fields, named, strict=True)):
                for formats in product(*(FIELDS[field][1] for field in fields)):
                    year = "%G" if "week" in shape else "%Y"
                    yield [year if own == "%Y" else own for own in formats]


def _plain(word: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", word.lower())
