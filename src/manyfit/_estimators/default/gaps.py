"""`gaps`: whether a period with no row is unknown, or had a target of 0."""

from dataclasses import replace
from typing import Self

import numpy as np

from manyfit._checks import Message, Option, check_choice, warn
from manyfit._estimators.default.base import REMEDY, ManyfitEstimator
from manyfit._estimators.default.fit import Fit
from manyfit._estimators.default.learning import learn
from manyfit._estimators.fitted_rows import remember_rows
from manyfit._methods.numerics.status import warning_if_short
from manyfit._model.series import series_groupings, series_of
from manyfit._model.timetable import Timetable
from manyfit._predictors.roles import RolePredictor
from manyfit._progress import Report
from manyfit._table.assignment import Assignment
from manyfit._table.gaps import Filled, Gaps, joined
from manyfit._table.roles import Ids
from manyfit._table.table import Table, as_table, is_dask
from manyfit._table.targets import numeric_target, read_sample_weight, read_target
from manyfit._table.times import TimeForm
from manyfit._table.wide import is_wide
from manyfit._threads import threads
from manyfit._typing import Floats, Ints, UserTable


class WithGaps(ManyfitEstimator):
    gaps: str = "unknown"

    def _fit_dask(self, X: UserTable, y: UserTable, sample_weight: UserTable) -> Self:
        self._check_gaps(X, y)
        return super()._fit_dask(X, y, sample_weight)

    def _fit_table(
        self, table: Table, X: UserTable, y: UserTable, weight: Floats, report: Report
    ) -> Fit:
        self._check_gaps(X, y)
        if self.gaps == "unknown":
            fit = super()._fit_table(table, X, y, weight, report)
            if self.time is None or is_wide(y):
                return fit
            series, gaps, _ = self._find_gaps(table)
            note, is_likely = gaps.notice(series, _numbers(y, table))
            if is_likely and note:
                warn(note)
            return fit if note is None else _noted(fit, note)
        filled, y, weight = self._filled(table, _numbers(y, table), weight)
        fit = super()._fit_table(filled, filled, y, weight, report)
        added = f"{filled.n_rows - table.n_rows:,} period(s) with no row count as zeros."
        return _noted(fit, added)._replace(held_out=None)  # whose rows would not be those of X

    def _learned(self, X: UserTable, y: UserTable, sample_weight: UserTable, forget: bool) -> Self:
        if self.gaps == "unknown":
            return super()._learned(X, y, sample_weight, forget)
        table, predictor = as_table(X), self._fitted()
        given, weight = _numbers(y, table), read_sample_weight(sample_weight, table.n_rows)
        places = predictor.roles.schema.align(table, predictor.estimator)
        assert predictor.outlook is not None and predictor.roles.time_form is not None
        # Each known series gets a row of no weight at the last time, after which its gap begins.
        known = {} if forget else predictor.outlook.latest(predictor.roles)
        count, columns = len(next(iter(known.values()), ())), {}
        for j, place in enumerate(places):
            cells = table.on_clock(place, predictor.roles.time_form.zone)
            columns[j] = joined(cells, known.get(j, cells[:1].repeat(count)))
        names = predictor.roles.schema.names or columns
        table = as_table(dict(zip(names, columns.values(), strict=True)))
        given, weight = np.pad(given, (0, count)), np.pad(weight, (0, count))
        filled, more, weight = self._filled(table, given, weight, predictor)
        unit = predictor.weight_unit if sample_weight is None else 1.0
        with threads(self.n_jobs), warning_if_short(REMEDY):
            predictor = learn(predictor, filled, more, weight * unit, forget)
        return remember_rows(self._with(_predictor=predictor), X, y, sample_weight, earlier=self)

    def _check_gaps(self, X: UserTable, y: UserTable) -> None:
        check_choice("gaps", self.gaps, ("unknown", "zero"))
        if self.gaps == "zero" and (self.time is None or is_wide(y) or is_dask(X)):
            raise ValueError(
                Message(
                    Option("gaps", "zero"), " needs ", Option("time"), ", one target and a table "
                    "in memory; otherwise add the rows of zeros to the table.",
                )
            )  # fmt: skip

    def _find_gaps(
        self, table: Table, fitted: RolePredictor | None = None
    ) -> tuple[Ints, Gaps, TimeForm]:
        roles, every = (
            Assignment.of(table, self.get_params(deep=False)),
            np.ones(table.n_rows, bool),
        )
        ids = [
            Ids.learn("factor", table, own, every)[1] for own in [roles.task, *roles.factors] if own
        ]
        levels = np.column_stack(ids or [0 * every])
        form = fitted and fitted.roles.time_form
        form = form or TimeForm.learn(table, roles.time_columns, levels[:, 0])
        time = form.read(table, range(table.n_columns))
        if fitted and fitted.outlook:
            own = [Ids.learn("factor", table, [j], every)[1] for j in fitted.outlook.ids]
            series = series_of(np.column_stack([0 * every, *own]), list(range(len(own) + 1)))
            return series, Gaps.find(series, time, fitted.outlook.timetable), form
        series = series_of(levels, series_groupings(levels, time))
        return series, Gaps.find(series, time, Timetable.learn(series, time, form.is_date)), form

    def _filled(
        self, table: Table, y: Floats, weight: Floats, fitted: RolePredictor | None = None
    ) -> tuple[Table, Floats, Floats]:
        """A new row has the features of the one before it, and the usual weight."""
        _, gaps, form = self._find_gaps(table, fitted)
        rows, times = gaps.listed()
        more = (0, len(rows))
        weight = np.pad(weight, more, constant_values=np.median(weight[weight > 0]))
        return Filled(table, form, rows, times), np.pad(y, more), weight


def _numbers(y: UserTable, table: Table) -> Floats:
    return numeric_target(read_target(y, table.n_rows, wide=True)[0]).ravel()


def _noted(fit: Fit, note: str) -> Fit:
    summary = fit.predictor.summary
    summary = replace(summary, notes=[*summary.notes, note])
    return fit._replace(predictor=replace(fit.predictor, summary=summary))
