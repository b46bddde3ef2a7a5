"""How the estimators with roles fit a Dask frame.

The plain model with one grouping is summed over the workers. Any other is fitted on a sample of
whole tasks, and then learns the effects of the remaining rows by `update`.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier

from manyfit._checks import Message, Option, draw_seed
from manyfit._estimators.cluster.sample import Reading, SampledFrame
from manyfit._estimators.cluster.shuffle import (
    COUNT,
    assemble,
    header_of,
    table_of,
    targets_of,
)
from manyfit._estimators.default.prepare import Prepared, prepare
from manyfit._estimators.default.reporting import HeldOutRows
from manyfit._estimators.default.summed import fit_summed
from manyfit._estimators.default.target import Target
from manyfit._predictors import predictor_of
from manyfit._predictors.roles import RolePredictor
from manyfit._predictors.row_sample import RowSample
from manyfit._predictors.wide import WidePredictor
from manyfit._table.assignment import Assignment
from manyfit._table.features import read_numbers
from manyfit._table.roles import read_offset_and_time
from manyfit._table.table import Table
from manyfit._table.targets import read_target
from manyfit._typing import Floats, UserTable

HELD_CELLS = 2**25  # of X, on the client. It is fixed, so that no result depends on the machine
PILOT_ROWS = 100_000  # whose fit is the start of one that is summed


@dataclass(frozen=True)
class DaskFit:
    predictor: RolePredictor | WidePredictor
    results: dict[str, list[str] | Floats]
    hashed: RowSample
    held_out: HeldOutRows | dict[Any, HeldOutRows | None] | None = None


def fit_dask(model: BaseEstimator, X: UserTable, y: UserTable, sample_weight: UserTable) -> DaskFit:
    header = header_of(assemble(X, y, sample_weight))
    _refuse_the_rest(model)
    y = y[y.columns[0]] if y.ndim == 2 and len(y.columns) == 1 else y
    assignment, seed = Assignment.of(header, vars(model)), draw_seed(model.random_state)
    frame = SampledFrame(X, y, sample_weight, _reading(model, assignment, header, y._meta))

    def arguments(part: pd.DataFrame) -> tuple[pd.DataFrame, UserTable, pd.Series]:
        return part.iloc[:, : header.n_columns], targets_of(part, y._meta), part[COUNT]

    most = HELD_CELLS // (header.n_columns + (len(y.columns) if y.ndim == 2 else 0))
    few, is_alone = min(PILOT_ROWS, most), assignment.task and not assignment.factors
    if assignment.is_plain and is_alone and y.ndim == 1 and frame.n_rows > few:
        rows = frame.sample(few, seed)[1]
        target = _target(model, assignment, table_of(rows), *arguments(rows)[1:])
        pilot = _pilot(model, assignment, rows, target)
        is_summable = len(pilot.roles.groupings) == pilot.study.n_outputs == 1
        if is_summable and target.trials is None and getattr(model, "noise", None) != "task":
            summed = fit_summed(frame, assignment, pilot, target, model.weights)
            return DaskFit(*summed, frame.hashed)
    if frame.n_rows <= most:
        local = clone(model).fit(*arguments(frame.whole()))
        note = "The Dask frame was small enough for one machine, which fitted all its rows."
        predictor = _changed(local, partial(_noted, note))
        return DaskFit(predictor, local.cv_results_, frame.hashed, local.held_out_)

    sample, rows = frame.sample(most, seed)
    local = clone(model).fit(*arguments(rows))
    no_rows = None if y.ndim == 1 else dict.fromkeys(y.columns)
    if not (assignment.task or assignment.factors):
        note = f"One machine fitted {len(rows):,} of the Dask frame's {frame.n_rows:,} rows."
        return DaskFit(
            _changed(local, partial(_noted, note)), local.cv_results_, frame.hashed, no_rows
        )
    note = (
        f"The effects were fitted on all rows of the Dask frame. The "
        f"{'shared weights' if model.shared == 'linear' else 'trees, the shared weights'} and the "
        f"variances were fitted and validated on one machine, on {len(rows):,} rows"
        + f" of {len(predictor_of(local).tasks):,} tasks" * bool(assignment.task)
        + "."
    )
    for part in frame.rest(sample):
        local = local.update(*arguments(part))

    def of_all_rows(predictor: RolePredictor) -> RolePredictor:
        roles = predictor.roles
        n_levels = {roles.name(ids.columns): len(ids.index) for ids in roles.groupings}
        n_rows = frame.n_rows if y.ndim == 1 else int(predictor.sizes[0].sum())
        summary = replace(predictor.summary, n_rows=n_rows, n_levels=n_levels)
        # Its tests and its likelihood were the sample's.
        return _noted(note, replace(predictor, summary=summary))

    return DaskFit(_changed(local, of_all_rows), local.cv_results_, frame.hashed, no_rows)


def _refuse_the_rest(model: BaseEstimator) -> None:
    if not isinstance(model.cv, Integral):
        raise ValueError(
            Message(
                "A Dask frame cannot be fitted with a splitter as ", Option("cv"),
                "; give a number of folds, or pass X.compute().",
            )
        )  # fmt: skip
    if model.time is not None and model.task is None:
        raise ValueError(
            Message(
                "A Dask frame is sampled by whole tasks, so ", Option("time"), " needs ",
                Option("task"), " as well; give it, or pass X.compute().",
            )
        )  # fmt: skip


def _reading(
    model: BaseEstimator, assignment: Assignment, header: Table, y: pd.Series | pd.DataFrame
) -> Reading:
    ids = [j for columns in (assignment.task, *assignment.factors) for j in columns]
    targets = range(header.n_columns, header.n_columns + pd.DataFrame(y).shape[1])
    labels = [*assignment.categorical, *(targets if is_classifier(model) else ())]
    return Reading(assignment.task, ids, labels, partial(_check, clone(model), assignment))


def _check(
    model: BaseEstimator, assignment: Assignment, table: Table, y: UserTable, weight: Floats
) -> None:
    """Refuse a partition's bad cells before any work is done."""
    # How text or several columns spell a time is settled on the sample, not on each partition.
    time = assignment.time if len(assignment.time_columns) == 1 else None
    time = None if time is None or table.is_categorical(time) else time
    read_offset_and_time(table, range(table.n_columns), assignment.exposure, time)
    named = {*assignment.time_columns, *assignment.categorical}
    columns = set(assignment.feature_columns(table.n_columns)) - named
    read_numbers(table, [j for j in sorted(columns) if not table.is_categorical(j)])
    if is_classifier(model):  # a partition may have only one class
        read_target(y, len(y), wide=True)
    elif y.ndim == 1:
        _target(model, assignment, table, y, weight)
    else:
        for _, column in y.items():
            _target(model, assignment, table, column.fillna(0), weight * column.notna())


def _target(
    model: BaseEstimator, roles: Assignment, table: Table, y: pd.Series, weight: UserTable
) -> Target:
    weight = np.asarray(weight, float)
    return Target.of(table, roles, y, weight, model.loss, classify=is_classifier(model))


def _pilot(model: BaseEstimator, roles: Assignment, rows: pd.DataFrame, target: Target) -> Prepared:
    with warnings.catch_warnings(action="ignore"):  # these rows are read again with the rest
        return prepare(
            table_of(rows), roles, target, target.weights(rows[COUNT].to_numpy(float)),
            weights=model.weights, is_plain=True, is_linear=True, typos=model.typos,
        )  # fmt: skip


def _changed(
    model: BaseEstimator, change: Callable[[RolePredictor], RolePredictor]
) -> RolePredictor | WidePredictor:
    """The model's predictor, with that of each target changed."""
    predictor: Any = predictor_of(model)
    if predictor.is_wide:
        return replace(predictor, parts=list(map(change, predictor.parts)))
    return change(predictor)


def _noted(note: str, predictor: RolePredictor) -> RolePredictor:
    summary = predictor.summary
    return replace(predictor, summary=replace(summary, notes=[note, *summary.notes]))
