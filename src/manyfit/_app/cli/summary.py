"""What there is to say about a fitted model."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import asdict

from sklearn.base import BaseEstimator

from manyfit._app.cli import saved
from manyfit._app.cli.console import say
from manyfit._app.cli.estimators import part_name
from manyfit._app.files.sheet import count
from manyfit._checks import preview
from manyfit._predictors import Predictor, predictor_of
from manyfit._predictors.summary import Summary

_SAID_ELSEWHERE = ("Model", "Blend", "Notes", "Share of the variance")  # the last only with --json


def summarize(estimator: BaseEstimator) -> dict[str, object]:
    """The keys are those of --json."""
    model = predictor_of(estimator)
    features = _features(model)
    record = asdict(estimator.summary()) if hasattr(estimator, "summary") else {}
    return record | {
        "estimator": model.estimator,
        "problem": _problem(model),
        "target": saved.target_names(model),
        "classes": model.classes,
        "task": saved.id_names(model),
        "n_tasks": len(model.tasks),
        "n_rows": model.origin.get("n_rows", record.get("n_rows")),
        "n_features": len(features),
        "features": features,
        "sharing": [
            {"kind": type(kind).__name__, "share": share, "parameters": plain_settings(kind)}
            for kind, share in _kinds(estimator)
        ],
        "parameters": plain_settings(estimator),
        "outlier_tasks": getattr(estimator, "outlier_tasks_", None),
        "gap": getattr(estimator, "gap_", None),
        "n_iter": getattr(estimator, "n_iter_", None),
        "notes": model.origin.get("notes", record.get("notes", [])),
    }


def say_summary(estimator: BaseEstimator) -> None:
    model = predictor_of(estimator)
    target = f" of {preview(names)}" if (names := saved.target_names(model)) else ""
    say(f"{_problem(model).capitalize()}{target}, by {model.estimator}")
    for label, text in lines(estimator):
        say_line(label, text)
    if hasattr(estimator, "summary"):
        _say_sections(estimator.summary())


def say_line(label: str, text: str) -> None:
    say(textwrap.fill(text, 100, initial_indent=f"  {label:12}", subsequent_indent=" " * 14))


def lines(estimator: BaseEstimator) -> Iterator[tuple[str, str]]:
    """A label and a text for each."""
    model = predictor_of(estimator)
    if model.classes is not None:
        yield "classes", preview(model.classes, 10)
    if hasattr(estimator, "summary"):
        yield from _findings(estimator.summary())
        return
    by = f", by {preview(ids)}" if (ids := saved.id_names(model)) else ""
    yield "tasks", f"{len(model.tasks):,}{by}"
    if "n_rows" in model.origin:
        yield "rows", f"{model.origin['n_rows']:,}"
    if features := _features(model):
        yield "features", f"{count(len(features), 'column')}: {preview(features)}"
    kinds = _kinds(estimator)
    for kind, share in kinds:
        part = f"{share:.0%} " if len(kinds) > 1 else ""
        yield "sharing", f"{part}{type(kind).__name__}({listed(plain_settings(kind))})"
    if len(outliers := getattr(estimator, "outlier_tasks_", ())):
        yield "outliers", f"{count(len(outliers), 'task')}, largest first: {preview(outliers, 10)}"
    if math.isfinite(gap := getattr(estimator, "gap_", math.nan)):
        yield "solved", f"to a duality gap of {gap:.1e}"


def _findings(summary: Summary) -> Iterator[tuple[str, str]]:
    yield from summary.sections()["Model"].items()
    if blend := summary.sections().get("Blend"):
        yield "blend", "; ".join(f"{share.strip()} {name}" for name, share in blend.items())


def _say_sections(summary: Summary) -> None:
    for title, rows in summary.sections().items():
        if not title.startswith(_SAID_ELSEWHERE):
            width = max(map(len, rows))
            say("\n".join([title, *(f"  {name:{width}}  {text}" for name, text in rows.items())]))


def listed(settings: Mapping[str, object]) -> str:
    return ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in settings.items()
    )


def plain_settings(part: BaseEstimator) -> dict[str, object]:
    """The parameters that are set, short of bulky ones such as a graph's edges."""
    params = part.get_params()
    for inner in params.get("parts", ()):
        params |= {f"{part_name(inner)}.{key}": v for key, v in plain_settings(inner).items()}
    return {
        name: value
        for name, value in params.items()
        if isinstance(value, bool | int | float | str | tuple)
        and not name.startswith(("sharing__", "edges", "verbose"))
    }


def _problem(model: Predictor) -> str:
    return "regression" if model.classes is None else "classification"


def _features(model: Predictor) -> dict[str, str]:
    kinds = model.origin.get("kinds", {})
    return {
        column.name: kinds.get(column.name, "number") if column.role == "number" else column.role
        for column in model.columns
        if column.role in ("number", "category", "text")
    }


def _kinds(estimator: BaseEstimator) -> list[tuple[BaseEstimator, float]]:
    return estimator.blend_ if hasattr(estimator, "sharing") else []
