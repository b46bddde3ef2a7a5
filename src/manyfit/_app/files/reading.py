"""Opening a table. Its format is told by its first bytes, never by its name."""

import codecs
import gzip
import io
import sys
import zlib
from dataclasses import replace
from pathlib import Path

from manyfit._app.files import limits
from manyfit._app.files.delimited import read_delimited
from manyfit._app.files.numbers import decimal_spelling
from manyfit._app.files.parquet import read_parquet
from manyfit._app.files.sheet import ReadOptions, Sheet
from manyfit._app.files.statistical import read_statistical, statistical_format
from manyfit._app.files.workbook import read_workbook


def read_sheet(path: str, options: ReadOptions) -> Sheet:
    """Read a file, a folder of Parquet files or, for "-", standard input."""
    source = "standard input" if path == "-" else path
    if options.encoding is not None:
        options = replace(options, encoding=_codec(options.encoding))
    if path != "-" and Path(path).is_dir():
        return read_parquet(Path(path), source, options)
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data, source)
    if not data:
        raise ValueError(f"{source} is empty.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return read_workbook(data, source, options)
    if options.sheet is not None:
        raise ValueError(f"--sheet is for workbooks, and {source} is not one.")
    if data.startswith(b"PAR1") and b"\0" in data[:1000]:
        return read_parquet(data, source, options)
    if form := statistical_format(data):
        return read_statistical(data, form, source, options)
    return read_delimited(data, source, options)


def spellings(sheet: Sheet) -> dict[str, str]:
    """What settles a later file's doubts as this one's were, given the columns read so far."""
    encoding = sheet.options.encoding or "utf"
    own_encoding = {} if encoding.startswith("utf") else {"encoding": encoding}
    return {**sheet.options.usual, **sheet.spellings, **decimal_spelling(sheet), **own_encoding}


def _codec(name: str) -> str:
    """The name that the system's iconv knows too, such as iso8859-1 for latin-1."""
    try:
        "".encode(name)  # which refuses the codecs that are not for text
    except LookupError:
        raise ValueError(f"--encoding {name!r} is not known; try cp1252 or utf-16.") from None
    return codecs.lookup(name).name.replace("_", "-").removesuffix("-sig")


def _gunzip(data: bytes, source: str) -> bytes:
    """Measures first, so that a file over the limit is refused without being held in memory."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as packed:
            while packed.read(2**24):
                limits.check_unpacked(source, packed.tell())
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{source} is a damaged gzip file ({error}); copy it again.") from None
