"""The ways in which a file says that there is no value."""

import re
from collections.abc import Collection, Sequence

import polars as pl

from manyfit._app.files.sheet import Sheet

_ERRORS = [
    *("#N/A", "#NV", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#WERT!"),
    *("#SPILL!", "#CALC!", "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#ERROR!"),
    *("#GETTING_DATA", "#EXTERNAL!", "#PYTHON!", "#TIMEOUT!"),
]
# Among words, "Na", "nan", "none" or "-" may well be meant. Among numbers they are not.
_AMONG_WORDS = ["NA", "N/A", "n/a", "NaN", "NULL", "null", "<NA>", "\\N", "?", *_ERRORS]
_AMONG_VALUES = {
    *(word.lower() for word in _AMONG_WORDS),
    *("none", "nil", "missing", "n.a.", "nat", "-nan", ".", "..", "-", "--", "\u2013", "\u2014"),
}
# A spreadsheet's errors in any language, and the special missing values of SAS and Stata.
_MARKS = r"^(#[\w/.\xa1\xbf-]+[!?]|#n/[a-z]|err:5\d\d|\.[a-z_])$"


def is_missing_word(cell: str, declared: Sequence[str]) -> bool:
    word = cell.lower()
    return word in _AMONG_VALUES or word in map(str.lower, declared) or bool(re.match(_MARKS, word))


def without_missing(sheet: Sheet, name: str) -> pl.Series:
    """A column's text, with null for whatever stands for a missing number, date or answer."""
    text = sheet.text(name)
    words, lower = [*_AMONG_VALUES, *map(str.lower, sheet.options.missing)], text.str.to_lowercase()
    return text.set(lower.is_in(words) | lower.str.contains(_MARKS) | _is_code(sheet, name), None)


def read_categories(sheet: Sheet, name: str, known: Collection[str] = ()) -> pl.Series:
    """Text, with null for the spellings of missing that are not `known` as categories."""
    text = sheet.text(name)
    words = [*_AMONG_WORDS, *([] if "+" in text else ["-"]), *sheet.options.missing]
    is_missing = (text.is_in(words) | _is_code(sheet, name)) & ~text.is_in(list(known))
    return text.set(is_missing.fill_null(False), None)


def missing_codes(declared: Sequence[str]) -> list[float]:
    """Those of the words of --missing that are numbers, so that -99 also matches -99.0."""
    return _as_floats(pl.Series(declared, dtype=pl.String)).drop_nulls().to_list()


def _is_code(sheet: Sheet, name: str) -> pl.Series | bool:
    if not (codes := missing_codes(sheet.options.missing)):
        return False
    return sheet.numbers(name).fill_null(_as_floats(sheet.text(name))).is_in(codes).fill_null(False)


def _as_floats(text: pl.Series) -> pl.Series:
    """Null for 99.000 and 99,000, which only their column can tell from 99."""
    plain = text.str.replace(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$", "").str.replace(",", ".")
    return plain.cast(pl.Float64, strict=False)
