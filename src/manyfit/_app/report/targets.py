"""Several targets: which are related, and which gained from the others."""

from functools import partial

import numpy as np

from manyfit._app.report.content import Picture, Section, direction, listed
from manyfit._app.report.held_out import ALONE, MODEL, Check
from manyfit._app.report.subject import Subject
from manyfit._typing import Floats
from manyfit.plot._effects import Ranking
from manyfit.plot._targets import MOST_TARGETS, draw_correlation

_QUESTION = "Which targets are related?"
_SAMPLE_ROWS, _N_PAIRS, _N_NAMED = 1000, 3, 16
_CLOSE = 0.3  # a correlation that is worth a mention


def related(subject: Subject, held: Check | None) -> Section | None:
    if not subject.parts:
        return None
    X, model = subject.X[:: subject.X.height // _SAMPLE_ROWS + 1], subject.quiet
    guesses = model.predict(X) if subject.model.classes is None else model.decision_function(X)
    guesses = (guesses - guesses.mean(axis=0)) * (np.ptp(guesses, axis=0) > 0)
    guesses = guesses / np.linalg.norm(guesses, axis=0).clip(min=1e-300)
    alike, errors = guesses.T @ guesses, model.summary().correlation
    points = [
        f"{opening} {listed(pairs)}."
        for opening, matrix in (
            ("The features move these together:", alike),
            ("A measurement of one helps to fill in the other, for", errors),
        )
        if (pairs := _pairs(subject, matrix))
    ]
    cut = f" The {MOST_TARGETS} most related are shown." * (len(alike) > MOST_TARGETS)
    pictures = [
        Picture(
            title, caption + cut, partial(draw_correlation, subject.task_names, matrix), (5, 4.4)
        )
        for title, caption, matrix in (
            (
                "Correlation of the predictions",
                "Red targets rise together with the features.",
                alike,
            ),
            (
                "Correlation of the errors",
                "What a row's targets share beyond its features.",
                errors,
            ),
        )
    ]
    answer = "Some are." if points else "None is closely related to another."
    if held is None or not any(ALONE in part.predictions for part in held.parts):
        return Section(_QUESTION, answer, points=points, pictures=pictures)
    gains = _gains(subject, held)
    sure = [j for j in gains.ranked[::-1].tolist() if gains.lower[j] > 0]
    best = [f"{subject.mention(j)} ({direction(-gains.estimate[j] / 100)})" for j in sure[:5]]
    points += [f"The error fell most for {listed(best)}."] if best else []
    caption = "Lines are 95% intervals, and are grey where they include no gain."
    pictures.append(
        Picture("Gain from the others", caption, partial(gains.draw_named, _N_NAMED // 2))
    )
    return Section(
        _QUESTION,
        f"{answer} Of the {len(alike):,} targets, {len(sure) or 'none'} clearly gained from "
        "learning together.",
        points=points,
        pictures=pictures,
        method="A gain is measured on held-out rows, against the target's blend without the "
        "members that all targets learn together. Where errors are correlated, give predict the "
        "targets that a row already has.",
    )


def _pairs(subject: Subject, correlation: Floats) -> list[str]:
    sizes = np.abs(np.triu(correlation, 1))
    places = np.unravel_index(np.argsort(-sizes, axis=None, kind="stable")[:_N_PAIRS], sizes.shape)
    return [
        f"{subject.mention(j)} with {subject.mention(k)} ({correlation[j, k]:+.2f})"
        for j, k in zip(*places, strict=True)
        if sizes[j, k] >= _CLOSE
    ]


def _gains(subject: Subject, held: Check) -> Ranking:
    ends = np.full((len(held.parts), 3), np.nan)
    for own, part in zip(ends, held.parts, strict=True):
        if ALONE in part.predictions and np.isfinite((change := part.change(MODEL, ALONE)).high):
            own[:] = -100 * np.array([change.value, change.high, change.low])
    return Ranking(
        subject.task_names, ends[:, 0], ends[:, 1], ends[:, 2], "Error saved, in percent"
    )
