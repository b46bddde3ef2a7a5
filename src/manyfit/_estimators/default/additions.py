"""`update` and `adapt` where y has several targets, or brings a new target or a new class."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Self

import numpy as np
from sklearn.base import is_classifier

from manyfit._checks import draw_seed, preview
from manyfit._default.contest import Proposer
from manyfit._default.folds import common_splits
from manyfit._default.members import PROPOSERS
from manyfit._default.study import Study
from manyfit._default.targets import earlier
from manyfit._default.targets.related import add_readings, extended_correlation
from manyfit._estimators.default.base import REMEDY, ManyfitEstimator
from manyfit._estimators.default.fit import Fit, by_target
from manyfit._estimators.default.formula import with_formula_of
from manyfit._estimators.default.learning import learn
from manyfit._estimators.default.narrowing import Narrowing
from manyfit._estimators.default.prepare import Prepared
from manyfit._estimators.default.wide_cells import (
    TargetColumn,
    as_columns,
    check_measured,
    read_cells,
)
from manyfit._estimators.fitted_rows import remember_rows
from manyfit._methods.numerics.status import warning_if_short
from manyfit._model.likelihoods import Squared
from manyfit._model.related import Readings
from manyfit._predictors.added_classes import FITTED, AddedClasses
from manyfit._predictors.outlook import Outlook
from manyfit._predictors.roles import RolePredictor
from manyfit._predictors.wide import WidePredictor
from manyfit._table.assignment import Assignment
from manyfit._table.blocks import block_slices
from manyfit._table.roles import Roles
from manyfit._table.table import Table, as_table
from manyfit._table.targets import class_positions, find_classes, read_sample_weight, read_target
from manyfit._threads import threads
from manyfit._typing import Array, Floats, UserTable

N_FOLDS = 5


class Additions(ManyfitEstimator):
    def _learned(self, X: UserTable, y: UserTable, sample_weight: UserTable, forget: bool) -> Self:
        old = self._answering()
        if not (old.is_wide or self.loss == "logistic"):
            return super()._learned(X, y, sample_weight, forget)
        table, first = as_table(X), old.parts[0] if isinstance(old, WidePredictor) else old
        weight = read_sample_weight(sample_weight, table.n_rows)
        weight = weight * (first.weight_unit if sample_weight is None else 1.0)
        with threads(self.n_jobs), warning_if_short(REMEDY):
            if isinstance(old, WidePredictor):
                y = as_columns(y, is_classifier(self))
                learned = self._with_targets(old, table, y, weight, forget)
            else:
                labels = read_target(y, table.n_rows, wide=False)[0]
                learned = self._with(
                    _predictor=self._with_classes(old, table, labels, weight, forget)
                )
        return remember_rows(learned, X, y, sample_weight, earlier=self)

    def _with_targets(
        self, old: WidePredictor, table: Table, y: UserTable, weight: Floats, forget: bool
    ) -> Self:
        cells, count = read_cells(y, weight > 0), len(old.names)
        places = cells.places(old.names, "y", may_add=True)
        added = [name for name, j in zip(cells.names, places, strict=True) if j >= count]
        check_measured(added, cells)
        roles, parts, fits = _with_levels(old, table, weight), list(old.parts), {}
        readings = Readings.empty(table.n_rows if added else 0, count + len(added))
        for k, j in enumerate(places):
            column = TargetColumn.of(cells, k, table.n_rows)
            counted = weight * column.is_measured
            if j >= count:
                models = [part.model for part in old.parts]
                proposers: list[Proposer] = [*PROPOSERS, partial(earlier.propose, models=models)]
                fit, rows = self._fit_added(
                    parts[0], roles, table, column, counted, old.classes, proposers
                )
                fits[cells.names[k]] = fit
                if fit.held_out is not None:
                    add_readings(readings, j, rows.origin, rows.study.y, fit.held_out.source)
            elif counted.any():
                part = old.for_target(old.names[j])
                if added:
                    old.add_readings(readings, j, table, cells.rows[k], cells.values[k])
                if _can_learn(part) or not added:
                    parts[j] = learn(part, table, column, counted, forget)
        correlation = extended_correlation(old.correlation, readings) if added else old.correlation
        parts += [fit.predictor for fit in fits.values()]
        return self._with(
            _predictor=WidePredictor([*old.names, *added], parts, roles, correlation),
            cv_results_=by_target(
                {name: fit.results for name, fit in fits.items()}, self.cv_results_
            ),
            held_out_=vars(self).get("held_out_", {})
            | {n: fit.held_out for n, fit in fits.items()},
        )

    def _with_classes(
        self, old: RolePredictor, table: Table, labels: Array, weight: Floats, forget: bool
    ) -> RolePredictor:
        """A gate, which is a classifier of its own, tells added classes from those of the fit."""
        assert old.classes is not None and old.labels is not None
        seen, known = dict.fromkeys(labels[weight > 0].tolist()), old.classes.tolist()
        new = [label for label in seen if label not in known]
        gate, added = getattr(old, "gate", None), getattr(old, "added", old.labels[:0])
        if not new and gate is None:
            return learn(old, table, labels, weight, forget)
        if len(new) == len(seen) or len({isinstance(own, str) for own in known + new}) > 1:
            raise ValueError(
                f"y has labels that fit did not see: {preview(new)}; the classes are "
                f"{preview(known)}. To add them, give some rows of those classes too, from which "
                "they can be told apart."
            )
        every = find_classes(np.array(known + new, object if isinstance(known[0], str) else None))
        added = np.array([*added.tolist(), *new], every.dtype)
        is_added = np.isin(labels, added) & (weight > 0)
        codes = np.full(len(labels), FITTED)
        codes[is_added] = class_positions(added, labels[is_added])
        if gate is None:
            roles, classes = _with_levels(old, table, weight), np.arange(FITTED, len(added))
            gate = self._fit_added(old, roles, table, codes, weight, classes)[0].predictor
        else:
            gate = self._with_classes(gate, table, codes, weight, forget)
        if (weight * ~is_added).any() and (_can_learn(old) or not new):
            old = learn(old, table, labels, weight * ~is_added, forget)
        kept = {field.name: getattr(old, field.name) for field in fields(RolePredictor)}
        return AddedClasses(**kept, added=added, gate=gate)

    def _fit_added(
        self, like: RolePredictor, roles: Roles, table: Table, y: UserTable, weight: Floats,
        classes: Array | None, proposers: Sequence[Proposer] = PROPOSERS,
    ) -> tuple[Fit, Prepared]:  # fmt: skip
        """A model of a new y, on the columns as they are already read."""
        places = roles.schema.align(table, type(self).__name__)
        if list(places) != list(range(table.n_columns)):  # the roles name the columns of the fit
            table = as_table({roles.schema.name(j): table.column(k) for j, k in enumerate(places)})
        assignment = Assignment.of(table, self.get_params(deep=False))
        target = self._read_target(table, assignment, y, weight, classes)
        inputs = roles.read(table, range(table.n_columns), "ignore")
        study = Study(
            inputs, target.y, target.weights(weight) / like.weight_unit, Squared(),
            [len(ids.index) for ids in roles.groupings],
            np.array([feature.n_levels for feature in roles.features], int), roles.design.source,
            blocks=block_slices(roles.blocks), seed=draw_seed(self.random_state),
        )  # fmt: skip
        study = with_formula_of(study, roles, assignment, like.weight_unit)
        rows = np.flatnonzero(weight)
        outlook = Outlook.learn(table, roles, rows, inputs.take(rows))
        whole = Prepared(roles, study, np.arange(len(study)), like.weight_unit, [], outlook)
        own = Narrowing.of(whole, target, rows[np.lexsort((target.y[rows], study.task[rows]))])
        prepared = self._screened(own, whole).prepared(whole)
        splits = partial(common_splits, prepared.study, N_FOLDS)
        return self._fit_prepared(prepared, classes, len(rows), splits, proposers), prepared

    def _screened(self, target: Narrowing, whole: Prepared) -> Narrowing:
        is_judged = self.typos == "auto" and self.weights != "precision"
        return target.screened(whole, self._is_plain) if is_judged else target


def _with_levels(old: RolePredictor | WidePredictor, table: Table, weight: Floats) -> Roles:
    """The model's roles, with the levels of these rows too."""
    places = old.roles.schema.align(table, old.estimator)
    groupings = [ids.extended(table, places, weight > 0) for ids in old.roles.groupings]
    roles = replace(old.roles, groupings=[ids for ids, _ in groupings], unusual=None)
    if roles.ranges is None:
        return roles
    cells = roles.cells(table, places, "ignore")
    ranges = roles.ranges.renumbered(groupings[0][1], cells.values, cells.levels[:, 0])
    return replace(roles, ranges=ranges)


def _can_learn(predictor: RolePredictor) -> bool:
    return bool(predictor.roles.groupings) or predictor.model.last_time is not None
