"""Time and memory on large problems. Each part prints a table.

python benchmarks/scale.py
python benchmarks/scale.py growth --tasks 100000 1000000    # needs 13 GB
"""

import argparse
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from planted import planted, with_alpha
from scipy import sparse
from sklearn.linear_model import MultiTaskLasso, Ridge
from threadpoolctl import threadpool_limits

from manyfit import MultiTaskClassifier, MultiTaskRegressor, sharing

PLAIN = {"fit_shared": False, "fit_intercept": False, "standardize": False}
GAP = 1e-6
WIDE_TABLES = [  # rows, features, tasks, true features, correlation, share of the largest alpha
    (60, 100, 10, 5, 0.0, 0.1),
    (500, 2000, 50, 20, 0.5, 0.1),
    (2000, 200, 100, 20, 0.5, 0.02),
    (300, 3000, 30, 30, 0.9, 0.03),
]
SPARSE_KINDS = [
    "TraceNorm(alpha)",
    "JointSparse(alpha)",
    "Independent(alpha)",
    "TraceNorm()",
    "auto",
]


class Bench:
    def __init__(self, options):
        self.options = options
        self.clock = time.process_time if options.cpu else time.perf_counter
        self.usual = cache(lambda: self.large(options.tasks[0]))

    def large(self, n_tasks):
        """X with the task in column 0, y, alpha, and the seconds of one pooled Ridge fit."""
        task, X, y, alpha = with_alpha(*planted(n_tasks, 10, 50, 5, 0.5, ragged=True)[:3], 0.15)
        ridge = self.seconds(Ridge(), X, y, repeats=2)
        return np.c_[task, X], y, alpha, ridge

    def seconds(self, model, X, y, repeats=1, clock=None):
        clock, best = clock or self.clock, np.inf
        for _ in range(repeats):
            start = clock()
            model.fit(X, y)
            best = min(best, clock() - start)
        return best

    def warm(self, model, X, y):
        """The seconds of a fit, after one on enough rows to compile what it needs."""
        model.fit(X[:200_000], y[:200_000])
        return self.seconds(model, X, y)


def trace_norm(alpha, estimator=MultiTaskRegressor, **options):
    return estimator(0, sharing.TraceNorm(alpha), **{**PLAIN, "n_jobs": 1, **options})


def header(*names):
    print("\n| " + " | ".join(names) + " |\n|---|" + "--:|" * (len(names) - 1))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def growth(bench):
    header("Tasks", "Rows", "Seconds", "Iterations", "`Ridge` fits", "Times the row above")
    before = None
    for n_tasks in bench.options.tasks:
        X, y, alpha, ridge = bench.usual() if before is None else bench.large(n_tasks)
        model = trace_norm(alpha)
        seconds = bench.warm(model, X, y)
        factor = "" if before is None else f"{seconds / before:.1f}"
        cells = f"{seconds:.2f}", model.n_iter_, f"{seconds / ridge:.1f}", factor
        row(f"{n_tasks:,}", f"{len(y):,}", *cells)
        before = seconds


def models(bench):
    X, y, alpha, ridge = bench.usual()
    # The same share of the least alpha that gives zero weights; slopes at zero are y / 2.
    signed = with_alpha(X[:, 0].astype(int), X[:, 1:], np.sign(y) / 2, 0.15)[-1]
    parts = {"shared_alpha": 1e-4, "intercept_alpha": 0.1, **dict.fromkeys(PLAIN, True)}
    cases = {
        "Trace norm": (trace_norm(alpha), y),
        "With shared weights, intercepts and scaling": (trace_norm(alpha, **parts), y),
        "Logistic loss": (trace_norm(signed, MultiTaskClassifier), y > 0),
        '`sharing="auto"`, all defaults': (MultiTaskRegressor(0, n_jobs=1), y),
    }
    header("Fit", "Seconds", "`Ridge` fits", "Times the first")
    first = None
    for name, (model, target) in cases.items():
        seconds = bench.warm(model, X, target)
        first = first or seconds
        row(name, f"{seconds:.2f}", f"{seconds / ridge:.1f}", f"{seconds / first:.1f}")


def threads(bench):
    X, y, alpha, _ = bench.usual()
    trace_norm(alpha).fit(X[:200_000], y[:200_000])
    models = [trace_norm(alpha, n_jobs=n_jobs) for n_jobs in (1, 2)]
    pairs = np.array(
        [[bench.seconds(model, X, y, 1, time.perf_counter) for model in models] for _ in range(15)]
    )
    ratios = pairs[:, 0] / pairs[:, 1]
    header("One thread, s", "Two threads, s", "Median ratio of 15 pairs", "Least", "Most")
    figures = (*np.median(pairs, axis=0), np.median(ratios), ratios.min(), ratios.max())
    row(*(f"{figure:.2f}" for figure in figures))


def memory(bench):
    X, y, alpha, ridge = bench.usual()
    shuffled = np.random.default_rng(0).permutation(len(y))
    forms = {
        "float64 array, sorted by task": lambda: (X, y),
        "float64 array, shuffled": lambda: (X[shuffled], y[shuffled]),
        "float32 array, shuffled": lambda: (X[shuffled].astype(np.float32), y[shuffled]),
        "float64 pandas frame, shuffled": lambda: (pd.DataFrame(X[shuffled]), y[shuffled]),
    }
    header("Input", "Size, MB", "Peak beyond it", "`Ridge` fits")
    for name, make in forms.items():
        table, target = make()
        model, size = trace_norm(alpha), np.asarray(table).nbytes + target.nbytes
        seconds = bench.warm(model, table, target)
        tracemalloc.start()
        model.fit(table, target)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(name, f"{size / 1e6:.0f}", f"{peak / size:.2f}", f"{seconds / ridge:.1f}")


def wide_table(n_rows, n_features, n_tasks, n_true, correlation, share):
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(n_rows, n_features)), np.zeros((n_features, n_tasks))
    for j in range(1, n_features):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    coef[rng.choice(n_features, n_true, replace=False)] = rng.normal(size=(n_true, n_tasks))
    y = X @ coef + rng.normal(size=(n_rows, n_tasks))
    return X, y, share * np.linalg.norm(X.T @ y, axis=1).max() / n_rows


def lasso_gap(X, y, coef, alpha):
    """The multitask lasso's relative duality gap, the same for every solver."""
    residual = y - X @ coef.T
    squares = (residual**2).sum() / (2 * len(X))
    scale = min(1.0, alpha * len(X) / np.linalg.norm(X.T @ residual, axis=1).max())
    lower = scale * (residual * y).sum() / len(X) - scale**2 * squares
    return 1 - lower / (squares + alpha * np.linalg.norm(coef, axis=0).sum())


def wide(bench):
    import skglm

    def at_gap(make):
        """Warm seconds at the loosest of the solver's own tolerances that reaches GAP."""
        for tol in 10.0 ** -np.arange(2, 13):
            model = make(tol).fit(X, y)
            if lasso_gap(X, y, model.coef_, alpha) <= GAP:
                return f"{1000 * bench.seconds(model, X, y, repeats=3):.1f}"
        return "not reached"

    def ours(tol):
        kind = sharing.JointSparse(alpha / np.sqrt(y.shape[1]))
        return MultiTaskRegressor(None, kind, tol=tol, n_jobs=1, **PLAIN)

    header("Rows x features, tasks", "`JointSparse`, ms", "`MultiTaskLasso`, ms", "skglm, ms")
    for table in WIDE_TABLES:
        X, y, alpha = wide_table(*table)
        peers = [
            at_gap(lambda tol, peer=peer, alpha=alpha: peer(alpha, fit_intercept=False, tol=tol))
            for peer in (MultiTaskLasso, skglm.MultiTaskLasso)
        ]
        row("{:,} x {:,}, {}".format(*table[:3]), at_gap(ours), *peers)


def fit_sparse(name, cpu):
    """1,000 tasks of 30 rows; a row has 10 of 50 common features and 10 of 100,000 rare ones."""
    rng, task = np.random.default_rng(0), np.repeat(np.arange(1000), 40)
    columns = np.c_[rng.integers(0, 50, (len(task), 10)), rng.integers(0, 10**5, (len(task), 10))]
    entries = (rng.normal(size=columns.size), columns.ravel(), 20 * np.arange(len(task) + 1))
    X = sparse.csr_array(entries, (len(task), 10**5))
    y = (X[:, :50] @ rng.normal(size=(50, 3)) * rng.normal(size=(1000, 3))[task]).sum(axis=1) / 3
    y += 0.5 * rng.normal(size=len(y))
    X = sparse.hstack([task[:, None], X], format="csr")
    kinds = [sharing.TraceNorm(0.1), sharing.JointSparse(0.03), sharing.Independent(0.1)]
    kinds += [sharing.TraceNorm(), "auto"]
    options = {} if name == "auto" else PLAIN
    model = MultiTaskRegressor(0, kinds[SPARSE_KINDS.index(name)], n_jobs=1, **options)
    clock = time.process_time if cpu else time.perf_counter
    start, is_new = clock(), np.arange(len(y)) % 4 == 0
    model.fit(X[~is_new], y[~is_new])
    seconds = clock() - start
    error = np.std(model.predict(X[is_new]) - y[is_new]) / y[is_new].std()
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        size = Path(folder, "model").stat().st_size
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return f"{seconds:.1f}", f"{int(peak) / 1000:.0f}", f"{size / 1e6:.1f}", f"{error:.2f}"


def sparse_features(bench):
    header("Sharing", "Seconds", "Peak of the process, MB", "Model file, MB", "Error over sd")
    for name in SPARSE_KINDS:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            row(f"`{name}`", *process.submit(fit_sparse, name, bench.options.cpu).result())


def features(bench):
    header("Features, on 200 tasks of 25 rows", "Seconds")
    for n_features in (500, 1000):
        task, X, y, _ = planted(200, 25, n_features, 5)
        seconds = bench.seconds(MultiTaskRegressor(0, n_jobs=1), np.c_[task, X], y, repeats=2)
        row(f"{n_features:,}", f"{seconds:.1f}")


PARTS = {
    "growth": growth, "models": models, "threads": threads, "memory": memory, "wide": wide,
    "sparse": sparse_features, "features": features,
}  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all if none")
    parser.add_argument("--tasks", type=int, nargs="+", default=[100_000])
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    options = parser.parse_args()
    if not set(options.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    bench = Bench(options)
    for part in options.parts or PARTS:
        PARTS[part](bench)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
