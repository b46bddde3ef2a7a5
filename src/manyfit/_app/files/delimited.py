"""CSV and its kin: find the separator, then read every cell as text."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import polars as pl
from bs4.dammit import EncodingDetector, UnicodeDammit

from manyfit._app.files import limits
from manyfit._app.files.grid import SAMPLE_ROWS, count_expected, find_table
from manyfit._app.files.sheet import ReadOptions, Sheet, trimmed
from manyfit._app.files.spaced import split_spaced

_SEPARATORS = "\t;|,"  # a tie goes to the first, as commas also occur in numbers and in words
_SAMPLE_CHARACTERS = 2**21
_QUOTED = r'"(?:[^"]|"")*"'
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1a]")

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # what it logs is an error here


def read_delimited(data: bytes, source: str, options: ReadOptions) -> Sheet:
    text = _decode(data, source, options).lstrip("\ufeff").rstrip("\x1a\0")
    if 50 * len(_BINARY.findall(text[:4000])) > len(text[:4000]):
        raise _not_text(source)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    separator = options.separator
    if declared := re.match(r'"?sep=(.)"?[,;\t ]*\n', text, re.IGNORECASE):
        separator, text = separator or declared[1], text[declared.end() - 1 :]
    separator = separator or _find_separator(text, options)
    if separator == " ":
        text = _joined(split_spaced(text, source, options.expected), separator)
    text = _well_quoted(text, separator, source)
    lines = pl.Series([text]).str.replace_all(_QUOTED, "").str.split("\n")[0]
    widths = lines.str.count_matches(separator, literal=True) + 1
    width = int(widths.max())
    limits.check_columns(source, width)
    limits.check_cells(source, len(widths), width, limits.MAX_CELLS)
    cells = trimmed(_split(text, separator, width), text.isascii())
    if re.search(r"'[-=+@]", text):  # the apostrophe with which a writer keeps text from running
        cells = cells.with_columns(pl.all().str.replace(r"^'([-=+@])", "$1"))
    rows = pl.int_range(1, cells.height + 1, eager=True)
    return find_table(Sheet(source, cells, rows, options, separator), widths.head(cells.height))


def _decode(data: bytes, source: str, options: ReadOptions) -> str:
    if encoding := options.encoding or EncodingDetector.strip_byte_order_mark(data)[1]:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"Line {line} of {source} is not valid {encoding}; correct it, or name the file's "
                "encoding with --encoding."
            ) from None
    # Guessing among more encodings than these garbles small files.
    known = ["utf-8", options.usual.get("encoding", "cp1252")]
    decoded = UnicodeDammit(data, known)
    if decoded.original_encoding not in known or decoded.contains_replacement_characters:
        raise _not_text(source)
    if decoded.original_encoding != "utf-8":
        options.note(f"Read {source} as {known[1]}, as it is not UTF-8; --encoding changes that.")
    return decoded.unicode_markup or ""


def _not_text(source: str) -> ValueError:
    return ValueError(
        f"{source} is not a CSV, TSV, xlsx, Parquet, SPSS, Stata or SAS file, or its text needs "
        "--encoding, such as utf-16-le or shift-jis."
    )


def _joined(rows: list[list[str]], separator: str) -> str:
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows(rows)
    return out.getvalue()


def _records(text: str, separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _find_separator(text: str, options: ReadOptions) -> str:
    """The one that shows the expected names or, failing that, gives most rows the same width."""

    def score(separator: str) -> tuple[int, int]:
        records = filter(None, _records(text[:_SAMPLE_CHARACTERS], separator))
        rows = [row for row in islice(records, SAMPLE_ROWS) if len(row) > 1]
        matches = max((count_expected(row, options.expected) for row in rows[:20]), default=0)
        return matches, max(Counter(map(len, rows)).values(), default=0)

    scores = {separator: score(separator) for separator in _SEPARATORS}
    best = max(_SEPARATORS, key=scores.__getitem__)
    # Spaces are in titles and in words too, so they need better evidence than the other marks.
    lines = [line for line in text[:_SAMPLE_CHARACTERS].split("\n")[:SAMPLE_ROWS] if line.strip()]
    matches, n_alike = score(" ")
    is_one_column = any(count_expected([line], options.expected) for line in lines[:20])
    if 2 * n_alike > len(lines) and not is_one_column:
        has_number = re.search(r"(^| )[-+]?[\d.,]*\d( |$)", lines[-1])
        if matches > scores[best][0] or (2 * scores[best][1] < n_alike and has_number):
            return " "
    elif matches > scores[best][0] and 2 * scores[best][1] < len(lines) and not is_one_column:
        return " "
    return best if any(scores[best]) else ","


def _well_quoted(text: str, separator: str, source: str) -> str:
    """The same cells with quotes only around whole cells, which is all that polars reads right."""
    if '"' not in text:
        return text
    ends = f"\\x{ord(separator):02x}\\n"
    cell = f'(?:{_QUOTED}|[^"{ends}]*)'
    if pl.Series([text]).str.contains(f"\\A(?:{cell}[{ends}])*{cell}\\z")[0]:
        return text
    rows = list(_records(text + "\n\0", separator))
    if rows.pop() != ["\0"]:  # the mark after the text was swallowed
        raise ValueError(
            f'Row {len(rows) + 1} of {source} opens a quote (") that never closes; close it or '
            "remove it."
        )
    _check_runaway_quote(rows, separator, source)
    return _joined(rows, separator)


def _check_runaway_quote(rows: list[list[str]], separator: str, source: str) -> None:
    """A stray quote swallows the rows up to the next one, which is then in the middle of a cell."""
    width = Counter(map(len, rows)).most_common(1)[0][0]
    for number, row in enumerate(rows, 1):
        for cell in row:
            if "\n" in cell and cell.count(separator) >= max(width - 1, 1):
                raise ValueError(
                    f'Row {number} of {source} opens a quote (") that runs on over the next rows; '
                    "close it or remove it."
                )


def _split(text: str, separator: str, width: int) -> pl.DataFrame:
    """A header of our own, as wide as the widest row, lets polars read ragged rows."""
    header = separator.join(f"c{place}" for place in range(max(width, 2)))
    return pl.read_csv(f"{header}\n{text}".encode(), separator=separator, infer_schema=False)
