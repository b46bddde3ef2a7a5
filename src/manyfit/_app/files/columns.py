"""Giving a column its type: number, yes or no, date, category or id."""

from typing import Literal

import polars as pl

from manyfit._app.files.dates import clock_in_days, from_serial, read_dates
from manyfit._app.files.missing import missing_codes, read_categories, without_missing
from manyfit._app.files.numbers import holds_choices, plain_numbers, read_numbers
from manyfit._app.files.periods import read_periods
from manyfit._app.files.sheet import Sheet
from manyfit._table.spelling import YES_NO

Kind = Literal["number", "yes/no", "date", "category"]

_WITH_UNIT = r"^[-+]?\d[\d.,]* ?[\p{L}°][\p{L}/²³]{0,7}$"
_RANGE = r"(?i)^(\d+ ?(\+|or more|or less)|[<>\u2264\u2265]=? ?\d+|\d+ ?(-|\u2013|to) ?\d+)$"
_FEW_LEVELS = 12  # of a scale such as 0, 1, 2 and 3+


def kind_of(column: pl.Series) -> Kind:
    """Of a column that `read_column` returned."""
    if column.dtype == pl.String:
        return "category"
    if column.dtype == pl.Boolean:
        return "yes/no"
    return "date" if column.dtype == pl.Datetime else "number"


def read_column(sheet: Sheet, name: str, kind: Kind | None = None, remedy: str = "") -> pl.Series:
    """A column's values, of the given kind or else of the kind that most of its cells have.

    Missing values are null. A cell of another kind is an error, whose message ends in `remedy`.
    """
    column = sheet.cells[name]
    if kind == "category" or (kind is None and column.dtype in (pl.Categorical, pl.Enum)):
        return read_categories(sheet, name)
    values = _typed(column, sheet.numbers(name))
    if values is None or kind not in (None, kind_of(values)):
        values = _from_text(sheet, name, kind, remedy)
    if values.dtype.is_float() and (codes := missing_codes(sheet.options.missing)):
        values = values.set(values.is_in(codes).fill_null(False), None)
    if values.dtype.is_float() and values.is_infinite().any():
        raise ValueError(
            f"{sheet.first(name, values.is_infinite())}, which is infinite; correct it or leave "
            "it empty."
        )
    return values.alias(name)


def read_ids(sheet: Sheet, name: str, may_be_empty: bool = False) -> pl.Series:
    """Text exactly as written, or integers if the file itself says that they are numbers."""
    text = read_categories(sheet, name) if may_be_empty else sheet.text(name)
    if text.has_nulls() and not may_be_empty:
        raise ValueError(
            f"{sheet.first(name, text.is_null())}, but every row needs an id; fill it in or "
            "delete the row."
        )
    stored = sheet.cells[name] if sheet.stored is None else sheet.stored[name]
    return as_integers(text) if stored.dtype.is_numeric() and not stored.has_nulls() else text


def read_task_ids(sheet: Sheet, names: list[str]) -> list[pl.Series]:
    """As `read_ids`. A part of an id may be empty, as a region's town is, if another is not."""
    texts = [sheet.text(name) for name in names]
    if (
        len(names) < 2
        or pl.DataFrame(texts).select(pl.all_horizontal(pl.all().is_null()).any()).item()
    ):
        return [read_ids(sheet, name) for name in names]
    return [t.fill_null("") if t.has_nulls() else read_ids(sheet, t.name) for t in texts]


def as_integers(ids: pl.Series) -> pl.Series:
    """Integers, which sort as people expect, if each would be written back exactly as it was."""
    integers = ids.cast(pl.Int64, strict=False)
    return integers if integers.cast(ids.dtype).equals(ids) else ids


def _typed(column: pl.Series, numbers: pl.Series) -> pl.Series | None:
    """The values of a column whose type the file gives."""
    if column.dtype == pl.Boolean:
        return column
    if column.dtype.is_numeric() or numbers.count() == column.count() > 0:
        return numbers
    if column.dtype in (pl.Duration, pl.Time):
        return column.cast(pl.Duration("us")).dt.total_microseconds() / 86_400e6
    if column.dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Datetime("us", getattr(column.dtype, "time_zone", None)))
    return None


def _from_text(sheet: Sheet, name: str, kind: Kind | None, remedy: str) -> pl.Series:
    if kind in (None, "number") and not sheet.options.missing:
        plain = plain_numbers(sheet, sheet.text(name))
        if plain is not None:
            return plain
    text = without_missing(sheet, name)
    if kind is None and holds_choices(sheet, text):
        sheet.options.note(f"The cells of {name!r} list several choices, so they are not numbers.")
        return read_categories(sheet, name)
    if kind == "yes/no":
        values = _read_answers(text)
    elif kind == "date":
        values = _read_dates_or_serials(sheet, name, text)
    else:
        values = read_numbers(sheet, name, text)
    if kind is None and values.count() and not values.is_finite().any():  # "inf" among words
        return read_categories(sheet, name)
    if kind == "number" and values.null_count() > text.null_count():
        values = values.fill_null(clock_in_days(text))
    if values.null_count() == text.null_count():
        return values
    if kind is None:
        values = _infer(sheet, name, text, values)
    if values.dtype == pl.String:
        _refuse_units(sheet, name, text, remedy)
    elif (stray := values.is_null() & text.is_not_null()).any():
        wanted = {"number": "a number", "date": "a date", "yes/no": "yes or no"}[kind_of(values)]
        word = text.filter(stray)[0][:60]
        raise ValueError(
            f"{sheet.first(name, stray)}, which is not {wanted} like the rest; correct it, or "
            f"pass --missing {word!r} if it means that there is no value{remedy}."
        )
    return values


def _infer(sheet: Sheet, name: str, text: pl.Series, numbers: pl.Series) -> pl.Series:
    """The values of a column that is not all numbers."""
    words = set(text.drop_nulls().unique().head(50).str.to_lowercase())
    has_both = {YES_NO.get(word) for word in words} == {True, False}
    # T with N is more likely to be "tumour" and "normal".
    if has_both and (max(map(len, words)) > 1 or words in ({"y", "n"}, {"t", "f"})):
        return _read_answers(text)
    words_left = text.filter(numbers.is_null()).drop_nulls()
    is_scale = numbers.count() and numbers.n_unique() <= _FEW_LEVELS
    if is_scale and words_left.str.contains(_RANGE).all():
        sheet.options.note(
            f"The cells of {name!r} are not all numbers: {words_left[0]!r} is a range."
        )
        return read_categories(sheet, name)
    if _is_mostly(numbers, text):
        return numbers
    dates = read_dates(sheet, name, text)
    return dates if _is_mostly(dates, text) else read_categories(sheet, name)


def _is_mostly(values: pl.Series, text: pl.Series) -> bool:
    """Whether the cells that gave no value are the strays: they are few, or few words."""
    if not values.count():
        return False
    n_words = text.filter(values.is_null()).drop_nulls().n_unique()
    return 2 * values.count() >= text.count() or values.n_unique() > 5 + 2 * n_words


def _read_answers(text: pl.Series) -> pl.Series:
    words = text.str.to_lowercase().str.strip_suffix(".0")
    return words.replace_strict(YES_NO, default=None, return_dtype=pl.Boolean)


def _read_dates_or_serials(sheet: Sheet, name: str, text: pl.Series) -> pl.Series:
    dates = read_periods(sheet, name, text)
    serials = from_serial(text.str.replace(",", ".").cast(pl.Float64, strict=False))
    if serials.count() and sheet.options.dates != "serial":
        sheet.options.note(f"Read the numbers in {name!r} as a spreadsheet's serial dates.")
    return dates.fill_null(serials) if serials.count() else dates


def _refuse_units(sheet: Sheet, name: str, text: pl.Series, remedy: str) -> None:
    """A few doses such as "10 mg" are categories, but many weights such as "71.5 kg" are not."""
    marked = text.str.contains(_WITH_UNIT).fill_null(False)
    measures = text.filter(marked)
    n_units = measures.str.replace(r"^[-+\d., ]+", "").n_unique()
    if 2 * len(measures) > text.count() and n_units <= 3 and measures.n_unique() > 10 * n_units:
        raise ValueError(
            f"{sheet.first(name, marked)}, a number with a unit; move the unit into the header"
            f"{remedy}."
        )
