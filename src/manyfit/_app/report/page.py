"""Putting the page together."""

import base64
import hashlib
import os
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from sklearn.utils.validation import check_is_fitted

from manyfit import sharing
from manyfit._app.report import facts
from manyfit._app.report.evidence import Evidence, gather, read_rows
from manyfit._app.report.figures import pictures
from manyfit._app.report.rivals import MODEL, baseline_meanings
from manyfit._app.report.verdict import (
    BASELINES,
    METRICS,
    Verdict,
    direction,
    interval,
    judge,
    which_tasks,
)
from manyfit._estimators.base import TaskEstimator
from manyfit._estimators.layout import Layout
from manyfit._estimators.linear import LinearEstimator
from manyfit._model.atomic import atomic_write
from manyfit._progress import progress
from manyfit._rows.build import Rows
from manyfit._typing import Array
from manyfit.model_selection._compare import POOLED, SEPARATE
from manyfit.plot._canvas import name_of

ROWS_AT_ONCE = 200  # of the table of tasks; the others wait as data, or 10,000 would be slow


def write_report(
    path: str | os.PathLike[str],
    model: Any,
    X: Any,
    y: Any,
    *,
    target: str,
    notes: Sequence[str] = (),
    verbose: bool = False,
) -> None:
    """Write one HTML page that needs no other file and no network. It appears whole or not at all.

    Parameters
    ----------
    path : path
    model : fitted estimator
    X, y
        The rows that it was fitted on. Copies of it are refitted on parts of them.
    target : str
        The name of y.
    notes : sequence of str
        Sentences on what was done to the data.
    verbose : bool, default=False
        Show a progress bar on standard error.
    """
    check_is_fitted(model)
    layout, rows = read_rows(model, X, y)
    sizes = np.bincount(rows.task, minlength=rows.n_tasks)
    with atomic_write(path) as file, progress(verbose) as report:  # a bad path fails at once
        try:
            evidence = gather(
                model, X, y, layout, rows, lambda _, done: report("Checking the fit", 0.9 * done)
            )
        except ValueError as error:
            reason = f"The model could not be checked on held-out rows. {error}"
            evidence, opening = None, {"verdict": Verdict("unclear", "No verdict.", [reason])}
        else:
            assert evidence is not None
            opening = _opening(model, evidence, sizes)
        report("Drawing the figures", 0.9)
        page = _render(
            target=name_of(target),
            subtitle=_subtitle(layout, rows),
            pictures=pictures(model, rows, evidence),
            notes=[name_of(note) for note in notes],
            facts=facts.describe(model, layout, rows, evidence),
            table=_task_table(layout, sizes, evidence),
            **{"cards": [], "tasks": [], **opening},
        )
        file.write(page.encode())


def _opening(model: Any, evidence: Evidence, sizes: Array) -> dict[str, Any]:
    """The verdict, the three errors, and the sentences on single tasks."""
    validation = evidence.validation
    errors = {name: validation.error(name)[0] for name in validation.losses}
    metric = METRICS[validation.metric]
    if len(sizes) == 1:
        sentence = f"On held-out rows, the model's {metric} is {_number(errors[MODEL])}."
        return {
            "verdict": Verdict("unclear", "With one task there is nothing to share.", [sentence])
        }
    changes = {name: evidence.change(name) for name in BASELINES}
    is_linear = isinstance(model, LinearEstimator)
    kinds = {sharing.Independent: SEPARATE, sharing.Pooled: POOLED}
    own_kind = kinds.get(type(model.sharing)) if is_linear else None
    verdict = judge(changes, is_linear or not isinstance(model, TaskEstimator), own_kind)
    cards = [{"name": "This model", "meaning": f"held-out {metric}"}]
    for name, meaning in zip(BASELINES, baseline_meanings(model), strict=True):
        card = {"name": BASELINES[name].capitalize(), "meaning": meaning}
        if name != own_kind:
            card |= {"change": direction(changes[name].value), "interval": interval(changes[name])}
        cards.append(card)
    for card, error in zip(cards, errors.values(), strict=True):
        card |= {"error": _number(error), "width": f"{error / (max(errors.values()) or 1):.1%}"}
    return {"verdict": verdict, "cards": cards, "tasks": which_tasks(evidence, sizes)}


def _subtitle(layout: Layout, rows: Rows) -> str:
    names = ", ".join(name_of(layout.schema.name(j)) for j in layout.schema.task_columns)
    tasks = facts.counted(rows.n_tasks, "task") + (f" by {names}" if names else "")
    return f"{tasks} · {facts.counted(rows.X.shape[0], 'row')}"


def _task_table(layout: Layout, sizes: Array, evidence: Evidence | None) -> dict[str, Any]:
    columns: dict[str, Array] = {"Rows": sizes}
    if evidence is not None:
        validation = evidence.validation
        ours = validation.task_errors(MODEL)
        columns |= {"Held out": validation.task_sizes(), "This model": ours}
        if len(sizes) > 1:
            separate, pooled = (validation.task_errors(name) for name in BASELINES)
            columns |= {"Separate": separate, "Pooled": pooled}
            columns |= {"Gain over separate": separate - ours, "Gain over pooled": pooled - ours}
    errors = columns.get("This model", np.zeros(0))
    typical = np.median(errors[errors > 0]) if (errors > 0).any() else 1.0
    decimals = int(np.clip(2 - np.floor(np.log10(typical)), 0, 20))
    digits = [0 if values.dtype.kind == "i" else decimals for values in columns.values()]
    cells = [
        [None if np.isnan(value) else round(value, n + 2) for value in values.tolist()]
        for values, n in zip(columns.values(), digits, strict=True)
    ]
    return {
        "heads": ["Task", *columns],
        "digits": [None, *digits],
        "signed": [False, *(name.startswith("Gain") for name in columns)],
        "rows": list(zip(map(name_of, layout.index.labels), *cells, strict=True)),
        "step": ROWS_AT_ONCE,
    }


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}" if value else "0"


def _render(**content: Any) -> str:
    folder = files(__package__)
    template, css, script = (
        (folder / f"page.{ending}").read_text("utf-8") for ending in ("html", "css", "js")
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.from_string(template).render(
        css=css, script=script, digest=digest, **content
    )
