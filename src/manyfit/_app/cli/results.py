"""What a fit leaves behind: the model file and the report."""

import click
import polars as pl

from manyfit._app.cli import console, summary, tables
from manyfit._app.cli.training import Training
from manyfit._app.files.writing import writing_to
from manyfit._estimators.base import SavedEstimator


def check_results(output: str | None, report: str | None, inputs: list[str | None]) -> None:
    if output == "-" or (output is None and report is None):
        raise click.UsageError("Say where to save the model, with -o MODEL.")
    tables.check_outputs([output, report], inputs)


def save(estimator: SavedEstimator, output: str | None, as_json: bool) -> None:
    """Write the model, if there is a file for it, and describe it."""
    if "verbose" in estimator.get_params(deep=False):
        estimator.set_params(verbose=False)
    if output is not None:
        with writing_to(output):
            estimator.save(output)
    if as_json:
        console.say_json(summary.summarize(estimator))
    else:
        summary.say_summary(estimator)
    if output is not None:
        console.status(f"Saved the model to {output}.")


def write_report(path: str, estimator: SavedEstimator, rows: Training) -> None:
    from manyfit._app import report
    from manyfit._app.report.subject import Subject

    y = rows.y.to_numpy() if isinstance(rows.y, pl.DataFrame | pl.Series) else rows.y
    warnings = console.notes("Warning")
    report.write_report(
        path,
        Subject(estimator, rows.X, y, rows.weights, ", ".join(rows.targets)),
        notes=[note for note in console.notes() if note not in warnings],
        warnings=warnings,
        description=[f"{label.capitalize()}: {text}." for label, text in summary.lines(estimator)],
        verbose=console.shows_progress(),
    )
    console.status(f"Wrote the report to {path}.")
