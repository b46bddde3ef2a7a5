"""Finding the table among a file's titles, blank rows and totals."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from manyfit._app.files.numbers import parse_numbers
from manyfit._app.files.sheet import ReadOptions, Sheet, count, name_key

SAMPLE_ROWS = 200  # the header is among this many rows that are not blank
_SAMPLE_CELLS = 20_000  # of a very wide table, fewer rows are searched for names

Row = Sequence[str | None]

_TOTAL = re.compile(r"(grand )?(totals?|totale|sum|summe|gesamt|gesamtergebnis):?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def count_expected(row: Row, expected: Sequence[str]) -> int:
    """How many of the expected names of columns are in a row."""
    if not expected:
        return 0
    return len({name_key(cell) for cell in row if cell} & set(map(name_key, expected)))


def find_table(grid: Sheet, widths: pl.Series | None = None) -> Sheet:
    """The table in a grid that holds all of a file's cells.

    `widths` is the number of cells in each row of a text file.
    """
    filled = grid.cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    grid, widths = grid.keep(filled), None if widths is None else widths.filter(filled)
    if not len(grid.rows):
        raise ValueError(f"{grid.source} is empty.")
    place = _header_place(grid)
    if place > 0:
        grid.options.note(
            f"Took row {grid.rows[place]} as the header and skipped what is above it; "
            "--header-row changes that."
        )
    body = pl.int_range(len(grid.rows), eager=True) > place
    if widths is not None and place >= 0:
        body &= ~_footer(grid, widths, place)
        _check_widths(grid.keep(body), widths.filter(body), widths[place])
    if not body.any():
        raise ValueError(f"{grid.source} has a header but no rows below it.")
    header = grid.cells.row(place) if place >= 0 else [None] * grid.cells.width
    table = _named(grid.keep(body), header)
    return _without_total(table if place >= 0 else replace(table, unnamed=frozenset()))


def _header_place(grid: Sheet) -> int:
    """The header's position among the rows, or -1 if there is none."""
    given = grid.options.header_row
    if given == 0:
        return -1
    if given is not None:
        if given not in grid.rows:
            raise ValueError(f"--header-row {given}: that row of {grid.source} is empty.")
        return int((grid.rows == given).arg_true()[0])
    place = _likely_header(grid.cells.head(SAMPLE_ROWS), grid.options)
    header = grid.cells.row(place)
    if _is_data(header) and not count_expected(header, grid.options.expected):
        raise ValueError(
            f"Row {grid.rows[place]} of {grid.source} holds numbers where the columns' names "
            f"should be; pass --header-row {grid.rows[place]} if they are the names, or "
            "--header-row 0 if there is no header."
        )
    return place


def _likely_header(sample: pl.DataFrame, options: ReadOptions) -> int:
    """Of the rows with the most expected names, the first that spans the table."""
    filled = sample.select(pl.all().is_not_null()).to_numpy()
    sizes = filled.sum(axis=1)
    usual = np.flatnonzero(filled.mean(axis=0) > 0.5)[1:]  # row labels often have no name
    spans = filled[:, usual].all(axis=1) & (2 * sizes > sizes.max())
    first = int(spans.argmax())
    candidates = sample.head(max(first + 10, _SAMPLE_CELLS // sample.width)).rows()
    matches = [count_expected(row, options.expected) for row in candidates]
    if max(matches):
        return max(range(len(matches)), key=lambda place: (matches[place], spans[place]))
    # A header with gaps in it does not span the table, but it is all words above numbers.
    above = first - 1
    if first and _has_number(candidates[first]) and 2 * sizes[above] > sizes[first]:
        is_header = sum(map(_has_number, ([cell] for cell in candidates[first]))) < 2
        return first if is_header or _has_number(candidates[above]) else above
    return first


def _has_number(row: Row) -> bool:
    return any(cell and _NUMBER.fullmatch(cell) for cell in row)


def _is_data(row: Row) -> bool:
    """Whether a row holds measurements. Numbers that name columns, like years, are in order."""
    cells = [cell for cell in row if cell]
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if not all(map(str.isdecimal, numbers)):
        return 2 * len(numbers) > len(cells)
    steps = np.diff(np.array(numbers, float))
    return numbers == cells and not (steps > 0 if row[0] is None else steps == 1).all()


def _footer(grid: Sheet, widths: pl.Series, header: int) -> pl.Series:
    """Marks the last lines if they have no separator, as remarks below a table have none."""
    marked = ((widths == 1) & (widths[header] > 1)).cast(pl.Int8).cum_min(reverse=True) == 1
    if marked.any():
        grid.options.note(
            f"Skipped {count(int(marked.sum()), 'line')} of text below the table, from row "
            f"{grid.rows.filter(marked)[0]}."
        )
    return marked


def _check_widths(body: Sheet, widths: pl.Series, width: int) -> None:
    if beyond := body.names[width:]:
        long = body.cells.select(pl.any_horizontal(pl.col(beyond).is_not_null())).to_series()
        if long.any():
            raise ValueError(
                f"Row {body.rows.filter(long)[0]} of {body.source} has {widths.filter(long)[0]} "
                f"cells, but the header has {width}; put quotes around any value that contains "
                f"{body.separator!r}, or check --separator and --header-row."
            )
    short = widths < width
    if short.any() and widths.max() >= width:  # type: ignore[operator]
        body.options.note(
            f"Took the last cells as empty in {count(int(short.sum()), 'row')} with fewer cells "
            f"than the header, first row {body.rows.filter(short)[0]}."
        )


def _named(body: Sheet, header: Row) -> Sheet:
    """With the header's names, and without the columns that have neither a name nor a value."""
    empty = body.cells.null_count().row(0)
    names, unnamed = {}, set()
    for place, (key, name) in enumerate(zip(body.names, header, strict=True)):
        if name is not None:
            names[key] = name
        elif empty[place] < len(body.rows):
            names[key] = f"column_{place + 1}"
            unnamed.add(names[key])
    name, times = Counter(names.values()).most_common(1)[0]
    if times > 1:
        raise ValueError(f"{body.source} has {times} columns named {name!r}; rename all but one.")

    def renamed(cells: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame({name: cells[key] for key, name in names.items()})

    stored = None if body.stored is None else renamed(body.stored)
    return replace(body, cells=renamed(body.cells), stored=stored, unnamed=frozenset(unnamed))


def _without_total(table: Sheet) -> Sheet:
    """Drop a last row that is labelled as a total and adds up: "Total" may be an id too."""
    last = table.cells.row(-1, named=True)
    labels = [name for name, cell in last.items() if cell and _TOTAL.fullmatch(cell)]
    if not labels or len(table.rows) < 3 or (table.cells[labels[0]] == last[labels[0]]).sum() > 1:
        return table
    others = [name for name, cell in last.items() if cell and name != labels[0]]
    if others and not any(_adds_up(table.cells[name]) for name in others):
        return table
    table.options.note(f"Skipped row {table.rows[-1]}, which holds totals.")
    return table.keep(table.rows != table.rows[-1])


def _adds_up(text: pl.Series) -> bool:
    for decimal in ".,":
        values = parse_numbers(text, decimal)
        if values[-1] and np.isclose(float(values[:-1].sum()), values[-1], rtol=1e-3):
            return True
    return False
