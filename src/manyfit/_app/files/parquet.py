"""Parquet files, and folders of them."""

import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import polars as pl

from manyfit._app.files import limits
from manyfit._app.files.epochs import from_periods
from manyfit._app.files.sheet import ReadOptions, Sheet, as_text, trimmed

if TYPE_CHECKING:
    import pyarrow as pa

_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_BRACKETS = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}
_INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")  # row labels of pandas and Dask
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def parquet_files(folder: Path) -> list[Path]:
    """In the order of their numbers, so that part 10 comes after part 9."""

    def order(path: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))

    for root in (folder, *folder.resolve().parents):
        for log, kind in _LOGS.items():
            if next(root.glob(log), None):
                raise ValueError(
                    f"{root} is a {kind} table, whose files also hold the rows that were since "
                    "changed or deleted; export its present rows as plain Parquet."
                )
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
    data: bytes | Path, source: str, options: ReadOptions, paths: Sequence[Path] = (),
    n_rows: int | None = None,
) -> Sheet:  # fmt: skip
    """`data` is a file's content, or a folder: all of it, or the first `n_rows` of some `paths`."""
    import pyarrow as pa

    try:
        if isinstance(data, bytes):
            cells = _read_file(io.BytesIO(data), source, n_rows)
        else:
            cells = _read_folder(data, source, paths or parquet_files(data), n_rows)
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
    if cells.is_empty() and not paths:
        raise ValueError(f"{source} has no rows.")
    return Sheet(source, trimmed(cells), pl.int_range(1, cells.height + 1, eager=True), options)


def _read_file(data: io.BytesIO | Path, source: str, n_rows: int | None) -> pl.DataFrame:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    # In nanoseconds, which is the default, Spark's times wrap around outside 1677 to 2262.
    with ParquetFile(data, coerce_int96_timestamp_unit="us") as file:
        limits.check_columns(source, len(file.schema_arrow))
        batch = next(file.iter_batches(n_rows), None) if n_rows else None
        table = file.read() if batch is None else pa.table(batch)
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        size = file.metadata.num_rows
    columns = [
        _plain(column, field).alias(field.name)
        for column, field in zip(table.columns, table.schema, strict=True)
        if not _INDEX.fullmatch(field.name)
    ]
    for index in (index for index in indexes if isinstance(index, dict)):  # stored as its ends
        name, labels = index["name"], range(index["start"], index["stop"], index["step"])
        if name is not None and str(name) not in table.column_names and len(labels) == size:
            columns.append(pl.Series(str(name), labels[: len(table)], pl.Int64))
    return pl.DataFrame(columns)


def _plain(column: "pa.ChunkedArray", field: "pa.Field") -> pl.Series:
    """Polars has no extension types, no decimals of 256 bits and no zones such as +05:30."""
    import pyarrow as pa
    from pyarrow import types

    kind, tags = field.type, field.metadata or {}
    extension = tags.get(b"ARROW:extension:name", b"").decode()
    about = tags.get(b"ARROW:extension:metadata", b"")
    if isinstance(kind, pa.BaseExtensionType):  # as it is once pandas has registered its own
        extension, about = kind.extension_name, getattr(kind, "__arrow_ext_serialize__", bytes)()
        kind = kind.storage_type
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], kind)
    if types.is_decimal256(kind):
        column = column.cast(pa.string()).cast(pa.float64() if kind.scale else pa.string())
    elif types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-")):
        utc = pl.Series(column.cast(pa.timestamp(kind.unit)))
        shift = datetime.strptime(kind.tz, "%z").utcoffset()
        return as_text(utc + shift).str.replace(r"^\S+$", "$0 00:00") + kind.tz
    elif types.is_binary(kind) or types.is_large_binary(kind):  # Hive's and Impala's text
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.large_string())
    values = pl.Series(column)
    if extension == "pandas.period":
        return from_periods(values, json.loads(about)["freq"])
    if extension == "pandas.interval":
        left, right = map(as_text, values.struct.unnest())
        brackets = _BRACKETS[json.loads(about)["closed"]]
        return brackets[0] + left + ", " + right + brackets[1]
    if kind == pa.binary(16):
        return values.bin.encode("hex").str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    return values


def _read_folder(
    folder: Path, source: str, paths: Sequence[Path], n_rows: int | None
) -> pl.DataFrame:
    parts: list[pl.DataFrame] = []
    for path in paths:
        keys = partition_keys(path, folder).items()
        part = _read_file(path, source, n_rows)
        part = part.with_columns(pl.lit(value, pl.String).alias(key) for key, value in keys)
        if parts and set(part.columns) != set(parts[0].columns):
            raise ValueError(f"{path} has other columns than the files before it in {source}.")
        parts.append(part)
    if not parts:
        raise ValueError(f"{source} is a folder with no .parquet file in it; name a file.")
    return pl.concat(parts, how="diagonal_relaxed")
