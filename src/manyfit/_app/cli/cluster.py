"""Fitting a folder of Parquet files on a Dask cluster."""

import logging
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import click
import polars as pl

from manyfit._app.cli import console, estimators
from manyfit._app.cli.options import Method, Reading, Roles
from manyfit._app.cli.training import prepare
from manyfit._app.files.columns import Kind, as_integers, kind_of, read_column, read_task_ids
from manyfit._app.files.parquet import parquet_files, partition_keys, read_parquet
from manyfit._app.files.reading import spellings
from manyfit._app.files.sheet import ReadOptions, count
from manyfit._estimators.base import SavedEstimator, set_origin
from manyfit._typing import UserTable

CONNECT_SECONDS = 10
_SAMPLE_FILES, _SAMPLE_ROWS = 20, 10_000


def fit_on_cluster(
    folder: Path, roles: Roles, method: Method, reading: Reading, scheduler: str | None,
    workers: int | None,
) -> SavedEstimator:  # fmt: skip
    """Use the scheduler at an address, whose workers must see `folder`, or start local workers.

    What each column holds is found from a sample of the rows.
    """
    if not all(map(find_spec, ("distributed", "pandas"))):
        raise ValueError("--scheduler and --workers need the extra: pip install 'manyfit[dask]'.")
    import dask.dataframe as dd

    options, paths = ReadOptions(**asdict(reading)), parquet_files(folder.resolve())
    some = paths[:: 1 + len(paths) // _SAMPLE_FILES]
    sample = read_parquet(folder.resolve(), str(folder), options, some, _SAMPLE_ROWS)
    rows = prepare(sample, roles, None, is_sample=True)
    target, *others = rows.targets
    if others:
        raise click.UsageError("With --scheduler or --workers, give one --target.")
    typed = rows.X.with_columns(pl.Series(target, rows.y.tolist()))
    keys = pl.DataFrame([partition_keys(path, folder.resolve()) for path in paths])
    # Text is read as whole numbers only where all of it has been seen.
    dtypes: dict[str, pl.DataType] = {
        name: pl.String() for name in rows.tasks if not sample.cells[name].dtype.is_numeric()
    }
    dtypes |= {key.name: as_integers(key).dtype for key in keys if key.name in rows.tasks}
    dtypes |= {column.name: pl.Float64() for column in rows.X if column.dtype == pl.Boolean}
    typed = typed.cast(pl.Schema(dtypes))
    reader = _PartReader(
        folder.resolve(), replace(options, usual=spellings(sample)), rows.tasks, target,
        {c.name: kind_of(c) for c in typed if c.name not in rows.tasks} | rows.kinds, typed.schema,
    )  # fmt: skip
    estimator = estimators.build("linear", method, rows.classify, rows.task)
    with ExitStack() as stack:
        _connect(stack, scheduler, workers)
        frame = dd.from_map(reader.read, paths, meta=typed.clear().to_pandas())
        n_rows = len(frame)
        estimator.fit(frame.drop(columns=[target]), frame[target])
    console.note(f"Read {count(n_rows, 'row')} that have a target.")
    set_origin(estimator, rows.origin() | {"n_rows": n_rows})
    return estimator


@dataclass(frozen=True)
class _PartReader:
    """Reads one file on a worker as the command reads it on one machine."""

    folder: Path
    options: ReadOptions
    tasks: list[str]
    target: str
    kinds: dict[str, Kind]
    schema: pl.Schema

    def read(self, path: Path) -> UserTable:
        sheet = read_parquet(self.folder, str(path), self.options, [path])
        if absent := [name for name in self.schema if name not in sheet.names]:
            raise ValueError(f"{path} lacks the column {absent[0]!r}, which other files have.")
        sheet = sheet.keep(read_column(sheet, self.target, self.kinds[self.target]).is_not_null())
        columns = [read_column(sheet, name, kind) for name, kind in self.kinds.items()]
        table = pl.DataFrame([*read_task_ids(sheet, self.tasks), *columns])
        return table.select(self.schema.names()).cast(self.schema).to_pandas()


def _connect(stack: ExitStack, scheduler: str | None, workers: int | None) -> None:
    from distributed import Client, LocalCluster

    if scheduler is None:
        cluster = LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", scheduler_port=0,
            dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )  # fmt: skip
        stack.enter_context(Client(stack.enter_context(cluster)))
        return
    try:
        stack.enter_context(Client(scheduler, timeout=CONNECT_SECONDS))
    except OSError:
        raise ValueError(
            f"No Dask scheduler answered at {scheduler!r}; check the address, or use --workers N."
        ) from None
