"""From a Dask frame to the blocks that the linear estimators' solvers take."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from manyfit._estimators.cluster.remote import Held, RemoteData
from manyfit._estimators.cluster.sample import Reading, SampledFrame
from manyfit._estimators.cluster.shuffle import COUNT, TARGET, assemble, header_of, table_of
from manyfit._methods.rows.build import Rows, Weighting, build
from manyfit._methods.rows.rarity import nonzero_shares
from manyfit._methods.rows.scaling import Scaling, moments
from manyfit._model.likelihoods import Loss
from manyfit._table.cells import ROUNDING
from manyfit._table.columns import read_numbers
from manyfit._table.schema import MAX_LEVELS, Schema
from manyfit._table.table import Table
from manyfit._table.targets import class_positions, find_classes, numeric_target, read_target
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Array, Floats, UserTable


@dataclass(frozen=True)
class Survey:
    schema: Schema
    index: TaskIndex
    task_rows: Array
    classes: Array | None


class RemoteTable:
    """X, y and the sample weights on the current client."""

    def __init__(
        self, X: UserTable, y: UserTable, sample_weight: UserTable, task: Any, impute: bool,
        classify: bool, loss: Loss, exposure: object = None,
    ) -> None:  # fmt: skip
        if getattr(y, "ndim", 1) > 1:
            raise ValueError(
                "On a Dask frame, several targets need ManyfitRegressor or ManyfitClassifier; use "
                "one of those, or pass one column of y."
            )
        header = header_of(assemble(X, y, sample_weight))
        learn = partial(Schema.learn, task=task, impute=impute, exposure=exposure)
        ids, check = header.locate_all(task), partial(_check, learn, None if classify else loss)
        reading = Reading(ids, ids, [header.n_columns] * classify, check, MAX_LEVELS + 1)
        self.loss, self.frame = loss, SampledFrame(X, y, sample_weight, reading)
        self.client, witnesses = self.frame.client, self.frame.witnesses
        schema = learn(table_of(witnesses))
        classes = find_classes(np.asarray(witnesses[TARGET])) if classify else None
        self.survey = Survey(schema, self.frame.index, self.frame.task_rows, classes)
        self.partitions = self.frame.by_task()
        if impute:
            sums, mass = np.sum(self.client.gather(self._map(_filled)), axis=0)
            schema = replace(schema, fill=sums / np.where(mass > 0, mass, 1.0))
            self.survey = replace(self.survey, schema=schema)

    def count_observations(self, meaning: str) -> tuple[Array, float, bool]:
        """Each task's observations, the weight of one, and whether rows are equal by chance.

        Partitions hold whole tasks, so copies lie together. The verdict is that of most weight.
        """
        found = self.client.gather(self._map(_count_observations, meaning=meaning))
        weight, number, verdicts = map(np.array, zip(*found, strict=True))
        is_discrete = bool(2 * weight[verdicts].sum() > weight.sum())
        agree = verdicts == is_discrete
        unit = float(weight[agree].sum() / number[agree].sum())
        return self.frame.task_counts / unit, unit, is_discrete

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of each encoded feature, then of y and of the exposure."""
        mass, means, variances = map(
            np.array, zip(*self.client.gather(self._map(_moments)), strict=True)
        )
        share = mass / mass.sum()
        mean = means[0] + share @ (means - means[0])
        is_constant = ~variances.any(axis=0) & (np.ptp(means, axis=0) <= ROUNDING * np.abs(mean))
        return mean, np.where(is_constant, 0.0, share @ (variances + (means - mean) ** 2))

    def nonzero_shares(self) -> Floats:
        sums = np.sum(self.client.gather(self._map(_nonzero)), axis=0)
        return sums / self.frame.task_counts.sum()

    def build(self, scaling: Scaling, weighting: Weighting) -> RemoteData:
        classes = self.survey.classes
        n_groups = len(classes) if classes is not None and len(classes) > 2 else 1
        futures = self._map(_build, scaling=scaling, weighting=weighting)
        self.partitions = []  # each is freed as soon as its blocks are made
        return RemoteData.of(self.client, futures, len(scaling.center), n_groups)

    def _map(self, function: Any, **arguments: Any) -> list[Any]:
        reader = _Reader(self.survey.schema, self.survey.classes, self.loss)
        return self.client.map(function, self.partitions, reader=reader, pure=False, **arguments)


def _check(learn: Any, loss: Loss | None, table: Table, y: pd.Series, count: Floats) -> None:
    """Refuse a partition's bad cells. Classes have no `loss`."""
    schema, places = learn(table, count=count), list(range(table.n_columns))
    features, _ = schema.features(table, places, quiet=True), schema.offsets(table, places)
    target, kept = read_target(y, table.n_rows, wide=False)[0], np.flatnonzero(count)
    if loss is not None:
        Rows(features, 0 * kept, 1, numeric_target(target)[kept], count[kept], kept).under(loss)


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


def _filled(part: pd.DataFrame, reader: _Reader) -> tuple[Floats, Floats]:
    """Each numeric column's weighted sum, and the weight of its cells that are not empty."""
    values = read_numbers(table_of(part), reader.schema.numeric_columns)[0]
    count = part[COUNT].to_numpy(float)
    return count @ np.nan_to_num(values), count @ np.isfinite(values)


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


def _nonzero(part: pd.DataFrame, reader: _Reader) -> Floats:
    rows = reader.rows(part)
    return nonzero_shares(rows.X, rows.count) * rows.count.sum()


def _build(part: pd.DataFrame, reader: _Reader, scaling: Scaling, weighting: Weighting) -> Held:
    rows = reader.rows(part)
    found = rows.observations(weighting.meaning, weighting.is_discrete)
    rows = rows.independent(replace(found, count=rows.count / weighting.unit))
    return Held(build(rows, scaling, weighting)[0].blocks)
