"""What each task gained from sharing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np

from manyfit._checks import suggestion
from manyfit._typing import Array
from manyfit.plot._canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    NothingToDraw,
    axes,
    literal,
    name_points,
    plain_log_ticks,
    scatter,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BASELINES = {"Independent": "separate models", "Pooled": "the pooled model"}


def task_gains(
    table: Any,
    sharing: str | None = None,
    *,
    baseline: str = "Independent",
    ax: "Axes | None" = None,
) -> "Axes":
    """Each task's gain, the baseline's held-out error less that with sharing, against its size.

    Tasks that are all about one size are lined up by their gain instead.

    Parameters
    ----------
    table : data frame
        From ``manyfit.model_selection.compare(..., per_task=True)``.
    sharing : str, optional
        The column to judge; by default the first after the two baselines.
    baseline : str, default="Independent"
        The column to judge it against, such as "Pooled".
    ax : matplotlib axes, optional

    Examples
    --------
    >>> from manyfit import datasets, model_selection, sharing
    >>> X, y = datasets.load_gapminder(return_X_y=True)
    >>> table = model_selection.compare(
    ...     X, y, task="country", sharings=[sharing.RandomEffects()], cv=2, per_task=True
    ... )
    >>> task_gains(table).get_ylabel()
    'Error saved against separate models'
    """
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame) or "n_rows" not in frame.columns[1:]:
        raise ValueError(
            "task_gains needs a table with a row for each task; make one with "
            "manyfit.model_selection.compare(X, y, task=..., per_task=True)."
        )
    place = frame.columns.index("n_rows")
    ids, kinds = frame.columns[:place], frame.columns[place + 1 :]
    if sharing is None:
        sharing = next((kind for kind in kinds if kind not in _BASELINES), "Pooled")
    for name in (sharing, baseline):
        if name not in kinds:
            raise ValueError(f"{name!r} is not among the errors; {suggestion(name, kinds)}")
    gains = frame[baseline].to_numpy() - frame[sharing].to_numpy()
    label = f"Error saved against {_BASELINES.get(baseline, literal(baseline))}"
    return draw_gains(frame.select(ids).rows(), frame["n_rows"].to_numpy(), gains, ax, label)


def draw_gains(
    tasks: Sequence[Any] | Array,
    sizes: Array,
    gains: Array,
    ax: "Axes | None",
    label: str,
    noun: str = "task",
) -> "Axes":
    measured = np.flatnonzero(np.isfinite(gains) & (sizes > 0))
    if not len(measured):
        raise NothingToDraw("No task has held-out rows, so there are no gains to draw.")
    ax, sizes, gains = axes(ax), sizes[measured], gains[measured]
    by_size = sizes.max() > 1.25 * sizes.min()
    x = sizes if by_size else 1 + (-gains).argsort(kind="stable").argsort()
    ax.axhline(0, color=GREY, linewidth=1, zorder=0)
    scatter(ax, x, gains, np.where(gains > 0, BLUE, np.where(gains < 0, ORANGE, GREY)))
    ax.set_ylabel(label)
    if by_size and sizes.max() >= 10 * sizes.min():
        ax.set_xscale("log")
        plain_log_ticks(ax.xaxis)
    else:
        ax.locator_params(axis="x", integer=True)
    if by_size:
        ax.set_xlabel(f"Rows of the {noun}")
        _draw_trend(ax, sizes, gains)
    else:
        span = " to ".join(f"{size:,}" for size in dict.fromkeys([sizes.min(), sizes.max()]))
        ax.set_xlabel(f"{noun.title()}s by gain, with {span} rows each")
    order = np.argsort(-np.abs(gains - np.median(gains)), kind="stable")
    name_points(ax, x, gains, [tasks[task] for task in measured.tolist()], order, 6)
    return ax


def size_groups(sizes: Array, n_groups: int) -> Array:
    """Number the tasks in groups of about equal counts, never parting two of one size."""
    ranks = np.searchsorted(np.sort(sizes), sizes)
    return np.unique(ranks * n_groups // len(sizes), return_inverse=True)[1]


def _draw_trend(ax: "Axes", sizes: Array, gains: Array) -> None:
    group = size_groups(sizes, min(len(sizes) // 12, 10))
    if group.max() > 0:
        x, y = (np.bincount(group, values) / np.bincount(group) for values in (sizes, gains))
        ax.plot(x, y, color=INK, linewidth=1.6, marker="o", markersize=3, label="Mean at this size")
        ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
