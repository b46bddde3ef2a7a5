"""Parquet files, and folders of them."""

import io
import re
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import polars as pl

from manyfit._app.files import limits
from manyfit._app.files.sheet import ReadOptions, Sheet, trimmed

_SAMPLE_FILES, _SAMPLE_ROWS = 20, 10_000
_INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")  # row labels of pandas and Dask


def parquet_files(folder: Path) -> list[Path]:
    """In the order of their numbers, so that part 10 comes after part 9."""

    def order(path: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))

    paths = [path for path in folder.rglob("*") if path.suffix.lower() in (".parquet", ".pq")]
    return sorted((path for path in paths if path.is_file() and path.name[0] != "."), key=order)


def read_parquet(
    data: bytes | Path, source: str, options: ReadOptions, sample: bool = False
) -> Sheet:
    """`data` is a file's content, or a folder. A `sample` is the start of a few of its files."""
    try:
        if isinstance(data, bytes):
            cells = _read_file(io.BytesIO(data), source)
        else:
            cells = _read_folder(data, source, sample)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(
            f"{source} is damaged, or is not one Parquet table ({str(error).splitlines()[0]})."
        ) from None
    if cells.is_empty():
        raise ValueError(f"{source} has no rows.")
    cells = pl.DataFrame(column for column in cells if not _INDEX.fullmatch(column.name))
    return Sheet(source, trimmed(cells), pl.int_range(1, cells.height + 1, eager=True), options)


def _read_file(file: BinaryIO, source: str, n_rows: int | None = None) -> pl.DataFrame:
    limits.check_columns(source, len(pl.read_parquet_schema(file)))
    file.seek(0)
    return pl.read_parquet(file, n_rows=n_rows)


def _read_folder(folder: Path, source: str, sample: bool) -> pl.DataFrame:
    paths = parquet_files(folder)
    parts: list[pl.DataFrame] = []
    for path in paths[:: 1 + len(paths) // _SAMPLE_FILES] if sample else paths:
        # Folders named like store=001 hold a column. Left to polars, 001 would become 1.
        pairs = [name.split("=", 1) for name in path.relative_to(folder).parts[:-1] if "=" in name]
        keys = [pl.lit(unquote(value)).alias(unquote(key)) for key, value in pairs]
        with path.open("rb") as file:
            part = _read_file(file, source, _SAMPLE_ROWS if sample else None).with_columns(keys)
        if parts and set(part.columns) != set(parts[0].columns):
            raise ValueError(f"{path} has other columns than the files before it in {source}.")
        parts.append(part)
    if not parts:
        raise ValueError(f"{source} is a folder with no .parquet file in it; name a file.")
    return pl.concat(parts, how="diagonal_relaxed")
