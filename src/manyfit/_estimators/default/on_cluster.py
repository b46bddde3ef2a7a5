"""How the estimators with roles fit a Dask frame.

The plain model with one grouping is summed over the workers. Any other is fitted on a sample of
whole tasks, and then learns the effects of the remaining rows as `update` does.
"""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier

from manyfit._checks import draw_seed
from manyfit._estimators.cluster.sample import Reading, SampledFrame
from manyfit._estimators.cluster.shuffle import COUNT, TARGET, assemble, header_of, table_of
from manyfit._estimators.default.learning import learn
from manyfit._estimators.default.prepare import Prepared, prepare
from manyfit._estimators.default.reporting import HeldOutRows
from manyfit._estimators.default.summed import fit_summed
from manyfit._estimators.default.target import Target
from manyfit._predictors import predictor_of
from manyfit._predictors.roles import RolePredictor
from manyfit._predictors.row_sample import RowSample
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
    predictor: RolePredictor
    results: dict[str, list[str] | Floats]
    hashed: RowSample
    held_out: HeldOutRows | None = None


def fit_dask(model: BaseEstimator, X: UserTable, y: UserTable, sample_weight: UserTable) -> DaskFit:
    if model.task is None or not isinstance(model.cv, Integral):
        raise ValueError(
            "A Dask frame needs task= and a number of folds as cv; set those, or pass X.compute()."
        )
    header = header_of(assemble(X, y, sample_weight))
    assignment, seed = Assignment.of(header, vars(model)), draw_seed(model.random_state)
    frame = SampledFrame(X, y, sample_weight, _reading(model, assignment, header, y.name))

    def arguments(part: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
        return part.iloc[:, : header.n_columns], part[TARGET].rename(y.name), part[COUNT]

    most = HELD_CELLS // header.n_columns
    few = min(PILOT_ROWS, most)
    if assignment.is_plain and not assignment.factors and frame.n_rows > few:
        rows = frame.sample(few, seed)[1]
        target = _target(model, assignment, *arguments(rows)[1:])
        pilot = _pilot(model, assignment, rows, target)
        is_summable = len(pilot.roles.groupings) == pilot.study.n_outputs == 1
        if is_summable and getattr(model, "noise", None) != "task":
            return DaskFit(
                *fit_summed(frame, assignment, header, pilot, target, model.weights), frame.hashed
            )
    if frame.n_rows <= most:
        local = clone(model).fit(*arguments(frame.whole()))
        note = "The Dask frame was small enough for one machine, which fitted all its rows."
        return DaskFit(
            _noted(_predictor(local), note), local.cv_results_, frame.hashed, local.held_out_
        )

    sample, rows = frame.sample(most, seed)
    local = clone(model).fit(*arguments(rows))
    predictor = _predictor(local)
    note = (
        f"The effects were fitted on all rows of the Dask frame. The "
        f"{'shared weights' if model.shared == 'linear' else 'trees, the shared weights'} and the "
        f"variances were fitted and validated on one machine, on {len(rows):,} rows of "
        f"{len(predictor.tasks):,} tasks."
    )
    for part in frame.rest(sample):
        predictor = learn(predictor, *arguments(part), forget=False)
    roles = predictor.roles
    n_levels = {roles.name(ids.columns): len(ids.index) for ids in roles.groupings}
    predictor = replace(predictor, sampling=None)  # its tests and likelihood were the sample's
    summary = replace(predictor.summary, n_rows=frame.n_rows, n_levels=n_levels)
    return DaskFit(
        _noted(replace(predictor, summary=summary), note), local.cv_results_, frame.hashed
    )


def _reading(model: BaseEstimator, assignment: Assignment, header: Table, name: object) -> Reading:
    ids = [j for columns in (assignment.task, *assignment.factors) for j in columns]
    labels = assignment.categorical + [header.n_columns] * is_classifier(model)
    return Reading(assignment.task, ids, labels, partial(_check, clone(model), assignment, name))


def _check(
    model: BaseEstimator, assignment: Assignment, name: object, table: Table, y: pd.Series,
    weight: Floats,
) -> None:  # fmt: skip
    """Refuse a partition's bad cells before any work is done."""
    read_offset_and_time(table, range(table.n_columns), assignment.exposure, assignment.time)
    named = {assignment.time, *assignment.categorical}
    columns = set(assignment.feature_columns(table.n_columns)) - named
    read_numbers(table, [j for j in sorted(columns) if not table.is_categorical(j)])
    if is_classifier(model):  # a partition may have only one class
        read_target(y.rename(name), len(y), wide=False)
    else:
        _target(model, assignment, y.rename(name), weight)


def _target(model: BaseEstimator, roles: Assignment, y: pd.Series, weight: UserTable) -> Target:
    return Target.read(
        y, np.asarray(weight > 0), model.loss, has_exposure=roles.exposure is not None,
        classify=is_classifier(model),
    )  # fmt: skip


def _pilot(model: BaseEstimator, roles: Assignment, rows: pd.DataFrame, target: Target) -> Prepared:
    with warnings.catch_warnings(action="ignore"):  # these rows are read again with the rest
        return prepare(
            table_of(rows), roles, target, rows[COUNT].to_numpy(float), weights=model.weights,
            is_plain=True, is_linear=True,
        )  # fmt: skip


def _predictor(model: BaseEstimator) -> RolePredictor:
    predictor = predictor_of(model)
    assert isinstance(predictor, RolePredictor)
    return predictor


def _noted(predictor: RolePredictor, note: str) -> RolePredictor:
    summary = predictor.summary
    return replace(predictor, summary=replace(summary, notes=[note, *summary.notes]))
