"""What the figures have in common: axes, colours and the user's text."""

import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from manyfit._table.levels import as_text
from manyfit._typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY, INK = "#2166ac", "#d6602d", "#8a919b", "#1f2630"
COLORS = (BLUE, ORANGE, "#2a9d78", "#8e5fb0", "#b8921a", "#4aa3c7", "#b0476e")
MANY_POINTS = 1000  # more than these are drawn as one image, also in a vector file


class NothingToDraw(ValueError):
    """The figure does not apply to this model."""


def axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.0, 4.0), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def name_of(label: Any) -> str:
    """A task's or class's label as text, with control characters made visible."""
    text = ", ".join(map(as_text, label)) if isinstance(label, tuple) else as_text(label)
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if _is_hidden(c) else c for c in text)


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cs", "Cn") or (
        unicodedata.bidirectional(character) in ("LRO", "RLO", "LRE", "RLE", "LRI", "RLI", "FSI")
    )


def literal(label: Any, width: int = 26) -> str:
    """Text that matplotlib shows as it is, with the middle cut out if it is long.

    Dollars are escaped because ``parse_math=False`` is lost when an axis remakes its ticks.
    """
    from matplotlib import rcParams

    text = name_of(label)
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"
    return text.replace("$", r"\$") if rcParams["text.parse_math"] else text


def scatter(ax: "Axes", x: Array, y: Array, color: Any) -> None:
    """Points that get smaller and fainter as they get more."""
    crowd = max(len(x), 1) ** 0.5
    ax.scatter(
        x, y, s=np.clip(280 / crowd, 4, 36), color=color, alpha=np.clip(9 / crowd, 0.25, 0.8),
        linewidths=0, rasterized=len(x) > MANY_POINTS,
    )  # fmt: skip


def name_points(
    ax: "Axes", x: Array, y: Array, labels: Sequence[Any] | Array, order: Array, most: int
) -> None:
    """Name up to `most` points, in this order, passing over those whose names would collide."""
    ax.autoscale_view()
    places = (ax.transData + ax.transAxes.inverted()).transform(np.column_stack([x, y]))
    width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    boxes: list[tuple[float, float, float]] = []  # left, right and height, in points
    for point in order[: 5 * most]:
        text, (across, up) = literal(labels[point], 20), places[point]
        side = -1 if across > 0.6 else 1
        left, right = sorted([across * width, across * width + side * (8 + 5 * len(text))])
        if any(left < r and end < right and abs(up * height - h) < 12 for end, r, h in boxes):
            continue
        ax.annotate(
            text, (x[point], y[point]), (4 * side, 0), textcoords="offset points", fontsize=8,
            ha="left" if side > 0 else "right", va="center", color=INK, in_layout=False,
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.6},
        )  # fmt: skip
        boxes.append((left, right, up * height))
        if len(boxes) == most:
            return


def plain_log_ticks(axis: Any) -> None:
    """Label a logarithmic axis with plain numbers."""
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    steps = (1.0, 2.0, 5.0) if high / low < 300 else (1.0,)
    axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=7))
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axis.set_minor_locator(ticker.NullLocator())
