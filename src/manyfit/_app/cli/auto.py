"""manyfit auto."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from manyfit import ManyfitClassifier, ManyfitRegressor
from manyfit._app.cli import advice, console, estimators, panels, results
from manyfit._app.cli.flags import in_flags
from manyfit._app.cli.options import Auto, Reading, Roles, is_for_classes
from manyfit._app.cli.roles import read_factors
from manyfit._app.cli.training import Training, prepare
from manyfit._checks import preview
from manyfit._estimators.base import SavedEstimator, set_origin
from manyfit._predictors import predictor_of


def run(
    *, file: str, roles: Roles, output: str | None, report: str | None, weight: str | None,
    auto: Auto, reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    results.check_results(output, report, [file])
    estimator, rows = configure(file, roles, weight, auto, reading)
    fit(estimator, rows)
    results.save(estimator, output, as_json)
    if report is not None:
        results.write_report(report, estimator, rows)


def fit(estimator: SavedEstimator, rows: Training) -> None:
    estimator.fit(rows.X, rows.y, sample_weight=rows.weights)
    for sentence in estimator.summary().notes:
        is_known = "have empty cells" in sentence  # they were counted as the file was read
        if not is_known and not any(in_flags(sentence) in said for said in console.notes()):
            console.note(sentence)
    for sentence in advice.unnamed_roles(rows, predictor_of(estimator).has_log_link):
        console.note(sentence)
    set_origin(estimator, rows.origin())


def configure(
    file: str, roles: Roles, weight: str | None, auto: Auto, reading: Reading
) -> tuple[SavedEstimator, Training]:
    """The unfitted estimator that the flags ask for, and its rows."""
    loss = "ordinal" if auto.order and auto.loss is None else auto.loss
    if roles.classify is None and (loss not in (None, "auto") or roles.exposure or roles.trials):
        roles = replace(roles, classify=bool(is_for_classes(loss)))
    sheet, roles = panels.read(file, reading, roles, weight)
    rows = prepare(sheet, roles, weight, for_auto=True)
    if loss == "ordinal":
        rows = replace(rows, y=_in_order(rows, auto.order))
    estimator = (ManyfitClassifier if rows.classify else ManyfitRegressor)(
        rows.task, factors=rows.factors, time=rows.time, verbose=console.shows_progress()
    )
    slopes, correlated = _slopes(rows, auto.slopes)
    products = list(read_factors(sheet, auto.interaction, "--interaction"))
    estimators.apply_flags(
        estimator,
        {
            "--exposure": ("exposure", rows.exposure),
            "--trials": ("trials", rows.trials),
            "--categorical": ("categorical", rows.categorical or None),
            "--text": ("text", rows.texts),
            "--encoder": ("encoder", auto.encoder),
            "--loss": ("loss", None if loss == "auto" else loss),
            "--shared": ("shared", auto.shared),
            "--slopes": ("slopes", slopes),
            "--slopes with ||": ("correlated", correlated),
            "--interaction": ("interactions", products or None),
            "--noise": ("noise", auto.noise),
            "--gaps": ("gaps", auto.gaps),
            "--typos": ("typos", auto.typos),
            "--weights": ("weights", auto.weights),
            "--folds": ("cv", auto.folds),
            "--seed": ("random_state", auto.seed),
            "--jobs": ("n_jobs", auto.jobs),
        },
    )
    return estimator, rows


def _slopes(rows: Training, texts: Sequence[str]) -> tuple[object, object]:
    """The arguments `slopes` and `correlated`, from x, x|id or x||id. None leaves one as it is."""
    sheet = rows.sheet
    if not texts or (list(texts) == ["none"] and not sheet.find("none")):
        return ([] if texts else None), None
    task = rows.tasks[0] if len(rows.tasks) == 1 else tuple(rows.tasks)
    slopes: dict[object, list[str | tuple[str, ...]]] = {}
    uncorrelated = set()
    for text in texts:
        features, *named = sheet.split(text, r"\s*\|\|?\s*")
        for ids in read_factors(sheet, named, "--slopes") or [task]:
            slopes.setdefault(ids, []).extend(read_factors(sheet, [features], "--slopes"))
            uncorrelated |= {ids} if named and "||" in text else set()
    if () in slopes:
        raise ValueError("With no --task, say whose slopes they are, as in --slopes 'dose|site'.")
    correlated = [ids for ids in slopes if ids not in uncorrelated] if uncorrelated else None
    return slopes[task] if list(slopes) == [task] else slopes, correlated


def _in_order(rows: Training, order: str | None) -> pl.Series:
    """Ordered classes: as --order lists them, or by the codes behind their labels, or sorted."""
    if len(rows.targets) > 1:
        raise ValueError("Ordered classes take one --target; fit each by itself.")
    y, (name,) = pl.Series(rows.targets[0], rows.y.tolist()), rows.targets
    if order is None:
        codes = rows.sheet.numbers(name)
        if y.dtype != pl.String:
            return y
        if codes.has_nulls():
            raise ValueError(
                f"The classes of {name!r} are words, {preview(y.unique().sort())}; list them from "
                "lowest to highest with --order, with commas between."
            )
        return y.cast(pl.Enum(y.gather(codes.arg_sort()).unique(maintain_order=True)))
    classes = list(dict.fromkeys(word.strip() for word in order.split(",")))
    if absent := sorted(set(y.cast(pl.String)) - set(classes)):
        raise ValueError(f"--order lacks {preview(absent)}; list every class of {name!r}.")
    return y.cast(pl.String).cast(pl.Enum(classes))
