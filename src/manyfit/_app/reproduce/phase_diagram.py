"""Where learning half-spaces together wins: as far as it is proved, and as measured."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from manyfit._app.reproduce import Result, new_figure
from manyfit._app.reproduce.half_spaces import RANK, measure
from manyfit.bounds import phase_diagram

PROVED_FEATURES = 1e6


def run(quick: bool = False) -> Result:
    figure = new_figure(10, 4.2)
    left, right = figure.subplots(1, 2)
    proved, measured = _proved(left, quick), _measured(right, quick)
    gain = measured["separate_error"] - measured["multitask_error"]
    return Result(
        figure,
        {"rank": RANK, "proved": proved, "measured": measured},
        f"In {PROVED_FEATURES:,.0f} dimensions a win is proved from about "
        f"{np.nanmin(proved['least_tasks']):.1e} tasks. Measured in {measured['n_features']} "
        f"dimensions, learning together is at least 0.01 better at {(gain >= 0.01).sum()} of "
        f"{gain.size} sizes, by up to {gain.max():.2f}.",
    )


def _proved(axes: Axes, quick: bool) -> dict[str, Any]:
    rows = np.geomspace(1e2, PROVED_FEATURES, 30 if quick else 241)
    tasks = np.geomspace(1e4, 1e14, 50 if quick else 2001)
    numbers: dict[str, Any] = {"n_features": PROVED_FEATURES, "confidence": 0.9, "n_rows": rows}
    forms = (
        ("least_tasks", "provably better together", False, "#9ecae1"),
        ("least_tasks_as_printed", "also with the printed constant", True, "#3182bd"),
    )
    for key, label, printed, color in forms:
        wins = phase_diagram(
            n_tasks=tasks[:, None], n_rows=rows, n_features=PROVED_FEATURES, rank=RANK,
            printed=printed,
        ).multitask_better  # fmt: skip
        numbers[key] = np.where(wins.any(axis=0), tasks[wins.argmax(axis=0)], np.nan)
        axes.fill_between(rows, numbers[key], tasks[-1], color=color, label=label)
    axes.text(0.12, 0.35, "undecided", transform=axes.transAxes)
    axes.set(xscale="log", yscale="log", xlim=rows[[0, -1]], ylim=tasks[[0, -1]])
    axes.set(xlabel="rows a task", ylabel="tasks")
    axes.set_title(f"Proved, in {PROVED_FEATURES:,.0f} dimensions")
    axes.legend(frameon=False, loc="lower left")
    return numbers


def _measured(axes: Axes, quick: bool) -> dict[str, Any]:
    n_features = 20 if quick else 100
    rows = [5, 10] if quick else [2, 5, 10, 20, 40, 80]
    tasks = [3, 40] if quick else [3, 10, 30, 100, 300, 1000]
    least = 1 if quick else 60
    errors = np.array([[measure(T, n, n_features, least) for n in rows] for T in tasks])
    gain = errors[..., 1] - errors[..., 0]
    axes.imshow(gain, origin="lower", aspect="auto", cmap="RdBu", vmin=-0.4, vmax=0.4)
    for (row, column), value in np.ndenumerate(gain):
        color = "white" if abs(value) > 0.22 else "black"
        axes.text(column, row, f"{value:z.2f}", ha="center", va="center", color=color)
    axes.set_xticks(range(len(rows)), map(str, rows))
    axes.set_yticks(range(len(tasks)), [f"{count:,}" for count in tasks])
    axes.set(xlabel="rows a task", ylabel="tasks")
    axes.set_title(f"Measured gain in error, in {n_features} dimensions")
    return {
        "n_features": n_features,
        "n_tasks": tasks,
        "n_rows": rows,
        "multitask_error": errors[..., 0],
        "separate_error": errors[..., 1],
    }
