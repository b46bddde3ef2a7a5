"""From a Dask frame to the blocks that the linear estimators' solvers take."""

from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd

from manyfit._estimators.cluster.remote import Held, RemoteData
from manyfit._estimators.cluster.shuffle import (
    COUNT,
    TARGET,
    assemble,
    current_client,
    join_labels,
    join_tasks,
    shuffle,
    table_of,
)
from manyfit._methods.rows.build import Rows, Weighting, build
from manyfit._methods.rows.scaling import Scaling, moments
from manyfit._model.likelihoods import Loss
from manyfit._table.cells import ROUNDING
from manyfit._table.levels import Levels
from manyfit._table.schema import Schema
from manyfit._table.targets import (
    class_positions,
    find_classes,
    numeric_target,
    read_sample_weight,
    read_target,
)
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Array, UserTable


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
        self, X: UserTable, y: UserTable, sample_weight: UserTable, task: Any, impute: bool,
        classify: bool, loss: Loss, exposure: object = None,
    ) -> None:  # fmt: skip
        self.loss = loss
        self.client, frame = current_client(), assemble(X, y, sample_weight)
        parts = [
            dask.delayed(_survey)(part, number, task, impute, classify, loss, exposure)
            for number, part in enumerate(frame.to_delayed())
        ]
        self.survey = _combine([part for part in self.client.compute(parts, sync=True) if part])
        self.partitions = shuffle(
            frame, self.survey.schema.task_columns, self.survey.index, self.survey.task_rows
        )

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


def _survey(
    part: pd.DataFrame, number: int, task: Any, impute: bool, classify: bool, loss: Loss,
    exposure: object,
) -> Survey | None:  # fmt: skip
    if not (part[COUNT] != 0).any():
        return None
    try:
        table = table_of(part)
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
    index, task = join_tasks([part.index for part in parts])
    counts, rows = (
        np.bincount(task, np.concatenate([getattr(part, name) for part in parts]))
        for name in ("task_counts", "task_rows")
    )
    schemas = [part.schema for part in parts]
    categories = {
        j: Levels.find(join_labels([s.categories[j].labels for s in schemas if j in s.categories]))[
            0
        ]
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


@dataclass(frozen=True)
class _Reader:
    schema: Schema
    classes: Array | None
    loss: Loss

    def rows(self, part: pd.DataFrame) -> Rows:
        table, places = table_of(part), list(range(self.schema.n_columns))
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
