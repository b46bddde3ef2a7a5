"""The page's statements on the data, the model and the check."""

from typing import Any

import numpy as np

from manyfit._app.report.evidence import N_FOLDS, Evidence
from manyfit._checks import preview
from manyfit._estimators.base import TaskEstimator
from manyfit._estimators.layout import Layout
from manyfit._estimators.linear import LinearEstimator
from manyfit._rows.build import Rows
from manyfit.plot._canvas import name_of


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe(
    model: Any, layout: Layout, rows: Rows, evidence: Evidence | None
) -> dict[str, list[str]]:
    check = [] if evidence is None else _check(model, layout, rows, evidence)
    return {"data": _data(model, layout, rows), "model": _model(model), "check": check}


def _data(model: Any, layout: Layout, rows: Rows) -> list[str]:
    sizes, schema = np.bincount(rows.task, minlength=rows.n_tasks), layout.schema
    span = counted(sizes.max(), "row")
    if sizes.min() < sizes.max():
        span = f"{sizes.min():,} to {span}, with a median of {np.median(sizes):,g}"
    facts = [f"Each task has {span}."]
    if layout.wide:
        facts.append("Each column of the target is a task; its empty cells are left out.")
    if layout.classes is not None:
        facts.append(f"The classes are {preview(layout.classes, 10)}.")
    if not isinstance(model, TaskEstimator):
        return [*facts, "All columns are ids. Here each id in the first one counts as a task."]
    if names := [schema.name(j) for j in schema.feature_columns]:
        facts.append(f"Predicted from {preview(names, 10)}.")
    if schema.categories:
        facts.append(f"Each category became a feature, making {rows.X.shape[1]:,} in all.")
    if getattr(model, "standardize", False):
        facts.append("Features were standardised for the fit and for the figures of weights.")
    return facts


def _model(model: Any) -> list[str]:
    if not isinstance(model, LinearEstimator):
        return [f"A {type(model).__name__}."]
    facts = [f"A {type(model).__name__} with the {model.loss} loss."]
    if model.kernel_ is not None:
        facts.append(f"Its features are those of {' '.join(repr(model.kernel_).split())}.")
    for kind, share in model.blend_:
        settings = ", ".join(
            f"{name} = {value:.3g}"
            for name, value in kind.settings().items()
            if isinstance(value, int | float) and not isinstance(value, bool)
        )
        lead = "Sharing" if len(model.blend_) == 1 else f"{share:.0%} of the blend"
        facts.append(f"{lead}: {name_of(kind.label())}{f' with {settings}' if settings else ''}.")
    return facts


def _check(model: Any, layout: Layout, rows: Rows, evidence: Evidence) -> list[str]:
    used = "each was" if evidence.n_folds == N_FOLDS else f"to save time only {evidence.n_folds}"
    if evidence.n_folds < N_FOLDS:
        used += " was" if evidence.n_folds == 1 else " were"
    n_held_out = counted(len(evidence.source), "cell" if layout.wide else "row")
    facts = [
        f"Each task's rows were dealt at random into {N_FOLDS} parts, and {used} held out: "
        f"{n_held_out} in all. Every model was tuned and fitted afresh without them.",
        "With a fifth fewer rows, models do somewhat worse than they would on the whole table, "
        "separate ones above all.",
        "Errors count all rows alike. They hold for new rows of these tasks that resemble the old "
        "ones, and not for new tasks or for forecasts.",
    ]
    if rows.n_tasks > 1:
        facts.append(
            "Intervals compare the models row by row, and allow for the luck of the held-out "
            "rows. Sharing is said to help only if both intervals show a lower error."
        )
    if layout.wide and layout.classes is None:
        facts.append("Targets with larger values weigh more in the verdict; the table has each.")
    if isinstance(model, LinearEstimator) and model._model.weighting.n_rows != len(rows.y):
        facts.append("The model was fitted with row weights or on other rows; this check was not.")
    if evidence.n_short:
        facts.append(
            f"{counted(evidence.n_short, 'fit')} stopped short of convergence, so the errors may "
            "be too high."
        )
    return facts
