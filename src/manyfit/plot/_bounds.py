"""A bound against one of its arguments."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from manyfit._checks import preview
from manyfit.bounds import Bound
from manyfit.plot._canvas import COLORS, GREY, axes, literal, plain_log_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIZES = {"n_tasks": "Tasks", "n_rows": "Rows of each task", "n_total": "Rows in all"}
_DASHES = ("--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))


def bound_curves(
    bound: Callable[..., Bound],
    *,
    terms: bool = True,
    label: str | None = None,
    ax: "Axes | None" = None,
    **arguments: Any,
) -> "Axes":
    """A closed form and its terms, against the one argument that is given as a list of values.

    The stretch where the bound is vacuous is drawn faintly. To compare bounds, call this again
    with the same axes.

    Parameters
    ----------
    bound : function
        A closed form of `manyfit.bounds`.
    terms : bool, default=True
        Whether to draw the terms that it is the sum of.
    label : str, optional
        For the legend; by default the function's name.
    ax : matplotlib axes, optional
    **arguments
        The arguments of `bound`.

    Examples
    --------
    >>> from manyfit import bounds
    >>> ax = bound_curves(
    ...     bounds.trace_norm_bound, n_tasks=[10, 100, 1000], n_rows=20, radius=1, cov_norm=0.1
    ... )
    >>> ax.get_xlabel()
    'Tasks'
    """
    lists = [name for name, value in arguments.items() if np.ndim(value) and name != "task_sizes"]
    if len(lists) != 1 or np.ndim(arguments[lists[0]]) != 1:
        raise ValueError(
            "Give exactly one argument as a flat list of values, such as n_tasks=[10, 100, 1000]; "
            f"the lists here are: {preview(lists) or 'none'}."
        )
    x, result = np.asarray(arguments[lists[0]], float), bound(**arguments)
    if not isinstance(result, Bound):
        raise ValueError(f"{bound!r} returns no Bound; give a closed form of manyfit.bounds.")
    ax = axes(ax)
    color = COLORS[sum(line.get_gid() == "bound" for line in ax.lines) % len(COLORS)]
    name = literal(label or getattr(bound, "__name__", "bound").replace("_", " "), 40)
    name += " (a rate only)" if result.rate_only else ""
    value = np.broadcast_to(result.value, x.shape)
    ax.plot(x, value, color=color, linewidth=2, alpha=0.3, gid="bound")
    said = value if result.rate_only else np.where(result.vacuous, np.nan, value)
    ax.plot(x, said, color=color, linewidth=2, label=name)
    for number, (term, part) in enumerate(result.terms.items()):
        if terms and len(result.terms) > 1:
            style = {"linewidth": 1, "linestyle": _DASHES[number % len(_DASHES)], "color": color}
            ax.plot(x, np.broadcast_to(part, x.shape), label=f"{term} term", **style)  # type: ignore[arg-type]
    if not result.rate_only and np.any(result.vacuous) and value.max() >= 1:
        ax.axhline(1, color=GREY, linewidth=0.8, zorder=0)
    if x.min() > 0 and x.max() >= 20 * x.min():
        ax.set_xscale("log")
        plain_log_ticks(ax.xaxis)
    ax.set_xlabel(_SIZES.get(lists[0], lists[0]))
    ax.set_ylabel(ax.get_ylabel() or result.quantity[:1].upper() + result.quantity[1:])
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False, fontsize=8)
    return ax
