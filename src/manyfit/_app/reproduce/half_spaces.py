"""Half-spaces that share two directions, learned together and apart."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from manyfit._app.reproduce import Result, new_figure
from manyfit._estimators.linear.estimators import MultiTaskClassifier
from manyfit._typing import Array
from manyfit.bounds import half_space_lower_bound
from manyfit.datasets import make_half_space_tasks
from manyfit.sharing import Independent, TraceNorm

RANK = 2
PAPERS_PROBLEM: dict[str, Any] = {"fit_shared": False, "fit_intercept": False, "standardize": False}


def run(quick: bool = False) -> Result:
    n_features, n_rows = (20, 10) if quick else (100, 20)
    tasks = [3, 60] if quick else [1, 3, 10, 30, 100, 300, 1000]
    rows = [5, 10] if quick else [2, 5, 10, 20, 40, 80]
    by_tasks = _sweep([(count, n_rows) for count in tasks], n_features, quick)
    by_rows = _sweep([(tasks[-1], count) for count in rows], n_features, quick)
    figure = new_figure()
    left, right = figure.subplots(1, 2, sharey=True)
    _draw(left, tasks, by_tasks)
    _draw(right, rows, by_rows)
    left.set(xlabel="tasks", ylabel="mean 0-1 error", title=f"{n_rows} rows a task", ylim=(0, 0.5))
    right.set(xlabel="rows a task", title=f"{tasks[-1]:,} tasks")
    left.legend(frameon=False, fontsize=9, loc="lower left")
    figure.suptitle(f"Half-spaces in {n_features} dimensions that share {RANK} directions")
    last = {name: values[-1] for name, values in by_tasks.items()}
    numbers = {"n_features": n_features, "rank": RANK, **last}
    return Result(
        figure,
        numbers | {"by_tasks": by_tasks, "by_rows": by_rows},
        f"With {tasks[-1]:,} tasks of {n_rows} rows in {n_features} dimensions the error is "
        f"{last['multitask_error']:.3f} together and {last['separate_error']:.3f} apart. The "
        f"single-task lower bound is {last['lower_bound']:.3f} before its confidence term.",
    )


def measure(n_tasks: int, n_rows: int, n_features: int, least_tasks: int) -> tuple[float, float]:
    """The exact error together and apart, over enough repeats to see `least_tasks` tasks."""
    # Half of the penalty at which random labels would leave every weight at 0.
    alpha = (n_tasks**0.5 + n_features**0.5) / (4 * np.sqrt(n_tasks * n_rows * n_features))
    kinds = TraceNorm(alpha=alpha), Independent(alpha=0.01 / n_features)
    errors = []
    for seed in range(-(-least_tasks // n_tasks)):
        X, y, truth = make_half_space_tasks(n_tasks, n_rows, n_features, RANK, random_state=seed)
        if np.ptp(y) == 0:  # a classifier needs both labels, and (-x, -y) says the same as (x, y)
            X[0, 1:], y[0] = -X[0, 1:], -y[0]
        models = [MultiTaskClassifier(0, kind, **PAPERS_PROBLEM).fit(X, y) for kind in kinds]
        errors.append([_error(model.coef_, truth) for model in models])
    together, apart = np.mean(errors, axis=0)
    return float(together), float(apart)


def _error(coef: Array, truth: Array) -> float:
    lengths = np.linalg.norm(coef, axis=1)
    cosines = (coef * truth).sum(axis=1) / np.where(lengths > 0, lengths, 1.0)
    return float(np.arccos(cosines.clip(-1, 1)).mean() / np.pi)


def _sweep(sizes: list[tuple[int, int]], n_features: int, quick: bool) -> dict[str, Any]:
    tasks, rows = np.transpose(sizes)
    errors = np.array([measure(*size, n_features, 1 if quick else 60) for size in sizes])
    lower = half_space_lower_bound(n_rows=rows, n_features=n_features, n_tasks=tasks)
    return {
        "n_tasks": tasks,
        "n_rows": rows,
        "multitask_error": errors[:, 0],
        "separate_error": errors[:, 1],
        "lower_bound": lower.terms["unseen directions"],
        "lower_bound_for_all_tasks_at_95_percent": lower.value,
    }


def _draw(axes: Axes, sizes: list[int], sweep: dict[str, Any]) -> None:
    axes.semilogx(sizes, sweep["separate_error"], "s-", color="C1", label="apart")
    axes.plot(sizes, sweep["multitask_error"], "o-", color="C0", label="together (trace norm)")
    axes.plot(sizes, sweep["lower_bound"], "k--", label="single-task lower bound")
    sure = sweep["lower_bound_for_all_tasks_at_95_percent"]
    axes.plot(sizes, sure, "k:", label="the same for all tasks, at 95%")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
