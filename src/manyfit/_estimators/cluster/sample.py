"""The first pass over a Dask frame, and then its rows: all, by task, or a sample of whole tasks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from distributed import Future

from manyfit._estimators.cluster.shuffle import (
    COUNT,
    ROW,
    Numbering,
    assemble,
    current_client,
    join_tasks,
    shuffle,
    table_of,
    targets_of,
)
from manyfit._estimators.fitted_rows import hash_rows
from manyfit._predictors.row_sample import RowSample
from manyfit._table.table import Table
from manyfit._table.targets import read_sample_weight
from manyfit._table.task_index import TaskIndex, read_ids
from manyfit._typing import Bools, Floats, Ints, UserTable

LEAST_TASKS = 8  # that a sample has room for; a task too large for that gives only some rows
GOLDEN = (5**0.5 - 1) / 2  # its multiples fall evenly between whole numbers

Check = Callable[[Table, UserTable, Floats], None]  # of X, y and the weights


@dataclass(frozen=True)
class Reading:
    """How each partition is read. Columns are given by position, and y follows those of X."""

    task: list[int]
    ids: list[int]  # whose values a sample may miss
    labels: list[int]  # whose numbers stand for categories
    check: Check
    most_labels: int = 200  # of one column, for each of which there is a witness


@dataclass(frozen=True)
class Sample:
    shares: Floats  # of each task's rows
    witnesses: Ints  # rows that are in it whatever their task

    def holds(self, part: pd.DataFrame, task: Ints) -> Bools:
        rows = part[ROW].to_numpy()
        return (rows * GOLDEN % 1 < self.shares[task]) | np.isin(rows, self.witnesses)


@dataclass(frozen=True)
class _Found:
    index: TaskIndex
    task_sums: Floats  # of each task's rows, and of their weights
    witnesses: pd.DataFrame
    hashed: RowSample


class SampledFrame:
    """X, y and the sample weights on the current client, after one pass that checks them.

    `witnesses` are a few rows that have every label and range, so the columns can be learned from
    them as on one machine.
    """

    def __init__(self, X: UserTable, y: UserTable, sample_weight: UserTable, reading: Reading):
        self.client, frame = current_client(), assemble(X, y, sample_weight)
        parts, self.meta = frame.to_delayed(), frame._meta.assign(**{ROW: 0})
        survey = dask.delayed(partial(_survey, reading, y._meta, 1 / len(parts)))
        surveys = map(survey, parts, range(len(parts)))
        sizes, found = zip(*self.client.compute(list(surveys), sync=True), strict=True)
        starts = np.cumsum([0, *sizes])[:-1].tolist()
        self.parts = list(map(dask.delayed(_placed), parts, starts))
        present = [(own, start) for own, start in zip(found, starts, strict=True) if own]
        self.index, task = join_tasks([own.index for own, _ in present])
        rows, counts = np.hstack([own.task_sums for own, _ in present])
        self.task_rows = np.bincount(task, rows).astype(int)
        self.task_counts = np.bincount(task, counts)
        self.hashed = RowSample.join([own.hashed for own, _ in present])
        self.n_rows = int(self.task_rows.sum())
        self.numbering = Numbering(reading.task, self.index)
        placed = [own.witnesses.assign(**{ROW: own.witnesses[ROW] + at}) for own, at in present]
        # Partitions may each have their own categories, which joining them forgets.
        declared = dict.fromkeys(self.meta.select_dtypes("category"), "category")
        self.witnesses = _witnesses(pd.concat(placed).astype(declared), reading)

    def whole(self) -> pd.DataFrame:
        return self._frame(self.parts).compute()

    def sample(self, most_rows: int, seed: int) -> tuple[Sample, pd.DataFrame]:
        """Tasks at random. It has every class, category and range that the whole frame has."""
        luck = np.random.default_rng(seed).random(len(self.index))
        luck[self.numbering.tasks(self.witnesses)] -= 1
        order = np.argsort(luck)
        taken = np.minimum(self.task_rows, most_rows // min(LEAST_TASKS, len(order)))
        taken[order[np.cumsum(taken[order]) > most_rows]] = 0
        sample = Sample(taken / self.task_rows, self.witnesses[ROW].to_numpy())
        choice = dask.delayed((sample, self.numbering), traverse=False)
        parts = [dask.delayed(_chosen)(part, choice) for part in self.parts]
        return sample, self._frame(parts).compute()

    def by_task(self) -> list[Future]:
        return shuffle(self._frame(self.parts), self.numbering.columns, self.index, self.task_rows)

    def rest(self, sample: Sample) -> Iterator[pd.DataFrame]:
        """The rows outside the sample, brought to the client some whole tasks at a time."""
        parts = self.by_task() if self.numbering.columns else list(self.parts)
        while parts:
            part = self.client.gather(self.client.compute(parts.pop(0)))
            part = part[part[COUNT] > 0]
            part = part[~sample.holds(part, self.numbering.tasks(part))]
            if len(part):
                yield part.sort_values(ROW)

    def _frame(self, parts: list[Delayed]) -> dd.DataFrame:
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_delayed(parts, self.meta, verify_meta=False)


def _placed(part: pd.DataFrame, start: int) -> pd.DataFrame:
    return part.assign(**{ROW: start + np.arange(len(part))})


def _survey(
    reading: Reading, like: pd.Series | pd.DataFrame, share: float, part: pd.DataFrame, number: int
) -> tuple[int, _Found | None]:
    if not (part[COUNT] != 0).any():
        return len(part), None
    y = targets_of(part, like)
    try:
        table, count = table_of(part), read_sample_weight(part[COUNT], len(part))
        reading.check(table, y, count)
        ids = read_ids(table, reading.task, count > 0) or [np.zeros(np.count_nonzero(count), int)]
        index, task = TaskIndex.find(ids)
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None
    witnesses = _witnesses(_placed(part, 0)[count > 0], reading)
    sums = np.array([np.bincount(task), np.bincount(task, count[count > 0])], float)
    hashed = hash_rows(part.iloc[:, : table.n_columns], y, count, share=share)
    return len(part), _Found(index, sums, witnesses, hashed)


def _witnesses(part: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """Rows with each column's labels, or with its least, greatest, empty and fractional values."""
    rows = []
    for j in set(range(part.columns.get_loc(COUNT))) - set(reading.ids):
        column = part.iloc[:, j].reset_index(drop=True)
        if j in reading.labels or column.dtype.kind not in "iufmM":
            rows += list(column.drop_duplicates().index[: reading.most_labels])
            continue
        rows.append(column.isna().argmax())
        if len(column := column.dropna()):
            rows += [column.idxmin(), column.idxmax()]
            rows += [(column.astype(float) % 1).idxmax()] if column.dtype.kind == "f" else []
    return part.iloc[np.unique(rows)]


def _chosen(part: pd.DataFrame, choice: tuple[Sample, Numbering]) -> pd.DataFrame:
    (sample, numbering), part = choice, part[part[COUNT] > 0]
    return part[sample.holds(part, numbering.tasks(part))]
