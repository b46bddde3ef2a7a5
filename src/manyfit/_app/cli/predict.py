"""manyfit predict."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from manyfit._app.cli import tables
from manyfit._app.cli.options import Reading
from manyfit._app.cli.saved import Saved
from manyfit._app.files.columns import read_column
from manyfit._app.files.sheet import Sheet


def run(
    *, model: str, file: str, output: str | None, interval: float | None, unseen: str | None,
    reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    tables.check_table_output(output, as_json, [model, file])
    saved = Saved.load(model)
    if interval is not None and not hasattr(saved.estimator, "predict_interval"):
        raise ValueError(
            f"--interval is for linear and kernel regression, and {model} holds a "
            f"{type(saved.estimator).__name__}."
        )
    if unseen is not None:
        saved.estimator.set_params(unseen=unseen)
    sheet = saved.read(file, reading)
    columns = saved.columns(sheet, spare=[])
    added = _predictions(saved, saved.as_X(columns), interval)
    table = tables.beside(tables.echo(sheet, [*columns, *_true_values(saved, sheet)]), added)
    labels = [column.name for column in (*columns, *added) if column.dtype == pl.String]
    ids = [columns[place].name for place in saved.schema.task_columns]
    tables.write(table, output, as_json, ids + labels)


def _predictions(saved: Saved, X: pl.DataFrame, coverage: float | None) -> list[pl.Series]:
    """After a fit on several targets, each name ends in that of its target."""
    estimator = saved.estimator
    parts = {"prediction": estimator.predict(X)}
    if coverage is not None:
        parts["lower"], parts["upper"] = np.moveaxis(estimator.predict_interval(X, coverage), -1, 0)
    if hasattr(estimator, "predict_proba"):
        shares = _by_class(estimator.predict_proba(X), saved.is_wide)
        parts |= {f"probability_{c}": share for c, share in zip(saved.classes, shares, strict=True)}
    elif saved.classes is not None and len(saved.classes) == 2:
        parts["decision"] = estimator.decision_function(X)
    if hasattr(estimator, "predict_subcategory") and len(saved.classes) == 2:
        parts["subcategory"] = estimator.predict_subcategory(X)
    if not saved.is_wide:
        return [_series(name, values) for name, values in parts.items()]
    return [
        _series(f"{name}_{target}", values[:, place])
        for place, target in enumerate(saved.targets)
        for name, values in parts.items()
    ]


def _by_class(probabilities: Any, is_wide: bool) -> Any:
    """With the classes on the first axis, then the rows, then any targets."""
    if not is_wide:
        return probabilities.T
    if isinstance(probabilities, list):
        return np.transpose(probabilities)
    return [1 - probabilities, probabilities]


def _series(name: str, values: Any) -> pl.Series:
    return pl.Series(name, values.tolist() if values.dtype == object else values)


def _true_values(saved: Saved, sheet: Sheet) -> list[pl.Series]:
    """Any of the target's columns in the file, so that they are written as predictions are."""
    columns = []
    for target in saved.targets if saved.classes is None else []:
        with suppress(ValueError):  # they are not needed, so they may hold anything
            columns.append(read_column(sheet, sheet.column(target, "--target"), "number"))
    return columns
