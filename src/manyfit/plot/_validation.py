"""The settings that a fit tried."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from manyfit._checks import preview
from manyfit._typing import Array
from manyfit.plot._canvas import BLUE, COLORS, GREY, NothingToDraw, axes, literal, plain_log_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FAR_BEHIND = 3.0  # times the least loss; a member that has no share is then left out
_NOT_PARAMETERS = ("sharing", "params", "mean_test_loss", "sem_test_loss", "weight")


def validation_path(
    model: Any, parameter: str | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """The held-out loss of the settings that `fit` tried, from ``cv_results_``.

    A kind of sharing that tried several values of the parameter is a curve of its least loss at
    each, with a band of one standard error and a ring on the value that the model uses. Other
    kinds are level lines. If no parameter was varied, each kind is a point, and so is each
    member of a `ManyfitRegressor` or `ManyfitClassifier`, with its share of the blend.

    Parameters
    ----------
    model : fitted estimator
    parameter : str, optional
        Such as "alpha" or "shared_alpha". By default the first that was varied, the sharing's own
        before the estimator's.
    ax : matplotlib axes, optional
    """
    check_is_fitted(model)
    results = getattr(model, "cv_results_", None) or {}
    if "member" in results:
        results = _of_members(results)
    if len(results.get("mean_test_loss", ())) < 2:
        raise NothingToDraw(
            "This model compared no settings on held-out rows, so it has no validation path; leave "
            "a strength at None, or use sharing='auto'."
        )
    loss = np.asarray(results["mean_test_loss"], float)
    error, weight = (
        np.nan_to_num(np.asarray(results.get(name, np.zeros(len(loss))), float))
        for name in ("sem_test_loss", "weight")
    )
    labels = np.asarray(results.get("sharing", [type(model).__name__] * len(loss)))
    kinds = {str(label): np.flatnonzero(labels == label) for label in dict.fromkeys(labels)}
    varied = {
        name: values
        for name, values in _parameters(results).items()
        if any(len(_distinct(values[rows])) > 1 for rows in kinds.values())
    }
    if parameter is not None and parameter not in varied:
        choices = f"choose from {preview(varied)}" if varied else "leave it out"
        raise ValueError(f"parameter={parameter!r} was not varied in fit; {choices}.")
    ax = axes(ax)
    if not varied:
        _draw_points(ax, kinds, loss, error, weight)
        return ax
    parameter = parameter or next(iter(varied))
    _draw_curves(ax, kinds, varied[parameter], loss, error, weight)
    ax.set(xlabel=parameter, ylabel="Held-out loss")
    return ax


def _of_members(results: dict[str, Any]) -> dict[str, Any]:
    """A blend's members for known tasks, best first. A target's unit is its first member's loss."""
    rows = np.asarray(results["held_out"]) == "rows"
    loss, weight = results["mean_test_loss"][rows], results["weight"][rows]
    targets = np.asarray(results.get("target", np.zeros(len(rows))))[rows]
    _, first, target = np.unique(targets, return_index=True, return_inverse=True)
    loss = loss / loss[first][target].clip(min=1e-300) if len(first) > 1 else loss
    names, member = np.unique(np.asarray(results["member"])[rows], return_inverse=True)
    loss = np.bincount(member, loss) / np.bincount(member)
    weight = np.bincount(member, weight) / (weight.sum() or 1.0)
    order = np.argsort(loss)
    order = order[(weight[order] > 0) | (loss[order] <= FAR_BEHIND * loss.min(initial=np.inf))]
    return {"sharing": names[order], "mean_test_loss": loss[order], "weight": weight[order]}


def _parameters(results: dict[str, Any]) -> dict[str, Array]:
    """Each parameter's values, with NaN where a setting has no number for it."""
    settings = results.get("params", [])
    columns = {name: [s.get(name) for s in settings] for setting in settings for name in setting}
    columns |= {name: values for name, values in results.items() if name not in _NOT_PARAMETERS}
    return {
        name: np.array([value if isinstance(value, Real) else np.nan for value in values], float)
        for name, values in columns.items()
    }


def _distinct(values: Array) -> Array:
    return np.unique(values[np.isfinite(values)])


def _label(kind: str, share: float) -> str:
    return literal(kind, 32) + (f", {share:.0%}" if 0.005 <= share < 1 else "")


def _draw_curves(
    ax: "Axes", kinds: dict[str, Array], values: Array, loss: Array, error: Array, weight: Array
) -> None:
    drawn: list[float] = []
    for number, (kind, rows) in enumerate(kinds.items()):
        color, label = COLORS[number % len(COLORS)], _label(kind, weight[rows].sum())
        grid = _distinct(values[rows])
        if len(grid) < 2:
            ax.axhline(loss[rows].min(), color=color, linestyle="--", linewidth=1.2, label=label)
            continue
        best = [
            rows[np.where(values[rows] == value, loss[rows], np.inf).argmin()] for value in grid
        ]
        ax.plot(grid, loss[best], color=color, marker="o", markersize=3, label=label)
        band = loss[best] - error[best], loss[best] + error[best]
        ax.fill_between(grid, *band, color=color, alpha=0.12, linewidth=0)
        used = rows[weight[rows] > 0]
        ax.scatter(values[used], loss[used], s=110, facecolors="none", edgecolors=color, zorder=3)
        drawn.extend(grid)
    if min(drawn) > 0 and max(drawn) > 5 * min(drawn):
        ax.set_xscale("log")
        plain_log_ticks(ax.xaxis)
    ax.legend(
        frameon=False, fontsize=8, ncols=2, loc="lower left", bbox_to_anchor=(0, 1.02),
        borderaxespad=0, columnspacing=1.2,
    )  # fmt: skip


def _draw_points(
    ax: "Axes", kinds: dict[str, Array], loss: Array, error: Array, weight: Array
) -> None:
    for place, rows in enumerate(kinds.values()):
        color = [BLUE if share else GREY for share in weight[rows]]
        ax.hlines([place] * len(rows), loss[rows] - error[rows], loss[rows] + error[rows], color)
        ax.scatter(loss[rows], [place] * len(rows), color=color, zorder=3)
    ax.set_yticks(range(len(kinds)), [_label(k, weight[rows].sum()) for k, rows in kinds.items()])
    ax.set(xlabel="Held-out loss", ylim=(len(kinds) - 0.5, -0.5))
    ax.locator_params(axis="x", nbins=4)
