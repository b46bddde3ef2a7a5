"""The workbooks of Excel and of LibreOffice."""

import io
import re
import zipfile
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from manyfit._app.files import limits, opendocument
from manyfit._app.files.grid import SAMPLE_ROWS, count_expected, find_table
from manyfit._app.files.sheet import ReadOptions, Sheet, as_text, name_key, trimmed
from manyfit._checks import preview

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')
_DAY_ZERO = datetime(1899, 12, 31)

Cell = str | float | date | time | timedelta  # an empty cell, or an error, is ""


def read_workbook(data: bytes, source: str, options: ReadOptions) -> Sheet:
    try:
        if data.startswith(b"PK"):
            _check_size(data, source)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        name = _choose_sheet(book, source, options)
        rows = _rows(data, book, name)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{source} is damaged, has a password, or is not an Excel workbook "
            f"({str(error).splitlines()[0]}); save it again as xlsx or CSV."
        ) from None
    if not rows:
        raise ValueError(f"The sheet {name!r} of {source} is empty.")
    columns = [_column(f"c{place}", cells) for place, cells in enumerate(zip(*rows, strict=True))]
    text, stored = map(pl.DataFrame, zip(*columns, strict=True))
    numbers = pl.int_range(1, len(rows) + 1, eager=True)
    return find_table(Sheet(source, trimmed(text), numbers, options, stored=stored))


def _rows(data: bytes, book: CalamineWorkbook, name: str) -> list[list[Cell]]:
    """A cell that is merged over several rows gives its value to each of them."""
    sheet = book.get_sheet_by_name(name)
    rows: list[list[Cell]] = sheet.to_python(skip_empty_area=False)
    merged = sheet.merged_cell_ranges or []
    if opendocument.is_spreadsheet(data):
        merged = opendocument.merged_ranges(data, name)
        rows = [[opendocument.with_duration(cell) for cell in row] for row in rows]
    else:
        _restore_durations(rows, data, name)
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and any(cell != "" for cell in row):
                row[left] = rows[top][left]
    return rows


def _restore_durations(rows: list[list[Cell]], data: bytes, name: str) -> None:
    """A cell shown as h:mm comes as a time with no sign or, past 24 hours, as an early date."""
    places = []
    for place, cells in enumerate(zip(*rows, strict=True)):
        years = {cell.year for cell in cells if isinstance(cell, date)}
        if any(isinstance(cell, time) for cell in cells) or years in ({1900}, {1904}):
            places.append(place)
    numbers = _unformatted(data, name) if places and data.startswith(b"PK") else rows
    for place in places:
        for row, plain in zip(rows, numbers, strict=True):
            days = plain[place]
            if isinstance(days, date):
                days = (datetime.fromisoformat(days.isoformat()) - _DAY_ZERO) / timedelta(days=1)
            if isinstance(row[place], date | time) and isinstance(days, float) and days < 367:
                row[place] = timedelta(milliseconds=round(days * 86_400_000))


def _unformatted(data: bytes, name: str) -> list[list[Cell]]:
    """The sheet's cells, with the numbers behind its dates and times."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        for entry in (entry for entry in old.namelist() if not entry.startswith("xl/styles.")):
            new.writestr(entry, old.read(entry))
    book = CalamineWorkbook.from_filelike(io.BytesIO(out.getvalue()))
    return book.get_sheet_by_name(name).to_python(skip_empty_area=False)


def _column(name: str, cells: Sequence[Cell]) -> tuple[pl.Series, pl.Series]:
    """The cells as text, and the numbers among them. A time or a duration is a number of days."""
    cells = [datetime.combine(_DAY_ZERO, c) - _DAY_ZERO if type(c) is time else c for c in cells]
    plain = pl.Series(name, [c if type(c) in (float, int) else None for c in cells], pl.Float64)
    days = [c / timedelta(days=1) if isinstance(c, timedelta) else None for c in cells]
    text = pl.Series(name, [_text(cell) for cell in cells], pl.String)
    return text.fill_null(as_text(plain)), plain.fill_null(pl.Series(days, dtype=pl.Float64))


def _text(cell: Cell) -> str | None:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell.total_seconds()), 60)
        clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
        return f"-{clock}" if cell < timedelta() else clock
    if isinstance(cell, date):
        return str(cell).removesuffix(" 00:00:00")
    return cell if isinstance(cell, str) else None


def _choose_sheet(book: CalamineWorkbook, source: str, options: ReadOptions) -> str:
    """The sheet asked for, or else the first of those that look most like the table."""
    names = book.sheet_names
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
    scores = {}
    for sheet in (sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet):
        sample = book.get_sheet_by_name(sheet.name).to_python(nrows=SAMPLE_ROWS)
        rows = [[str(cell).removesuffix(".0") for cell in row] for row in sample]
        matches = max((count_expected(row, options.expected) for row in rows), default=0)
        n_rows = sum(sum(map(bool, row)) > 1 for row in rows)
        is_visible = sheet.visible == SheetVisibleEnum.Visible
        scores[sheet.name] = matches, n_rows > 1, is_visible, n_rows > 2
    chosen = max(scores, key=scores.__getitem__, default=names[0])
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
