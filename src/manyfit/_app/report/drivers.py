"""What drives the prediction: each main feature's curve, and each term's share of the variance."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter
from scipy import special

from manyfit import plot
from manyfit._app.report.content import SMALL, Picture, Section, listed
from manyfit._app.report.held_out import HeldOut
from manyfit._app.report.subject import Cells, Subject
from manyfit._predictors import CellPredictor, LinearPredictor
from manyfit._predictors.roles import RolePredictor
from manyfit._typing import Floats
from manyfit.plot._canvas import COLORS, GREY, literal, name_of

_N_CURVES, _N_POINTS, _N_LEVELS = 6, 16, 10
_CURVE_ROWS, _MOST_SHUFFLED = 200, 40
_QUESTION = "What drives the prediction?"

Transform = Callable[[Floats], Floats]


def drivers(subject: Subject, held: HeldOut | None) -> Section:
    sample = subject.sample
    strengths = _strengths(subject, sample)
    floor = 1e-3 * max(strengths.values(), default=0)
    main = [name for name, strength in strengths.items() if strength > floor][:_N_CURVES]
    is_own = isinstance(subject.model, RolePredictor) or held is None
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
    curves = {name: curve(subject, name) for name in main}
    every = np.concatenate([means.ravel() for _, means in curves.values()] or [np.zeros(1)])
    span = every.min(), every.max()
    return Section(
        _QUESTION,
        f"{answer} This is how the variance {'of the rows that it learned from ' * is_own}divides:",
        shares=shares,
        panels=[
            Picture(name_of(name), "", partial(_draw, subject, *points, span), SMALL)
            for name, points in curves.items()
        ],
        pictures=pictures,
        method="A curve shows how the mean prediction changes with one feature when the rest of "
        "each row is left as it is. It describes the model, and does not show a cause."
        if main
        else "",
    )


def _term(name: str) -> str:
    titles = {"features": "Features, as all tasks share them", "time": "Each task's path over time"}
    return titles.get(name, f"Which {name_of(name)} it is")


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
        shuffled = subject.expected(X.with_columns(X[name].reverse()), sample.task)
        change = shuffled.clip(usual.min(), usual.max()) - usual  # an odd row may be far out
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
            "Which task it is": variance(whole - shared, sample),
        }
    total = sum(parts.values()) or 1.0
    return {name: (1 - left) * part / total for name, part in parts.items()} | {"Unexplained": left}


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
        expected = _with_values(subject, few.take(rows), grid.gather(level))
        means = np.average(expected.reshape(len(grid), len(few.row), -1), 1, few.weight)
    return grid, means[:, -1:] if means.shape[1] == 2 else means[:, : len(COLORS)]


def _accumulated(subject: Subject, sample: Cells, grid: pl.Series) -> Floats:
    """Accumulated local effects (Apley and Zhu, 2020), which ask only about plausible rows.

    Each row moves across its own step of the grid, and the steps' mean changes are added up.
    """
    values = subject.X[sample.row, grid.name]
    step = np.searchsorted(grid.to_numpy(), values.fill_null(grid[0]).to_numpy())
    step = step.clip(1, len(grid) - 1)
    low, high = (_with_values(subject, sample, grid.gather(end)) for end in (step - 1, step))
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


def _with_values(subject: Subject, cells: Cells, values: pl.Series) -> Floats:
    return subject.expected(subject.X[cells.row].with_columns(values), cells.task)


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
