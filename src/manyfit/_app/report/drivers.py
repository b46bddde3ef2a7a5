"""What drives the prediction: each main feature's curve, and each term's share of the variance."""

from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from manyfit import plot
from manyfit._app.report.content import SMALL, Picture, Section, listed, percent
from manyfit._app.report.held_out import HeldOut
from manyfit._app.report.subject import Cells, Subject
from manyfit._predictors import CellPredictor, LinearPredictor
from manyfit._predictors.roles import RolePredictor
from manyfit._typing import Floats
from manyfit.plot._canvas import COLORS, GREY, literal, name_of

_N_CURVES, _N_POINTS, _N_LEVELS = 6, 21, 10
_SAMPLE_ROWS, _CURVE_ROWS, _MOST_SHUFFLED = 1000, 200, 40
_QUESTION = "What drives the prediction?"


def drivers(subject: Subject, held: HeldOut | None) -> Section:
    cells = subject.cells
    sample = cells.take(np.random.default_rng(0).permutation(len(cells.row))[:_SAMPLE_ROWS])
    strengths = _strengths(subject, sample)
    floor = 1e-3 * max(strengths.values(), default=0)
    main = [name for name, strength in strengths.items() if strength > floor][:_N_CURVES]
    if isinstance(subject.model, RolePredictor):
        terms = subject.model.summary.variance_shares
        shares = {
            _term(name): terms[name]
            for name in sorted(terms, key=terms.__getitem__, reverse=True)
            if name != "noise"
        }
        shares["Unexplained"] = terms["noise"]
    else:
        shares = _shares(subject, sample, held)
    answer = "No feature changes the prediction."
    if main:
        answer = (
            f"Of the features, the prediction depends most on {listed(map(name_of, main[:3]))}."
        )
    pictures = []
    if isinstance(subject.model, LinearPredictor):
        caption = (
            "Red raises the prediction and blue lowers it. A row of one colour is an effect that "
            "all tasks have in common. Up to 20 features are shown, the strongest first."
        )
        draw = partial(plot.coefficient_map, subject.estimator)
        pictures.append(Picture("Each task's weights", caption, lambda ax: draw(ax=ax)))
    few = sample.take(np.arange(min(_CURVE_ROWS, len(sample.row))))
    curves = {name: _curve(subject, few, name) for name in main}
    every = np.concatenate([means.ravel() for _, means in curves.values()] or [[0.0]])
    span = every.min(), every.max()
    return Section(
        _QUESTION,
        f"{answer} The model explains {percent(1 - shares['Unexplained'])} of the variance:",
        shares=shares,
        panels=[
            Picture(name_of(name), "", partial(_draw, subject, *curve, span), SMALL)
            for name, curve in curves.items()
        ],
        pictures=pictures,
        method="A curve is the mean prediction when that feature is set to each value and the "
        "rest of each row is left as it is. It describes the model, and does not show a cause."
        if main
        else "",
    )


def _term(name: str) -> str:
    titles = {"features": "Features, as all tasks share them", "time": "Change over time"}
    return titles.get(name, f"What is each {name_of(name)}'s own")


def _strengths(subject: Subject, sample: Cells) -> dict[str, float]:
    """By how much shuffling each feature changes the prediction, the largest first."""
    X, names = subject.X[sample.row], subject.columns("number", "category")
    usual = subject.expected(X, sample.task)
    if len(names) > _MOST_SHUFFLED:
        target = pl.lit(pl.Series(usual[:, -1]))
        numbers = pl.col(subject.columns("number")).to_physical().cast(pl.Float64)
        related = X.select(numbers).select(
            pl.corr(name, target).abs().fill_nan(0) for name in subject.columns("number")
        )
        names = sorted(names, key=lambda name: -(related[name][0] or 0) if name in related else -1)
    strengths = {}
    for name in names[:_MOST_SHUFFLED]:
        change = subject.expected(X.with_columns(X[name].reverse()), sample.task) - usual
        strengths[name] = float(sample.weight @ (change**2).sum(axis=1))
    return dict(sorted(strengths.items(), key=lambda item: -item[1]))


def _shares(subject: Subject, sample: Cells, held: HeldOut | None) -> dict[str, float]:
    """What is explained on held-out rows is split by the variances of the parts."""

    def variance(values: Floats, cells: Cells) -> float:
        mean = np.average(values, axis=0, weights=cells.weight)
        return float(np.average(((values - mean) ** 2).sum(axis=1), weights=cells.weight))

    X = subject.X[sample.row]
    whole = subject.expected(X, sample.task)
    cells, guess = (sample, whole) if held is None else (held.cells, held.expected)
    missed = np.average(((cells.truth - guess) ** 2).sum(axis=1), weights=cells.weight)
    left = min(missed / (variance(cells.truth, cells) or np.inf), 1.0)
    parts = {"The features": 1.0}
    if subject.task_columns and len(subject.sizes) > 1:
        unseen = pl.lit("a task that no table has").alias(subject.task_columns[0])
        shared = subject.expected(X.with_columns(unseen), sample.task)
        common = (
            "The other ids"
            if isinstance(subject.model, CellPredictor)
            else "Features, as all tasks share them"
        )
        parts = {
            common: variance(shared, sample),
            "What is each task's own": variance(whole - shared, sample),
        }
    total = sum(parts.values()) or 1.0
    return {name: (1 - left) * part / total for name, part in parts.items()} | {"Unexplained": left}


def _curve(subject: Subject, sample: Cells, name: str) -> tuple[pl.Series, Floats]:
    """Some values of a feature, and the mean prediction at each: its partial dependence."""
    column = subject.X[name].drop_nulls()
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        places = np.linspace(0.02, 0.98, _N_POINTS) * len(column)
        grid = column.sort().gather(places.astype(int)).unique(maintain_order=True)
        grid = column.unique().sort() if column.n_unique() <= _N_POINTS else grid
    else:
        counts = column.alias("level").value_counts().sort("count", "level", descending=True)
        grid = counts["level"].head(_N_LEVELS).alias(name)
    n_rows = len(sample.row)
    X = subject.X[np.tile(sample.row, len(grid))]
    X = X.with_columns(grid.gather(np.arange(len(grid)).repeat(n_rows)))
    expected = subject.expected(X, np.tile(sample.task, len(grid))).reshape(len(grid), n_rows, -1)
    means = np.average(expected, axis=1, weights=sample.weight)
    return grid, means[:, -1:] if means.shape[1] == 2 else means[:, : len(COLORS)]


def _draw(
    subject: Subject, grid: pl.Series, means: Floats, span: tuple[float, float], ax: Axes
) -> None:
    """All curves have one scale, so a steep one is a strong one."""
    classes, pad = subject.model.classes, 0.06 * (span[1] - span[0]) or 1.0
    label = literal(subject.target, 22)
    if classes is not None:
        label = f"Chance of {literal(classes[1], 14)}" if len(classes) == 2 else "Chance"
    ax.set_prop_cycle(color=COLORS)
    if grid.dtype.is_numeric() or grid.dtype.is_temporal():
        lines = ax.plot(grid.to_numpy(), means, marker="o" if len(grid) < 8 else "", markersize=4)
        ax.set(ylabel=label, ylim=(span[0] - pad, span[1] + pad))
        if grid.dtype.is_numeric():
            ax.locator_params(axis="x", nbins=5)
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
