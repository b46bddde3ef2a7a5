"""How the feature columns of a table become numbers. A date gives its calendar parts as well."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from manyfit._checks import preview, warn
from manyfit._model.records import storable
from manyfit._table.cells import as_numbers, is_empty, varies_by_rounding
from manyfit._table.levels import Levels, as_text
from manyfit._table.schema import read_spelled
from manyfit._table.table import Table
from manyfit._table.task_index import UnseenWarning
from manyfit._typing import Array, Bools, Floats

MOST_DENSE_CELLS = 2**27  # of a sparse X, which these estimators make dense


def _dates(days: Floats) -> Array:
    return np.floor(days).astype(np.int64).astype("datetime64[D]")


def _since(days: Floats, unit: str, start: str) -> Floats:
    dates = _dates(days)
    elapsed = dates.astype(f"datetime64[{unit}]") - dates.astype(f"datetime64[{start}]")
    return elapsed.astype(float)


@dataclass(frozen=True)
class _Part:
    of: Callable[[Floats], Floats]  # from days since 1970
    span: float  # the days that a table must cover for this part to have come round again
    n_levels: int = 0  # if it is a category


FILLED = ""  # the only part of a constant column with empty cells: whether it is there
TASK_MEAN = "task's mean"  # not read from the table: `OwnRanges` adds it
CALENDAR = {
    "month": _Part(lambda days: _since(days, "M", "Y"), 400, 12),
    "weekday": _Part(lambda days: (np.floor(days) + 3) % 7, 10, 7),
    "hour": _Part(lambda days: np.floor(days % 1 * 24 + 1e-6) % 24, 1.5, 24),
    "day of the year": _Part(lambda days: _since(days, "D", "Y"), 400),
    "day of the month": _Part(lambda days: _since(days, "D", "M"), 90),
    FILLED: _Part(np.zeros_like, np.inf),
}


@storable("feature")
@dataclass(frozen=True)
class Feature:
    column: int
    levels: Levels | None = None  # of a category
    part: str | None = None  # of a date's calendar
    is_time: bool = False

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


def holds_dates(table: Table, column: int) -> bool:
    values = table.column(column)
    if values.dtype.kind != "O":
        return values.dtype.kind == "M" or _spells_date(values[0])
    cells = [getattr(cell, "start_time", cell) for cell in values[:1000]]
    return any(hasattr(cell, "toordinal") or _spells_date(cell) for cell in cells)


def _spells_date(cell: object) -> bool:
    return isinstance(cell, str) and re.match(r"\s*\d{4}-\d\d", cell) is not None


def number_features(
    table: Table, columns: list[int], rows: Bools, time: int | None, *, calendar: bool
) -> list[Feature]:
    """The features of these numeric columns and of the time. A constant column gives none."""
    features = [Feature(j, is_time=True) for j in ([] if time is None else [time])]
    features += map(Feature, columns)
    numbers, found = read_features(features, table, range(table.n_columns), quiet=True), []
    for feature, values in zip(features, (numbers if rows.all() else numbers[rows]).T, strict=True):
        few = values[:64]
        if not np.ptp(few) > 1e-5 * np.abs(few).max():  # or it has an empty cell
            known = values[~np.isnan(values)]
            is_constant = not len(known) or not np.ptp(known) or varies_by_rounding(known)
            if is_constant and len(known) in (0, len(values)):
                continue
            feature = replace(feature, part=FILLED) if is_constant else feature
        found.append(feature)
        if calendar and feature.part is None and holds_dates(table, feature.column):
            found += [replace(feature, part=part) for part in _calendar(values)]
    return found


def _calendar(days: Floats) -> list[str]:
    days = np.unique(days[~np.isnan(days)])
    if len(days) < 2:
        return []
    step = np.median(np.diff(days))
    coarse = {"weekday": 7, "day of the month": 8, "day of the year": 28}  # steps that say nothing
    return [
        name
        for name, part in CALENDAR.items()
        if days[-1] - days[0] >= part.span
        and step < coarse.get(name, 360)
        and np.ptp(part.of(days)) > 0
    ]


def read_numbers(table: Table, columns: Sequence[int]) -> Floats:
    """Numeric columns with NaN in their empty cells, refusing infinite ones."""
    numbers = read_spelled(table, columns)
    if not isinstance(numbers, np.ndarray):
        if table.n_rows * len(columns) > MOST_DENSE_CELLS:
            raise ValueError(
                f"X is sparse, and would have {table.n_rows * len(columns):,} cells once dense, "
                f"over the limit of {MOST_DENSE_CELLS:,}; MultiTaskRegressor and "
                "MultiTaskClassifier keep it sparse."
            )
        numbers = numbers.toarray()
    if np.isinf(numbers).any():
        row, place = np.argwhere(np.isinf(numbers))[0]
        raise ValueError(
            f"X has an infinite value (inf) in {table.describe(columns[place])}, row {row}; "
            "correct it or leave the cell empty."
        )
    return numbers.astype(float, copy=False)


def read_features(
    features: Sequence[Feature], table: Table, places: Sequence[int], quiet: bool
) -> Floats:
    """A column for each feature. `places` says where fit's columns are in this table."""
    numeric = [
        j for j, feature in enumerate(features) if feature.levels is None and not feature.is_time
    ]
    values = read_numbers(table, [places[features[j].column] for j in numeric])
    if len(numeric) == len(features) and all(feature.part is None for feature in features):
        return values
    out = np.empty((table.n_rows, len(features)))
    out[:, numeric] = values
    for j, feature in enumerate(features):
        if feature.is_time:
            out[:, j] = read_role(table, places[feature.column], "time")
        if feature.part is not None:
            known = ~np.isnan(out[:, j])
            out[known, j] = CALENDAR[feature.part].of(out[known, j])
        elif feature.levels is not None:
            out[:, j] = _codes(feature.levels, table, places[feature.column], quiet)
    return out


def _codes(levels: Levels, table: Table, position: int, quiet: bool) -> Floats:
    cells = table.labels(position)
    codes = levels.lookup(cells)
    if not quiet and not is_empty(cells[codes < 0]).all():
        warn(
            f"The {table.describe(position)} has categories that were not seen in fit: "
            f"{preview(Levels.find(cells[codes < 0])[0].labels)}. They count as empty cells.",
            UnseenWarning,
        )
    return np.where(codes < 0, np.nan, codes)


def read_role(table: Table, position: int, role: str, *, positive: bool = False) -> Floats:
    """A numeric column with a role, which every row must have. Dates become days since 1970."""
    what, cells = f"the {role} {table.describe(position)}", table.column(position)
    if role == "time" and cells.dtype.kind in "OUT":
        cells = _spelled_dates(cells, what)
    numbers = as_numbers(cells, what)
    bad = np.flatnonzero(~np.isfinite(numbers) | (positive & (numbers <= 0)))
    if len(bad):
        held = "is empty" if np.isnan(numbers[bad[0]]) else f"has {numbers[bad[0]]:g}"
        wanted = "a finite number above 0" if positive else "a number or a date"
        raise ValueError(
            f"In {what}, row {bad[0]} {held}, but every row needs {wanted}; correct or drop the "
            f"{len(bad):,} row(s) like it."
        )
    return numbers


def _spelled_dates(cells: Array, what: str) -> Array:
    """Dates, if this is a column of ISO dates as text; otherwise the column as it is."""
    levels, codes = Levels.find(cells)
    labels = [as_text(label).strip() for label in levels.labels]
    if levels.labels.dtype.kind != "U" or not any(map(_spells_date, labels)):
        return cells
    dates = np.full(len(labels) + 1, "NaT", "datetime64[us]")
    for place in dict.fromkeys(codes[codes >= 0].tolist()):
        try:
            dates[place] = np.datetime64(labels[place])
        except ValueError:
            raise ValueError(
                f"In {what}, row {np.argmax(codes == place)} has {labels[place]!r}, which is not "
                "a date like 2024-12-31; correct it, or give the column a type of dates."
            ) from None
    return dates[codes]
