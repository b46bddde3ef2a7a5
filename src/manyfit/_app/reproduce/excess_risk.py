"""The excess risk in the trace-norm ball, beside Theorem 1 and the rate of Kakade et al.

The absolute loss is 1-Lipschitz, and with uniform noise its risk is known. It is at most 1 at the
true weights but not on the whole ball, so Theorem 1 is drawn as a formula, not as a guarantee.
"""

import numpy as np
from scipy.special import roots_gegenbauer

from manyfit import bounds
from manyfit._app.reproduce import Result, new_figure
from manyfit._app.reproduce.half_spaces import PAPERS_PROBLEM, RANK
from manyfit._estimators.linear.estimators import MultiTaskRegressor
from manyfit._typing import Array
from manyfit.datasets import make_half_space_tasks
from manyfit.sharing import TraceNorm

LENGTH = 0.5  # of each task's true weights
NOISE = 0.1  # the greatest size of the noise
CURVES = {
    "theorem_1": ("Theorem 1, from the sample", "k-"),
    "theorem_1_limit": ("its limit for many tasks", "k:"),
    "kakade_rate": ("Kakade et al. (a rate only)", "C1--"),
    "excess_risk": ("measured", "C0o-"),
}


def run(quick: bool = False) -> Result:
    n_features, n_tasks, n_rows = (5, 10, 5) if quick else (50, 100, 20)
    tasks = [5, 20] if quick else [3, 10, 30, 100, 300, 1000, 3000]
    rows = [5, 20] if quick else [5, 10, 20, 50, 100, 200, 500]
    by_tasks = _sweep([(count, n_rows) for count in tasks], n_features)
    by_rows = _sweep([(n_tasks, count) for count in rows], n_features)
    figure = new_figure()
    left, right = figure.subplots(1, 2, sharey=True)
    for key, (label, style) in CURVES.items():
        left.loglog(tasks, by_tasks[key], style, label=label)
        right.loglog(rows, by_rows[key], style)
    left.set(xlabel="tasks", ylabel="excess absolute loss", title=f"{n_rows} rows a task")
    right.set(xlabel="rows a task", title=f"{n_tasks} tasks")
    left.legend(frameon=False, fontsize=9, loc="lower left")
    figure.suptitle(f"Regression in {n_features} dimensions with {RANK} shared directions")
    settings = {"n_features": n_features, "rank": RANK, "length": LENGTH, "noise": NOISE}
    risks, values = by_tasks["excess_risk"], by_tasks["theorem_1"]
    return Result(
        figure,
        settings | {"by_tasks": by_tasks, "by_rows": by_rows},
        f"From {tasks[0]} to {tasks[-1]:,} tasks the excess risk goes from {risks[0]:.2g} to "
        f"{risks[-1]:.2g}, and Theorem 1 from {values[0]:.2g} to {values[-1]:.2g}.",
    )


def _sweep(sizes: list[tuple[int, int]], n_features: int) -> dict[str, list[float]]:
    points = [_measure(*size, n_features) for size in sizes]
    return {key: [point[key] for point in points] for key in points[0]}


def _measure(n_tasks: int, n_rows: int, n_features: int) -> dict[str, float]:
    X, _, directions = make_half_space_tasks(n_tasks, n_rows, n_features, RANK)
    truth, radius = LENGTH * directions, LENGTH * RANK**0.5  # so the truth is in the ball
    noise = np.random.default_rng(1).uniform(-NOISE, NOISE, len(X))
    y = (X[:, 1:] * truth.repeat(n_rows, axis=0)).sum(axis=1) + noise
    kind = TraceNorm(radius=radius)
    model = MultiTaskRegressor(0, kind, loss="absolute", tol=1e-3, **PAPERS_PROBLEM).fit(X, y)
    norms = bounds.covariance_norms(X, task=0)
    sizes = {"n_tasks": n_tasks, "n_rows": n_rows, "radius": radius}
    rate = bounds.kakade_rate(n_features=n_features, cov_norm=norms.slice_norm, **sizes)
    return sizes | {
        "excess_risk": float(exact_excess(model.coef_ - truth)),
        "theorem_1": bounds.trace_norm_bound(cov_norm=norms.cov_norm, **sizes).value,
        "theorem_1_limit": bounds.trace_norm_bound(cov_norm=1 / n_features, **sizes).terms[
            "each task"
        ],
        "kakade_rate": rate.value,
    }


def exact_excess(errors: Array) -> Array:
    """The mean excess risk of weights that are off by the rows of `errors`."""
    coordinate, weight = roots_gegenbauer(200, errors.shape[1] / 2 - 1)  # its law on the sphere
    off = np.abs(np.outer(np.linalg.norm(errors, axis=1), coordinate))
    excess = np.where(off < NOISE, off**2 / (2 * NOISE), off - NOISE / 2)
    return np.average(excess.mean(axis=0), weights=weight)
