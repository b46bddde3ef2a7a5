"""A 2-D y: X is read once, and each target goes through the default's pipeline on its own rows."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags

from manyfit._checks import draw_seed
from manyfit._default.folds import common_splits
from manyfit._default.members import PROPOSERS
from manyfit._default.study import Study
from manyfit._default.targets import proposers
from manyfit._default.targets.related import add_readings, find_correlation
from manyfit._default.targets.table import Targets, splits_of, standardized
from manyfit._estimators.default.base import REMEDY, ManyfitEstimator
from manyfit._estimators.default.fit import Fit
from manyfit._estimators.default.learning import learn
from manyfit._estimators.default.prepare import Prepared
from manyfit._estimators.default.target import Target
from manyfit._estimators.default.wide_cells import (
    TargetColumn,
    as_columns,
    check_measured,
    common_classes,
    read_cells,
    stand_in,
)
from manyfit._estimators.fitted_rows import remember_rows
from manyfit._methods.numerics.status import warning_if_short
from manyfit._model.likelihoods import Squared
from manyfit._model.related import Readings
from manyfit._predictors.wide import WidePredictor
from manyfit._progress import Report, part
from manyfit._table.assignment import Assignment
from manyfit._table.roles import Roles
from manyfit._table.table import Table, as_table, is_dask
from manyfit._table.targets import numeric_target, read_sample_weight
from manyfit._table.wide import Name, WideCells, is_wide
from manyfit._threads import threads
from manyfit._typing import Floats, Ints, UserTable

N_FOLDS = 5  # for a target that the common folds do not test


class SeveralTargets(ManyfitEstimator):
    def fit(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        y = y if is_dask(X) else as_columns(y, is_classifier(self))
        return super().fit(X, y, sample_weight)

    def for_target(self, target: Name) -> Self:
        """After a 2-D y: the fitted estimator of one target, given by its name or its position.

        It answers all that an estimator of a plain y does, and keeps what the target learned from
        the others.
        """
        predictor = self._answering()
        if not isinstance(predictor, WidePredictor):
            raise ValueError("This model has one target; for_target is for a fit on a 2-D y.")
        single, results = predictor.for_target(target), self.cv_results_
        rows = [i for i, name in enumerate(results["target"]) if name == target]
        results = {
            key: own[rows] if isinstance(own, np.ndarray) else [own[i] for i in rows]
            for key, own in results.items()
            if key != "target"
        }
        held_out = vars(self).get("held_out_", {}).get(target)
        return self._with(_predictor=single, cv_results_=results, held_out_=held_out)

    @property
    def targets_(self) -> list[Name]:
        """After a 2-D y: the names of its columns, or their positions."""
        if not (targets := self._answering().targets):
            raise AttributeError("y had one column, so there is no targets_.")
        return targets

    def score(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> float:
        """R² or accuracy; after a 2-D y, its mean over the targets, each on its measured rows."""
        from sklearn.metrics import r2_score

        predictor = self._answering()
        if not predictor.is_wide:
            return super().score(X, y, sample_weight)  # type: ignore[misc]
        predicted = predictor.predict(X)
        cells = WideCells.read(y, len(predicted))
        weight, scores = read_sample_weight(sample_weight, len(predicted)), []
        places = cells.places(predictor.targets, "y")
        for j, rows, true in zip(places, cells.rows, cells.values, strict=True):
            if len(rows) and predictor.classes is None:
                scores += [
                    r2_score(numeric_target(true), predicted[rows, j], sample_weight=weight[rows])
                ]
            elif len(rows):
                scores += [np.average(true == predicted[rows, j], weights=weight[rows])]
        return float(np.mean(scores))

    def _fit_table(
        self, table: Table, X: UserTable, y: UserTable, weight: Floats, report: Report
    ) -> Fit:
        if not is_wide(y):
            return super()._fit_table(table, X, y, weight, report)
        assignment = Assignment.of(table, self.get_params(deep=False))
        cells = read_cells(y, weight > 0)
        check_measured(cells.names, cells)
        classes = common_classes(cells) if is_classifier(self) else None

        def target(j: int) -> Target:
            column = TargetColumn.of(cells, j, table.n_rows)
            return self._read_target(table, assignment, column, 1.0 * column.is_measured, classes)

        values = [target(j).y[rows] for j, rows in enumerate(cells.rows)]
        every = Target(stand_in(cells, values, table.n_rows), "the targets", "squared", None, False)
        weight = weight * np.isin(np.arange(table.n_rows), np.concatenate(cells.rows))
        prepared = self._prepare(table, assignment, every, weight, report, may_center=False)
        study, place = prepared.study, np.full(table.n_rows, -1)
        place[prepared.origin] = np.arange(len(study))
        rows = [np.sort(place[own][place[own] >= 0]) for own in cells.rows]
        splits = self._splits(prepared, X, every.y)
        z = [standardized(_narrowed(prepared, target(j), own).study) for j, own in enumerate(rows)]
        for_target = proposers(Targets(study, splits, rows, z), self.shared)

        fits, readings = [], Readings.empty(len(study), len(rows))
        for j, own in enumerate(rows):
            single = _narrowed(prepared, target(j), own, part(report, j, len(rows)))
            folds = list(splits_of(splits, own).values())
            fit = self._fit_prepared(
                single, classes, len(cells.rows[j]),
                lambda: folds or common_splits(single.study, N_FOLDS),  # noqa: B023
                for_target(j) if folds else PROPOSERS,
            )  # fmt: skip
            if fit.held_out is not None:
                add_readings(readings, j, own, single.study.y, fit.held_out.source)
            fits.append(fit)
        parts = [fit.predictor for fit in fits]
        predictor = WidePredictor(cells.names, parts, prepared.roles, find_correlation(readings))
        held_out = {name: fit.held_out for name, fit in zip(cells.names, fits, strict=True)}
        return Fit(predictor, _stacked(cells.names, [fit.results for fit in fits]), held_out)

    def _learned(self, X: UserTable, y: UserTable, sample_weight: UserTable, forget: bool) -> Self:
        old = self._answering()
        if not isinstance(old, WidePredictor):
            return super()._learned(X, y, sample_weight, forget)
        table, y = as_table(X), as_columns(y, is_classifier(self))
        weight = read_sample_weight(sample_weight, table.n_rows)
        weight = weight * (old.parts[0].weight_unit if sample_weight is None else 1.0)
        cells = read_cells(y, weight > 0)
        places = cells.places(old.names, "y", may_add=True)
        added = [cells.names[k] for k, j in enumerate(places) if j >= len(old.names)]
        check_measured(added, cells)
        is_learner = bool(old.roles.groupings) or old.roles.time is not None
        where = old.roles.schema.align(table, old.estimator)
        groupings = [ids.extended(table, where, weight > 0)[0] for ids in old.roles.groupings]
        roles = replace(old.roles, groupings=groupings)
        parts, fits = list(old.parts), []
        with threads(self.n_jobs), warning_if_short(REMEDY):
            for k, j in enumerate(places):
                column = TargetColumn.of(cells, k, table.n_rows)
                if j >= len(old.names):
                    fits.append(self._fit_added(old, roles, table, column, weight))
                elif column.is_measured.any() and (is_learner or not added):
                    given = weight * column.is_measured
                    parts[j] = learn(old.for_target(old.names[j]), table, column, given, forget)
        correlation = np.eye(len(parts) + len(added))
        correlation[: len(parts), : len(parts)] = old.correlation
        names, parts = [*old.names, *added], [*parts, *(fit.predictor for fit in fits)]
        results = [self.for_target(name).cv_results_ for name in old.names]
        held_out = dict(zip(added, (fit.held_out for fit in fits), strict=True))
        learned = self._with(
            _predictor=WidePredictor(names, parts, roles, correlation),
            cv_results_=_stacked(names, results + [fit.results for fit in fits]),
            held_out_=vars(self).get("held_out_", {}) | held_out,
        )
        return remember_rows(learned, X, y, sample_weight, earlier=self)

    def _fit_added(
        self, old: WidePredictor, roles: Roles, table: Table, column: TargetColumn, weight: Floats
    ) -> Fit:
        """A new target, on the columns as the model already reads them."""
        assignment = Assignment.of(table, self.get_params(deep=False))
        target = self._read_target(table, assignment, column, column.is_measured, old.classes)
        origin, unit = np.flatnonzero(column.is_measured), old.parts[0].weight_unit
        inputs = roles.read(table, roles.schema.align(table, old.estimator), "ignore")
        study = Study(
            inputs, target.y, weight / unit, Squared(), [len(ids.index) for ids in roles.groupings],
            np.array([feature.n_levels for feature in roles.features], int), roles.design.source,
            None, seed=draw_seed(self.random_state),
        )  # fmt: skip
        origin = origin[np.lexsort((target.y[origin], study.task[origin]))]
        single = _narrowed(Prepared(roles, study, np.arange(len(study)), unit, []), target, origin)
        splits = partial(common_splits, single.study, N_FOLDS)
        return self._fit_prepared(single, old.classes, len(origin), splits)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags is None
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = self.loss != "ordinal"
        return tags


def _narrowed(
    prepared: Prepared, target: Target, rows: Ints, report: Report | None = None
) -> Prepared:
    """For one target, on those of the study's rows that have it."""
    study, origin = prepared.study, prepared.origin[rows]
    study, y = study if len(rows) == len(study) else study.take(rows), target.y[origin]
    likelihood = target.likelihood(y).start(y, study.weight, study.inputs.offset)[0]
    if target.trials is not None:
        study = replace(study, inputs=replace(study.inputs, trials=target.trials[origin]))
    study = replace(study, y=y, likelihood=likelihood, report=report or study.report)
    return replace(prepared, study=study, origin=origin)


def _stacked(names: list[Name], results: list[dict[str, Any]]) -> dict[str, Any]:
    """The targets' `cv_results_` as one."""
    columns = {
        key: np.concatenate([own[key] for own in results])
        if isinstance(first, np.ndarray)
        else [cell for own in results for cell in own[key]]
        for key, first in results[0].items()
    }
    target = [name for name, own in zip(names, results, strict=True) for _ in own["member"]]
    return {"target": target, **columns}
