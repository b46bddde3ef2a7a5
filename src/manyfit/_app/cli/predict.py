"""manyfit predict."""

from contextlib import suppress

import click
import polars as pl

from manyfit._app.cli import answers, console, saved, tables
from manyfit._app.cli.options import Reading
from manyfit._app.files.columns import read_column
from manyfit._app.files.sheet import Sheet, count
from manyfit._checks import preview
from manyfit._loading import open_predictor
from manyfit._predictors import Predictor


def run(
    *, model: str, file: str, output: str | None, interval: float | None,
    quantile: tuple[float, ...], total_by: tuple[str, ...], explain: bool, known: bool,
    unseen: str | None, reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    if total_by and explain:
        raise click.UsageError("Give --total-by or --explain, not both.")
    tables.check_table_output(output, as_json, [model, file])
    predictor = open_predictor(model, unseen)
    sheet = saved.read_for(predictor, file, reading)
    columns = saved.read_columns(predictor, sheet, spare=[])
    X = saved.as_X(predictor, columns)
    if total_by:
        table = answers.totals(predictor, X, total_by, interval or 0.9, quantile)
        tables.write(table, output, as_json, table.columns)
        return
    given = _known(predictor, sheet) if known and "known" in predictor.methods else None
    added = answers.predictions(predictor, X, interval, quantile, given)
    for target, single in answers.each_target(predictor).items() if explain else ():
        parts = answers.method(single, "explain", "--explain")(X)
        added += [part.alias("_".join(filter(None, ["part", part.name, target]))) for part in parts]
    table = tables.beside(tables.echo(sheet, [*columns, *_true_values(predictor, sheet)]), added)
    labels = [column.name for column in (*columns, *added) if column.dtype == pl.String]
    ids = [v.name for v, c in zip(columns, predictor.columns, strict=True) if c.levels is not None]
    tables.write(table, output, as_json, ids + labels)


def _known(model: Predictor, sheet: Sheet) -> pl.DataFrame | None:
    """The targets that the file has, from which the model fills in the others."""
    names = list(filter(None, map(sheet.find, saved.target_names(model))))
    known = saved.read_targets_for(model, sheet, names)
    if not (n_cells := sum(column.count() for column in known)):
        return None
    console.note(
        f"Kept {count(n_cells, 'known value')} of {preview(c.name for c in known if c.count())}, "
        "and used them to predict the empty cells; --no-known predicts every cell without them."
    )
    return known


def _true_values(model: Predictor, sheet: Sheet) -> list[pl.Series]:
    """Any of the target's columns in the file, so that they are written as predictions are."""
    columns = []
    for target in saved.target_names(model) if model.classes is None else []:
        with suppress(ValueError):  # they are not needed, so they may hold anything
            columns.append(read_column(sheet, sheet.column(target, "--target"), "number"))
    return columns
