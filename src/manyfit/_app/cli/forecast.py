"""manyfit forecast."""

import polars as pl

from manyfit._app.cli import answers, saved, tables
from manyfit._app.cli.options import Reading
from manyfit._loading import open_predictor
from manyfit._predictors import Predictor


def run(
    *, model: str, horizon: int, future: str | None, total_by: tuple[str, ...],
    quantile: tuple[float, ...], interval: float, output: str | None, reading: Reading,
    as_json: bool,
) -> None:  # fmt: skip
    tables.check_table_output(output, as_json, [model, future])
    predictor = open_predictor(model)
    answers.method(predictor, "forecast", "manyfit forecast")
    coming = None if future is None else saved.read_some_columns(predictor, future, reading)
    table = answers.by_target(
        predictor, lambda single: _forecast(single, horizon, coming, total_by, interval, quantile)
    )
    tables.write(table, output, as_json, [c.name for c in table if c.dtype == pl.String])


def _forecast(
    model: Predictor, horizon: int, coming: pl.DataFrame | None, total_by: tuple[str, ...],
    coverage: float, quantiles: tuple[float, ...],
) -> pl.DataFrame:  # fmt: skip
    if total_by or quantiles:
        X = answers.as_polars(answers.method(model, "future_rows", "")(horizon, coming))
    if total_by:
        return answers.totals(model, X, total_by, coverage, quantiles)
    table = answers.as_polars(answers.method(model, "forecast", "")(horizon, coming, coverage))
    if not quantiles:
        return table
    return tables.beside(table, answers.predictions(model, X, None, quantiles)[1:])
