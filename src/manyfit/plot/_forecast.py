"""Tasks' histories, and their forecasts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from manyfit._checks import preview
from manyfit._model.matrices import sums_by
from manyfit._model.series import numbered
from manyfit._predictors import predictor_of
from manyfit._predictors.roles import RolePredictor
from manyfit._table.table import as_table
from manyfit._table.targets import numeric_target, read_target
from manyfit._typing import Floats, UserTable
from manyfit.plot._canvas import COLORS, GREY, NothingToDraw, axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN_TASKS = 3
HORIZONS, LEAST_PERIODS = 4, 36  # of history


def forecast(
    model: Any, X: UserTable, y: UserTable, horizon: int, future: UserTable = None, *,
    tasks: Sequence[Any] | None = None, coverage: float = 0.9, ax: "Axes | None" = None,
) -> "Axes":  # fmt: skip
    """The latest history of a few tasks, and their forecasts in a band.

    A task with several rows at one time is drawn as their sum.

    Parameters
    ----------
    model : ManyfitRegressor
        Fitted with `time`.
    X, y : data frame and array-like
        The history. Rows after the model's last time are drawn as dots, beside their forecasts.
    horizon, future, coverage
        As in the model's ``forecast``.
    tasks : list, optional
        Their labels; by default the three with the largest forecasts.
    ax : matplotlib axes, optional
    """
    predictor = predictor_of(model)
    if not isinstance(predictor, RolePredictor) or predictor.classes is not None:
        raise NothingToDraw("Only a ManyfitRegressor of one target has forecasts to draw.")
    rows = as_table(predictor.future_rows(horizon, future))
    table, roles = as_table(X), predictor.roles
    y = numeric_target(read_target(y, table.n_rows, wide=False)[0])
    past, ahead = predictor.read(table), predictor.read(rows)
    assert past.time is not None and ahead.time is not None and roles.time_form is not None
    old, new = (
        own.levels[:, 0] if roles.has_task else np.zeros(len(own), int) for own in (past, ahead)
    )
    labels, mean = predictor.tasks.labels.tolist(), predictor.predict(rows)
    if unknown := [task for task in tasks or () if task not in labels]:
        raise ValueError(f"The model has no task {preview(unknown)}; it has {preview(labels)}.")
    largest = np.argsort(-np.bincount(new, mean), kind="stable")[:SHOWN_TASKS].tolist()
    ax, start = axes(ax), ahead.time.min()
    before = np.unique(past.time[past.time < start])[-max(HORIZONS * horizon, LEAST_PERIODS) :]
    ends = predictor.predict_interval(rows, coverage)
    if numbered(new, ahead.time).max() + 1 < len(new):  # the bands of parts do not add up
        by = [*roles.groupings[0].columns * roles.has_task, *roles.time_columns]
        totals = as_table(predictor.predict_total(rows, by, coverage))
        cell = numbered(new, *(np.asarray(rows.column(j)) for j in roles.time_columns))
        ends = np.column_stack([totals.column(len(by) + k) for k in (1, 2)])[cell]

    def along(time: Floats) -> Any:
        return (time * 86_400_000).round().astype("M8[ms]") if roles.time_form.is_date else time  # type: ignore[union-attr]

    for count, task in enumerate([labels.index(own) for own in tasks] if tasks else largest):
        color, shown = (
            COLORS[count % len(COLORS)],
            (old == task) & (past.time >= before.min(initial=start)),
        )
        time, total = _summed(past.time[shown], y[shown])
        name = literal(labels[task]) if roles.has_task else "history"
        ax.plot(along(time[time < start]), total[time < start], color=color, lw=1.2, label=name)
        ax.plot(along(time[time >= start]), total[time >= start], ".", color=color, ms=4)
        time, total = _summed(ahead.time[new == task], mean[new == task])
        band = ends[new == task][np.unique(ahead.time[new == task], return_index=True)[1]]
        ax.plot(along(time), total, "--" if horizon > 1 else "o", color=color, lw=1.4)
        ax.fill_between(along(time), *band.T, color=color, alpha=0.2, lw=0 if horizon > 1 else 6)
    ax.axvline(along(before[-1:] if len(before) else ahead.time[:1])[0], color=GREY, lw=0.8, ls=":")
    if roles.time_form.is_date:
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set_xlabel(literal(roles.name(roles.time_columns)))
    ax.set_ylabel(f"Target, and its forecast with a {coverage:.0%} interval")
    if roles.has_task:  # labels are given outright, or one that starts with _ would be left out
        lines = ax.lines[-1 - 3 * (count + 1) : -1 : 3]
        ax.legend(lines, [str(line.get_label()) for line in lines], frameon=False, fontsize=8)
    return ax


def _summed(time: Floats, values: Floats) -> tuple[Floats, Floats]:
    moments, moment = np.unique(time, return_inverse=True)
    return moments, sums_by(moment, values, len(moments))
