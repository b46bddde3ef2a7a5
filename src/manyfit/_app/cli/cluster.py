"""Fitting a folder of Parquet files on a Dask cluster."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from manyfit._app.cli import console
from manyfit._checks import suggestion

CONNECT_SECONDS = 10


def fit_on_cluster(
    estimator: Any, folder: str, *, target: str, drop: Sequence[str], scheduler: str | None,
    workers: int | None,
) -> Any:  # fmt: skip
    """Use the scheduler at an address, whose workers must see `folder`, or start local workers."""
    if not all(map(find_spec, ("distributed", "pandas", "pyarrow"))):
        raise ValueError("--scheduler and --workers need the extra: pip install 'manyfit[dask]'.")
    import dask.dataframe as dd

    with ExitStack() as stack:
        _connect(stack, scheduler, workers)
        frame = dd.read_parquet(Path(folder).resolve())
        for name in (target, *drop):
            if name not in frame.columns:
                raise ValueError(f"{name!r} is not a column; {suggestion(name, frame.columns)}")
        empty = int(frame[target].isna().sum().compute())
        if empty:
            console.note(f"Dropped {empty:,} row(s) with no {target!r}.")
            frame = frame.dropna(subset=[target])
        return estimator.fit(frame.drop(columns=[target, *drop]), frame[target])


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
