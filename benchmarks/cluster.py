"""A fit on more data than the workers' memory limits add up to.

python benchmarks/cluster.py [--workers 2] [--memory-gb 1.0] [--data-gb 2.5]
"""

import argparse
import logging
import tempfile
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

from manyfit import MultiTaskRegressor, sharing

N_FEATURES, RANK, ROWS_A_TASK, PARTITION_ROWS = 50, 3, 50, 100_000


def truth(n_tasks: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(N_FEATURES, RANK)))[0].T
    return rng.normal(size=(n_tasks, RANK)) / np.sqrt(RANK), basis


def partition(number: int, n_tasks: int) -> pd.DataFrame:
    """Rows of all tasks, in no order."""
    (codes, basis), rng = truth(n_tasks), np.random.default_rng(number + 1)
    task = rng.integers(n_tasks, size=PARTITION_ROWS)
    features = rng.normal(size=(PARTITION_ROWS, N_FEATURES))
    y = (features @ basis.T * codes[task]).sum(axis=1) + 0.5 * rng.normal(size=PARTITION_ROWS)
    return pd.DataFrame(features).add_prefix("x").assign(task=task, y=y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory-gb", type=float, default=1.0, help="each worker's limit")
    parser.add_argument("--data-gb", type=float, default=2.5)
    options = parser.parse_args()
    n_partitions = int(np.ceil(options.data_gb * 1e9 / (8 * N_FEATURES * PARTITION_ROWS)))
    n_rows = n_partitions * PARTITION_ROWS
    n_tasks = n_rows // ROWS_A_TASK
    with (
        tempfile.TemporaryDirectory() as spill,
        LocalCluster(
            n_workers=options.workers, threads_per_worker=1, memory_limit=options.memory_gb * 1e9,
            host="127.0.0.1", dashboard_address=None, local_directory=spill,
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster),
    ):  # fmt: skip
        frame = dd.from_map(partition, range(n_partitions), args=[n_tasks])
        start = time.perf_counter()
        model = MultiTaskRegressor(
            "task", sharing.TraceNorm(0.05), fit_shared=False, fit_intercept=False
        )
        model.fit(frame.drop(columns="y"), frame["y"])
        seconds = time.perf_counter() - start
    codes, basis = truth(n_tasks)
    distance = ((model.coef_ - codes @ basis) ** 2).sum(axis=1).mean()
    print("| Rows | Tasks | Features | Workers' memory | Time | Gap | Weights' squared error |")
    print("|---|---|---|---|---|---|---|")
    print(
        f"| {n_rows:,} | {n_tasks:,} | {8e-9 * n_rows * N_FEATURES:.1f} GB | {options.workers} x "
        f"{options.memory_gb:g} GB | {seconds:.0f} s | {model.gap_:.0e} | {distance:.3f} |"
    )


if __name__ == "__main__":
    main()
