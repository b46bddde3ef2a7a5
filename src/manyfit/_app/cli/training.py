"""From a file to the rows that a new model is fitted on."""

import re
import warnings
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from manyfit._app.cli.console import note, notes
from manyfit._app.cli.options import Roles
from manyfit._app.cli.roles import (
    listed_or_none,
    read_factors,
    read_size,
    read_time,
    read_weights,
    with_serials,
)
from manyfit._app.cli.targets import for_estimator, read_targets, with_target
from manyfit._app.files.columns import (
    Kind,
    as_integers,
    kind_of,
    read_column,
    read_ids,
    read_task_ids,
)
from manyfit._app.files.reading import spellings
from manyfit._app.files.sheet import Sheet, count
from manyfit._checks import preview
from manyfit._table.schema import MAX_LEVELS
from manyfit._table.text import is_free_text
from manyfit._typing import Floats, UserTable

_ID_NAME = re.compile(r"(?i:^(index|row|unnamed: 0)$|(^|[\W_])(id|uuid|key)$)|[a-z]I[dD]$")
_DATE_NAME = re.compile(r"(?i:date|datum|fecha|(^|[\W_])(day|week|month|time)($|[\W_]))")
_ENOUGH_ROWS = 20  # for distinct values to be a sign of ids


@dataclass(frozen=True)
class Training:
    X: pl.DataFrame
    y: UserTable
    weights: Floats | None
    tasks: list[str]
    targets: list[str]
    classify: bool
    sheet: Sheet
    features: list[str]
    factors: list[str | tuple[str, ...]] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    exposure: str | None = None
    trials: str | None = None
    categorical: list[str] = field(default_factory=list)
    texts: list[str] | None = None  # None if they are left to be found

    @property
    def task(self) -> str | list[str] | None:
        """As the estimators take it."""
        return self.tasks[0] if len(self.tasks) == 1 else self.tasks or None

    @property
    def time(self) -> str | tuple[str, ...] | None:
        return self.times[0] if len(self.times) == 1 else tuple(self.times) or None

    @property
    def kinds(self) -> dict[str, Kind]:
        return {c.name: kind_of(c) for c in self.X if c.name not in self.tasks}

    def origin(self) -> dict[str, object]:
        """What a model file remembers of its table."""
        return {
            "file": Path(self.sheet.source).name,
            "missing": list(self.sheet.options.missing),
            "last_year": self.sheet.options.last_year,
            "spellings": spellings(self.sheet),
            "wide": self.sheet.wide and asdict(self.sheet.wide),
            "n_rows": self.X.height,
            "targets": self.targets,
            "kinds": self.kinds,
            "notes": list(notes()),
        }


def prepare(
    sheet: Sheet,
    roles: Roles,
    weight: str | None,
    *,
    ids_only: bool = False,
    for_auto: bool = False,
    is_sample: bool = False,
) -> Training:
    """Of a sample, the empty cells are not counted."""
    tasks, targets = sheet.columns(roles.task, "--task"), sheet.columns(roles.target, "--target")
    factors = read_factors(sheet, roles.factor)
    ids = [name for factor in factors.values() for name in factor if name not in tasks]
    times = sheet.columns(roles.time, "--time")
    texts = listed_or_none(sheet, roles.text, "--text")
    singles = {"--weight": weight, "--exposure": roles.exposure, "--trials": roles.trials}
    single = {flag: sheet.column(name, flag) for flag, name in singles.items() if name is not None}
    taken = _check_roles(
        {"--task": tasks, "--target": targets, "--factor": ids, "--time": times, "--text": texts}
        | {"--drop": sheet.columns(roles.drop, "--drop")}
        | {flag: [name] for flag, name in single.items()}
    )
    if tasks and len(targets) > 1 and not for_auto:
        raise ValueError(
            "Several --target columns are each a task, which leaves no place for --task; use "
            "manyfit auto, or drop --task to use that column as a feature."
        )
    y, classify = read_targets(sheet, targets, roles.classify)
    sheet, y = with_target(sheet, y, is_sample)
    columns = {part.name: as_new_ids(part) for part in read_task_ids(sheet, tasks)}
    columns |= {name: as_new_ids(read_ids(sheet, name, may_be_empty=True)) for name in ids}
    columns |= {name: read_time(sheet, name, is_part=len(times) > 1) for name in times}
    sizes = {role: single[f"--{role}"] for role in ("exposure", "trials") if f"--{role}" in single}
    columns |= {name: read_size(sheet, name, role) for role, name in sizes.items()}
    columns |= {name: sheet.text(name) for name in texts}
    others = [name for name in sheet.names if name not in taken and not ids_only]
    categorical = sheet.columns(roles.categorical, "--categorical")
    columns |= {name: columns[name].cast(pl.String) for name in ids if name in categorical}
    features = _read_features(sheet, others, categorical, for_auto, for_auto and not roles.text)
    if not is_sample:
        note_empty_cells(list(features.values()), imputes=not for_auto)
    columns |= features
    if not columns:
        raise ValueError(f"{sheet.source} has no column left to predict the target from.")
    if not tasks and len(targets) == 1:
        note("There is no --task, so all rows are one task.")
    X = pl.DataFrame([columns[name] for name in sheet.names if name in columns])
    return Training(
        X, for_estimator(y), read_weights(sheet, weight), tasks, targets, classify, sheet,
        list(features), list(factors), times, sizes.get("exposure"), sizes.get("trials"),
        [name for name in categorical if name in features], texts if roles.text else None,
    )  # fmt: skip


def as_new_ids(written: pl.Series) -> pl.Series:
    ids = as_integers(written)
    if ids.dtype == pl.String:
        _note_lookalikes(ids)
    return ids


def note_empty_cells(features: list[pl.Series], imputes: bool) -> None:
    holes = [column for column in features if column.has_nulls()]
    fillings = {"Left {} for the model to treat as unknown": holes}
    if imputes:
        fillings = {
            "Imputed {} with the column's mean in fit": [c for c in holes if c.dtype != pl.String],
            "Imputed {} with no category": [c for c in holes if c.dtype == pl.String],
        }
    for filling, columns in fillings.items():
        if columns:
            total = count(sum(column.null_count() for column in columns), "empty cell")
            where = ", ".join(f"{c.null_count():,} in {c.name!r}" for c in columns[:5])
            more = f" and others in {count(len(columns) - 5, 'column')}" if columns[5:] else ""
            note(f"{filling.format(total)}: {where}{more}.")


def holds_free_text(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return False
    return is_free_text(column.drop_nulls().unique().sort().to_numpy(), column.count())


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def looks_like_ids(numbers: pl.Series) -> bool:
    """Whole numbers that are named like ids, or that count the rows."""
    values = numbers.to_numpy()
    if (values != np.floor(values)).any():  # true of an empty cell too, as NaN
        return False
    is_count = len(values) >= _ENOUGH_ROWS and np.ptp(values) < 2 * len(values)
    return is_id_name(numbers.name) or (is_count and numbers.n_unique() == len(values))


def _check_roles(roles: dict[str, list[str]]) -> set[str]:
    taken: dict[str, str] = {}
    for flag, names in roles.items():
        for name in names:
            if taken.setdefault(name, flag) != flag:
                raise ValueError(f"{name!r} is given as both {taken[name]} and {flag}; choose one.")
    return set(taken)


def _read_features(
    sheet: Sheet, names: list[str], categorical: list[str], for_auto: bool, finds_text: bool
) -> dict[str, pl.Series]:
    if unnamed := [name for name in names if name in sheet.unnamed and name not in categorical]:
        note(f"Left out {preview(unnamed)}, with no name in the header.")
    # Here text is what was found or declared to be categories, and the user has been told so.
    warnings.filterwarnings("ignore", "The column .* holds numbers as text")
    features, empty = {}, []
    for name in (name for name in names if name not in unnamed):
        remedy = f", or use --categorical {name!r} or --drop {name!r}"
        column = read_column(sheet, name, "category" if name in categorical else None, remedy)
        if not column.count():
            empty.append(name)
        elif finds_text and name not in categorical and holds_free_text(column):
            features[name] = column
        elif column.dtype != pl.String or _check_categories(column, name in categorical):
            features[name] = with_serials(sheet, column) if _DATE_NAME.search(name) else column
    if empty:
        note(f"Left out {preview(empty)}, with no value in any row.")
    if for_auto:  # which goes on to say what each column is
        return features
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
