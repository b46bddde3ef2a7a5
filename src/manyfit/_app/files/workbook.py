"""Excel workbooks."""

import io
import re
import zipfile
from typing import Any

import fastexcel
import polars as pl

from manyfit._app.files import limits
from manyfit._app.files.grid import SAMPLE_ROWS, count_expected, find_table
from manyfit._app.files.sheet import ReadOptions, Sheet, as_text, name_key, trimmed
from manyfit._checks import preview

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')


def read_workbook(data: bytes, source: str, options: ReadOptions) -> Sheet:
    try:
        if data.startswith(b"PK"):
            _check_size(data, source)
        book = fastexcel.read_excel(data)
        name = _choose_sheet(book, source, options)
        text, numbers, truth = (_load(book, name, kind) for kind in ("string", "float", "boolean"))
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{source} is damaged, has a password, or is not an Excel workbook "
            f"({str(error).splitlines()[0]}); save it again as xlsx or CSV."
        ) from None
    if text.is_empty():
        raise ValueError(f"The sheet {name!r} of {source} is empty.")
    # The reader rounds numbers that it gives as text, and parses text that it gives as numbers.
    # Only number cells and TRUE or FALSE have a truth value, which tells them from the rest.
    stored = pl.DataFrame(
        numbers[key].set(truth[key].is_null() | text[key].is_in(["true", "false"]), None)
        for key in text.columns
    )
    cells = pl.DataFrame(
        as_text(stored[key]).fill_null(text[key].str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1"))
        for key in text.columns
    )
    rows = pl.int_range(1, cells.height + 1, eager=True)
    return find_table(Sheet(source, trimmed(cells), rows, options, stored=stored))


def _load(book: Any, name: str, kind: str) -> pl.DataFrame:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars()


def _choose_sheet(book: Any, source: str, options: ReadOptions) -> str:
    """The sheet asked for, or else the first of those that look most like the table."""
    names: list[str] = book.sheet_names
    if options.sheet is not None:
        numbered = {str(number): name for number, name in enumerate(names, 1)}
        known = numbered | {name_key(name): name for name in names}
        if name_key(options.sheet) not in known:
            raise ValueError(
                f"--sheet {options.sheet!r} is not in {source}; it has {preview(names, 20)}."
            )
        return known[name_key(options.sheet)]
    if len(names) == 1:
        return names[0]

    def score(name: str) -> tuple[int, bool]:
        sample = _load(book, name, "string").head(SAMPLE_ROWS).rows()
        matches = max((count_expected(row, options.expected) for row in sample), default=0)
        return matches, sum(sum(map(bool, row)) > 1 for row in sample) > 2

    chosen = max(names, key=score)
    options.note(f"Read the sheet {chosen!r}, of {preview(names, 10)}; --sheet picks another.")
    return chosen


def _check_size(data: bytes, source: str) -> None:
    """The reader allocates the whole rectangle around a sheet's values, however few they are."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        limits.check_unpacked(source, sum(entry.file_size for entry in archive.infolist()))
        for entry in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", entry):
                rows = columns = 0
                with archive.open(entry) as sheet:
                    while block := sheet.read(2**22):
                        if cells := _FILLED_CELL.findall(block):
                            rows = max(rows, int(cells[-1][1]))
                            columns = max(columns, *map(_column_number, {c[0] for c in cells}))
                        limits.check_cells(source, rows, columns, limits.MAX_WORKBOOK_CELLS)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
