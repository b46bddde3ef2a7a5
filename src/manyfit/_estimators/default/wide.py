"""A 2-D y: X is read once, and each target goes through the default's pipeline on its own rows."""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from manyfit._default.folds import common_splits
from manyfit._default.members import PROPOSERS
from manyfit._default.targets import proposers
from manyfit._default.targets.related import add_readings, find_correlation
from manyfit._default.targets.table import Targets, splits_of
from manyfit._estimators.default.additions import N_FOLDS, Additions
from manyfit._estimators.default.fit import Fit, by_target
from manyfit._estimators.default.narrowing import Narrowing
from manyfit._estimators.default.prepare import Prepared
from manyfit._estimators.default.screening import StandIn
from manyfit._estimators.default.target import Target
from manyfit._estimators.default.wide_cells import (
    TargetColumn,
    as_columns,
    check_measured,
    common_classes,
    read_cells,
    stand_in,
)
from manyfit._model.related import Readings
from manyfit._predictors.wide import WidePredictor
from manyfit._progress import Report, part
from manyfit._table.assignment import Assignment
from manyfit._table.table import Table, is_dask
from manyfit._table.targets import numeric_target, read_sample_weight
from manyfit._table.wide import Name, WideCells, is_wide
from manyfit._typing import Array, Floats, UserTable


class SeveralTargets(Additions):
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
        predictor = self._answering()
        if not predictor.is_wide:
            return super().score(X, y, sample_weight)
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
        cells = read_cells(y, weight > 0)
        check_measured(cells.names, cells)
        classes = common_classes(cells) if is_classifier(self) else None
        whole, targets = self._prepare_targets(table, cells, weight, classes, report)
        study, rows = whole.study, [target.rows for target in targets]
        splits = self._splits(whole, X, np.zeros(table.n_rows))
        for_target = None
        if splits and not self._is_plain:
            studies = (target.prepared(whole).study for target in targets)
            for_target = proposers(Targets.of(study, splits, rows, studies), self.shared)

        fits, readings = {}, Readings.empty(len(study), len(rows))
        for j, (name, target) in enumerate(zip(cells.names, targets, strict=True)):
            own, folds = target.prepared(whole), list(splits_of(splits, rows[j]).values())
            own = replace(own, study=replace(own.study, report=part(report, j, len(rows))))
            fits[name] = fit = self._fit_prepared(
                own, classes, len(cells.rows[j]),
                folds.copy if folds else partial(common_splits, own.study, N_FOLDS),
                for_target(j) if folds and for_target else PROPOSERS,
            )  # fmt: skip
            if fit.held_out is not None:
                add_readings(readings, j, rows[j], own.study.y, fit.held_out.source)
        parts = [fit.predictor for fit in fits.values()]
        return Fit(
            WidePredictor(cells.names, parts, whole.roles, find_correlation(readings)),
            by_target({name: fit.results for name, fit in fits.items()}),
            {name: fit.held_out for name, fit in fits.items()},
        )

    def _prepare_targets(
        self, table: Table, cells: WideCells, weight: Floats, classes: Array | None, report: Report
    ) -> tuple[Prepared, list[Narrowing]]:
        assignment = Assignment.of(table, self.get_params(deep=False))

        def read(j: int) -> Target:
            column = TargetColumn.of(cells, j, table.n_rows)
            return self._read_target(
                table, assignment, column, column.is_measured.astype(float), classes
            )

        values = [read(j).y[rows] for j, rows in enumerate(cells.rows)]
        every = StandIn(
            stand_in(cells, values, table.n_rows), "the targets", "squared", None, False
        )
        counted = weight * np.isin(np.arange(table.n_rows), np.concatenate(cells.rows))
        whole = self._prepare(table, assignment, every, counted, report, may_center=False)
        whole = replace(whole, roles=replace(whole.roles, unusual=None))
        targets = []
        for j, measured in enumerate(cells.rows):
            rows = np.flatnonzero(np.isin(whole.origin, measured))
            targets.append(
                self._screened(Narrowing.of(whole, read(j), rows), whole).without_changes(whole)
            )
        check_measured(cells.names, replace(cells, rows=[target.rows for target in targets]))
        return whole, targets

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags is None
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = self.loss != "ordinal"
        return tags
