"""manyfit fit."""

from dataclasses import replace
from pathlib import Path

import click

from manyfit._app.cli import advice, console, estimators, panels, results
from manyfit._app.cli.options import Method, Reading, Roles
from manyfit._app.cli.training import prepare
from manyfit._app.files.parquet import parquet_files
from manyfit._estimators.base import set_origin
from manyfit._predictors import predictor_of


def run(
    *, file: str, roles: Roles, output: str | None, report: str | None, weight: str | None,
    model: str, method: Method, scheduler: str | None, workers: int | None, reading: Reading,
    as_json: bool,
) -> None:  # fmt: skip
    if "auto" in method.sharing and len(set(method.sharing)) > 1:
        raise click.UsageError("--sharing auto picks its own kinds; give it alone, or list others.")
    results.check_results(output, report, [file, method.edges])
    if roles.classify is None:
        roles = replace(
            roles, classify=not roles.exposure and estimators.needs_classes(model, method)
        )
    if scheduler is not None or workers is not None:
        local = {"--report": report, "--weight": weight, "--exposure": roles.exposure}
        _check_cluster(file, scheduler, workers, local | {"--model": model != "linear"})
        from manyfit._app.cli.cluster import fit_on_cluster

        estimator = fit_on_cluster(Path(file), roles, method, reading, scheduler, workers)
    else:
        rows = prepare(
            *panels.read(file, reading, roles), weight, ids_only=model in ("matrix", "tensor")
        )
        estimator = estimators.build(model, method, rows.classify, rows.task, rows.exposure)
        weights = {} if rows.weights is None else {"sample_weight": rows.weights}
        estimator.fit(rows.X, rows.y, **weights)
        set_origin(estimator, rows.origin())
        if model == "linear" and method.kernel is None and len(rows.targets) == 1:
            is_squared = estimator.loss == "squared"
            if reasons := list(advice.reasons_for_auto(predictor_of(estimator), rows, is_squared)):
                console.note(f"manyfit auto is likely to do better, as {' and '.join(reasons)}.")
    if output is not None:
        results.save(estimator, output, as_json)
    if report is not None:
        results.write_report(report, estimator, rows)


def _check_cluster(
    folder: str, scheduler: str | None, workers: int | None, local: dict[str, object]
) -> None:
    if scheduler is not None and workers is not None:
        raise click.UsageError("Give --scheduler or --workers, not both.")
    if not Path(folder).is_dir() or not parquet_files(Path(folder)):
        raise click.UsageError("With --scheduler or --workers, FILE is a folder of Parquet files.")
    for flag, value in local.items():
        if value:
            raise click.UsageError(f"{flag} does not go with --scheduler or --workers.")
