"""A column for each task: errors beside those of peers, and the cost of a large sparse table.

    python benchmarks/targets.py --tables FOLDER [NAME ...]
    python benchmarks/targets.py --large

FOLDER holds `wide.py`, which reads the tables, and the peers' errors in `reference/wide.json`.
"""

import argparse
import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
from scipy import sparse

from manyfit import ManyfitRegressor

N_ROWS, N_TESTED, N_FEATURES, N_TARGETS, MEASURED = 100_000, 2000, 1024, 200, 0.02
N_CURVES, PEER_TARGETS = 8, 20


def against_peers(folder: Path, names: list[str]) -> None:
    sys.path.insert(0, str(folder))
    from wide import TABLES

    peers, ratios = json.loads((folder / "reference" / "wide.json").read_text()), []
    print("| Table | Over the best peer | With known targets | CPU seconds |\n|---|--:|--:|--:|")
    for name in names or TABLES:
        table, start = TABLES[name], time.process_time()
        X, Y, X_test, Y_test = table.split()
        model = table.estimator(n_jobs=1).fit(X, Y)
        seconds, (known, asked) = time.process_time() - start, table.halves(Y_test)
        errors = {
            "error": table.error(Y_test, table.predict(model, X_test)),
            "error_with_known": table.error(asked, table.predict(model, X_test, known=known)),
        }
        ratios.append([errors[k] / min(peer[k] for peer in peers[name].values()) for k in errors])
        print(f"| {name} | {ratios[-1][0]:.3f} | {ratios[-1][1]:.3f} | {seconds:.0f} |", flush=True)
    print("| geometric mean | {:.3f} | {:.3f} | |".format(*np.exp(np.log(ratios).mean(axis=0))))


def large_table() -> tuple[sparse.csr_array, np.ndarray]:
    """Bits, and targets that mix a few bent functions of them with one of their own."""
    rng, chances = np.random.default_rng(0), 0.4 / np.sqrt(1 + np.arange(N_FEATURES))
    chunks = (rng.random((1000, N_FEATURES)) < chances for _ in range((N_ROWS + N_TESTED) // 1000))
    X = sparse.vstack([sparse.csr_array(chunk, dtype=float) for chunk in chunks], "csr")
    curves = X @ rng.normal(size=(N_FEATURES, N_CURVES))
    curves = (curves - curves.mean(axis=0)) / curves.std(axis=0)
    Y = (curves + np.abs(curves) / 2) @ rng.normal(size=(N_CURVES, N_TARGETS)) / N_CURVES**0.5
    for y in Y.T:
        own = X @ (rng.normal(size=N_FEATURES) * (rng.random(N_FEATURES) < 0.02))
        y += 0.3 * own / own.std() + 0.6 * rng.normal(size=len(y))
        y[:N_ROWS][rng.random(N_ROWS) > MEASURED] = np.nan
    return X, Y


def large() -> None:
    from lightgbm import LGBMRegressor

    X, Y = large_table()
    start = time.process_time()
    model = ManyfitRegressor(n_jobs=1).fit(X[:N_ROWS], Y[:N_ROWS])
    seconds, memory = (
        time.process_time() - start,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    truth, start, peers = Y[N_ROWS:, :PEER_TARGETS], time.process_time(), []
    for y in Y[:N_ROWS, :PEER_TARGETS].T:
        rows = np.flatnonzero(~np.isnan(y))
        peers.append(LGBMRegressor(n_jobs=1, verbose=-1).fit(X[rows], y[rows]))
    peer_seconds = (time.process_time() - start) * N_TARGETS / PEER_TARGETS
    guesses = {
        "manyfit": (seconds, model.predict(X[N_ROWS:])[:, :PEER_TARGETS]),
        "LightGBM": (peer_seconds, np.transpose([peer.predict(X[N_ROWS:]) for peer in peers])),
    }
    for name, (took, guess) in guesses.items():
        error = np.mean(np.sqrt(((guess - truth) ** 2).mean(axis=0)) / truth.std(axis=0))
        print(f"{name}: {took:.0f} CPU seconds, error {error:.3f} of the standard deviation")
    print(f"The process had at most {memory / 2**20:.1f} GB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--tables", type=Path)
    choice.add_argument("--large", action="store_true")
    arguments = parser.parse_args()
    large() if arguments.large else against_peers(arguments.tables, arguments.names)
