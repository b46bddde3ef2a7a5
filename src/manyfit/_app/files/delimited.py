"""CSV and its kin: find the encoding and the separator, then read every cell as text."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import polars as pl

from manyfit._app.files import limits
from manyfit._app.files.grid import SAMPLE_ROWS, count_expected, find_table
from manyfit._app.files.sheet import ReadOptions, Sheet, trimmed

_SEPARATORS = "\t;|,"  # a tie goes to the first, as commas also occur in numbers and in words
_SAMPLE_CHARACTERS = 2**21
_QUOTED = r'"(?:[^"]|"")*"'
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def read_delimited(data: bytes, source: str, options: ReadOptions) -> Sheet:
    text = _decode(data, source, options).lstrip("\ufeff").rstrip("\x1a\0")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    separator = options.separator
    if declared := re.match(r'"?sep=(.)"?[,;\t ]*\n', text, re.IGNORECASE):
        separator, text = separator or declared[1], text[declared.end() - 1 :]
    separator = separator or _find_separator(text, options)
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
    """Guessing among more encodings than these garbles small files."""
    encoding = options.encoding or _evident_encoding(data)
    try:
        text = data.decode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not known; try cp1252 or utf-16.") from None
    except UnicodeDecodeError as error:
        if encoding is not None:
            line = data.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"Line {line} of {source} is not valid {encoding}; name the file's encoding with "
                "--encoding."
            ) from None
        text = data.decode("cp1252", errors="replace")
        encoding = "cp1252"
        if "\ufffd" in text or _is_binary(text):
            text = "\x01"
        else:
            options.note(f"Read {source} as cp1252, as it is not UTF-8; --encoding changes that.")
    if _is_binary(text):
        raise ValueError(
            f"{source} is not a CSV, TSV, xlsx or Parquet file, or its text needs --encoding."
        )
    return text


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    start = data[:2000]
    for zeros, encoding in ((start[1::2], "utf-16-le"), (start[::2], "utf-16-be")):
        if 2 * zeros.count(0) > len(zeros) > 1 and zeros.count(0) > 0.9 * start.count(0):
            return encoding
    return None


def _is_binary(text: str) -> bool:
    start = text[:4000]
    return 50 * len(re.findall(r"[\x01-\x08\x0e-\x1a]", start)) > len(start)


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
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows(rows)
    return out.getvalue()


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
