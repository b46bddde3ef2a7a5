"""Writing tables so that text stays text and numbers stay numbers."""

import gzip
import io
import re
from pathlib import Path
from typing import BinaryIO

import polars as pl

from manyfit._app.files.printable import CONTROL, printable
from manyfit._app.files.sheet import as_text
from manyfit._model.atomic import atomic_write

_FORMULA = r"^\s*[-=+@]"
_HARMLESS = r"^[-+]\p{Sc}?[0-9., ]*([eE][-+]?[0-9]+)? ?[%\p{Sc}]?$"
_PLAIN_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?$"
_SHEET_SHAPE = (1_048_575, 16_384)


def write_table(table: pl.DataFrame, path: str, ids: list[str]) -> None:
    """Write in the format that the name's ending asks for. The `ids` never become numbers."""
    name = Path(path).name.lower()
    with atomic_write(path) as file:
        if name.endswith((".parquet", ".pq")):
            with_numbers(table, ids).write_parquet(file)
        elif name.endswith(".xlsx"):
            _write_workbook(with_numbers(table, ids), file)
        elif name.endswith(".json"):
            file.write(as_json(table, ids))
        else:
            data = as_csv(table, "\t" if name.endswith((".tsv", ".tsv.gz")) else ",")
            file.write(gzip.compress(data, 6, mtime=0) if name.endswith(".gz") else data)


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


def _write_workbook(table: pl.DataFrame, file: BinaryIO) -> None:
    import xlsxwriter

    if table.height > _SHEET_SHAPE[0] or table.width > _SHEET_SHAPE[1]:
        raise ValueError(
            f"{table.height:,} rows by {table.width:,} columns do not fit on a sheet; write .csv "
            "or .parquet."
        )
    with xlsxwriter.Workbook(file, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for place, column in enumerate(map(_flat, table)):
            # The general write() would turn text into formulas and links.
            write = sheet.write_string if column.dtype == pl.String else sheet.write_number
            sheet.write_string(0, place, column.name)
            for row, cell in enumerate(column, 1):
                if cell is not None:
                    write(row, place, cell)
