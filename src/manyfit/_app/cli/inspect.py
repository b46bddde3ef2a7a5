"""manyfit inspect."""

import click
import numpy as np
import polars as pl

from manyfit._app.cli import answers, console, saved, summary, tables
from manyfit._app.cli.options import Reading
from manyfit._app.cli.roles import read_weights
from manyfit._checks import preview
from manyfit._estimators.base import SavedEstimator
from manyfit._loading import load
from manyfit._predictors import Predictor, predictor_of
from manyfit._typing import UserTable

_SHOWN_FEATURES = 30


def run(
    *, model: str, coefficients: bool, effects: str | None, contrast: str | None,
    by: tuple[str, ...], test: bool, residuals: str | None, target: tuple[str, ...],
    weight: str | None, interval: float, output: str | None, reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    asked = {
        "--coefficients": coefficients, "--effects": effects is not None, "--contrast": contrast,
        "--test": test, "--residuals": residuals,
    }  # fmt: skip
    if len(flags := [flag for flag, value in asked.items() if value]) > 1:
        raise click.UsageError(f"Give {flags[0]} or {flags[1]}, not both.")
    if by and not contrast:
        raise click.UsageError("--by goes with --contrast.")
    if (target or weight) and not residuals:
        raise click.UsageError("--target and --weight go with --residuals.")
    tables.check_table_output(output, as_json, [model, residuals])
    estimator = load(model)
    predictor = predictor_of(estimator)
    if residuals:
        table = _residuals(estimator, residuals, reading, target, weight)
        tables.write(table, output, as_json, saved.id_names(predictor))
    elif flags or output is not None:
        if contrast:
            table = answers.by_target(predictor, lambda one: _contrast(one, contrast, by, interval))
        elif test:
            table = answers.by_target(
                predictor, lambda one: answers.method(one, "test", "--test")()
            )
        elif effects is not None or ("effects" in predictor.methods and not coefficients):
            table = answers.as_polars(_effects(predictor, effects, interval))
        else:
            table = answers.as_polars(_coefficients(estimator, interval))
        tables.write(table, output, as_json, table.columns)
    elif as_json:
        console.say_json(summary.summarize(estimator) | {"tasks": predictor.tasks.labels})
    else:
        summary.say_summary(estimator)
        summary.say_line("ids", preview(predictor.tasks.labels, 10))
        summary.say_line("settings", summary.listed(summary.plain_settings(estimator)))
        for sentence in predictor.origin.get("notes", []):
            console.say(f"  note        {sentence}")
        if hasattr(estimator, "coef_table") and getattr(estimator, "kernel", None) is None:
            _say_spread(estimator)


def _contrast(model: Predictor, of: str, by: tuple[str, ...], coverage: float) -> UserTable:
    column, *others = saved.model_columns(model, [of], "--contrast")
    if others:
        raise click.UsageError("--contrast takes one column; give the others to --by.")
    levels = saved.model_columns(model, by, "--by") or None
    return answers.method(model, "contrast", "--contrast")(column, levels, coverage)


def _effects(model: Predictor, of: str | None, coverage: float) -> UserTable:
    if of and of not in [column.name for column in model.columns]:
        of = of.replace(":", "/").replace(",", "/")  # as the library names a combination
    return answers.method(model, "effects", "--effects")(of or None, coverage)


def _coefficients(estimator: SavedEstimator, coverage: float) -> UserTable:
    """Of a model of auto, the weights that all tasks share."""
    if hasattr(estimator, "coef_table"):
        return estimator.coef_table()
    if hasattr(estimator, "shared_effects"):
        return estimator.shared_effects(coverage)
    raise ValueError(f"A {type(estimator).__name__} has no table of weights.")


def _residuals(
    estimator: SavedEstimator, path: str, reading: Reading, target: tuple[str, ...],
    weight: str | None,
) -> pl.DataFrame:  # fmt: skip
    model = predictor_of(estimator)
    if not hasattr(estimator, "residuals") or model.is_wide:
        raise ValueError("--residuals is for the models of manyfit auto with one target.")
    sheet, X, y = saved.read_labelled(model, path, reading, target)
    scores = pl.Series("residual", estimator.residuals(X, y, read_weights(sheet, weight)))
    return tables.beside(sheet.cells, [*answers.predictions(model, X, None, ())[:1], scores])


def _say_spread(estimator: SavedEstimator) -> None:
    """How each weight varies among the tasks."""
    if estimator.coef_.ndim != 2:
        return
    table = answers.as_polars(estimator.coef_table())
    names = table.columns[-estimator.coef_.shape[1] - 1 :]
    shown = names[:_SHOWN_FEATURES]
    quantiles = np.quantile(table.select(shown).to_numpy(), [0.5, 0.05, 0.95], axis=0).tolist()
    console.say("")
    console.say_table(
        ["weight", "median task", "5th percentile", "95th percentile"],
        list(zip(shown, *quantiles, strict=True)),
    )
    if len(names) > len(shown):
        console.say(f"and {len(names) - len(shown):,} more; --coefficients gives them all.")
