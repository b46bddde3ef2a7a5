"""The default on planted tables, in CPU seconds on one thread.

python benchmarks/default_cost.py [curve] [small] [wide] [long]
"""

import argparse
import time
import tracemalloc

import numpy as np
from threadpoolctl import threadpool_limits

from manyfit import ManyfitRegressor, MultiTaskRegressor


def planted(n_tasks: int, n_rows: int, n_features: int, rank: int = 0) -> tuple[np.ndarray, ...]:
    """A curve in three features, and either low-rank slopes or an intercept and one slope."""
    rng, task = np.random.default_rng(0), np.arange(n_tasks * n_rows) % n_tasks
    features = rng.standard_normal((len(task), n_features))
    truth = np.sin(2 * features[:, 0]) + features[:, 1] * features[:, 2]
    if rank:
        coef = rng.standard_normal((n_tasks, rank)) @ rng.standard_normal((rank, n_features))
        truth += (features * coef[task]).sum(axis=1) / np.sqrt(rank * n_features)
    else:
        truth += rng.normal(size=n_tasks)[task] + features[:, 3] * rng.normal(1, 0.5, n_tasks)[task]
    return np.column_stack([task, features]), rng.normal(truth, 0.5), truth


def seconds(fit, *arguments) -> float:
    start = time.process_time()
    fit(*arguments)
    return time.process_time() - start


def curve() -> None:
    X, y, truth = planted(300, 60, 40, rank=2)
    half = len(y) // 2
    for model in ManyfitRegressor(0), MultiTaskRegressor(0):
        spent = seconds(model.fit, X[:half], y[:half])
        error = np.sqrt(np.mean((model.predict(X[half:]) - truth[half:]) ** 2))
        print(f"A curve and low-rank slopes, {model}: RMSE {error:.3f} in {spent:.0f} s")


def small() -> None:
    print(f"50 rows: {seconds(ManyfitRegressor(0).fit, *planted(5, 10, 6)[:2]):.2f} s")


def wide() -> None:
    for width in (500, 2000):
        spent = seconds(ManyfitRegressor(0).fit, *planted(100, 50, width)[:2])
        print(f"5,000 rows of {width:,} features: {spent:.0f} s")


def long() -> None:
    import lightgbm

    X, y, _ = planted(10_000, 100, 20)
    cut = len(y) * 9 // 10

    def boost() -> None:
        train = lightgbm.Dataset(X[:cut], y[:cut], categorical_feature=[0])
        options = {"num_threads": 1, "verbosity": -1, "early_stopping_round": 20}
        lightgbm.train(options, train, 2000, [train.create_valid(X[cut:], y[cut:])])

    ours, theirs = seconds(ManyfitRegressor(0).fit, X, y), seconds(boost)
    print(f"A million rows: {ours:.0f} s, and early-stopped LightGBM {theirs:.0f} s")
    tracemalloc.start()
    ManyfitRegressor(0).fit(X, y)
    print(f"Its arrays peak at {tracemalloc.get_traced_memory()[1] / X.nbytes:.1f} times the table")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (curve, small, wide, long)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}")
    with threadpool_limits(1):
        ManyfitRegressor(0).fit(*planted(30, 40, 12, rank=1)[:2])  # so that compiling is not timed
        for name in parser.parse_args().parts or parts:
            parts[name]()
