"""The evidence in plain words."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from manyfit._app.report.evidence import Change, Evidence
from manyfit._app.report.rivals import MODEL
from manyfit._estimators.layout import Layout
from manyfit._typing import Array
from manyfit.model_selection._compare import POOLED, SEPARATE
from manyfit.plot._canvas import name_of
from manyfit.plot._gains import size_groups

SMALL_GAIN = 0.01
BASELINES = {SEPARATE: "separate models", POOLED: "one pooled model"}
METRICS = {
    "rmse": "root mean squared error",
    "log_loss": "log loss",
    "error_rate": "error rate",
}


@dataclass(frozen=True)
class Verdict:
    tone: str  # "good", "unclear" or "bad"
    headline: str
    sentences: list[str] = field(default_factory=list)


def judge(changes: dict[str, Change], is_like_for_like: bool, own_kind: str | None) -> Verdict:
    """Sharing helped only if the model is surely better than both baselines.

    `is_like_for_like` is false if the baselines also differ from the model in being linear.
    `own_kind` names the baseline that the model itself is, if any.
    """
    others = {name: change for name, change in changes.items() if name != own_kind}
    parts = [f"{_compared(change)} with {BASELINES[name]}" for name, change in others.items()]
    sentences = [f"On held-out rows, this model's error is {' and '.join(parts)}."]
    if own_kind is not None:
        tone = "bad" if any(change.is_loss for change in others.values()) else "unclear"
        what = "a separate model for each task" if own_kind == SEPARATE else "one model for all"
        sentences.append("To see whether a middle way helps, fit again with the default sharing.")
        return Verdict(tone, f"Sharing was not tried: this is {what}.", sentences)
    subject = "Sharing" if is_like_for_like else "This model"
    if losses := [name for name, change in changes.items() if change.is_loss]:
        best = max(losses, key=lambda name: changes[name].value)
        sentences.append(f"On this evidence, use {BASELINES[best]} instead.")
        return Verdict("bad", f"{subject} did not help.", sentences)
    if ties := [BASELINES[name] for name, change in changes.items() if not change.is_gain]:
        sentences.append(f"These rows cannot tell it apart from {' or from '.join(ties)}.")
        return Verdict("unclear", f"{subject} did not clearly help.", sentences)
    if not is_like_for_like:
        sentences.append("The baselines are linear, so not all of the gain need come from sharing.")
    is_small = max(change.value for change in changes.values()) > -SMALL_GAIN
    return Verdict(
        "good", f"{subject} helped{', but only a little' if is_small else ''}.", sentences
    )


def percent(share: float) -> str:
    """A size, without its sign, to as many digits as matter."""
    size = 100 * abs(share)
    if 0 < size < 0.05:
        return "under 0.1%"
    return f"{size:,.0f}%" if size == 0 or 9.95 <= size < 99.5 or size >= 100 else f"{size:.1f}%"


def direction(share: float) -> str:
    if not np.isfinite(share):
        return "higher"
    return f"{percent(share)} {'lower' if share < 0 else 'higher'}" if share else "the same"


def interval(change: Change) -> str:
    if change.low == change.high or not np.isfinite(change.high):
        return ""
    if change.is_gain:
        return f"{percent(change.high)} to {direction(change.low)}"
    if change.is_loss:
        return f"{percent(change.low)} to {direction(change.high)}"
    return f"{direction(change.low)} to {direction(change.high)}"


def _compared(change: Change) -> str:
    return f"{direction(change.value)} {'than' if change.value else 'as'}"


def which_tasks(evidence: Evidence, sizes: Array) -> list[str]:
    validation = evidence.validation
    tested = np.flatnonzero(validation.task_sizes())
    errors = {name: validation.task_errors(name)[tested] for name in validation.losses}
    counts = {name: np.sum(errors[MODEL] < errors[name]) for name in BASELINES}
    which = "tasks" if len(tested) == len(sizes) else "tasks that had rows held out"
    sentences = [
        f"Of the {len(tested):,} {which}, {counts[SEPARATE]:,} did better than with a model of "
        f"their own, and {counts[POOLED]:,} better than with the pooled one."
    ]
    sentences += _by_size(evidence, sizes, tested)
    gains, labels = errors[SEPARATE] - errors[MODEL], validation.layout.index.labels[tested]
    for verb, values in (("gained", gains), ("lost", -gains)):
        top = [task for task in np.argsort(-values, kind="stable")[:3] if values[task] > 0]
        if top:
            names = "; ".join(_task_name(labels[task], validation.layout) for task in top)
            sentences.append(f"{verb.capitalize()} most against a model of their own: {names}.")
    return sentences


def _by_size(evidence: Evidence, sizes: Array, tested: Array) -> list[str]:
    group = size_groups(sizes[tested], 3)
    if len(tested) < 9 or group.max() == 0 or sizes[tested].max() <= 1.25 * sizes[tested].min():
        return []
    validation, parts = evidence.validation, []
    for tasks, word in (
        (tested[group == 0], "smallest"),
        (tested[group == group.max()], "largest"),
    ):
        rows = np.isin(validation.task, tasks)
        ours, theirs = (validation.losses[name][rows].mean() for name in (MODEL, SEPARATE))
        if theirs == 0:
            return []
        change = (ours / theirs) ** (0.5 if validation.metric == "rmse" else 1) - 1
        span = " to ".join(
            f"{n:,}" for n in dict.fromkeys([sizes[tasks].min(), sizes[tasks].max()])
        )
        unit = "row" if span == "1" else "rows"
        parts.append(f"{direction(change)} for the {word} tasks ({span} {unit})")
    return [f"Against separate models, the error is {' and '.join(parts)}."]


def _task_name(label: Any, layout: Layout) -> str:
    """A bare number in a sentence would read as a count, so it gets its column's name."""
    name, schema = name_of(label), layout.schema
    if name.isdigit():
        is_named = schema.names is not None and schema.task_columns
        name = f"{name_of(schema.name(schema.task_columns[0])) if is_named else 'task'} {name}"
    return name if len(name) <= 60 else f"{name[:59]}…"
