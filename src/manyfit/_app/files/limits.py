"""The sizes past which a file is refused."""

MAX_COLUMNS = 50_000
MAX_UNPACKED_BYTES = 4 * 2**30  # of a gzipped table or a workbook
MAX_CELLS = 500_000_000  # rows times columns, of a text file
MAX_WORKBOOK_CELLS = 100_000_000  # in the rectangle around a sheet's values


def check_columns(source: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(
            f"{source} has {count:,} columns, over the limit of {MAX_COLUMNS:,}; keep the columns "
            "that you need, or pass an array or a sparse matrix from Python."
        )


def check_unpacked(source: str, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{source} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes; "
            "save the table as Parquet."
        )


def check_cells(source: str, rows: int, columns: int, limit: int) -> None:
    if rows * columns > limit:
        raise ValueError(
            f"{source} spans {rows:,} rows by {columns:,} columns, over the limit of {limit:,} "
            "cells; delete any stray cells far from the table, or save it as Parquet."
        )
