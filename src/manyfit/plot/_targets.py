"""How the targets of a wide y are related."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.cluster import hierarchy

from manyfit._predictors import predictor_of
from manyfit._typing import Floats
from manyfit.plot._canvas import INK, NothingToDraw, axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_TARGETS, MOST_NUMBERED = 24, 8


def related_targets(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The correlation of a row's held-out errors across its targets, which `known` draws on.

    Related targets are placed side by side. Of more than 24, the most related are shown.

    Parameters
    ----------
    model : ManyfitRegressor or ManyfitClassifier
        Fitted on a 2-D y.
    ax : matplotlib axes, optional
    """
    predictor = predictor_of(model)
    if "known" not in predictor.methods:
        raise NothingToDraw(
            "related_targets needs a ManyfitRegressor or a ManyfitClassifier that was fitted on a "
            "y with several columns."
        )
    return draw_correlation(predictor.targets, model.summary().correlation, ax)


def draw_correlation(names: Sequence[Any], correlation: Floats, ax: "Axes | None") -> "Axes":
    shown = np.sort(np.argsort(-(correlation**2).sum(axis=0), kind="stable")[:MOST_TARGETS])
    distances = 1 - correlation[np.ix_(shown, shown)][np.triu_indices(len(shown), 1)]
    tree = hierarchy.linkage(distances.clip(min=0), "average", optimal_ordering=True)
    shown = shown[hierarchy.leaves_list(tree)]
    matrix = np.where(np.eye(len(shown)), np.nan, correlation[np.ix_(shown, shown)])
    labels = [names[j] for j in shown.tolist()]
    return draw_grid(matrix, labels, labels, ax, cmap="RdBu_r", vmin=-1, vmax=1)


def draw_grid(
    matrix: Floats, rows: Sequence[Any], columns: Sequence[Any], ax: "Axes | None", **colors: Any
) -> "Axes":
    """Of numbers up to 1 in size. A few are written out, and many get a scale of colours."""
    ax = axes(ax)
    mesh = ax.pcolormesh(np.ma.masked_invalid(matrix), edgecolors="white", linewidth=0.5, **colors)
    if matrix.shape[1] > MOST_NUMBERED or len(matrix) > 2 * MOST_NUMBERED:
        ax.figure.colorbar(mesh, ax=ax, shrink=0.7)
    else:
        for i, j in np.argwhere(np.isfinite(matrix)):
            color = "white" if abs(matrix[i, j]) > 0.6 else INK
            text = f"{matrix[i, j]:z.2f}"
            ax.text(j + 0.5, i + 0.5, text, ha="center", va="center", color=color, fontsize=8)
    ax.set_yticks(np.arange(len(rows)) + 0.5, [literal(name, 18) for name in rows], fontsize=8)
    ax.set_xticks(
        np.arange(len(columns)) + 0.5, [literal(name, 18) for name in columns], fontsize=8,
        rotation=45, ha="right", rotation_mode="anchor",
    )  # fmt: skip
    ax.invert_yaxis()
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax
