"""manyfit compare."""

from dataclasses import replace

import polars as pl

from manyfit import model_selection
from manyfit._app.cli import auto, console, estimators, panels, saved, tables
from manyfit._app.cli.options import Auto, Method, Reading, Roles
from manyfit._app.cli.training import prepare
from manyfit._loading import load
from manyfit._predictors import predictor_of


def run(
    *, file: str, roles: Roles, model: str | None, folds: int, metric: str | None, per_task: bool,
    output: str | None, method: Method, reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    is_auto = model == "auto" or (
        model is None and any([roles.factor, roles.time, roles.wide, roles.trials, roles.text])
    )
    tables.check_table_output(output, as_json, [file, method.edges, None if is_auto else model])
    if is_auto:
        flags = Auto(
            method.loss,
            weights=method.weights,
            typos=method.typos,
            seed=method.seed,
            jobs=method.jobs,
        )
        estimator, rows = auto.configure(file, roles, None, flags, reading)
        X, y = rows.X, rows.y
    elif model is not None:
        estimator = load(model)
        _, X, y = saved.read_labelled(predictor_of(estimator), file, reading, roles.target)
        if not hasattr(estimator, "sharing") and not hasattr(estimator, "effects"):
            raise ValueError(
                f"compare takes linear models and those of auto, and {model} is neither."
            )
    else:
        if roles.classify is None:
            classify = not roles.exposure and estimators.needs_classes("linear", method)
            roles = replace(roles, classify=classify)
        rows = prepare(*panels.read(file, reading, roles), None)
        estimator = estimators.build("linear", method, rows.classify, rows.task, rows.exposure)
        X, y = rows.X, rows.y
    is_named = hasattr(estimator, "sharing") and (model or method.sharing or method.edges)
    kinds = estimator.sharing if is_named else None
    if model is not None or is_auto:
        kinds = estimators.named_sharing(method, estimator.task) or kinds
    results = model_selection.compare(
        X, y, sharings=kinds, estimator=estimator.set_params(verbose=False), cv=folds,
        metric=metric, per_task=per_task, random_state=method.seed or 0,
        verbose=console.shows_progress(),
    )  # fmt: skip
    if per_task or as_json or output is not None:
        tables.write(results, output, as_json, [*X.columns, "task"])
    else:
        usual = {"logistic": "log_loss", "ordinal": "log_loss", "hinge": "error_rate"}.get(
            estimator.loss, "rmse"
        )
        _say_results(results, metric or usual)


def _say_results(results: pl.DataFrame, metric: str) -> None:
    lines = []
    for row in results.fill_nan(None).iter_rows(named=True):
        helped = None if row["helped"] is None else f"{row['helped']:.0%}"
        seconds = f"{row['seconds']:.1f}"
        lines.append([row["sharing"], row["error"], row["standard_error"], helped, seconds])
    console.say_table(["sharing", metric, "standard error", "tasks helped", "seconds"], lines)
