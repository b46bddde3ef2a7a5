"""What there is to say about a fitted model."""

import math
from typing import Any

from manyfit._app.cli.console import say
from manyfit._app.cli.saved import Saved
from manyfit._app.files.sheet import count
from manyfit._checks import preview


def summarize(model: Saved) -> dict[str, Any]:
    """The keys are those of --json."""
    estimator, schema = model.estimator, model.schema
    kinds = model.origin.get("kinds", {})
    features = {
        schema.name(j): "category"
        if j in schema.categories
        else kinds.get(schema.name(j), "number")
        for j in schema.feature_columns
    }
    return {
        "estimator": type(estimator).__name__,
        "problem": "regression" if model.classes is None else "classification",
        "target": model.targets,
        "classes": model.classes,
        "task": model.id_names,
        "n_tasks": model.n_tasks,
        "n_rows": model.origin.get("n_rows"),
        "n_features": len(features),
        "features": features,
        "sharing": [
            {"kind": type(kind).__name__, "share": share, "parameters": _plain_settings(kind)}
            for kind, share in getattr(estimator, "blend_", [])
        ],
        "parameters": _plain_settings(estimator),
        "gap": getattr(estimator, "gap_", None),
        "n_iter": getattr(estimator, "n_iter_", None),
        "notes": model.origin.get("notes", []),
    }


def say_summary(summary: dict[str, Any]) -> None:
    target = f" of {preview(summary['target'])}" if summary["target"] else ""
    say(f"{summary['problem'].capitalize()}{target}, by {summary['estimator']}")
    if summary["classes"] is not None:
        say(f"  classes   {preview(summary['classes'], 10)}")
    by = f", by {preview(summary['task'])}" if summary["task"] else ""
    say(f"  tasks     {summary['n_tasks']:,}{by}")
    if summary["n_rows"] is not None:
        say(f"  rows      {summary['n_rows']:,}")
    if summary["features"]:
        say(f"  features  {count(summary['n_features'], 'column')}: {preview(summary['features'])}")
    for place, part in enumerate(summary["sharing"]):
        share = f"{part['share']:.0%} " if len(summary["sharing"]) > 1 else ""
        say(f"  {'' if place else 'sharing':10}{share}{part['kind']}({listed(part['parameters'])})")
    if summary["gap"] is not None and math.isfinite(summary["gap"]):
        say(f"  solved    to a duality gap of {summary['gap']:.1e}")


def listed(settings: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in settings.items()
    )


def _plain_settings(part: Any) -> dict[str, Any]:
    """The parameters that are set, short of bulky ones such as a graph's edges."""
    return {
        name: value
        for name, value in part.get_params().items()
        if isinstance(value, bool | int | float | str | tuple)
        and not name.startswith(("sharing__", "edges", "verbose"))
    }
