"""How the feature columns of a table become numbers. A date gives its calendar parts as well."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from manyfit._model.records import storable
from manyfit._table.cells import varies_by_rounding
from manyfit._table.columns import read_codes, read_numbers
from manyfit._table.levels import Levels, as_text
from manyfit._table.table import Table
from manyfit._table.times import TimeForm, read_in_utc
from manyfit._typing import Array, Bools, Floats

MOST_DENSE_CELLS = 2**27  # of a sparse X, which these estimators make dense


def _dates(days: Floats) -> Array:
    return np.floor(days).astype(np.int64).astype("datetime64[D]")


def _since(days: Floats, unit: str, start: str) -> Floats:
    dates = _dates(days)
    elapsed = dates.astype(f"datetime64[{unit}]") - dates.astype(f"datetime64[{start}]")
    return elapsed.astype(float)


def _days_left(days: Floats) -> Floats:
    dates = _dates(days)
    return (dates.astype("datetime64[M]") + 1 - dates).astype(float) - 1


def _date_in_year(days: Floats) -> Floats:
    """Months count 31 days, so that a date is the same number in a leap year."""
    return 31 * _since(days, "M", "Y") + _since(days, "D", "M")


@dataclass(frozen=True)
class _Part:
    of: Callable[[Floats], Floats]  # from days since 1970
    span: float  # the days that a table must cover for this part to have come round again
    step: float  # rows that are this many days apart say nothing of it
    n_levels: int = 0  # if it is a category


FILLED = ""  # the only part of a constant column with empty cells: whether it is there
TASK_MEAN = "task's mean"  # not read from the table: `OwnRanges` adds it
CALENDAR = {
    "month": _Part(lambda days: _since(days, "M", "Y"), 400, 360, 12),
    "weekday": _Part(lambda days: (np.floor(days) + 3) % 7, 10, 7, 7),
    "hour": _Part(lambda days: np.floor(days % 1 * 24 + 1e-6) % 24, 1.5, 360, 24),
    "date in the year": _Part(_date_in_year, 400, 28),
    "day of the month": _Part(lambda days: _since(days, "D", "M"), 90, 8),
    "days left in the month": _Part(_days_left, 90, 2),
    "day of the year": _Part(lambda days: _since(days, "D", "Y"), np.inf, 0),  # in older files
    FILLED: _Part(np.zeros_like, np.inf, 0),
}


@storable("feature")
@dataclass(frozen=True)
class Feature:
    column: int
    levels: Levels | None = None  # of a category
    part: str | None = None  # of a date's calendar
    is_time: bool = False
    form: TimeForm | None = None  # of the time or a date; older files read those in UTC

    @property
    def n_levels(self) -> int:
        """0 for a number."""
        if self.part in CALENDAR:
            return CALENDAR[self.part].n_levels
        return 0 if self.levels is None else len(self.levels)

    def label(self, level: int) -> str:
        if self.levels is None:
            return str(level + (self.part != "hour"))
        return as_text(self.levels.labels[level])


def learn_features(
    features: list[Feature], table: Table, rows: Bools, *, calendar: bool
) -> tuple[list[Feature], Floats]:
    """From a feature for each column, those that vary in these rows, and their values in all."""
    given = read_features(features, table, range(table.n_columns), quiet=True)
    found: list[Feature] = []
    sources: list[int] = []
    counted = given if rows.all() else given[rows]
    for j, (feature, values) in enumerate(zip(features, counted.T, strict=True)):
        parts, few = [feature.part], values[:64]
        if feature.levels is None and not np.ptp(few) > 1e-5 * np.abs(few).max():  # or NaN
            known = values[~np.isnan(values)]
            if not len(known) or not np.ptp(known) or varies_by_rounding(known):
                parts = [] if len(known) in (0, len(values)) else [FILLED]
        if calendar and parts == [None] and feature.form is not None and feature.form.is_date:
            parts += _calendar(values)
        found += [replace(feature, part=part) for part in parts]
        sources += [j] * len(parts)
    return found, given if found == features else _in_parts(found, given[:, sources])


def number_feature(table: Table, position: int) -> Feature:
    """That of a column which holds no categories."""
    form = TimeForm.of_column(table, position) if position in table.columns_of_objects() else None
    return Feature(position, form=form if form is not None and form.is_date else None)


def _calendar(days: Floats) -> list[str]:
    days = np.unique(days[~np.isnan(days)])
    if len(days) < 2:
        return []
    step = np.median(np.diff(days))
    return [
        name
        for name, part in CALENDAR.items()
        if days[-1] - days[0] >= part.span and step < part.step and np.ptp(part.of(days)) > 0
    ]


def read_features(
    features: Sequence[Feature], table: Table, places: Sequence[int], quiet: bool
) -> Floats:
    """A column for each feature. `places` says where fit's columns are in this table."""
    numeric = [
        j for j, f in enumerate(features) if f.levels is None and f.form is None and not f.is_time
    ]
    values = _dense_numbers(table, [places[features[j].column] for j in numeric])
    if len(numeric) == len(features) and all(feature.part is None for feature in features):
        return values
    out, times = np.empty((table.n_rows, len(features))), dict[int, Floats]()
    out[:, numeric] = values
    for j, feature in enumerate(features):
        position, form = places[feature.column], feature.form
        if feature.levels is not None:
            outcome = None if quiet else "They count as empty cells."
            codes = read_codes(feature.levels, table, position, outcome)
            out[:, j] = np.where(codes < 0, np.nan, codes)
        elif position in times:
            out[:, j] = times[position]
        elif form is not None:
            read = form.read if feature.is_time else form.cells
            out[:, j] = times[position] = read(table, places)
        elif feature.is_time:
            out[:, j] = times[position] = read_in_utc(table, position)
    return _in_parts(features, out)


def _in_parts(features: Sequence[Feature], values: Floats) -> Floats:
    """Turn each date into its feature's part of the calendar, in place."""
    for j, feature in enumerate(features):
        if feature.part is not None:
            known = ~np.isnan(values[:, j])
            values[known, j] = CALENDAR[feature.part].of(values[known, j])
    return values


def _dense_numbers(table: Table, positions: Sequence[int]) -> Floats:
    numbers = read_numbers(table, positions)[0]
    if not isinstance(numbers, np.ndarray):
        if table.n_rows * len(positions) > MOST_DENSE_CELLS:
            raise ValueError(
                f"X is sparse, and would have {table.n_rows * len(positions):,} cells once dense, "
                f"over the limit of {MOST_DENSE_CELLS:,}; drop columns, or fit a model that keeps "
                "it sparse, as all but the plain mixed model do where most cells are 0."
            )
        numbers = numbers.toarray()
    return numbers.astype(float, copy=False)
