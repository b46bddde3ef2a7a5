"""Tables whose columns are separated by spaces, or aligned with them."""

import csv
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from manyfit._app.files import limits
from manyfit._app.files.grid import SAMPLE_ROWS, count_expected

_RULE = re.compile(r"[-=_ ]*[-=_]{3}[-=_ ]*")  # a line under the header
_REMARK = re.compile(r"[(\[*#].*|[^\W\d]+: .*")

Span = tuple[int, int]


def split_spaced(text: str, source: str, expected: Sequence[str]) -> list[list[str]]:
    """The cells of each line."""
    lines = ["" if _RULE.fullmatch(line) else line for line in text.split("\n")]
    end = len(lines)
    while end > 1 and (not lines[end - 1].strip() or _REMARK.fullmatch(lines[end - 1])):
        end -= 1
    if end == len(lines) or lines[end].strip():  # remarks come after a blank line
        return _split(lines, source, expected)
    return _split(lines[:end], source, expected) + [[line] if line else [] for line in lines[end:]]


def _split(lines: list[str], source: str, expected: Sequence[str]) -> list[list[str]]:
    rows = [
        next(csv.reader([line.strip()], delimiter=" ", skipinitialspace=True)) for line in lines
    ]
    header = max(
        range(min(len(rows), SAMPLE_ROWS)),
        key=lambda place: (count_expected(rows[place], expected), len(rows[place]) > 1),
    )
    names, *body = [row for row in rows[header:] if row] or [[]]
    widths = {len(row) for row in body}
    if names[:1] == ["#"] and widths == {len(names) - 1}:  # as NumPy writes a header
        return [row[1:] if row is names else row for row in rows]
    has_row_names = widths == {len(names) + 1} and len({row[0] for row in body}) == len(body)
    if widths <= {len(names)} or has_row_names:
        return rows
    single = list(csv.reader(lines[header:], delimiter=" "))  # two spaces are then an empty cell
    if all(single[0][1:]) and {len(row) for row in single if row} == {len(single[0])}:
        return rows[:header] + single
    limits.check_cells(source, len(lines), max(map(len, lines)), limits.MAX_CELLS)
    spans = _aligned_columns(lines[header:])
    cut = [[line[start:end].strip() for start, end in spans] for line in lines[header:]]
    if len(spans) > 1 and count_expected(cut[0], expected) >= count_expected(names, expected):
        return rows[:header] + cut
    if min(widths) < len(names):
        place = next(n for n in range(header, len(rows)) if 0 < len(rows[n]) < len(names))
        raise ValueError(
            f"Row {place + 1} of {source} has {len(rows[place])} cells with spaces between them, "
            f"but the header has {len(names)}; write NA in empty cells, or check --separator."
        )
    return rows


def _aligned_columns(lines: list[str]) -> list[Span]:
    """Cut where every line is blank. A piece with no name or no values is part of a neighbour."""
    width = max(map(len, lines))
    header, body = np.zeros((2, width), bool)
    for place, line in enumerate(lines):
        inked = np.frombuffer(line.ljust(width).encode("utf-32-le"), "<u4") != ord(" ")
        np.logical_or(body if place else header, inked, out=body if place else header)
    edges = np.flatnonzero(np.diff(header | body, prepend=False, append=False))
    spans: list[Span] = [(start, end) for start, end in edges.reshape(-1, 2).tolist()]
    to_right = sum(int(header[end - 1]) - int(header[start]) for start, end in spans) > 0
    place = 0
    for n_pieces, (_, end) in enumerate(spans, 1):  # rows' names are distinct, and have no heading
        labels = [line[:end] for line in lines[1:] if line.strip()]
        if header[:end].any():
            break
        if len(set(labels)) == len(labels):
            spans[:n_pieces], place = [(0, end)], 1
            break
    while place < len(spans) > 1:
        if header[slice(*spans[place])].any() and body[slice(*spans[place])].any():
            place += 1
            continue
        gaps = [width, *(right[0] - left[1] for left, right in pairwise(spans)), width]
        before, after = gaps[place : place + 2]
        if header[slice(*spans[place])].any() and min(before, after) > 1:
            place += 1  # a column that is empty in every row
            continue
        place -= before < after or (before == after and not to_right)
        spans[place : place + 2] = [(spans[place][0], spans[place + 1][1])]
    return spans
