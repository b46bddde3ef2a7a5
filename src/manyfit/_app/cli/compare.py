"""manyfit compare."""

from dataclasses import replace

import polars as pl

from manyfit import model_selection
from manyfit._app.cli import console, estimators, tables
from manyfit._app.cli.options import Method, Reading, Roles
from manyfit._app.cli.training import prepare


def run(
    *, file: str, roles: Roles, folds: int, metric: str | None, per_task: bool, output: str | None,
    method: Method, reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    tables.check_table_output(output, as_json, [file, method.edges])
    if roles.classify is None:
        roles = replace(
            roles, classify=not roles.exposure and estimators.needs_classes("linear", method)
        )
    rows = prepare(tables.read(file, reading, [*roles.task, *roles.target]), roles, None)
    estimator = estimators.build("linear", method, rows.classify, rows.task, rows.exposure)
    kinds = estimator.sharing if isinstance(estimator.sharing, list) else [estimator.sharing]
    results = model_selection.compare(
        rows.X, rows.y, task=rows.task, sharings=kinds if method.sharing or method.edges else None,
        estimator=estimator.set_params(sharing="auto", verbose=False), cv=folds, metric=metric,
        per_task=per_task, random_state=method.seed or 0, verbose=console.shows_progress(),
    )  # fmt: skip
    if per_task or as_json or output is not None:
        tables.write(results, output, as_json, [*rows.tasks, "task"])
    else:
        usual = {"logistic": "log_loss", "hinge": "error_rate"}.get(estimator.loss, "rmse")
        _say_results(results, metric or usual)


def _say_results(results: pl.DataFrame, metric: str) -> None:
    lines = []
    for row in results.fill_nan(None).iter_rows(named=True):
        helped = None if row["helped"] is None else f"{row['helped']:.0%}"
        seconds = f"{row['seconds']:.1f}"
        lines.append([row["sharing"], row["error"], row["standard_error"], helped, seconds])
    console.say_table(["sharing", metric, "standard error", "tasks helped", "seconds"], lines)
