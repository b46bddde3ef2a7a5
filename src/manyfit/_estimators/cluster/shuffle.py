"""From a Dask frame in any row order to partitions of whole, consecutive tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, Future, get_client

from manyfit._table.table import Table, as_table
from manyfit._table.task_index import TaskIndex, read_ids
from manyfit._typing import Array, Ints, UserTable

ADDED = "__manyfit_"  # begins the columns that are added after those of X, in this order
TARGET, COUNT, ROW, TASK = (ADDED + name for name in ("target", "count", "row", "task"))
LEAST_PARTITION_CELLS = 2**20


def current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "X is a Dask frame, but there is no Dask client; start one with "
            "dask.distributed.Client(), or pass X.compute()."
        ) from None


def assemble(X: UserTable, y: UserTable, sample_weight: UserTable) -> dd.DataFrame:
    if not hasattr(X, "columns"):
        raise ValueError(
            f"X is a Dask {type(X).__name__}; give a Dask DataFrame with a task column."
        )
    given = {"y": y} | ({} if sample_weight is None else {"sample_weight": sample_weight})
    for name, value in given.items():
        kinds = (dd.Series, dd.DataFrame) if name == "y" else dd.Series
        if not (isinstance(value, kinds) and value.npartitions == X.npartitions):
            raise ValueError(
                f"X is a Dask frame, so {name} must be a Dask Series with the same partitions, "
                "such as a column of the frame that X was taken from."
            )
    targets = (
        {TARGET: y} if y.ndim == 1 else {f"{TARGET}{k}": y[c] for k, c in enumerate(y.columns)}
    )
    return X.assign(**targets, **{COUNT: 1.0 if sample_weight is None else sample_weight})


def table_of(part: pd.DataFrame) -> Table:
    return as_table(part.drop(columns=part.filter(like=ADDED).columns))


def targets_of(part: pd.DataFrame, like: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """The partition's y, named as `like` is."""
    if like.ndim == 1:
        return part[TARGET].rename(like.name)
    return part.filter(like=TARGET).set_axis(like.columns, axis=1)


def header_of(frame: dd.DataFrame) -> Table:
    """The columns of X, in rows that are made up."""
    return table_of(frame._meta_nonempty)


def join_tasks(parts: Sequence[TaskIndex]) -> tuple[TaskIndex, Ints]:
    """The tasks of all partitions, and the number of each partition's own, in turn."""
    if not parts:
        raise ValueError("X has no rows, or every sample_weight is zero; there is nothing to fit.")
    columns = zip(*(part.columns() for part in parts), strict=True)
    return TaskIndex.find([_join_labels(column) for column in columns])


def _join_labels(arrays: Sequence[Array]) -> Array:
    arrays = [array for array in arrays if len(array)] or [np.empty(0, str)]
    alike = len({array.dtype.kind for array in arrays}) == 1
    return np.concatenate(arrays if alike else [array.astype(object) for array in arrays])


def shuffle(
    frame: dd.DataFrame, columns: list[int], index: TaskIndex, task_rows: Ints
) -> list[Future]:
    """The rows that have weight, indexed by the number of the task that `columns` name."""
    # Partitions may each have their own categories, which a shuffle cannot join.
    frame = frame.astype(
        {
            name: dtype.categories.to_series().convert_dtypes().dtype
            if frame[name].cat.known
            else object
            for name, dtype in frame.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype)
        }
    )
    client = current_client()
    cuts = _cuts(task_rows, len(frame.columns), frame.npartitions, sum(client.nthreads().values()))
    numbering = dask.delayed(Numbering(columns, index), traverse=False)
    frame = frame.map_partitions(_numbered, numbering, meta=frame._meta.assign(**{TASK: 0}))
    # Tasks, unlike the peer-to-peer method, leave a history from which one lost partition can be
    # made again.
    frame = frame.set_index(TASK, divisions=[*cuts[:-1], cuts[-1] - 1], shuffle_method="tasks")
    return list(client.compute(list(frame.to_delayed())))


def _cuts(task_rows: Ints, n_columns: int, n_partitions: int, n_threads: int) -> list[int]:
    """The task at which each partition begins, and the end. Every thread gets one if it can."""
    ends = np.cumsum(task_rows)
    worthwhile = int(np.ceil(ends[-1] * n_columns / LEAST_PARTITION_CELLS))
    count = max(min(n_partitions, worthwhile), n_threads, 1)
    inner = np.searchsorted(ends, np.linspace(0, ends[-1], count + 1)[1:-1], "right")
    return [int(cut) for cut in np.unique([0, *inner, len(ends)])]


@dataclass(frozen=True)
class Numbering:
    columns: list[int]
    index: TaskIndex

    def tasks(self, part: pd.DataFrame) -> Ints:
        if not (len(part) and self.columns):
            return np.zeros(len(part), int)
        return self.index.lookup(read_ids(table_of(part), self.columns))


def _numbered(part: pd.DataFrame, numbering: Numbering) -> pd.DataFrame:
    part = part[part[COUNT] > 0]
    return part.assign(**{TASK: numbering.tasks(part)})
