"""How good the model is on held-out rows, in plain words."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from manyfit._app.report.content import Picture, Section, direction, listed, number, percent
from manyfit._app.report.held_out import BASELINES, METRICS, MODEL, POOLED, SEPARATE, Check
from manyfit._app.report.subject import Subject
from manyfit.model_selection._change import Change
from manyfit.plot._canvas import name_of
from manyfit.plot._gains import draw_gains

SMALL_GAIN = 0.01
SLIGHT_LOSS = 0.025  # a blend may stay this far behind a baseline, for the sake of other rows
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


def verdict_on(subject: Subject, held: Check) -> Verdict:
    measure = METRICS[held.metric] + ", in standard deviations" * (held.units is not None)
    if not held.baselines:
        sentence = f"On held-out rows, the model's {measure} is {number(held.error(MODEL))}."
        return Verdict("unclear", "With one task there is nothing to share.", [sentence])
    kind = getattr(subject.estimator, "sharing", None)
    own_kind = {"Independent": SEPARATE, "Pooled": POOLED}.get(type(kind).__name__)
    rivals = list(held.baselines) if own_kind else held.rivals
    changes = {name: held.change(MODEL, name) for name in rivals if name != own_kind}
    titled = {held.title(name): change for name, change in changes.items()}
    verdict = judge(titled, kind is not None or subject.has_only_ids, own_kind)
    largest = max(map(held.error, [MODEL, *rivals])) or 1.0
    for name in (MODEL, *rivals):
        change, error, known = changes.get(name), held.error(name), held.baselines.get(name)
        verdict.cards.append(
            Card(
                known.title.capitalize() if known else "This model",
                known.meaning if known else f"held-out {measure}",
                number(error),
                f"{error / largest:.1%}",
                *((direction(change.value), _interval(change)) if change else ()),
            )
        )
    return verdict


def judge(changes: dict[str, Change], is_like_for_like: bool, own_kind: str | None) -> Verdict:
    """The model helped only if it is surely better than every baseline, here given by title.

    `is_like_for_like` is false if the baselines differ from the model in more than sharing.
    `own_kind` names the baseline that the model itself is, if any.
    """
    parts = [
        f"{direction(change.value)} {'than' if change.value else 'as'} with {name}"
        for name, change in changes.items()
    ]
    sentences = [f"On held-out rows, this model's error is {listed(parts)}."]
    losses = [name for name, change in changes.items() if change.is_loss]
    if own_kind is not None:
        sentences.append("To see whether a middle way helps, fit again with the default sharing.")
        headline = f"Sharing was not tried: this is {BASELINES[own_kind].title}."
        return Verdict("bad" if losses else "unclear", headline, sentences)
    subject = "Sharing" if is_like_for_like else "This model"
    if losses:
        best = max(losses, key=lambda name: changes[name].value)
        if not is_like_for_like and changes[best].value < SLIGHT_LOSS:
            return Verdict("unclear", f"This model is about as good as {best}.", sentences)
        sentences.append(f"On this evidence, use {best} instead.")
        return Verdict("bad", f"{subject} did not help.", sentences)
    if ties := [name for name, change in changes.items() if not change.is_gain]:
        sentences.append(f"These rows cannot tell it apart from {listed(ties, 'or')}.")
        return Verdict("unclear", f"{subject} did not clearly help.", sentences)
    is_small = max(change.value for change in changes.values()) > -SMALL_GAIN
    headline = f"{subject} helped{', but only a little' if is_small else ''}."
    return Verdict("good", headline, sentences)


def by_task(subject: Subject, held: Check | None) -> Section:
    """What follows the verdict: for which tasks it holds, and how it was reached."""
    if held is None:
        return Section(QUESTION, "")
    method, noun = [held.method], subject.noun
    if held.baselines:
        method.append("The model is said to help only if every 95% interval shows a lower error.")
    if subject.weights is not None:
        method.append("Every error counts the rows by their weights.")
    if held.units is not None:
        method.append("Each target's errors are divided by its standard deviation before any sum.")
    names = sorted(held.rivals, key=held.error)[1::-1]  # the two best, the very best last
    tables = _all_errors(subject, held)
    if len(subject.sizes) == 1 or not names:
        return Section(QUESTION, "", tables=tables, method=" ".join(method))
    ours, units = held.task_errors(MODEL), 1.0 if held.units is None else held.units
    gains = {name: (held.task_errors(name) - ours) / units for name in held.rivals}
    wins = [f"{np.sum(gain > 0):,} than with {held.title(name)}" for name, gain in gains.items()]
    wins[0] = wins[0].replace(" than", " did better than", 1)
    points = [f"Of the {np.isfinite(ours).sum():,} {noun}s with held-out rows, {listed(wins)}."]
    draw = partial(
        draw_gains,
        subject.task_names,
        subject.sizes,
        label="Error saved" + ", in deviations" * (held.units is not None),
        noun=noun,
    )
    return Section(
        QUESTION,
        "",
        points=[*points, *_by_size(subject, held, names[-1])],
        tables=tables,
        pictures=[
            Picture(
                f"Gain over {held.title(name)}",
                f"Each point is a {noun}, and above the line it did better with this model. With "
                "few held-out rows, some gain or lose by luck alone.",
                partial(draw, gains[name]),
            )
            for name in names
        ],
        method=" ".join(method),
    )


def _all_errors(subject: Subject, held: Check) -> list[list[list[str]]]:
    """A table, if there are more errors than the verdict has cards."""
    errors, summary = {"This model": held.error(MODEL)}, subject.summary
    if summary is not None and not subject.parts:
        new = {f"level of {name_of(name)}": e for name, e in summary.new_level_errors.items()}
        new = new if summary.new_task_error is None else {"task": summary.new_task_error} | new
        errors |= {f"This model, for a new {name}": error for name, error in new.items()}
    if len(errors) == 1 and len(held.rivals) == len(held.baselines):
        return []
    errors |= {
        held.title(n).capitalize(): held.error(n) for n in sorted(held.baselines, key=held.error)
    }
    head = ["", f"Held-out {METRICS[held.metric]}"]
    return [[head, *([name, number(error)] for name, error in errors.items())]]


def _by_size(subject: Subject, held: Check, baseline: str) -> list[str]:
    parts = []
    for name, rows in held.size_groups(subject.sizes, subject.noun).items():
        ours, theirs = (held.losses[model][rows].mean() for model in (MODEL, baseline))
        if theirs > 0:
            parts.append(f"{direction((ours / theirs) ** held.power - 1)} for {name.lower()}")
    return [f"Against {held.title(baseline)}, the error is {listed(parts)}."] if parts else []


def _interval(change: Change) -> str:
    if change.low == change.high or not np.isfinite(change.high):
        return ""
    if change.is_gain:
        return f"{percent(change.high)} to {direction(change.low)}"
    if change.is_loss:
        return f"{percent(change.low)} to {direction(change.high)}"
    return f"{direction(change.low)} to {direction(change.high)}"
