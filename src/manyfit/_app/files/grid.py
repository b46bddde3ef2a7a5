"""Finding the table among a file's titles, blank rows and totals."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from manyfit._app.files.margins import without_labels, without_remarks, without_total
from manyfit._app.files.sheet import ReadOptions, Sheet, count, name_key

SAMPLE_ROWS = 200  # the header is among this many rows that are not blank
_SAMPLE_CELLS = 20_000  # of a very wide table, fewer rows are searched for names

Row = Sequence[str | None]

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
    body = grid.keep(pl.int_range(len(grid.rows), eager=True) > place)
    if place < 0:
        return without_total(replace(_named(body, [None] * grid.cells.width), unnamed=frozenset()))
    header: Row = grid.cells.row(place)
    n_names = sum(map(bool, header))
    if widths is None:
        body = without_remarks(body, n_names, body.rows < 0)
    else:
        body = without_remarks(body, n_names, (widths[place + 1 :] == 1) & (widths[place] > 1))
        header = _fitted_header(
            body, header, widths[place + 1 :].head(len(body.rows)), widths[place]
        )
    if not len(body.rows):
        raise ValueError(f"{grid.source} has a header but no rows below it.")
    return without_total(_named(without_labels(body), header))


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


def _fitted_header(body: Sheet, header: Row, widths: pl.Series, width: int) -> Row:
    """The header of a text file, once the rows are known to be no wider than it."""
    if beyond := body.names[width:]:
        long = body.cells.select(pl.any_horizontal(pl.col(beyond).is_not_null())).to_series()
        labels = body.cells.to_series()
        if (
            long.any()
            and (widths == width + 1).all()
            and labels.drop_nulls().is_unique().sum() == len(labels)
        ):
            body.options.note(
                "Took the first cell of each row as its name: the header is one short."
            )
            return [None, *header[:-1]]
        if long.any():
            raise ValueError(
                f"Row {body.rows.filter(long)[0]} of {body.source} has {widths.filter(long)[0]} "
                f"cells, but the header has {width}; put quotes around any value that contains "
                f"{body.separator!r}, or check --separator and --header-row."
            )
    short = widths < width
    if short.any() and not short.all():
        body.options.note(
            f"Took the last cells as empty in {count(int(short.sum()), 'row')} with fewer cells "
            f"than the header, first row {body.rows.filter(short)[0]}."
        )
    return header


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
