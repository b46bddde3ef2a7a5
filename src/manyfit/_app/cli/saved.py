"""A file's columns, read the way that a fitted model needs them."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from manyfit._app.cli import tables
from manyfit._app.cli.options import Reading
from manyfit._app.cli.roles import read_size, read_time
from manyfit._app.cli.targets import for_estimator, read_known_targets, with_target
from manyfit._app.cli.training import note_empty_cells
from manyfit._app.files import wide
from manyfit._app.files.columns import as_integers, read_column, read_ids, read_task_ids
from manyfit._app.files.missing import read_categories
from manyfit._app.files.sheet import ReadOptions, Sheet, Wide
from manyfit._checks import preview
from manyfit._predictors import Column, Predictor
from manyfit._table.levels import as_text
from manyfit._typing import UserTable


def id_names(model: Predictor) -> list[str]:
    return [column.name for column in model.columns if column.role == "task"]


def target_names(model: Predictor) -> list[str]:
    """The names of the target's columns, if they are known."""
    if model.is_wide:
        return [as_text(label) for label in model.targets]
    return model.origin.get("targets", [])


def model_columns(model: Predictor, texts: Sequence[str], flag: str) -> list[str]:
    """The model's own names for the columns that the user asked for with `flag`."""
    header = pl.DataFrame(schema=[column.name for column in model.columns])
    return Sheet("the model", header, pl.Series(), ReadOptions()).columns(texts, flag)


def read_for(model: Predictor, path: str, reading: Reading) -> Sheet:
    """With the spellings, the words for no value and the layout that the model's own file had."""
    missing = (*model.origin.get("missing", ()), *reading.missing)
    last_year = reading.last_year or model.origin.get("last_year")
    names = [column.name for column in model.columns[:100] if model.has_names]
    sheet = tables.read(
        path, replace(reading, missing=missing, last_year=last_year), names,
        usual=model.origin.get("spellings", {}),
        in_utc=bool(model.origin) and "spellings" not in model.origin,  # as it was fitted
    )  # fmt: skip
    if not (layout := model.origin.get("wide")) or sheet.find(layout["header"]):
        return sheet
    taken = [sheet.find(name) for name in (*layout["kept"], *(c.name for c in model.columns))]
    headers = wide.HEADERS[layout["across"]](sheet, [n for n in sheet.names if n not in taken])
    return wide.lengthen(sheet, headers, Wide(**layout)) if headers else sheet


def read_columns(model: Predictor, sheet: Sheet, spare: list[str]) -> list[pl.Series]:
    """Each column of X, under its name in the file. `spare` ones are known to be none."""
    return _read_each(
        model, sheet, list(zip(model.columns, _names(model, sheet, spare), strict=True))
    )


def read_some_columns(model: Predictor, path: str, reading: Reading) -> pl.DataFrame:
    """Those columns of X that a file has, under the model's names."""
    sheet = read_for(model, path, reading)
    if not model.has_names:
        return as_X(model, read_columns(model, sheet, []))
    pairs = [(column, name) for column in model.columns if (name := sheet.find(column.name))]
    if not pairs:
        names = preview(column.name for column in model.columns)
        raise ValueError(f"{sheet.source} has none of the model's columns, {names}.")
    columns = _read_each(model, sheet, pairs)
    return pl.DataFrame([v.alias(c.name) for v, (c, _) in zip(columns, pairs, strict=True)])


def _read_each(model: Predictor, sheet: Sheet, pairs: list[tuple[Column, str]]) -> list[pl.Series]:
    ids = read_task_ids(sheet, [name for column, name in pairs if column.role == "task"])
    tasks = {part.name: part for part in ids}
    columns = [
        _as_known_ids(model, column, tasks[name])
        if name in tasks
        else _read(model, column, sheet, name)
        for column, name in pairs
    ]
    note_empty_cells(columns, imputes="explain" not in model.methods)
    return columns


def as_X(model: Predictor, columns: list[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame([v.alias(c.name) for v, c in zip(columns, model.columns, strict=True)])


def read_labelled(
    model: Predictor, path: str, reading: Reading, target: tuple[str, ...]
) -> tuple[Sheet, pl.DataFrame, UserTable]:
    """The rows that have a target, and their X and y."""
    sheet = read_for(model, path, reading)
    names = sheet.columns(target, "--target") or _usual_targets(target_names(model), sheet)
    if len(names) > 1 and not model.is_wide:
        raise ValueError(f"This model has one target, but --target names {preview(names)}.")
    sheet, y = with_target(sheet, read_targets_for(model, sheet, names))
    X = as_X(model, read_columns(model, sheet, names))
    return sheet, X, y if model.is_wide else for_estimator(y)


def read_targets_for(model: Predictor, sheet: Sheet, names: list[str]) -> pl.DataFrame:
    """These columns, under the model's names for those that are its targets."""
    y = read_known_targets(sheet, names, model.classes)
    return y.rename({sheet.find(n) or "": n for n in target_names(model)}, strict=False)


def _usual_targets(targets: list[str], sheet: Sheet) -> list[str]:
    if found := [name for name in map(sheet.find, targets) if name]:
        return found
    if targets:
        raise ValueError(
            f"{sheet.source} lacks the model's target, {preview(targets)}; name its column with "
            f"--target: {sheet.suggest(targets[0])}"
        )
    raise ValueError("This model does not know its target's name; give it with --target.")


def _names(model: Predictor, sheet: Sheet, spare: list[str]) -> list[str]:
    if not model.has_names:
        names = [name for name in sheet.names if name not in spare]
        if len(names) != len(model.columns):
            raise ValueError(
                f"The model was fitted on {len(model.columns)} columns with no names, but "
                f"{sheet.source} has {len(names)}; give just those columns, in the same order."
            )
        return names
    found = {column.name: sheet.find(column.name) for column in model.columns}
    if absent := [name for name in found if found[name] is None]:
        others = [name for name in sheet.names if name not in found.values()]
        hint = sheet.suggest(absent[0], others) if others else "add what is missing."
        raise ValueError(f"{sheet.source} lacks {preview(absent)}, which the model needs; {hint}")
    return list(filter(None, found.values()))


def _as_known_ids(model: Predictor, column: Column, ids: pl.Series) -> pl.Series:
    if column.levels is None or column.levels.labels.dtype.kind != "i":
        return ids
    # A reader in Python has already turned 007 into 7; the command never does.
    numbers = ids.cast(pl.Int64, strict=False)
    return as_integers(ids) if model.origin or numbers.count() < ids.count() else numbers


def _read(model: Predictor, column: Column, sheet: Sheet, name: str) -> pl.Series:
    kind = model.origin.get("kinds", {}).get(column.name)
    if column.role == "time":
        is_part = sum(other.role == "time" for other in model.columns) > 1
        return read_time(sheet, name, kind, is_part)
    if column.role in ("exposure", "trials"):
        return read_size(sheet, name, column.role)
    if column.role == "text":
        return sheet.text(name)
    if column.levels is None:
        values = read_column(sheet, name, kind)
        values = read_column(sheet, name, "number") if values.dtype == pl.String else values
    elif column.role == "category":
        values = read_categories(sheet, name, [as_text(label) for label in column.levels.labels])
    else:
        return _as_known_ids(model, column, read_ids(sheet, name, may_be_empty=True))
    if values.has_nulls() and not column.may_be_empty:
        raise ValueError(
            f"{sheet.first(name, values.is_null())}, and this model does not impute; fill it in, "
            "or fit the model with missing='impute'."
        )
    return values
