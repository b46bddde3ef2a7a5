"""Quantile residuals, against the normal law or against what might explain them."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import betaincinv, ndtri

from manyfit._table.levels import Levels
from manyfit._table.table import as_table
from manyfit._typing import Floats, UserTable
from manyfit.plot._canvas import BLUE, GREY, ORANGE, NothingToDraw, axes, literal, scatter

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_POINTS = 5000
MOST_BINS, BIN_ROWS = 12, 25
MOST_LEVELS = 24
BAND = (0.025, 0.975)
SHOWN = np.array([0.1, 0.5, 0.9])  # the quantiles that are followed
LABEL = "Quantile residual"


def residuals(
    model: Any, X: UserTable, y: UserTable, sample_weight: UserTable = None, *,
    against: str | int | None = None, ax: "Axes | None" = None,
) -> "Axes":  # fmt: skip
    """The model's `residuals`, which are standard normal where it holds, whatever the loss.

    They are drawn against normal quantiles, in a band that holds 95% of them by chance. Tails that
    leave it call for another loss.

    Parameters
    ----------
    model : ManyfitRegressor or ManyfitClassifier
    X, y, sample_weight
        The rows that it was fitted on, or others.
    against : str or int, optional
        A column of X, or "prediction", to draw them against instead. Their median and their 10% and
        90% quantiles should then follow the level lines: a curve shows a missing term, and a funnel
        a noise that changes.
    ax : matplotlib axes, optional

    Examples
    --------
    >>> from manyfit import ManyfitRegressor, datasets
    >>> X, y = datasets.load_gapminder(return_X_y=True)
    >>> model = ManyfitRegressor("country", shared="linear", slopes=["year"]).fit(X, y)
    >>> residuals(model, X, y, against="year").get_xlabel()
    'year'
    """
    if not hasattr(model, "residuals"):
        raise NothingToDraw(
            f"A {type(model).__name__} gives no distribution of y, and so no quantile residuals; "
            "fit a ManyfitRegressor or a ManyfitClassifier."
        )
    scores, table = model.residuals(X, y, sample_weight), as_table(X)
    if against is None:
        return draw_residuals(scores, ax)
    if against == "prediction" and against not in (table.names or ()):
        if not hasattr(model, "classes_"):
            return _draw_against(scores, model.predict(X), "Prediction", ax)
        name = f"Probability of {literal(model.classes_[-1])}"
        return _draw_against(scores, model.predict_proba(X)[:, -1], name, ax)
    place = table.locate(against, "against")
    name = literal(table.names[place] if table.names else f"x{place}")
    if not table.is_categorical(place):
        return _draw_against(scores, np.asarray(table.numbers([place]))[:, 0], name, ax)
    levels, codes = Levels.find(table.labels(place))
    ax = _draw_against(scores, np.where(codes < 0, np.nan, codes), name, ax)
    if len(levels) <= MOST_LEVELS:
        names = [literal(label, 14) for label in levels.labels]
        ax.set_xticks(range(len(levels)), names, rotation=90 * (len(levels) > 6), fontsize=8)
        ax.set_xlim(-0.5, len(levels) - 0.5)
    else:
        ax.set_xticks([])
    return ax


def draw_residuals(scores: Floats, ax: "Axes | None" = None) -> "Axes":
    """Against the quantiles of the normal law."""
    ax, count = axes(ax), len(scores)
    ranks = np.arange(count)
    if count > MOST_POINTS:  # every one in the tails, and some of those between
        steps = np.geomspace(1, count / 2, MOST_POINTS // 2).astype(int) - 1
        ranks = np.union1d(steps, count - 1 - steps)
    expected = ndtri((ranks + 0.5) / count)
    low, high = (ndtri(betaincinv(ranks + 1, count - ranks, level)) for level in BAND)
    ax.fill_between(expected, low, high, color=GREY, alpha=0.25, linewidth=0)
    ax.plot(expected[[0, -1]], expected[[0, -1]], color=GREY, linewidth=1)
    scatter(ax, expected, np.sort(scores)[ranks], BLUE)
    ax.set(xlabel="Normal quantile", ylabel=LABEL)
    return ax


def _draw_against(scores: Floats, values: Floats, name: str, ax: "Axes | None") -> "Axes":
    ax, known = axes(ax), np.isfinite(values)
    scores, values = scores[known], values[known]
    for level in ndtri(SHOWN):
        ax.axhline(level, color=GREY, linewidth=1, linestyle=":" if level else "-")
    shown = slice(None, None, 1 + len(values) // (4 * MOST_POINTS))
    scatter(ax, values[shown], scores[shown], BLUE)
    distinct, bins = np.unique(values, return_inverse=True)
    if len(distinct) > MOST_LEVELS:
        count = int(np.clip(len(values) // BIN_ROWS, 2, MOST_BINS))
        bins = np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)
    groups = [bins == number for number in np.unique(bins)]
    middles = [np.median(values[rows]) for rows in groups]
    lines = np.array([np.quantile(scores[rows], SHOWN) for rows in groups]).reshape(-1, len(SHOWN))
    for line, width in zip(lines.T, (1, 2, 1), strict=True):
        ax.plot(middles, line, color=ORANGE, linewidth=width)
    ax.set(xlabel=name, ylabel=LABEL)
    return ax
