"""How good the model is on held-out rows, in plain words."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from manyfit import sharing
from manyfit._app.report.change import Change
from manyfit._app.report.content import Picture, Section, direction, listed, number, percent
from manyfit._app.report.held_out import BASELINES, MODEL, POOLED, SEPARATE, HeldOut
from manyfit._app.report.subject import Subject
from manyfit._predictors import CellPredictor, LinearPredictor
from manyfit.plot._gains import draw_gains

SMALL_GAIN = 0.01
QUESTION = "How good is it?"


@dataclass(frozen=True)
class Card:
    """One model's held-out error."""

    name: str
    meaning: str
    error: str
    width: str  # of its bar
    change: str = ""
    interval: str = ""


@dataclass(frozen=True)
class Verdict:
    tone: str  # "good", "unclear" or "bad"
    headline: str
    sentences: list[str]
    cards: list[Card] = field(default_factory=list)


def verdict_on(subject: Subject, held: HeldOut) -> Verdict:
    if not held.baselines or (len(subject.sizes) == 1 and not subject.columns("time")):
        sentence = f"On held-out rows, the model's {held.metric} is {number(held.error())}."
        return Verdict("unclear", "With one task there is nothing to share.", [sentence])
    kinds: dict[type, str] = {sharing.Independent: SEPARATE, sharing.Pooled: POOLED}
    own_kind = kinds.get(type(getattr(subject.estimator, "sharing", None)))
    changes = {name: held.change(name) for name in held.baselines if name != own_kind}
    verdict = judge(changes, isinstance(subject.model, LinearPredictor | CellPredictor), own_kind)
    largest = max(map(held.error, held.predictions)) or 1.0
    for name in (MODEL, *held.baselines):
        change, error = changes.get(name), held.error(name)
        verdict.cards.append(
            Card(
                BASELINES.get(name, "this model").capitalize(),
                held.meanings.get(name, f"held-out {held.metric}"),
                number(error),
                f"{error / largest:.1%}",
                *((direction(change.value), _interval(change)) if change else ()),
            )
        )
    return verdict


def judge(changes: dict[str, Change], is_like_for_like: bool, own_kind: str | None) -> Verdict:
    """The model helped only if it is surely better than every baseline.

    `is_like_for_like` is false if the baselines differ from the model in more than sharing.
    `own_kind` names the baseline that the model itself is, if any.
    """
    parts = [
        f"{direction(change.value)} {'than' if change.value else 'as'} with {BASELINES[name]}"
        for name, change in changes.items()
    ]
    sentences = [f"On held-out rows, this model's error is {listed(parts)}."]
    losses = [name for name, change in changes.items() if change.is_loss]
    if own_kind is not None:
        sentences.append("To see whether a middle way helps, fit again with the default sharing.")
        headline = f"Sharing was not tried: this is {BASELINES[own_kind]}."
        return Verdict("bad" if losses else "unclear", headline, sentences)
    subject = "Sharing" if is_like_for_like else "This model"
    if losses:
        best = max(losses, key=lambda name: changes[name].value)
        sentences.append(f"On this evidence, use {BASELINES[best]} instead.")
        return Verdict("bad", f"{subject} did not help.", sentences)
    if ties := [BASELINES[name] for name, change in changes.items() if not change.is_gain]:
        sentences.append(f"These rows cannot tell it apart from {listed(ties, 'or')}.")
        return Verdict("unclear", f"{subject} did not clearly help.", sentences)
    is_small = max(change.value for change in changes.values()) > -SMALL_GAIN
    headline = f"{subject} helped{', but only a little' if is_small else ''}."
    return Verdict("good", headline, sentences)


def by_task(subject: Subject, held: HeldOut | None) -> Section:
    """What follows the verdict: for which tasks it holds, and how it was reached."""
    if held is None:
        return Section(QUESTION, "")
    method = [held.method]
    if held.baselines:
        method.append("The model is said to help only if every 95% interval shows a lower error.")
    if subject.weights is not None:
        method.append("Every error counts the rows by their weights.")
    if subject.model.is_wide and subject.model.classes is None:
        method.append("Targets with larger values weigh more in the verdict; the table has each.")
    names = sorted(held.baselines, key=held.error)[1::-1]  # the two best, the very best last
    if len(subject.sizes) == 1 or not names:
        return Section(QUESTION, "", method=" ".join(method))
    ours = held.task_errors(MODEL, len(subject.sizes))
    gains = {name: held.task_errors(name, len(ours)) - ours for name in held.baselines}
    wins = [f"{np.sum(gain > 0):,} than with {BASELINES[name]}" for name, gain in gains.items()]
    wins[0] = wins[0].replace(" than", " did better than", 1)
    points = [f"Of the {np.isfinite(ours).sum():,} tasks with held-out rows, {listed(wins)}."]
    return Section(
        QUESTION,
        "",
        points=[*points, *_by_size(subject, held, names[-1])],
        pictures=[
            Picture(
                f"Gain over {BASELINES[name]}",
                "Each point is a task, and above the line it did better with this model. A task "
                "has few held-out rows, so some gain or lose by luck alone.",
                partial(draw_gains, subject.task_names, subject.sizes, gains[name], "Error saved"),
            )
            for name in names
        ],
        method=" ".join(method),
    )


def _by_size(subject: Subject, held: HeldOut, baseline: str) -> list[str]:
    parts = []
    for name, rows in held.size_groups(subject.sizes).items():
        ours, theirs = (held.losses[model][rows].mean() for model in (MODEL, baseline))
        if theirs > 0:
            parts.append(f"{direction((ours / theirs) ** held.power - 1)} for {name.lower()}")
    return [f"Against {BASELINES[baseline]}, the error is {listed(parts)}."] if parts else []


def _interval(change: Change) -> str:
    if change.low == change.high or not np.isfinite(change.high):
        return ""
    if change.is_gain:
        return f"{percent(change.high)} to {direction(change.low)}"
    if change.is_loss:
        return f"{percent(change.low)} to {direction(change.high)}"
    return f"{direction(change.low)} to {direction(change.high)}"
