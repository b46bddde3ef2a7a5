"""manyfit fit."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from manyfit._app.cli import console, estimators, tables
from manyfit._app.cli.options import Method, Reading, Roles
from manyfit._app.cli.saved import Saved
from manyfit._app.cli.summary import say_summary, summarize
from manyfit._app.cli.training import prepare
from manyfit._app.files.parquet import parquet_files
from manyfit._app.files.writing import writing_to


def run(
    *, file: str, roles: Roles, output: str | None, report: str | None, weight: str | None,
    model: str, method: Method, scheduler: str | None, workers: int | None, reading: Reading,
    as_json: bool,
) -> None:  # fmt: skip
    if output == "-" or (output is None and report is None):
        raise click.UsageError("Say where to save the model, with -o MODEL.")
    if "auto" in method.sharing and len(set(method.sharing)) > 1:
        raise click.UsageError("--sharing auto picks its own kinds; give it alone, or list others.")
    tables.check_outputs([output, report], [file, method.edges])
    if roles.classify is None:
        roles = replace(roles, classify=estimators.needs_classes(model, method))
    if scheduler is not None or workers is not None:
        local = {"--report": report, "--weight": weight, "--categorical": roles.categorical}
        _check_cluster(file, scheduler, workers, local | {"--model": model != "linear"})
        from manyfit._app.cli.cluster import fit_on_cluster

        estimator = fit_on_cluster(Path(file), roles, method, reading, scheduler, workers)
    else:
        sheet = tables.read(file, reading, [*roles.task, *roles.target])
        rows = prepare(sheet, roles, weight, ids_only=model in ("matrix", "tensor"))
        estimator = estimators.build(model, method, rows.classify, rows.task)
        weights = {} if rows.weights is None else {"sample_weight": rows.weights}
        estimator.fit(rows.X, rows.y, **weights)
        estimator._origin = rows.origin()
    if output is not None:
        save(estimator, output, as_json)
    if report is not None:
        write_report(report, estimator, rows.X, rows.y, ", ".join(rows.targets))


def save(estimator: Any, output: str, as_json: bool) -> None:
    """Write the model and describe it."""
    if "verbose" in estimator.get_params(deep=False):
        estimator.set_params(verbose=False)
    with writing_to(output):
        estimator.save(output)
    (console.say_json if as_json else say_summary)(summarize(Saved(estimator)))
    console.status(f"Saved the model to {output}.")


def write_report(path: str, estimator: Any, X: Any, y: Any, target: str) -> None:
    from manyfit._app import report as _report

    with writing_to(path):
        _report.write_report(
            path, estimator, X, y, target=target, notes=list(console.notes()),
            verbose=console.shows_progress(),
        )  # fmt: skip
    console.status(f"Wrote the report to {path}.")


def _check_cluster(
    folder: str, scheduler: str | None, workers: int | None, local: dict[str, Any]
) -> None:
    if scheduler is not None and workers is not None:
        raise click.UsageError("Give --scheduler or --workers, not both.")
    if not Path(folder).is_dir() or not parquet_files(Path(folder)):
        raise click.UsageError("With --scheduler or --workers, FILE is a folder of Parquet files.")
    for flag, value in local.items():
        if value:
            raise click.UsageError(f"{flag} does not go with --scheduler or --workers.")
