"""Writing tables so that text stays text and numbers stay numbers."""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from manyfit._app.files import WRITING
from manyfit._app.files.printable import CONTROL, printable
from manyfit._app.files.sheet import as_text
from manyfit._model.atomic import atomic_write

_FORMULA = r"^\s*[-=+@]"
_HARMLESS = r"^[-+]\p{Sc}?[0-9., ]*([eE][-+]?[0-9]+)? ?[%\p{Sc}]?$"
_PLAIN_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?$"
_SHEET_SHAPE = (1_048_575, 16_384)
_CELL_CHARACTERS, _CELL_DIGITS = 32_767, 15


def write_table(table: pl.DataFrame, path: str, ids: list[str]) -> None:
    """Write in the format that the name's ending asks for. The `ids` never become numbers."""
    name = Path(path).name.lower()
    if name.endswith((".parquet", ".pq")):
        with_numbers(table, ids).write_parquet(out := io.BytesIO())
        data = out.getvalue()
    elif name.endswith(".xlsx"):
        data = _as_workbook(with_numbers(table, ids), path)
    elif name.endswith(".json"):
        data = as_json(table, ids)
    else:
        data = as_csv(table, "\t" if name.endswith((".tsv", ".tsv.gz")) else ",")
        data = gzip.compress(data, 6, mtime=0) if name.endswith(".gz") else data
    write_bytes(data, path)


def write_bytes(data: bytes, path: str) -> None:
    """Every format is made in memory first, so that a full disk fails in one way and one place."""
    with writing_to(path), atomic_write(path) as file:
        file.write(data)


@contextmanager
def writing_to(name: str) -> Iterator[None]:
    """Names the file in an error, where the system names none or a temporary one."""
    try:
        with WRITING:
            yield
    except OSError as error:
        if isinstance(error, BrokenPipeError) or not error.strerror:
            raise
        raise OSError(f"Cannot write {name}: {error.strerror}.") from None


def as_csv(table: pl.DataFrame, separator: str = ",") -> bytes:
    columns = {column.name: _flat(column) for column in table}
    texts = [name for name, column in columns.items() if column.dtype == pl.String]
    # All text as one column, since a pass for each column of a wide table would be slow.
    names = pl.Series(table.columns, dtype=pl.String)
    inert = _inert(pl.concat([names, *(columns[name] for name in texts)], rechunk=True))
    for place, name in enumerate(texts):
        columns[name] = inert.slice(table.width + place * table.height, table.height)
    out = io.BytesIO()
    for part in (inert.head(table.width).to_frame().transpose(), pl.DataFrame(columns)):
        part.write_csv(out, include_header=False, separator=separator)
    return out.getvalue()


def as_json(table: pl.DataFrame, ids: list[str]) -> bytes:
    """A list with an object for each row."""
    text = with_numbers(table, ids).write_json()
    return re.sub(CONTROL, lambda match: f"\\u{ord(match[0]):04x}", text).encode() + b"\n"


def with_numbers(table: pl.DataFrame, ids: list[str]) -> pl.DataFrame:
    """For formats that have types: columns of text that are plain numbers become numbers."""

    def typed(column: pl.Series) -> pl.Series:
        is_text = column.dtype == pl.String and column.name not in ids
        if not is_text or not column.str.contains(_PLAIN_NUMBER).all():
            return column
        return column.cast(pl.Float64 if column.str.contains("[.eE]").any() else pl.Int64)

    return pl.DataFrame([typed(column) for column in table])


def _flat(column: pl.Series) -> pl.Series:
    """Numbers as they are, and anything else as text."""
    if column.dtype.is_numeric():
        return column
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        cells = [None if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(column.name, cells, pl.String)
    return as_text(column)


def _inert(text: pl.Series) -> pl.Series:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    if text.str.contains(CONTROL).any():
        text = pl.Series(text.name, [cell and printable(cell) for cell in text])
    formula = (text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)).fill_null(False)
    return ("'" + text).zip_with(formula, text) if formula.any() else text


def _as_workbook(table: pl.DataFrame, path: str) -> bytes:
    import xlsxwriter

    if table.height > _SHEET_SHAPE[0] or table.width > _SHEET_SHAPE[1]:
        raise ValueError(
            f"Cannot write {path}: {table.height:,} rows by {table.width:,} columns do not fit on "
            "a sheet; write .csv or .parquet."
        )
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for place, column in enumerate(map(_flat, table)):
            if column.dtype.is_float() and column.cast(pl.Int64, strict=False).equals(column):
                column = column.cast(pl.Int64)
            for row, cell in enumerate([column.name, *column]):
                # A spreadsheet would round a long whole number, which is likely to be an id.
                if not isinstance(cell, str | float | None) and abs(cell) >= 10**_CELL_DIGITS:
                    cell = str(cell)
                if isinstance(cell, str) and len(cell) > _CELL_CHARACTERS:
                    raise ValueError(
                        f"Cannot write {path}: row {row + 1} of the column {column.name[:60]!r} "
                        f"has {len(cell):,} characters, and a cell holds {_CELL_CHARACTERS:,}; "
                        "write .csv or .parquet."
                    )
                if cell is not None:  # the general write() would turn text into formulas and links
                    write = sheet.write_string if isinstance(cell, str) else sheet.write_number
                    write(row, place, cell)
    return file.getvalue()
