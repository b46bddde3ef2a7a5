"""Whether intervals and probabilities meant what they said on the held-out rows."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from manyfit._app.report.content import Picture, Section, listed
from manyfit._app.report.held_out import COVERAGE, Check
from manyfit._app.report.subject import Subject
from manyfit._model.likelihoods.normal import normal_score
from manyfit._typing import Bools, Floats
from manyfit.plot._canvas import COLORS, GREY, INK, literal
from manyfit.plot._residuals import draw_residuals

_SLACK = 0.03  # a miss that matters, on top of what luck explains
_ALL = "All rows"
_RESIDUAL_ROWS = 20_000
_QUESTION = "Can the intervals be trusted?"


def trust(subject: Subject, held: Check | None) -> Section:
    is_class = subject.model.classes is not None
    question = "Can the probabilities be trusted?" if is_class else _QUESTION
    if held is None:
        return Section(question, "That is not known, since no rows could be held out.")
    if is_class and held.metric == "error_rate":
        return Section(question, "This model gives a class, with no probability.")
    groups = {_ALL: np.ones(len(held.cells.row), bool)} | held.size_groups(
        subject.sizes, subject.noun
    )
    calibration = Picture(
        "Calibration",
        "Held-out rows are grouped by what was predicted for them. On the diagonal, what "
        "happened is on average what was predicted.",
        partial(_draw_calibration, subject, held, groups),
    )
    pictures = [calibration, *_residuals(subject, held)]
    if is_class:
        return _probabilities(question, held, groups, pictures)
    if not held.intervals:
        return Section(question, "This model gives no intervals.", pictures=pictures)
    return _intervals(held, groups, pictures)


def _residuals(subject: Subject, held: Check) -> list[Picture]:
    """Of held-out rows where the fit kept those; else of rows that it learned from."""
    scores, rows = held.scores, "held-out value"
    if held.cells.classes is not None:  # each class has its stretch of the probabilities
        chances, uniform = held.expected, np.random.default_rng(0).random((len(held.expected), 1))
        levels = np.vecdot(chances.cumsum(axis=1) - uniform * chances, held.cells.truth)
        scores = normal_score(levels)
    elif scores is None and hasattr(subject.estimator, "residuals") and not subject.parts:
        some = subject.cells.row[:: len(subject.cells.row) // _RESIDUAL_ROWS + 1]
        weights = None if subject.weights is None else subject.weights[some]
        scores, rows = subject.quiet.residuals(subject.X[some], subject.y[some], weights), "value"
    caption = (
        f"Where each {rows} lies in its predicted distribution. If the loss suits the target, the "
        "points stay near the grey band. Ends that bend away show tails that it does not expect."
    )
    return (
        []
        if scores is None
        else [Picture("Quantile residuals", caption, partial(draw_residuals, scores))]
    )


def _intervals(held: Check, groups: dict[str, Bools], more: list[Picture]) -> Section:
    truth, weight = held.cells.truth[:, 0], held.cells.weight
    hits = {coverage: held.hits(coverage) for coverage in held.intervals}
    rates = {
        name: [float(np.average(hit[rows], weights=weight[rows])) for hit in hits.values()]
        for name, rows in groups.items()
    }
    misses = {
        name: _miss(hits[COVERAGE][rows].astype(float) - COVERAGE, weight[rows])
        for name, rows in groups.items()
    }
    rate = np.average(hits[COVERAGE], weights=weight)
    found = f"The {COVERAGE:.0%} intervals held {rate:.0%} of the held-out values"
    is_whole = bool((truth == truth.round()).all() and (held.intervals[COVERAGE] % 1 == 0).all())
    return Section(
        _QUESTION,
        _answer(found, misses, "too narrow", "wider than they need be", weight),
        tables=[
            [
                ["", "Held out", *(f"Inside {coverage:.0%}" for coverage in hits)],
                *([n, f"{groups[n].sum():,}", *(f"{r:.0%}" for r in rates[n])] for n in groups),
            ]
        ],
        pictures=[
            Picture(
                "Coverage",
                "The share of held-out values inside intervals of each width. Below the diagonal "
                "the intervals are too narrow.",
                partial(_draw_coverage, list(hits), rates),
            ),
            *more,
        ],
        method="An interval of whole numbers includes both ends, so for small counts it holds "
        "more than it promises."
        if is_whole
        else "",
    )


def _probabilities(
    question: str, held: Check, groups: dict[str, Bools], pictures: list[Picture]
) -> Section:
    shares, weight = held.expected, held.cells.weight
    sure, right = shares.max(axis=1), held.cells.truth[np.arange(len(shares)), shares.argmax(1)]
    rates = {
        name: [np.average(part[rows], weights=weight[rows]) for part in (sure, right)]
        for name, rows in groups.items()
    }
    misses = {name: _miss((right - sure)[rows], weight[rows]) for name, rows in groups.items()}
    said, happened = rates[_ALL]
    found = (
        f"The model was on average {said:.0%} sure of its likeliest class, and right in "
        f"{happened:.0%} of the held-out rows"
    )
    return Section(
        question,
        _answer(found, misses, "too sure", "too cautious", weight),
        tables=[
            [
                ["", "Held out", "How sure", "How often right"],
                *([n, f"{groups[n].sum():,}", *(f"{r:.0%}" for r in rates[n])] for n in groups),
            ]
        ],
        pictures=pictures,
    )


def _miss(excess: Floats, weight: Floats) -> int:
    """The sign of the mean, or 0 if it is small or within two standard errors."""
    mean = np.average(excess, weights=weight)
    error = np.linalg.norm(weight * (excess - mean)) / weight.sum()
    return int(np.sign(mean)) if abs(mean) > max(_SLACK, 2 * error) else 0


def _answer(found: str, misses: dict[str, int], low: str, high: str, weight: Floats) -> str:
    for sign, opening, fault in ((-1, "Not fully.", low), (1, "Yes, with room to spare.", high)):
        if names := [name.lower() for name, miss in misses.items() if miss == sign]:
            where = "" if names[0] == _ALL.lower() else f" for {listed(names)}"
            return f"{opening} {found}. They are {fault}{where}."
    return f"{'Yes.' if len(weight) >= 100 else 'There are too few rows to be sure.'} {found}."


def _lines(ax: Axes, lines: dict[str, tuple[Floats, Floats]]) -> None:
    for (name, (x, y)), color in zip(lines.items(), (INK, *COLORS), strict=False):
        is_all = color == INK
        ax.plot(
            x,
            y,
            "o-",
            color=color,
            label=name,
            lw=2 if is_all else 1,
            ms=4 if is_all else 3,
            zorder=2 + is_all,
        )
    middle = float(np.mean(ax.get_xlim()))
    ax.axline((middle, middle), slope=1, color=GREY, linestyle="--", linewidth=1, zorder=0)
    if len(lines) > 1:
        ax.legend(frameon=False, fontsize=8)


def _draw_coverage(promised: list[float], rates: dict[str, list[float]], ax: Axes) -> None:
    _lines(ax, {name: (np.array(promised), np.array(held)) for name, held in rates.items()})
    ax.set(xlabel="Promised", ylabel="Held")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:.0%}")


def _draw_calibration(subject: Subject, held: Check, groups: dict[str, Bools], ax: Axes) -> None:
    """Past two classes, every class's probability counts."""
    classes, lines = subject.model.classes, {}
    shown = slice(-1, None) if classes is None or len(classes) == 2 else slice(None)
    expected, observed, target = held.expected, held.cells.truth, literal(subject.target)
    if held.units is not None:
        task, target = held.cells.task, "value, in standard deviations"
        means = np.bincount(task, observed[:, 0]) / np.bincount(task).clip(min=1)
        expected, observed = (
            (v.T - means[task]).T / held.units[task, None] for v in (expected, observed)
        )
    for name, rows in groups.items():
        said, truth = expected[rows, shown], observed[rows, shown]
        weight = np.repeat(held.cells.weight[rows], said.shape[1])
        rank = said.ravel().argsort(kind="stable").argsort()
        part = rank * int(np.clip(said.size // 30, 1, 10)) // said.size
        x, y = (
            np.bincount(part, weight * v.ravel()) / np.bincount(part, weight) for v in (said, truth)
        )
        lines[name] = x, y
    _lines(ax, lines)
    if classes is None:
        ax.set(xlabel=f"Predicted {target}", ylabel="Observed, on average")
    else:
        what = literal(classes[1]) if len(classes) == 2 else "a class"
        ax.set(xlabel=f"Predicted probability of {what}", ylabel="Share of rows that had it")
