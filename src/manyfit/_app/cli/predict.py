"""manyfit predict."""

from contextlib import suppress

import numpy as np
import polars as pl

from manyfit._app.cli import saved, tables
from manyfit._app.cli.options import Reading
from manyfit._app.files.columns import read_column
from manyfit._app.files.sheet import Sheet
from manyfit._loading import open_predictor
from manyfit._predictors import Predictor
from manyfit._typing import Array, Floats


def run(
    *, model: str, file: str, output: str | None, interval: float | None, explain: bool,
    unseen: str | None, reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    tables.check_table_output(output, as_json, [model, file])
    predictor = open_predictor(model, unseen)
    holds = f"{model} holds a {predictor.estimator}."
    if interval is not None and "predict_interval" not in predictor.methods:
        raise ValueError(
            f"--interval is for regression by manyfit auto or a linear model, and {holds}"
        )
    if explain and "explain" not in predictor.methods:
        raise ValueError(f"--explain is for the models of manyfit auto, and {holds}")
    sheet = saved.read_for(predictor, file, reading)
    columns = saved.read_columns(predictor, sheet, spare=[])
    X = saved.as_X(predictor, columns)
    added = _predictions(predictor, X, interval)
    if explain:
        added += [part.alias(f"part_{part.name}") for part in predictor.explain(X)]
    table = tables.beside(tables.echo(sheet, [*columns, *_true_values(predictor, sheet)]), added)
    labels = [column.name for column in (*columns, *added) if column.dtype == pl.String]
    ids = [v.name for v, c in zip(columns, predictor.columns, strict=True) if c.levels is not None]
    tables.write(table, output, as_json, ids + labels)


def _predictions(model: Predictor, X: pl.DataFrame, coverage: float | None) -> list[pl.Series]:
    """After a fit on several targets, each name ends in that of its target."""
    parts = {"prediction": model.predict(X)}
    classes = [] if model.classes is None else model.classes.tolist()
    if coverage is not None:
        parts["lower"], parts["upper"] = np.moveaxis(model.predict_interval(X, coverage), -1, 0)
    if "predict_proba" in model.methods:
        shares = _by_class(model.predict_proba(X), model.is_wide)
        parts |= {f"probability_{c}": share for c, share in zip(classes, shares, strict=True)}
    elif len(classes) == 2:
        parts["decision"] = model.decision_function(X)
    if "predict_subcategory" in model.methods and len(classes) == 2:
        parts["subcategory"] = model.predict_subcategory(X)
    if not model.is_wide:
        return [_series(name, values) for name, values in parts.items()]
    return [
        _series(f"{name}_{target}", values[:, place])
        for place, target in enumerate(saved.target_names(model))
        for name, values in parts.items()
    ]


def _by_class(probabilities: Floats | list[Floats], is_wide: bool) -> Floats:
    """With the classes on the first axis, then the rows, then any targets."""
    if is_wide and not isinstance(probabilities, list):
        return np.array([1 - probabilities, probabilities])
    return np.transpose(probabilities)


def _series(name: str, values: Array) -> pl.Series:
    return pl.Series(name, values.tolist() if values.dtype == object else values)


def _true_values(model: Predictor, sheet: Sheet) -> list[pl.Series]:
    """Any of the target's columns in the file, so that they are written as predictions are."""
    columns = []
    for target in saved.target_names(model) if model.classes is None else []:
        with suppress(ValueError):  # they are not needed, so they may hold anything
            columns.append(read_column(sheet, sheet.column(target, "--target"), "number"))
    return columns
