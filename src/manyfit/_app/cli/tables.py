"""Where a command's tables come from and go to."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import polars as pl

from manyfit._app.cli import console
from manyfit._app.cli.options import Reading
from manyfit._app.files import writing
from manyfit._app.files.parquet import parquet_files
from manyfit._app.files.reading import read_sheet
from manyfit._app.files.sheet import ReadOptions, Sheet, as_text, count


def read(path: str, reading: Reading, expected: Sequence[str], **more: Any) -> Sheet:
    options = ReadOptions(**asdict(reading), expected=expected, note=console.note, **more)
    return read_sheet(path, options)


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[str | None]) -> None:
    """Before any work, refuse an output that cannot be written or that would replace an input."""
    paths = [Path(output) for output in outputs if output is not None and output != "-"]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError(f"Two outputs are both called {paths[0]}; give each its own name.")
    for path in paths:
        folder = path.resolve().parent
        if path.is_file() and any(os.path.samestat(path.stat(), seen) for seen in _files(inputs)):
            raise ValueError(f"{path} is also an input, and would be lost; choose another output.")
        if not folder.is_dir():
            raise ValueError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        if not os.access(path if path.exists() else folder, os.W_OK):
            raise ValueError(f"Cannot write {path}: permission is denied; choose another output.")


def _files(inputs: Sequence[str | None]) -> list[os.stat_result]:
    found = []
    for name in filter(None, inputs):
        if name == "-":
            with suppress(OSError, ValueError):  # standard input need not be a file
                found.append(os.fstat(sys.stdin.fileno()))
        else:
            path = Path(name)
            found += [file.stat() for file in (parquet_files(path) if path.is_dir() else [path])]
    return found


def check_table_output(output: str | None, as_json: bool, inputs: Sequence[str | None]) -> None:
    check_outputs([output], inputs)
    if output in (None, "-"):
        return
    suffix = Path(str(output)).suffix.lower()
    if suffix in (".xls", ".xlsm", ".xlsb", ".ods", ".feather", ".zip"):
        raise ValueError(f"Cannot write {suffix} files; use .csv, .tsv, .xlsx, .parquet or .json.")
    if as_json and suffix != ".json":
        raise click.UsageError("--json prints the table; drop -o, or end its name in .json.")


def write(table: pl.DataFrame, output: str | None, as_json: bool, ids: list[str]) -> None:
    if output is None or output == "-":
        with writing.writing_to("standard output"):
            console.say_bytes(writing.as_json(table, ids) if as_json else writing.as_csv(table))
    else:
        writing.write_table(table, output, ids)
        console.status(f"Wrote {count(table.height, 'row')} to {output}.")


def echo(sheet: Sheet, parsed: Sequence[pl.Series]) -> pl.DataFrame:
    """The input's cells, with `parsed` numbers and dates in the form that the new ones have."""
    tidied = []
    for values in (values for values in parsed if sheet.cells[values.name].dtype == pl.String):
        if values.dtype == pl.Datetime:
            tidied.append(as_text(values))
        elif values.dtype.is_numeric():
            # Where they can be, the digits are kept as they were written: 1,50 becomes 1.50.
            text = sheet.cells[values.name].str.replace(",", ".", literal=True)
            is_clock = text.str.contains(":", literal=True)
            same = (is_clock | (text.cast(pl.Float64, strict=False) == values)).fill_null(False)
            tidied.append(
                text if same.sum() == text.count() else text.zip_with(same, as_text(values))
            )
    return sheet.cells.with_columns(tidied)


def beside(table: pl.DataFrame, added: Sequence[pl.Series]) -> pl.DataFrame:
    """With more columns. One of the input's that is in their way is renamed, never lost."""
    for column in added:
        name = column.name
        while name in table.columns:
            name = f"input_{name}"
        if name != column.name:
            console.note(f"The input's own column {column.name!r} is now called {name!r}.")
            table = table.rename({column.name: name})
    return table.with_columns(added)
