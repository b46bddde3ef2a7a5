"""The trace-norm solver beside copt's proximal gradient, on one thread.

With --data, it also reads the School exam scores (school.csv.gz) from that folder.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from planted import planted, with_alpha
from scipy import sparse
from threadpoolctl import threadpool_limits

from manyfit import MultiTaskRegressor, sharing

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)
    import copt
    import copt.penalty

TOL = 1e-6


class Problem(NamedTuple):
    task: np.ndarray
    X: np.ndarray
    y: np.ndarray
    alpha: float


def problems(folder):
    """Each one's name, tasks, X, y and share of the largest useful alpha."""
    if folder is not None:
        school = pl.read_csv(folder / "school.csv.gz")
        task = np.unique(school["school"], return_inverse=True)[1]
        X, y = school.drop("school", "score").to_numpy(), school["score"].to_numpy().astype(float)
        ones = np.ones(len(y))
        yield "school_raw", task, np.c_[X, ones], y, 1e-4
        yield "school_scaled", task, np.c_[(X - X.mean(axis=0)) / X.std(axis=0), ones], y, 0.02
    yield "ragged", *planted(1000, 20, 50, 5, 0.9, ragged=True)[:3], 0.05
    yield "easy", *planted(1000, 20, 50, 5)[:3], 0.3
    yield "wide", *planted(200, 30, 1000, 5, 0.5)[:3], 0.5


def time_manyfit(problem, clock):
    """The best of five whole fits after a first that compiles, and the optimum."""
    X = np.c_[problem.task, problem.X]
    model = MultiTaskRegressor(
        0, sharing.TraceNorm(problem.alpha), fit_shared=False, fit_intercept=False,
        standardize=False, tol=TOL / 100, n_jobs=1,
    )  # fmt: skip
    optimum = model.fit(X, problem.y).objective_
    model.set_params(tol=TOL)
    seconds = []
    for _ in range(5):
        start = clock()
        model.fit(X, problem.y)
        seconds.append(clock() - start)
    return min(seconds), model.n_iter_, optimum


def time_copt(problem, optimum, accelerated, limit, clock):
    """Seconds to come within TOL of the optimum, or `limit`; and the relative excess then.

    Building the block-diagonal matrix and watching the objective are not counted.
    """
    (n_rows, n_features), n_tasks = problem.X.shape, problem.task.max() + 1
    columns = problem.task[:, None] * n_features + np.arange(n_features)
    matrix = sparse.csr_array(
        (problem.X.ravel(), columns.ravel(), np.arange(n_rows + 1) * n_features)
    )
    penalty = copt.penalty.TraceNorm(problem.alpha / np.sqrt(n_tasks), (n_tasks, n_features))

    def loss(weights):
        residual = matrix @ weights - problem.y
        return residual @ residual / (2 * n_rows), matrix.T @ residual / n_rows

    def watch(state):
        nonlocal seconds, excess, resumed
        seconds += clock() - resumed
        excess = min(excess, (loss(state["x"])[0] + penalty(state["x"])) / optimum - 1)
        resumed = clock()
        return bool(excess > TOL and seconds < limit)

    seconds, excess, resumed = 0.0, np.inf, clock()
    copt.minimize_proximal_gradient(
        loss, np.zeros(matrix.shape[1]), penalty.prox, jac=True, tol=0, max_iter=np.inf,
        callback=watch, accelerated=accelerated,
    )  # fmt: skip
    return seconds, excess


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--limit", type=float, default=20.0, help="seconds for each copt mode")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    parser.add_argument("problems", nargs="*", help="all if none is named")
    options = parser.parse_args()
    clock, ratios = time.process_time if options.cpu else time.perf_counter, []
    print("| Problem | Rows x features, tasks | manyfit, s | Iterations | copt, s | Ratio |")
    print("|---|---|--:|--:|--:|--:|")
    for name, task, X, y, share in problems(options.data):
        if options.problems and name not in options.problems:
            continue
        problem = Problem(*with_alpha(task, np.ascontiguousarray(X), y, share))
        ours, n_iter, optimum = time_manyfit(problem, clock)
        plain = time_copt(problem, optimum, False, options.limit, clock)
        accelerated = time_copt(problem, optimum, True, min(options.limit, plain[0]), clock)
        theirs, excess = min(plain, accelerated, key=lambda run: (max(run[1], TOL), run[0]))
        ratios.append(theirs / ours)
        over, short = ("over ", f" ({excess:.0e} short)") if excess > TOL else ("", "")
        size = "{:,} x {:,}, {:,}".format(*problem.X.shape, problem.task.max() + 1)
        print(
            f"| `{name}` | {size} | {ours:.3f} | {n_iter} | {over}{theirs:.2f}{short} "
            f"| {over}{ratios[-1]:.1f} |",
            flush=True,
        )
    print(f"| Geometric mean | | | | | {np.exp(np.log(ratios).mean()):.1f} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
