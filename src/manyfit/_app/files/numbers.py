"""Numbers as people and spreadsheets write them."""

import math
import re

import polars as pl

from manyfit._app.files.sheet import Sheet, name_key

_CURRENCY = r"\p{Sc}"
_EITHER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}%?$"  # 1.234 may be about one, or over a thousand
_ONLY_DECIMAL = re.compile(r"\.(\d{1,2}$|\d{4})|^-?0\.")
_CHOICES = r"^\d\d?(([,;|] ?| )\d\d?)*$"
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 2000, 200
_FILES_MARK = "decimal mark"


def _pattern(decimal: str) -> str:
    mark, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    grouped = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[0-9]{{1,3}}(?:[ '][0-9]{{3}})+"
    indian = f"[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"
    digits = f"(?:{grouped}|{indian}|[0-9]+)(?:{mark}[0-9]*)?|{mark}[0-9]+"
    return f"^[-+]?(?:{digits})(?:[eE][-+]?[0-9]+)?%?$"


def _bare(text: pl.Series) -> pl.Series:
    """With plain digits, no currency sign, and any minus sign in front."""
    text = text.str.replace_all("[\u2212\u2013]", "-").str.replace_all("\u2019", "'")
    if text.str.contains("[\uff01-\uff5e]").any():  # full-width; NFKC would also turn 10² into 102
        text = text.str.normalize("NFKC")
    text = text.str.replace(f" ?{_CURRENCY} ?", "").str.replace(" %$", "%")
    return text.str.replace(r"^\((.+)\)$|^([^-]+)-$", "-$1$2")


def parse_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Floats, with null where a cell is not a number with this decimal mark."""
    text = _bare(text)
    digits = text.str.replace_all("[ '%,]" if decimal == "." else "[ '%.]", "")
    values = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    values = values / (1 + 99 * text.str.ends_with("%").cast(pl.Float64))
    return values.set(~text.str.contains(_pattern(decimal)).fill_null(False), None)


def read_numbers(sheet: Sheet, name: str, text: pl.Series) -> pl.Series:
    """Floats for `text`, a column without its missing values, and null for any other word."""
    if sheet.stored is not None:
        stored = sheet.numbers(name).set(text.is_null(), None)
        return stored.fill_null(_read_text(sheet, name, text.set(stored.is_not_null(), None)))
    return _read_text(sheet, name, text)


def plain_numbers(sheet: Sheet, text: pl.Series) -> pl.Series | None:
    """The usual case, quickly: finite numbers that there is only one way to read. Else None."""
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count() or not math.isfinite(values.sum()):
        return None
    if sheet.options.decimal is not None:
        return values if sheet.options.decimal == "." else None
    if any(map(_ONLY_DECIMAL.search, filter(None, text[:20].to_list()))):
        return values
    return None if text.str.contains(_EITHER).any() else values


def holds_choices(sheet: Sheet, text: pl.Series) -> bool:
    """Whether the cells list the answers to a question of multiple choice, as in 1,3,4."""
    if not text.str.contains(_CHOICES).all():
        return False
    lists = text.filter(text.str.contains(r"\D")).unique()
    picks = lists.str.extract_all(r"\d+").cast(pl.List(pl.Int8))
    if lists.is_empty() or (picks.list.n_unique() < picks.list.len()).any():
        return False
    if not lists.str.contains(r"^\d+,\d+$").all():
        return True
    # Pairs alone could be decimals, unless the file's decimal mark is the point.
    if lists.str.contains(",0").any() or sheet.options.decimal == ",":
        return False
    is_sorted = (picks.list.first() < picks.list.last()).all()
    if sheet.options.decimal == "." or (is_sorted and "." in _marks_elsewhere(sheet)):
        return True
    if is_sorted and not text.str.contains(",").all():
        sheet.options.note(
            f"Read {lists.min()!r} in {text.name!r} as a number; if it lists several choices, "
            "pass that column to --categorical."
        )
    return False


def _read_text(sheet: Sheet, name: str, text: pl.Series) -> pl.Series:
    plain = text.cast(pl.Float64, strict=False)
    if not text.str.contains(r"\d").any():
        return plain
    decimal = sheet.options.decimal or _find_decimal(sheet, name, text)
    if decimal == "." and plain.null_count() == text.null_count():
        return plain
    values = parse_numbers(text, decimal)
    values = values.set(_other_units(text, values), None)
    return values.fill_null(plain.set(plain.is_finite().fill_null(True), None))


def _other_units(text: pl.Series, values: pl.Series) -> pl.Series:
    """Marks numbers in a currency other than the column's, or percentages among plain numbers."""
    counted = (values != 0).fill_null(False)
    percent, currency = text.str.ends_with("%"), text.str.extract(f"({_CURRENCY})")
    marked = percent != (2 * percent.filter(counted).sum() > counted.sum())
    if currency.drop_nulls().n_unique() > 1:
        marked |= currency != currency.drop_nulls().mode().min()
    return marked.fill_null(False) & counted


def _votes(text: pl.Series) -> tuple[int, int]:
    """How many cells are numbers only with a decimal point, and only with a decimal comma."""
    text = _bare(text)
    point, comma = (text.str.contains(_pattern(decimal)) for decimal in ".,")
    return int((point & ~comma).sum()), int((comma & ~point).sum())


def _find_decimal(sheet: Sheet, name: str, text: pl.Series) -> str:
    """By the column's own cells or, where they could be read either way, by the other columns."""
    point, comma = _votes(text.head(_SAMPLE_ROWS))
    if not point and not comma:
        point, comma = _votes(text)
    topic = f"decimal mark of {name_key(name)}"
    if point or comma:
        sheet.spellings[topic] = "." if point >= comma else ","
        return sheet.spellings[topic]
    either = _bare(text).str.contains(_EITHER).fill_null(False)
    if not either.any() or 2 * parse_numbers(text, ".").count() < text.count():
        return "."
    marks = _marks_elsewhere(sheet)
    if len(marks) == 1:
        return marks.pop()
    if usual := sheet.options.usual.get(topic) or sheet.options.usual.get(_FILES_MARK):
        return usual
    if not marks and sheet.separator != ";" and not text.str.contains(",", literal=True).any():
        return "."
    raise ValueError(
        f"{sheet.first(name, either)}, where the mark could separate decimals or thousands; say "
        "which is the decimal mark with --decimal point or --decimal comma."
    )


def decimal_spelling(sheet: Sheet) -> dict[str, str]:
    """The file's one decimal mark, if it has shown one, as an entry of its spellings."""
    marks = {sheet.options.decimal} if sheet.options.decimal else _marks_elsewhere(sheet)
    return {_FILES_MARK: marks.pop()} if len(marks) == 1 else {}


def _marks_elsewhere(sheet: Sheet) -> set[str]:
    """The decimal marks that the file's columns of numbers give away."""
    if "marks" not in sheet.found:
        marks = sheet.found["marks"] = set()
        for column in sheet.cells[:_SAMPLE_ROWS, :_SAMPLE_COLUMNS]:
            if len(marks) < 2 and column.dtype == pl.String and column.str.contains("[.,]").any():
                if sheet.stored is not None:
                    column = column.filter(sheet.stored[column.name].head(_SAMPLE_ROWS).is_null())
                point, comma = _votes(column)
                decimal = "." if point >= comma else ","
                if (point or comma) and 2 * parse_numbers(column, decimal).count() > column.count():
                    marks.add(decimal)
    return set(sheet.found["marks"])
