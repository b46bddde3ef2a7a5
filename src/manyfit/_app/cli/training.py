"""From a file to the rows that a new model is fitted on."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyfit._app.cli.console import note, notes
from manyfit._app.cli.options import Roles
from manyfit._app.cli.targets import for_estimator, read_targets, with_target
from manyfit._app.files.columns import as_integers, kind_of, read_column, read_ids
from manyfit._app.files.sheet import Sheet, count
from manyfit._checks import preview
from manyfit._inputs.schema import MAX_LEVELS

_ID_NAME = re.compile(r"(?i:^(index|row|unnamed: 0)$|(^|[\W_])(id|uuid|key)$)|[a-z]I[dD]$")
_ENOUGH_ROWS = 20  # for distinct values to be a sign of ids


@dataclass(frozen=True)
class Training:
    X: pl.DataFrame
    y: Any
    weights: Any
    tasks: list[str]
    targets: list[str]
    classify: bool
    sheet: Sheet

    @property
    def task(self) -> str | list[str] | None:
        """As the estimators take it."""
        return self.tasks[0] if len(self.tasks) == 1 else self.tasks or None

    def origin(self) -> dict[str, Any]:
        """What a model file remembers of its table."""
        return {
            "file": Path(self.sheet.source).name,
            "missing": list(self.sheet.options.missing),
            "last_year": self.sheet.options.last_year,
            "n_rows": self.X.height,
            "targets": self.targets,
            "kinds": {c.name: kind_of(c) for c in self.X if c.name not in self.tasks},
            "notes": list(notes()),
        }


def prepare(sheet: Sheet, roles: Roles, weight: str | None, ids_only: bool = False) -> Training:
    tasks, targets = sheet.columns(roles.task, "--task"), sheet.columns(roles.target, "--target")
    dropped = sheet.columns(roles.drop, "--drop")
    categorical = sheet.columns(roles.categorical, "--categorical")
    weights = [] if weight is None else [sheet.column(weight, "--weight")]
    taken = _check_roles({"--task": tasks, "--target": targets, "--drop": dropped}, weights)
    if tasks and len(targets) > 1:
        raise ValueError(
            "Several --target columns are each a task, which leaves no place for --task; fit one "
            "target at a time, or drop --task to use that column as a feature."
        )
    y, classify = read_targets(sheet, targets, roles.classify)
    sheet, y = with_target(sheet, y)
    columns = {name: read_new_ids(sheet, name) for name in tasks}
    if not ids_only:
        columns |= _read_features(sheet, [n for n in sheet.names if n not in taken], categorical)
    if not columns:
        raise ValueError(f"{sheet.source} has no column left to predict the target from.")
    if not tasks and len(targets) == 1:
        note("There is no --task, so all rows are one task.")
    X = pl.DataFrame([columns[name] for name in sheet.names if name in columns])
    counts = read_weights(sheet, weight)
    return Training(X, for_estimator(y), counts, tasks, targets, classify, sheet)


def read_new_ids(sheet: Sheet, name: str) -> pl.Series:
    ids = as_integers(read_ids(sheet, name))
    if ids.dtype == pl.String:
        _note_lookalikes(ids)
    return ids


def read_weights(sheet: Sheet, weight: str | None) -> Any:
    if weight is None:
        return None
    values = read_column(sheet, sheet.column(weight, "--weight"), "number")
    bad = (values < 0).fill_null(True)
    if bad.any():
        raise ValueError(f"{sheet.first(values.name, bad)}, but a weight is a number of 0 or more.")
    return values.to_numpy()


def note_empty_cells(features: list[pl.Series]) -> None:
    holes = [column for column in features if column.has_nulls()]
    numbers = [column for column in holes if column.dtype != pl.String]
    words = [column for column in holes if column.dtype == pl.String]
    for columns, filling in ((numbers, "the column's mean in fit"), (words, "no category")):
        if columns:
            total = count(sum(column.null_count() for column in columns), "empty cell")
            where = ", ".join(f"{c.null_count():,} in {c.name!r}" for c in columns[:5])
            more = f" and others in {count(len(columns) - 5, 'column')}" if columns[5:] else ""
            note(f"Imputed {total} with {filling}: {where}{more}.")


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def looks_like_ids(numbers: pl.Series) -> bool:
    """Whole numbers that are named like ids, or that count the rows."""
    values = numbers.to_numpy()
    if (values != np.floor(values)).any():  # true of an empty cell too, as NaN
        return False
    is_count = len(values) >= _ENOUGH_ROWS and np.ptp(values) < 2 * len(values)
    return is_id_name(numbers.name) or (is_count and numbers.n_unique() == len(values))


def _check_roles(roles: dict[str, list[str]], weights: list[str]) -> set[str]:
    taken: dict[str, str] = {}
    for flag, names in (roles | {"--weight": weights}).items():
        for name in names:
            if taken.setdefault(name, flag) != flag:
                raise ValueError(f"{name!r} is given as both {taken[name]} and {flag}; choose one.")
    return set(taken)


def _read_features(sheet: Sheet, names: list[str], categorical: list[str]) -> dict[str, pl.Series]:
    if unnamed := [name for name in names if name in sheet.unnamed and name not in categorical]:
        note(f"Left out {preview(unnamed)}, with no name in the header.")
    features, empty = {}, []
    for name in (name for name in names if name not in unnamed):
        remedy = f", or use --categorical {name!r} or --drop {name!r}"
        column = read_column(sheet, name, "category" if name in categorical else None, remedy)
        if not column.count():
            empty.append(name)
        elif column.dtype != pl.String or _check_categories(column, name in categorical):
            features[name] = column
    if empty:
        note(f"Left out {preview(empty)}, with no value in any row.")
    by_kind: dict[str, list[str]] = {}
    for name, column in features.items():
        by_kind.setdefault(kind_of(column), []).append(name)
    for kind, reading in (("category", "categories"), ("date", "dates"), ("yes/no", "yes or no")):
        if kind in by_kind:
            note(f"Read {preview(by_kind[kind], 10)} as {reading}.")
    if ids := [name for name in by_kind.get("number", []) if looks_like_ids(features[name])]:
        note(
            f"Used {preview(ids)} as a number, though it looks like an id; --drop leaves it out, "
            "and --categorical reads it as categories."
        )
    note_empty_cells(list(features.values()))
    return features


def _check_categories(column: pl.Series, is_wanted: bool) -> bool:
    """Whether to keep a column of text."""
    n_levels = column.drop_nulls().n_unique()
    if n_levels > MAX_LEVELS:
        raise ValueError(
            f"The column {column.name!r} has {n_levels:,} different values, over the limit of "
            f"{MAX_LEVELS:,} categories; if it is an id, pass --drop {column.name!r}."
        )
    if not is_wanted and column.count() >= _ENOUGH_ROWS and n_levels > 0.9 * column.count():
        note(
            f"Left out {column.name!r}, which looks like an id: it has {n_levels:,} different "
            f"values in {column.count():,} rows. --categorical keeps it."
        )
        return False
    _note_lookalikes(column)
    return True


def _note_lookalikes(column: pl.Series) -> None:
    """They are never merged, as "AA" and "Aa" may be two genotypes."""
    labels = column.drop_nulls().unique().sort()
    keys = labels.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s|\.$", "")
    alike = keys.is_duplicated()
    if alike.any():
        note(
            f"In {column.name!r}, {preview(labels.filter(keys == keys.filter(alike)[0]))} differ "
            "only in letter case, spacing or a full stop, and count as different values."
        )
