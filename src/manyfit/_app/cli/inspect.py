"""manyfit inspect."""

import textwrap
from typing import Any

import numpy as np
import polars as pl

from manyfit._app.cli import console, tables
from manyfit._app.cli.saved import Saved
from manyfit._app.cli.summary import listed, say_summary, summarize
from manyfit._checks import preview

_SHOWN_FEATURES = 30


def run(*, model: str, coefficients: bool, output: str | None, as_json: bool) -> None:
    tables.check_table_output(output, as_json, [model])
    saved = Saved.load(model)
    if coefficients or output is not None:
        tables.write(_coefficients(saved), output, as_json, [*saved.id_names, "task", "class"])
        return
    summary = summarize(saved)
    tasks = saved.id_levels[0].labels if saved.is_completion else saved.estimator.tasks_
    if as_json:
        console.say_json(summary | {"tasks": tasks})
        return
    say_summary(summary)
    console.say(f"  ids       {preview(tasks, 10)}")
    console.say(
        textwrap.fill(
            listed(summary["parameters"]), 100, initial_indent="  settings  ",
            subsequent_indent=" " * 12,
        )
    )  # fmt: skip
    for sentence in summary["notes"]:
        console.say(f"  note      {sentence}")
    if hasattr(saved.estimator, "coef_table") and getattr(saved.estimator, "kernel", None) is None:
        _say_spread(_coefficients(saved), saved.estimator)


def _coefficients(saved: Saved) -> pl.DataFrame:
    if not hasattr(saved.estimator, "coef_table"):
        raise ValueError(f"A {type(saved.estimator).__name__} has no table of weights.")
    table = saved.estimator.coef_table()
    if isinstance(table, pl.DataFrame):
        return table
    return pl.DataFrame({name: table[name].tolist() for name in table.columns})


def _say_spread(table: pl.DataFrame, estimator: Any) -> None:
    """How each weight varies among the tasks."""
    if estimator.coef_.ndim != 2:
        return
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
