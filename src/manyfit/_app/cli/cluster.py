"""Fitting a folder of Parquet files on a Dask cluster."""

import logging
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import click
import polars as pl

from manyfit._app.cli import console, estimators
from manyfit._app.cli.options import Method, Reading, Roles
from manyfit._app.cli.targets import read_targets
from manyfit._app.cli.training import read_new_ids
from manyfit._app.files.columns import read_column
from manyfit._app.files.missing import missing_codes
from manyfit._app.files.parquet import parquet_files, partition_keys, read_parquet
from manyfit._app.files.sheet import ReadOptions, Sheet, count
from manyfit._estimators.base import SavedEstimator, set_origin
from manyfit._typing import UserTable

CONNECT_SECONDS = 10


def fit_on_cluster(
    folder: Path, roles: Roles, method: Method, reading: Reading, scheduler: str | None,
    workers: int | None,
) -> SavedEstimator:  # fmt: skip
    """Use the scheduler at an address, whose workers must see `folder`, or start local workers.

    The columns' names and the target's kind are taken from a sample of the rows.
    """
    if not all(map(find_spec, ("distributed", "pandas"))):
        raise ValueError("--scheduler and --workers need the extra: pip install 'manyfit[dask]'.")
    sample = read_parquet(folder, str(folder), ReadOptions(**asdict(reading)), sample=True)
    tasks = sample.columns(roles.task, "--task")
    target, *others = sample.columns(roles.target, "--target")
    if others:
        raise click.UsageError("With --scheduler or --workers, give one --target.")
    _, classify = read_targets(sample, [target], roles.classify)
    dropped = sample.columns(roles.drop, "--drop")
    estimator = estimators.build(
        "linear", method, classify, tasks[0] if len(tasks) == 1 else tasks or None
    )
    with ExitStack() as stack:
        _connect(stack, scheduler, workers)
        frame = _read(folder.resolve(), sample, tasks, dropped)
        if empty := int(frame[target].isna().sum().compute()):
            console.note(f"Dropped {count(empty, 'row')} with no {target!r}.")
            frame = frame.dropna(subset=[target])
        estimator.fit(frame.drop(columns=[target]), frame[target])
    origin = {"file": folder.name, "targets": [target], "missing": list(reading.missing)}
    set_origin(estimator, origin | {"notes": console.notes()})
    return estimator


def _read(folder: Path, sample: Sheet, tasks: list[str], dropped: list[str]) -> UserTable:
    """The folder as a Dask frame, whose partition keys have the types that they have locally."""
    import dask.dataframe as dd

    paths = parquet_files(folder)
    cells = pl.DataFrame([partition_keys(path, folder) for path in paths], infer_schema_length=None)
    keys = replace(sample, cells=cells, rows=pl.int_range(1, len(paths) + 1, eager=True))
    typed = [
        read_new_ids(keys, name) if name in tasks else read_column(keys, name)
        for name in keys.names
        if name not in dropped
    ]
    names = [name for name in sample.names if name not in (*keys.names, *dropped)]
    values = pl.DataFrame(typed).to_pandas()
    missing = [*sample.options.missing, *missing_codes(sample.options.missing)]
    parts = [(path, values.iloc[place : place + 1]) for place, path in enumerate(paths)]
    return dd.from_map(_read_part, parts, names=names, tasks=tasks, missing=missing)


def _read_part(
    part: tuple[Path, UserTable], names: list[str], tasks: list[str], missing: list[str | float]
) -> UserTable:
    import pandas as pd

    path, keys = part
    frame = pd.read_parquet(path, columns=names, partitioning=None).reset_index(drop=True)
    for name in (name for name in names if missing and name not in tasks):
        frame[name] = frame[name].mask(frame[name].isin(missing))
    return frame.assign(**{name: keys[name].repeat(len(frame)).array for name in keys})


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
