"""Rows at the edges of a table that are not data: labels below the header, totals and remarks."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from manyfit._app.files.missing import is_missing_word
from manyfit._app.files.numbers import parse_numbers
from manyfit._app.files.sheet import Sheet, count

_MOST_LABEL_ROWS, _MOST_REMARKS = 4, 100
_SAMPLE = 200  # of the rows and of the columns
_TOTAL = re.compile(r"(grand )?(totals?|totale|sum|summe|gesamt|gesamtergebnis):?", re.IGNORECASE)
_VALUE = re.compile(r"(?!.*[^\W\d]{4}|.*[^\W\d] [^\W\d])\W{0,2}\d.*", re.DOTALL)  # roughly
_NO_UNIT = re.compile(r"\W*[\d.,' ]+([eE][-+]?\d+)?\W*|(\D*\d){6}.*")  # 1/s and 10^9/L are units
_PROSE = re.compile(r"^[*\u2020\xa9#(]|^\d[.)] [^\W\d]|[^\W\d] ?[:=]( |$)|(\S+ ){4}")
_FORMAT = re.compile(r"\d+[snd]")  # the width and type of a column in an RDB file, such as 14n
_HEADING = re.compile(r"notes?|sources?|.*:", re.IGNORECASE)

Column = Sequence[str | None]


def without_labels(body: Sheet) -> Sheet:
    """Drop the rows of question texts, import ids or units with which a table begins."""
    columns = [column.to_list() for column in body.cells[:_SAMPLE, :_SAMPLE]]
    for n_rows in range(min(_MOST_LABEL_ROWS, len(body.rows) - 1), 0, -1):
        is_import_id = any((c[n_rows - 1] or "").startswith('{"ImportId"') for c in columns)
        if is_import_id or all(
            _is_label(
                [c[row] for c in columns], [c[n_rows:] for c in columns], body.options.missing
            )
            for row in range(n_rows)
        ):
            body.options.note(
                f"Skipped {count(n_rows, 'row')} of labels or units below the header, from row "
                f"{body.rows[0]}."
            )
            return body.keep(body.rows > body.rows[n_rows - 1])
    return body


def _is_label(row: Column, columns: Sequence[Column], missing: Sequence[str]) -> bool:
    """Whether a row has words where the `columns` below have values, and nothing that they have."""
    if not all(row) and not "".join(filter(None, row)).strip("-\u2013\u2014+"):
        return True  # a rule, or the units of a table whose numbers have none
    if all(_FORMAT.fullmatch(cell or "") for cell in row):
        return not all(_FORMAT.fullmatch(column[-1] or "") for column in columns)
    n_words, may_be_id = 0, False
    for cell, column in zip(row, columns, strict=True):
        below = [other for other in column if other and not is_missing_word(other, missing)]
        if not cell or is_missing_word(cell, missing) or not below:
            continue
        has_values = 2 * sum(bool(_VALUE.fullmatch(other)) for other in below) > len(below)
        is_value = bool(_VALUE.fullmatch(cell))
        if cell in below or (has_values and is_value and _NO_UNIT.fullmatch(cell)):
            return False
        n_words += has_values and not is_value
        may_be_id |= not has_values and len(set(below)) == len(below)
    return n_words > may_be_id


def without_remarks(body: Sheet, width: int, is_bare: pl.Series) -> Sheet:
    """Drop the notes below a table. `is_bare` marks the lines of text that have no separator."""
    end = len(body.rows) - int(is_bare.cast(pl.Int8).cum_min(reverse=True).sum())
    for place in range(end - 1, max(end - _MOST_REMARKS, 0), -1):
        (name, first), *others = [(n, c) for n, c in body.cells.row(place, named=True).items() if c]
        is_heading, above = bool(_HEADING.fullmatch(first)), body.cells[name].head(place)
        if len(others) >= (width - 1 if is_heading else min(2, width - 1)) or first in above:
            break
        # A row of data may have little but its id. Remarks are set apart, or read as sentences.
        is_apart = body.rows[place] > body.rows[place - 1] + 1
        spaces = [cell.count(" ") for cell in ["", *above.head(_SAMPLE).drop_nulls()]]
        if not is_apart and np.mean(spaces) >= 2:  # the column holds free text
            break
        is_wordy = width > 1 and first.count(" ") > max(spaces) + (not is_apart)
        is_prose = is_heading or is_wordy or bool(_PROSE.search(first))
        has_value = any(_VALUE.fullmatch(cell) for cell in [first, *dict(others).values()])
        if (is_apart and (is_prose or not has_value)) or (is_prose and end == place + 1):
            end = place
    if end == len(body.rows):
        return body
    body.options.note(
        f"Skipped {count(len(body.rows) - end, 'line')} of text below the table, from row "
        f"{body.rows[end]}."
    )
    return body.keep(body.rows < body.rows[end])


def without_total(table: Sheet) -> Sheet:
    """Drop a last row that is labelled as a total and adds up: "Total" may be an id too."""
    last = table.cells.row(-1, named=True)
    labels = [name for name, cell in last.items() if cell and is_total(cell)]
    if not labels or len(table.rows) < 3 or (table.cells[labels[0]] == last[labels[0]]).sum() > 1:
        return table
    others = [name for name, cell in last.items() if cell and name != labels[0]]
    if others and not any(_adds_up(table.cells[name]) for name in others):
        return table
    table.options.note(f"Skipped row {table.rows[-1]}, which holds totals.")
    return table.keep(table.rows != table.rows[-1])


def is_total(label: str) -> bool:
    return bool(_TOTAL.fullmatch(label))


def _adds_up(text: pl.Series) -> bool:
    for decimal in ".,":
        values = parse_numbers(text, decimal)
        if values[-1] and np.isclose(float(values[:-1].sum()), values[-1], rtol=1e-3):
            return True
    return False
