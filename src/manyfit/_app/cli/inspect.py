"""manyfit inspect."""

import click
import numpy as np
import polars as pl

from manyfit._app.cli import console, saved, summary, tables
from manyfit._checks import preview
from manyfit._estimators.base import SavedEstimator
from manyfit._loading import load
from manyfit._predictors import predictor_of
from manyfit._typing import UserTable

_SHOWN_FEATURES = 30


def run(
    *, model: str, coefficients: bool, effects: str | None, output: str | None, as_json: bool
) -> None:
    if coefficients and effects is not None:
        raise click.UsageError("Give --coefficients or --effects, not both.")
    tables.check_table_output(output, as_json, [model])
    estimator = load(model)
    predictor = predictor_of(estimator)
    has_effects = hasattr(estimator, "effects")
    if effects is not None or (has_effects and output is not None and not coefficients):
        tables.write(_effects(estimator, effects), output, as_json, ["level", "term", "class"])
    elif coefficients or output is not None:
        ids = [*saved.id_names(predictor), "task", "class", "term"]
        tables.write(_coefficients(estimator), output, as_json, ids)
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


def _effects(estimator: SavedEstimator, of: str | None) -> pl.DataFrame:
    if not hasattr(estimator, "effects"):
        raise ValueError(
            f"--effects is for the models of manyfit auto, and this is a "
            f"{type(estimator).__name__}; try --coefficients."
        )
    names = [column.name for column in predictor_of(estimator).columns]
    if of and of not in names:  # a combination, whose columns the library joins by slashes
        of = of.replace(":", "/").replace(",", "/")
    return _as_polars(estimator.effects(of or None))


def _coefficients(estimator: SavedEstimator) -> pl.DataFrame:
    """Of a model of auto, the weights that all tasks share."""
    for method in ("coef_table", "shared_effects"):
        if hasattr(estimator, method):
            return _as_polars(getattr(estimator, method)())
    raise ValueError(f"A {type(estimator).__name__} has no table of weights.")


def _as_polars(table: UserTable) -> pl.DataFrame:
    """A model that was fitted in Python gives frames of the library that it was fitted with."""
    if isinstance(table, pl.DataFrame):
        return table
    return pl.DataFrame({name: table[name].tolist() for name in table.columns}, strict=False)


def _say_spread(estimator: SavedEstimator) -> None:
    """How each weight varies among the tasks."""
    if estimator.coef_.ndim != 2:
        return
    table = _coefficients(estimator)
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
