"""Each command's flags and help. Its work is in the module of the same name."""

from functools import partial
from importlib import import_module
from typing import Any

import click

from manyfit._app.cli import options
from manyfit._app.cli.options import MODEL, OUTPUT, TABLE

_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
_model_output = click.option(
    "-o", "--output", type=OUTPUT, metavar="MODEL", help="Where to save the model."
)
_interval = partial(
    click.option, "--interval", type=_SHARE, metavar="[SHARE]", is_flag=False, flag_value=0.9
)
_quantile = click.option(
    "--quantile",
    type=_SHARE,
    metavar="SHARE",
    multiple=True,
    help="Add the value that this share of true values stay below. Repeat it for several.",
)
_total_by = options.columns(
    "--total-by", help="Give the sum for each value of this column, or with none the grand total."
)


def _run(command: str, values: dict[str, Any]) -> None:
    import_module(f"manyfit._app.cli.{command}").run(**values)


@click.command()
@options.report
@options.as_json
@options.quiet
def demo(**values: Any) -> None:
    """See what manyfit auto does with a real table.

    Forecasts life expectancy in 142 countries.

    \b
    Example:
      manyfit demo --report demo.html
    """
    _run("demo", values)


@click.command()
@click.argument("file", type=TABLE)
@options.every_role
@_model_output
@options.report
@options.weight
@options.auto
@options.reading
@options.as_json
@options.quiet
def auto(**values: Any) -> None:
    """Fit the best model that it can find, given only what the columns are.

    FILE is CSV or other text (also gzipped), a workbook, Parquet, a folder of Parquet files, an
    SPSS, Stata or SAS file, or - for standard input.

    \b
    Example:
      manyfit auto sales.csv --task store --target units --time week -o sales.manyfit
      manyfit auto assays.csv --target solubility --target clearance -o assays.manyfit
      manyfit auto stores-by-month.xlsx --task store --wide -o sales.manyfit
    """
    _run("auto", values)


@click.command()
@click.argument("file", type=TABLE)
@options.roles
@_model_output
@options.report
@options.weight
@click.option(
    "--model",
    type=click.Choice(options.MODELS),
    metavar="NAME",
    default="linear",
    help=f"{', '.join(options.MODELS)}. [default: linear]",
)
@options.method
@click.option("--scheduler", metavar="ADDRESS", help="Fit a folder of Parquet files on Dask.")
@click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="The same, on N local processes."
)
@options.reading
@options.as_json
@options.quiet
def fit(**values: Any) -> None:
    """Fit a linear model for each task, with a kind of sharing that you can name.

    FILE is as for auto, which also follows curves, counts and time.

    \b
    Example:
      manyfit fit exams.csv --task school --target score --drop pupil -o exams.manyfit
    """
    _run("fit", values)


@click.command()
@click.argument("model", type=MODEL)
@click.argument("file", type=TABLE)
@options.table_output
@_interval(help="Add a lower and an upper end that cover this share of true values, or 0.9.")
@_quantile
@_total_by
@click.option("--explain", is_flag=True, help="Add each column's part of the prediction.")
@click.option(
    "--known/--no-known",
    default=True,
    help="With several targets, whether to use those that FILE has. [default: known]",
)
@click.option(
    "--unseen",
    type=click.Choice(["warn", "ignore", "error"]),
    help="What to do about tasks that the model has not seen.",
)
@options.reading
@options.as_json
@options.quiet
def predict(**values: Any) -> None:
    """Add a column of predictions to a table.

    The rows keep their order. For classes there is also each one's probability.

    \b
    Example:
      manyfit predict exams.manyfit pupils.csv --interval 0.9 -o predictions.xlsx
    """
    _run("predict", values)


@click.command()
@click.argument("model", type=MODEL)
@click.option(
    "--horizon", type=click.IntRange(min=1), metavar="N", required=True, help="How many periods."
)
@click.option("--future", type=TABLE, help="The coming values of the features that change.")
@_total_by
@_quantile
@_interval(default=0.9, help="The share of true values between lower and upper. [default: 0.9]")
@options.table_output
@options.reading
@options.as_json
@options.quiet
def forecast(**values: Any) -> None:
    """Predict the next periods of every task.

    MODEL is one of manyfit auto with --time.

    \b
    Example:
      manyfit forecast sales.manyfit --horizon 12 -o forecast.xlsx
      manyfit forecast sales.manyfit --horizon 4 --future prices.csv --total-by store
    """
    _run("forecast", values)


def _with_new_rows(command: options.Command) -> click.Command:
    output = click.option(
        "-o", "--output", type=OUTPUT, metavar="MODEL", required=True, help="The new model's file."
    )
    flags = [click.argument("model", type=MODEL), click.argument("file", type=TABLE), output]
    flags += [options.known_target, options.weight, options.reading, options.as_json, options.quiet]
    return click.command()(options.with_flags(command, flags))


@_with_new_rows
def update(**values: Any) -> None:
    """Let a model of auto learn from more rows, without its old ones.

    Each task keeps what its old rows taught. What the tasks share stays fixed.

    \b
    Example:
      manyfit update sales.manyfit last-week.csv -o newer.manyfit
    """
    _run("adapt", values | {"verb": "update"})


@_with_new_rows
def adapt(**values: Any) -> None:
    """Add new tasks to a model, without its old rows.

    What the tasks share stays fixed. A task that the model has already is fitted anew on the rows
    of FILE alone.

    \b
    Example:
      manyfit adapt exams.manyfit new-school.csv -o more-exams.manyfit
    """
    _run("adapt", values | {"verb": "adapt"})


@click.command()
@click.argument("model", type=MODEL)
@click.option("--coefficients", is_flag=True, help="Give the table of each task's weights.")
@click.option(
    "--effects",
    metavar="[COLUMN]",
    is_flag=False,
    flag_value="",
    help="For a model of auto, give each task's effects with intervals, or those of a factor.",
)
@click.option(
    "--contrast", metavar="COLUMN", help="For a plain mixed model, compare a category's levels."
)
@options.columns("--by", help="Give the --contrast at each level of this category.")
@click.option("--test", is_flag=True, help="For a plain mixed model, test each feature.")
@click.option(
    "--residuals", type=TABLE, help="For a model of auto, add quantile residuals to these rows."
)
@options.known_target
@options.weight
@_interval(default=0.9, help="The coverage of the effects' intervals. [default: 0.9]")
@options.reading
@options.table_output
@options.as_json
@options.quiet
def inspect(**values: Any) -> None:
    """Describe a saved model, or list its weights, effects, contrasts or tests.

    \b
    Example:
      manyfit inspect exams.manyfit
      manyfit inspect sales.manyfit --effects
      manyfit inspect trial.manyfit --contrast treatment --by visit
      manyfit inspect exams.manyfit --coefficients -o weights.xlsx
    """
    _run("inspect", values)


@click.command()
@click.argument("file", type=TABLE)
@options.every_role
@click.option(
    "--model",
    metavar="auto|MODEL",
    help="Measure the model of manyfit auto, or one with the settings of a saved model.",
)
@click.option("--folds", type=click.IntRange(min=2), default=5, metavar="N", help="[default: 5]")
@click.option("--metric", metavar="NAME", help="rmse or mae; for classes, log_loss or error_rate.")
@click.option("--per-task", is_flag=True, help="Give each task's errors, as a table.")
@options.table_output
@options.method
@options.reading
@options.as_json
@options.quiet
def compare(**values: Any) -> None:
    """Measure kinds of sharing against separate and pooled models.

    Every kind is tested on the same rows, held out inside each task or, with --time, later than
    those it learned from.

    \b
    Example:
      manyfit compare sales.csv --task store --target units --model auto
      manyfit compare exams.csv --task school --target score --sharing mean --sharing trace-norm
    """
    _run("compare", values)


@click.command()
@click.argument("file", type=TABLE)
@options.columns(
    "--id", "--task", "ids", help="A column of ids or row labels. Repeat it for several."
)
@click.option(
    "--target", "--value", "target", metavar="COLUMN", help="A long table's column of values."
)
@options.columns("--drop", help="In a wide table, a column to leave as it is.")
@click.option("--all", "every", is_flag=True, help="Add the combinations that a long table lacks.")
@click.option(
    "--top",
    type=click.IntRange(min=1),
    metavar="N",
    help="For each first id, give only the N best of the second ids that it has no value for.",
)
@options.table_output
@options.tuning
@options.reading
@options.as_json
@options.quiet
def complete(**values: Any) -> None:
    """Fill the empty cells of a wide or a long table.

    In a wide table every column of numbers is filled. A long one has a --target and two or more
    columns of ids. Values that are there already stay as they are.

    \b
    Example:
      manyfit complete grades.xlsx --id pupil -o filled.xlsx
      manyfit complete ratings.csv --id user --id film --target stars --top 5
    """
    _run("complete", values)


@click.command()
@click.argument("model", type=MODEL)
@click.argument("file", type=TABLE)
@options.known_target
@click.option(
    "--held-out/--training",
    default=True,
    help="Whether FILE has rows that fit never saw, or just those that it did. [default: held-out]",
)
@click.option(
    "--delta",
    type=_SHARE,
    default=0.05,
    metavar="SHARE",
    help="The chance of error. [default: 0.05]",
)
@click.option(
    "--range",
    "--y-range",
    "y_range",
    type=(float, float),
    metavar="LOW HIGH",
    help="For regression, the least and the most that the target can be.",
)
@click.option("--groups", metavar="COLUMN", help="Rows with the same value here count as one.")
@click.option(
    "--independent-rows", is_flag=True, help="With several targets: each row counts as one."
)
@options.reading
@options.as_json
@options.quiet
def certify(**values: Any) -> None:
    """Bound a model's error on future rows.

    \b
    Example:
      manyfit certify exams.manyfit held-out.csv --range 0 70
    """
    _run("certify", values)
