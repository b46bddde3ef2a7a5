"""What drives the prediction: the features that matter most, and a curve for each."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter
from scipy import special

from manyfit import plot
from manyfit._app.report.content import SMALL, Picture, Section, listed
from manyfit._app.report.held_out import Check
from manyfit._app.report.subject import Subject
from manyfit._app.report.variance import variance_shares
from manyfit._app.report.words import words
from manyfit._typing import Floats
from manyfit.model_selection._cells import Cells
from manyfit.plot._canvas import COLORS, GREY, literal, name_of
from manyfit.plot._targets import draw_grid

_N_CURVES, _N_POINTS, _N_LEVELS = 6, 16, 10
_CURVE_ROWS, _MOST_SHUFFLED = 200, 40
_QUESTION = "What drives the prediction?"
_GRID_TARGETS, _GRID_FEATURES, _GRID_ROWS = 12, 14, 500
_METHOD = (
    "A curve shows how the mean prediction changes with one feature when the rest of each row is "
    "left as it is. It describes the model, and does not show a cause."
)

Transform = Callable[[Floats], Floats]


def drivers(subject: Subject, held: Check | None) -> Section:
    if subject.parts:
        return _of_targets(subject)
    main = _main(_strengths(subject, subject.sample))[:_N_CURVES]
    (sentence, shares), panels = variance_shares(subject, held), _panels(subject, main)
    weights = Picture(
        f"Each {subject.noun}'s weights",
        "Red raises the prediction and blue lowers it. A row of one colour is an effect that all "
        "have in common. Up to 20 features are shown, the strongest first.",
        lambda ax: plot.coefficient_map(subject.estimator, ax=ax),
    )
    return Section(
        _QUESTION, f"{_answer(main)} {sentence}", shares=shares, panels=panels,
        pictures=[weights, *_words(subject, main)], method=_METHOD * bool(panels),
    )  # fmt: skip


def _of_targets(subject: Subject) -> Section:
    """Of those that have the most rows."""
    chosen = np.sort(np.argsort(-subject.sizes, kind="stable")[:_GRID_TARGETS]).tolist()
    parts = [subject.parts[j] for j in chosen]
    each = [_strengths(part, part.sample.take(slice(_GRID_ROWS))) for part in parts]
    each = [{name: v / (sum(own.values()) or 1.0) for name, v in own.items()} for own in each]
    total = {name: sum(own.get(name, 0.0) for own in each) for found in each for name in found}
    main = _main(total)[:_GRID_FEATURES]
    grid = np.array([[own.get(name, 0.0) for own in each] for name in main])
    picture = Picture(
        "Each feature's share",
        "A column is a target. It shows how the changes that come from shuffling one feature at a "
        f"time divide among the features, for up to {_GRID_TARGETS} targets.",
        partial(
            draw_grid, grid, main, [part.target for part in parts], cmap="Blues", vmin=0, vmax=1
        ),
        (5.0, 4.4),
    )
    panels = [
        replace(panel, title=f"{name_of(part.target)}, by {panel.title}")
        for part, own in list(zip(parts, each, strict=True))[:_N_CURVES]
        for panel in _panels(part, _main(own)[:1])
    ]
    texts = [
        replace(found, title=f"{found.title}, for {name_of(part.target)}")
        for part, own in list(zip(parts, each, strict=True))[:_N_CURVES]
        for found in _words(part, _main(own)[:1])
    ]
    return Section(
        _QUESTION, _answer(main), panels=panels, pictures=[picture] * bool(main[1:]) + texts,
        method=_METHOD * bool(panels),
    )  # fmt: skip


def _main(strengths: dict[str, float]) -> list[str]:
    """The features that matter at all, the strongest first."""
    floor = 1e-3 * max(strengths.values(), default=0)
    return sorted((n for n in strengths if strengths[n] > floor), key=lambda n: -strengths[n])


def _answer(main: list[str]) -> str:
    if not main:
        return "No feature changes the prediction."
    return f"Of the features, the prediction depends most on {listed(map(name_of, main[:3]))}."


def _panels(subject: Subject, names: list[str]) -> list[Picture]:
    curves = {name: curve(subject, name) for name in names if name not in subject.columns("text")}
    every = np.concatenate([means.ravel() for _, means in curves.values()] or [np.zeros(1)])
    span = every.min(), every.max()
    return [
        Picture(name_of(name), "", partial(_draw, subject, *points, span), SMALL)
        for name, points in curves.items()
    ]


def _words(subject: Subject, names: list[str]) -> list[Picture]:
    return [words(subject, name) for name in names if name in subject.columns("text")]


def _strengths(subject: Subject, sample: Cells) -> dict[str, float]:
    """By how much shuffling each feature changes the prediction."""
    X, names = subject.X[sample.row], subject.columns("number", "category", "text")
    usual = subject.expected(sample)
    if len(names) > _MOST_SHUFFLED:
        target = pl.lit(pl.Series(usual[:, -1]))
        numbers = pl.col(subject.columns("number")).to_physical().cast(pl.Float64)
        related = X.select(numbers).select(
            pl.corr(name, target).abs().fill_nan(0) for name in subject.columns("number")
        )
        names = sorted(names, key=lambda name: -(related[name][0] or 0) if name in related else -1)
    strengths = {}
    for name in names[:_MOST_SHUFFLED]:
        shuffled = subject.expected(sample, X[name].reverse())
        change = shuffled.clip(usual.min(), usual.max()) - usual  # an odd row may be far out
        strengths[name] = float(sample.weight @ (change**2).sum(axis=1))
    return strengths


def curve(subject: Subject, name: str) -> tuple[pl.Series, Floats]:
    """Some values of a feature, and the mean prediction at each."""
    column, sample = subject.X[name].drop_nulls(), subject.sample
    if _is_ordered(column) and column.n_unique() > 2:
        grid = column.unique().sort()
        if len(grid) > _N_POINTS:
            places = np.linspace(0.02, 0.98, _N_POINTS) * len(column)
            middle = column.sort().gather(places.astype(int)).unique(maintain_order=True)
            grid = middle if len(middle) > 2 else grid[[0, len(grid) // 2, -1]]
        means = _accumulated(subject, sample, grid)
    else:
        counts = column.alias("level").value_counts().sort("count", "level", descending=True)
        grid = counts["level"].head(_N_LEVELS).alias(name).sort()
        few = sample.take(np.arange(min(_CURVE_ROWS, len(sample.row))))
        rows, level = np.indices((len(grid), len(few.row))).reshape(2, -1)[::-1]
        expected = subject.expected(few.take(rows), grid.gather(level))
        means = np.average(expected.reshape(len(grid), len(few.row), -1), 1, few.weight)
    return grid, means[:, -1:] if means.shape[1] == 2 else means[:, : len(COLORS)]


def _accumulated(subject: Subject, sample: Cells, grid: pl.Series) -> Floats:
    """Accumulated local effects (Apley and Zhu, 2020), which ask only about plausible rows.

    Each row moves across its own step of the grid, and the steps' mean changes are added up.
    """
    values = subject.X[sample.row, grid.name]
    step = np.searchsorted(grid.to_numpy(), values.fill_null(grid[0]).to_numpy())
    step = step.clip(1, len(grid) - 1)
    low, high = (subject.expected(sample, grid.gather(end)) for end in (step - 1, step))
    weight = np.eye(len(grid))[step] * (sample.weight * values.is_not_null().to_numpy())[:, None]
    mass, (link, inverse) = weight.sum(axis=0), _scale(subject)
    low, high = (link(weight.T[mass > 0] @ end / mass[mass > 0, None]) for end in (low, high))
    total = np.zeros((len(grid), low.shape[1]))
    total[mass > 0] = high - low
    total = total.cumsum(axis=0)
    return inverse(total + np.average(high - total[mass > 0], axis=0, weights=mass[mass > 0]))


def _scale(subject: Subject) -> tuple[Transform, Transform]:
    """The one on which changes add up without making a chance or a count negative, and back."""
    if subject.model.classes is not None:
        return lambda chance: special.logit(chance.clip(1e-3, 1 - 1e-3)), special.expit
    if subject.model.has_log_link:
        return np.log, np.exp
    return np.asarray, np.asarray


def _is_ordered(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype.is_temporal()


def _draw(
    subject: Subject, grid: pl.Series, means: Floats, span: tuple[float, float], ax: Axes
) -> None:
    """All curves have one scale, so a steep one is a strong one."""
    classes, pad = subject.model.classes, 0.06 * (span[1] - span[0]) or 1.0
    label = literal(subject.target, 22)
    if classes is not None:
        label = f"Chance of {literal(classes[1], 14)}" if len(classes) == 2 else "Chance"
    ax.set_prop_cycle(color=COLORS)
    if _is_ordered(grid):
        lines = ax.plot(grid.to_numpy(), means, marker="o" if len(grid) < 8 else "", markersize=4)
        ax.set(ylabel=label, ylim=(span[0] - pad, span[1] + pad))
        if grid.dtype.is_numeric():
            ax.locator_params(axis="x", nbins=5, integer=bool((grid == grid.floor()).all()))
            if np.abs(grid.to_numpy()).max() >= 1e5:
                ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    else:
        order = np.argsort(means[:, 0])
        lines = ax.plot(means[order], np.arange(len(grid)), "o", markersize=5)
        ax.set_yticks(range(len(grid)), [literal(level, 16) for level in grid.gather(order)])
        ax.set(xlabel=label, xlim=(span[0] - pad, span[1] + pad), ylim=(-0.7, len(grid) - 0.3))
        ax.grid(axis="y", color=GREY, alpha=0.25)
        ax.locator_params(axis="x", nbins=4)
    if classes is not None and len(classes) > 2:
        ax.legend(
            lines, [literal(c, 14) for c in classes[: len(lines)]], fontsize=7, framealpha=0.6
        )
    ax.tick_params(labelsize=8)
