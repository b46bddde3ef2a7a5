"""From a Dask frame in any row order to partitions of whole, consecutive tasks."""

from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd
from distributed import get_client

from manyfit._distributed.remote import Held, RemoteData
from manyfit._inputs.cells import ROUNDING
from manyfit._inputs.levels import Levels
from manyfit._inputs.schema import Schema
from manyfit._inputs.table import as_table, is_dask
from manyfit._inputs.targets import (
    class_positions,
    find_classes,
    numeric_target,
    read_sample_weight,
    read_target,
)
from manyfit._inputs.task_index import TaskIndex
from manyfit._likelihoods import Loss
from manyfit._rows.build import Rows, Weighting, build
from manyfit._rows.scaling import Scaling, moments
from manyfit._typing import Array

TARGET, COUNT, TASK = "__manyfit_target", "__manyfit_count", "__manyfit_task"
LEAST_PARTITION_CELLS = 2**20


@dataclass(frozen=True)
class Survey:
    """What one pass over the rows finds: nothing in it grows with their number."""

    schema: Schema
    index: TaskIndex
    task_counts: Array
    task_rows: Array
    filled: Array  # for each numeric column, the weight of the cells that are not empty
    classes: Array | None


class RemoteTable:
    """X, y and the sample weights on the current client."""

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, task: Any, impute: bool, classify: bool,
        loss: Loss, exposure: object = None,
    ) -> None:  # fmt: skip
        self.loss = loss
        try:
            self.client = get_client()
        except ValueError:
            raise ValueError(
                "X is a Dask frame, but there is no Dask client; start one with "
                "dask.distributed.Client(), or pass X.compute()."
            ) from None
        frame = _assemble(X, y, sample_weight)
        parts = [
            dask.delayed(_survey)(part, number, task, impute, classify, loss, exposure)
            for number, part in enumerate(frame.to_delayed())
        ]
        self.survey = _combine([part for part in self.client.compute(parts, sync=True) if part])
        self.cuts = _cuts(self.survey, frame.npartitions, sum(self.client.nthreads().values()))
        self.partitions = self._shuffle(frame)

    def count_observations(self, meaning: str) -> tuple[Array, float, bool]:
        """Each task's observations, the weight of one, and whether rows are equal by chance.

        Partitions hold whole tasks, so copies lie together. The verdict is that of most weight.
        """
        found = self.client.gather(self._map(_count_observations, meaning=meaning))
        weight, number, verdicts = map(np.array, zip(*found, strict=True))
        is_discrete = bool(2 * weight[verdicts].sum() > weight.sum())
        agree = verdicts == is_discrete
        unit = float(weight[agree].sum() / number[agree].sum())
        return self.survey.task_counts / unit, unit, is_discrete

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of each encoded feature, then of y and of the exposure."""
        mass, means, variances = map(
            np.array, zip(*self.client.gather(self._map(_moments)), strict=True)
        )
        share = mass / mass.sum()
        mean = means[0] + share @ (means - means[0])
        is_constant = ~variances.any(axis=0) & (np.ptp(means, axis=0) <= ROUNDING * np.abs(mean))
        return mean, np.where(is_constant, 0.0, share @ (variances + (means - mean) ** 2))

    def build(self, scaling: Scaling, weighting: Weighting) -> RemoteData:
        classes = self.survey.classes
        n_groups = len(classes) if classes is not None and len(classes) > 2 else 1
        futures = self._map(_build, scaling=scaling, weighting=weighting)
        self.partitions = []  # each is freed as soon as its blocks are made
        return RemoteData.of(self.client, futures, len(scaling.center), n_groups)

    def _map(self, function: Any, **arguments: Any) -> list[Any]:
        reader = _Reader(self.survey.schema, self.survey.classes, self.loss)
        return self.client.map(function, self.partitions, reader=reader, pure=False, **arguments)

    def _shuffle(self, frame: Any) -> list[Any]:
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
        numbering = dask.delayed(_Numbering(self.survey.schema, self.survey.index), traverse=False)
        frame = frame.map_partitions(_numbered, numbering, meta=frame._meta.assign(**{TASK: 0}))
        divisions = [*self.cuts[:-1], self.cuts[-1] - 1]
        # Tasks, unlike the peer-to-peer method, leave a history from which one lost partition can
        # be made again.
        frame = frame.set_index(TASK, divisions=divisions, shuffle_method="tasks")
        return self.client.compute(list(frame.to_delayed()))


def _assemble(X: Any, y: Any, sample_weight: Any) -> Any:
    if not hasattr(X, "columns"):
        raise ValueError(
            f"X is a Dask {type(X).__name__}; give a Dask DataFrame with a task column."
        )
    columns = {TARGET: y} | ({} if sample_weight is None else {COUNT: sample_weight})
    for name, value in zip(("y", "sample_weight"), columns.values(), strict=False):
        if not (
            is_dask(value)
            and hasattr(value, "name")
            and value.ndim == 1
            and value.npartitions == X.npartitions
        ):
            raise ValueError(
                f"X is a Dask frame, so {name} must be a Dask Series with the same partitions, "
                "such as a column of the frame that X was taken from."
            )
    return X.assign(**{COUNT: 1.0} | columns)


def _features(part: pd.DataFrame) -> Any:
    return as_table(part.drop(columns=[TARGET, COUNT]))


def _survey(
    part: pd.DataFrame, number: int, task: Any, impute: bool, classify: bool, loss: Loss,
    exposure: object,
) -> Survey | None:  # fmt: skip
    if not (part[COUNT] != 0).any():
        return None
    try:
        table = _features(part)
        count = read_sample_weight(part[COUNT], len(part))
        schema = Schema.learn(table, task, impute, count, exposure)
        places = list(range(table.n_columns))
        features, _ = schema.features(table, places, quiet=True), schema.offsets(table, places)
        target = read_target(part[TARGET], len(part), wide=False)[0]
        classes = pd.unique(target[count > 0]) if classify else None
        kept = np.flatnonzero(count)
        index, own = TaskIndex.find(schema.ids(table, places, count > 0))
        if classes is None:
            y = numeric_target(target)[kept]
            Rows(features, own, len(index), y, count[kept], kept).under(loss)
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None
    filled = count @ np.isfinite(table.numbers(schema.numeric_columns)) if impute else np.empty(0)
    return Survey(
        schema, index, np.bincount(own, count[count > 0]), np.bincount(own), filled, classes
    )


def _combine(parts: list[Survey]) -> Survey:
    if not parts:
        raise ValueError("X has no rows, or every sample_weight is zero; there is nothing to fit.")
    columns = zip(*(part.index.columns() for part in parts), strict=True)
    index, task = TaskIndex.find([_joined(column) for column in columns])
    counts, rows = (
        np.bincount(task, np.concatenate([getattr(part, name) for part in parts]))
        for name in ("task_counts", "task_rows")
    )
    schemas = [part.schema for part in parts]
    categories = {
        j: Levels.find(_joined([s.categories[j].labels for s in schemas if j in s.categories]))[0]
        for j in sorted({j for schema in schemas for j in schema.categories})
    }
    schema, filled = replace(schemas[0], categories=categories), np.empty(0)
    if schema.fill is not None:
        # A column of text that is empty in one partition looks numeric there.
        own = [np.isin(s.numeric_columns, schema.numeric_columns) for s in schemas]
        filled = sum(
            (part.filled[kept] for part, kept in zip(parts, own, strict=True)), np.zeros(1)
        )
        sums = sum(
            (part.filled * part.schema.fill)[kept] for part, kept in zip(parts, own, strict=True)
        )
        schema = replace(schema, fill=sums / np.where(filled > 0, filled, 1.0))
    labels = [part.classes for part in parts if part.classes is not None]
    return Survey(
        schema,
        index,
        counts,
        rows,
        filled,
        find_classes(np.concatenate(labels)) if labels else None,
    )


def _joined(arrays: Any) -> Array:
    arrays = [array for array in arrays if len(array)] or [np.empty(0, str)]
    alike = len({array.dtype.kind for array in arrays}) == 1
    return np.concatenate(arrays if alike else [array.astype(object) for array in arrays])


def _cuts(survey: Survey, n_partitions: int, n_threads: int) -> list[int]:
    """The task at which each partition begins, and the end. Every thread gets one if it can."""
    ends = np.cumsum(survey.task_rows)
    worthwhile = int(np.ceil(ends[-1] * survey.schema.n_columns / LEAST_PARTITION_CELLS))
    count = max(min(n_partitions, worthwhile), n_threads, 1)
    inner = np.searchsorted(ends, np.linspace(0, ends[-1], count + 1)[1:-1], "right")
    return np.unique([0, *inner, len(ends)]).tolist()


@dataclass(frozen=True)
class _Numbering:
    schema: Schema
    index: TaskIndex


def _numbered(part: pd.DataFrame, numbering: _Numbering) -> pd.DataFrame:
    part = part[part[COUNT] > 0]
    if not len(part):
        return part.assign(**{TASK: 0})
    ids = numbering.schema.ids(_features(part), list(range(numbering.schema.n_columns)))
    return part.assign(**{TASK: numbering.index.lookup(ids)})


@dataclass(frozen=True)
class _Reader:
    schema: Schema
    classes: Array | None
    loss: Loss

    def rows(self, part: pd.DataFrame) -> Rows:
        table, places = _features(part), list(range(self.schema.n_columns))
        X = self.schema.features(table, places, quiet=True)
        task, y = part.index.to_numpy() - part.index.min(), part[TARGET].to_numpy()
        count = part[COUNT].to_numpy(float)
        if self.classes is None:
            y, offset = numeric_target(y), self.schema.offsets(table, places)
            return Rows(X, task, task.max() + 1, y, count, offset=offset).under(self.loss)
        y = class_positions(self.classes, y)
        return Rows(X, task, task.max() + 1, y, count, n_classes=len(self.classes))


def _count_observations(
    part: pd.DataFrame, reader: _Reader, meaning: str
) -> tuple[float, float, bool]:
    rows = reader.rows(part)
    found = rows.observations(meaning)
    return rows.count.sum(), found.count.sum(), found.is_discrete


def _moments(part: pd.DataFrame, reader: _Reader) -> tuple[float, Array, Array]:
    rows = reader.rows(part)
    exposure = np.ones(len(rows.y)) if rows.offset is None else np.exp(rows.offset)
    both = moments(rows.X, rows.count), moments(np.c_[rows.y, exposure], rows.count)
    mean, variance = map(np.concatenate, zip(*both, strict=True))
    return rows.count.sum(), mean, variance


def _build(part: pd.DataFrame, reader: _Reader, scaling: Scaling, weighting: Weighting) -> Held:
    rows = reader.rows(part)
    found = rows.observations(weighting.meaning, weighting.is_discrete)
    rows = rows.independent(replace(found, count=rows.count / weighting.unit))
    return Held(build(rows, scaling, weighting)[0].blocks)
