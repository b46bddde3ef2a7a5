"""Parquet files, and folders of them."""

import io
import re
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from manyfit._app.files import limits
from manyfit._app.files.sheet import ReadOptions, Sheet, trimmed

_SAMPLE_FILES, _SAMPLE_ROWS = 20, 10_000
_INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")  # row labels of pandas and Dask
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def parquet_files(folder: Path) -> list[Path]:
    """In the order of their numbers, so that part 10 comes after part 9."""

    def order(path: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))

    # What a job keeps for itself, or leaves behind when it fails, is under names like _temporary.
    paths = [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(name.startswith(("_", ".")) for name in path.relative_to(folder).parts)
    ]
    named = [path for path in paths if path.suffix.lower() in (".parquet", ".pq")]
    return sorted(named or filter(_is_parquet, paths), key=order)  # Hive's files have no ending


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def partition_keys(path: Path, folder: Path) -> dict[str, str | None]:
    """The cells that a file's folders hold, with names like store=001. They stay text."""
    pairs = [name.split("=", 1) for name in path.relative_to(folder).parts[:-1] if "=" in name]
    return {unquote(key): None if value == _NO_KEY else unquote(value) for key, value in pairs}


def read_parquet(
    data: bytes | Path, source: str, options: ReadOptions, sample: bool = False
) -> Sheet:
    """`data` is a file's content, or a folder. A `sample` is the start of a few of its files."""
    import pyarrow as pa

    try:
        if isinstance(data, bytes):
            cells = _read_file(io.BytesIO(data), source)
        else:
            cells = _read_folder(data, source, sample)
    except (
        pa.ArrowException,
        OSError,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(
            f"{source} is damaged, or is not one Parquet table ({str(error).splitlines()[0]})."
        ) from None
    if cells.is_empty():
        raise ValueError(f"{source} has no rows.")
    cells = pl.DataFrame(column for column in cells if not _INDEX.fullmatch(column.name))
    return Sheet(source, trimmed(cells), pl.int_range(1, cells.height + 1, eager=True), options)


def _read_file(data: io.BytesIO | Path, source: str, sample: bool = False) -> pl.DataFrame:
    """Through Arrow, as polars has no decimals of 256 bits and no time zones such as +05:30."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with ParquetFile(data) as file:
        limits.check_columns(source, len(file.schema_arrow))
        batch = next(file.iter_batches(_SAMPLE_ROWS), None) if sample else None
        table = file.read() if batch is None else pa.table(batch)
    for place, field in enumerate(table.schema):
        kind = field.type
        if pa.types.is_decimal256(kind):
            exact = table[place].cast(pa.string())
            table = table.set_column(
                place, field.name, exact.cast(pa.float64()) if kind.scale else exact
            )
        elif pa.types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-")):
            table = table.set_column(
                place, field.name, table[place].cast(pa.timestamp(kind.unit, "UTC"))
            )
    return pl.DataFrame(table)


def _read_folder(folder: Path, source: str, sample: bool) -> pl.DataFrame:
    paths = parquet_files(folder)
    parts: list[pl.DataFrame] = []
    for path in paths[:: 1 + len(paths) // _SAMPLE_FILES] if sample else paths:
        keys = partition_keys(path, folder).items()
        part = _read_file(path, source, sample)
        part = part.with_columns(pl.lit(value, pl.String).alias(key) for key, value in keys)
        if parts and set(part.columns) != set(parts[0].columns):
            raise ValueError(f"{path} has other columns than the files before it in {source}.")
        parts.append(part)
    if not parts:
        raise ValueError(f"{source} is a folder with no .parquet file in it; name a file.")
    return pl.concat(parts, how="diagonal_relaxed")
