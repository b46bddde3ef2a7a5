"""What a fitted model has learned about its tasks."""

from typing import TYPE_CHECKING, Any

import numpy as np

from manyfit._checks import check_count
from manyfit._typing import Array
from manyfit.plot._canvas import (
    BLUE,
    COLORS,
    GREY,
    NothingToDraw,
    axes,
    literal,
    name_points,
    scatter,
)
from manyfit.plot._weights import TaskWeights, read_weights

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NAMED_TASKS, MOST_STRIPES = 25, 400
NEGLIGIBLE = 0.005  # as a share of the variance


def spectrum(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The share of the weights' variance across tasks that lies along each principal direction.

    A few tall bars mean that the tasks differ in a few ways only. Up to 20 are drawn. Here and in
    the other figures of weights, features are in standard deviations if the model standardises.

    Parameters
    ----------
    model : fitted multitask estimator
    ax : matplotlib axes, optional

    Examples
    --------
    >>> from manyfit import MultiTaskRegressor, datasets, sharing
    >>> X, y = datasets.load_gapminder(return_X_y=True)
    >>> model = MultiTaskRegressor("country", sharing.RandomEffects()).fit(X, y)
    >>> len(spectrum(model).patches)
    3
    """
    shares = read_weights(model).require_variation("spectrum").shares
    ax = axes(ax)
    bars = ax.bar(1 + np.arange(len(shares)), shares, color=BLUE, width=0.7)
    if len(shares) <= 10:
        ax.margins(y=0.08)
        labels = [_percent(share) if share > NEGLIGIBLE else "" for share in shares]
        ax.bar_label(bars, labels, padding=2, fontsize=9)
    ax.set_xticks(np.arange(1, len(shares) + 1, 1 if len(shares) <= 12 else 2))
    ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    ax.set(xlabel="Direction", ylabel="Share of the differences between tasks")
    ax.set_xlim(0.4, max(len(shares), 3) + 0.6)
    return ax


def coefficient_map(model: Any, *, max_features: int = 20, ax: "Axes | None" = None) -> "Axes":
    """A heat map of the weights, with a row a feature and a column a task.

    Tasks are sorted along the direction in which they differ most. Of more than 400, that many
    are shown, evenly spaced in this order. The largest 1% of weights may exceed the colour scale.

    Parameters
    ----------
    model : fitted multitask estimator, with no kernel and no network
    max_features : int, default=20
        The rows to show: those with the largest weights. Past two classes a row is a feature for
        one class.
    ax : matplotlib axes, optional
    """
    check_count("max_features", max_features)
    weights = read_weights(model)
    weights.require_features("coefficient_map")
    chosen = np.argsort(-weights.column_sizes(), kind="stable")[:max_features]
    scores, n_tasks = weights.variation.scores, len(weights.tasks)
    order = np.argsort(scores[:, 0], kind="stable") if scores.size else np.arange(n_tasks)
    order = order[np.linspace(0, n_tasks - 1, min(n_tasks, MOST_STRIPES)).round().astype(int)]
    ax = axes(ax)
    label = "Weight of one standard deviation" if weights.standardized else "Weight"
    _heat_map(ax, weights.columns(chosen)[order].T, _column_names(weights, chosen), label)
    if n_tasks <= MOST_NAMED_TASKS:
        names = [literal(task, 16) for task in weights.tasks[order]]
        is_short = sum(len(name) + 2 for name in names) < 40
        ax.set_xticks(range(n_tasks), names, rotation=0 if is_short else 90, fontsize=8)
    else:
        shown = f"{len(order):,} of " if len(order) < n_tasks else ""
        ax.set(xticks=[], xlabel=f"{shown}{n_tasks:,} tasks, like beside like")
    return ax


def directions(
    model: Any, *, n_directions: int = 4, max_features: int = 15, ax: "Axes | None" = None
) -> "Axes":
    """The principal directions in which tasks differ, or a dictionary's atoms, by feature.

    Parameters
    ----------
    model : fitted multitask estimator, with no kernel and no network
    n_directions : int, default=4
        The most directions to show, strongest first. Those with a negligible share are left out.
    max_features : int, default=15
        The rows to show: the features that take the largest part in those directions.
    ax : matplotlib axes, optional
    """
    check_count("n_directions", n_directions)
    check_count("max_features", max_features)
    weights = read_weights(model)
    features = weights.require_features("directions")
    if weights.atoms is None:
        variation = weights.require_variation("directions")
        count = min(n_directions, max(np.sum(variation.shares >= NEGLIGIBLE), 1))
        vectors, shares = variation.directions[:count], variation.shares[:count]
        heads = [f"{number}\n{_percent(share)}" for number, share in enumerate(shares, 1)]
    else:
        vectors = weights.atoms[:n_directions]
        shares, heads = np.ones(len(vectors)), [str(n + 1) for n in range(len(vectors))]
    chosen = np.argsort(-(shares @ vectors**2), kind="stable")[:max_features]
    ax = axes(ax)
    if weights.atoms is None:
        names = _column_names(weights, chosen)
        ax.set_xlabel("Direction, and its share")
    else:
        names = [literal(features[j]) for j in chosen]
        ax.set_xlabel(f"Atom, of {len(weights.atoms)}")
    _heat_map(ax, vectors[:, chosen].T, names, "Part in the direction", numbers=len(vectors) <= 6)
    ax.set_xticks(range(len(vectors)), heads)
    return ax


def task_map(model: Any, *, n_labels: int = 10, ax: "Axes | None" = None) -> "Axes":
    """Each task as a point on the two directions in which the weights differ most.

    With only one such direction the other axis is the intercept. Clusters that a
    `manyfit.sharing.Dictionary` found have colours of their own.

    Parameters
    ----------
    model : fitted multitask estimator
    n_labels : int, default=10
        The most tasks to name, from the outermost in.
    ax : matplotlib axes, optional
    """
    check_count("n_labels", n_labels, least=0)
    weights = read_weights(model)
    variation = weights.require_variation("task_map")
    names = [f"Direction {n} ({_percent(s)})" for n, s in enumerate(variation.shares[:2], 1)]
    points = variation.scores[:, :2]
    if len(names) == 1:
        if weights.intercepts is None:
            raise NothingToDraw("The tasks differ in one direction only; try coefficient_map.")
        points, names = np.column_stack([points, weights.intercepts]), [*names, "Intercept"]
    clusters = np.asarray(getattr(model, "labels_", 0))
    color = np.array(COLORS)[clusters % len(COLORS)] if clusters.ndim == 1 else BLUE
    ax = axes(ax)
    for line, middle in zip((ax.axvline, ax.axhline), points.mean(axis=0), strict=True):
        line(middle, color=GREY, linewidth=0.6, alpha=0.5, zorder=0)
    scatter(ax, points[:, 0], points[:, 1], color)
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.locator_params(nbins=6)
    spread = points.std(axis=0)
    distance = np.linalg.norm((points - points.mean(0)) / np.where(spread, spread, 1.0), axis=1)
    name_points(ax, points[:, 0], points[:, 1], weights.tasks, np.argsort(-distance), n_labels)
    return ax


def _percent(share: float) -> str:
    return f"{share:.0%}" if share > NEGLIGIBLE else "<1%"


def _column_names(weights: TaskWeights, chosen: Array) -> list[str]:
    features = weights.features or []
    pairs = zip(*np.divmod(chosen, len(features)), strict=True)
    if len(weights.groups) == 1:
        return [literal(features[j]) for _, j in pairs]
    return [f"{literal(weights.groups[g], 12)}: {literal(features[j], 18)}" for g, j in pairs]


def _heat_map(
    ax: "Axes", values: Array, names: list[str], label: str, numbers: bool = False
) -> None:
    sizes = np.abs(values)
    limit = (np.quantile(sizes, 0.99) if values.size > 200 else 0.0) or sizes.max() or 1.0
    limit *= 1.15  # the colour map's last stretch is nearly black
    image = ax.imshow(
        values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    ax.set_yticks(range(len(names)), names, fontsize=9 if len(names) <= 15 else 8)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if not numbers:
        bar = ax.figure.colorbar(image, ax=ax, label=label, aspect=30, pad=0.03)
        bar.ax.spines[:].set_visible(False)
        return
    for (row, column), value in np.ndenumerate(values):
        color = "white" if abs(value) > 0.6 * limit else "black"
        text = f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")
        ax.text(column, row, text, ha="center", va="center", fontsize=8, color=color)
