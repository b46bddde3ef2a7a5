"""The default's error and time on real tables, beside CatBoost, LightGBM and GPBoost.

python benchmarks/against_peers.py [TABLE ...] [--data FOLDER] [--peers FILE] [--linear]
"""

import argparse
import json
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from peers import PEERS, Problem
from real_tables import LATER, SEEN, Table
from threadpoolctl import threadpool_limits

from manyfit import ManyfitClassifier, ManyfitRegressor

TABLES = SEEN | LATER
PATIENCE = 150  # CPU seconds, after which a peer is left out
COLUMNS = {
    "CatBoost": ["catboost"],
    "LightGBM": ["lightgbm"],
    "GPBoost, linear": ["gpboost_intercepts", "gpboost_slopes"],
    "GPBoost, trees": ["gpboost_trees"],
}


def manyfit(table: Table, train: pd.DataFrame, test: pd.DataFrame, shared: str) -> np.ndarray:
    task, *factors = table.ids.split()
    options = {"factors": factors, "shared": shared, "unseen": "ignore", "n_jobs": 1}
    X, new = train.drop(columns="y"), test.drop(columns="y")
    if table.kind == "binary":
        return ManyfitClassifier(task, **options).fit(X, train["y"]).predict_proba(new)[:, 1]
    if table.kind == "count":
        options |= {"loss": "negative_binomial", "exposure": table.exposure}
    return ManyfitRegressor(task, **options).fit(X, train["y"]).predict(new)


def measured(table: Table, y: pd.Series, run, *arguments) -> dict[str, float]:
    start = time.process_time()
    predicted = np.asarray(run(*arguments))
    return {"seconds": time.process_time() - start, "error": table.error(y, predicted)}


def measured_peers(table: Table, y: pd.Series, problem: Problem) -> dict[str, dict[str, float]]:
    def give_up(*_: object) -> None:
        raise TimeoutError

    found = {}
    signal.signal(signal.SIGPROF, give_up)
    for peer, run in PEERS.items():
        if peer != "gpboost_trees" or not table.exposure:
            signal.setitimer(signal.ITIMER_PROF, PATIENCE)
            with suppress(TimeoutError):
                found[peer] = measured(table, y, run, problem)
            signal.setitimer(signal.ITIMER_PROF, 0)
    return found


def compare(name: str, options: argparse.Namespace, saved: dict) -> list[float]:
    """manyfit's error and each peer's, over the best peer's; then its time over CatBoost's."""
    table = TABLES[name]
    train, test = table.split(options.data)
    problem = Problem(table, train, test)
    if name not in saved:
        saved[name] = measured_peers(table, test["y"], problem)
        if options.peers:
            options.peers.write_text(json.dumps(saved, indent=1))
    elif options.time:
        saved[name]["catboost"] = measured(table, test["y"], PEERS["catboost"], problem)
    found, shared = saved[name], "linear" if options.linear else "auto"
    own = measured(table, test["y"], manyfit, table, train, test, shared)
    errors = {
        title: min((found[peer]["error"] for peer in peers if peer in found), default=np.nan)
        for title, peers in COLUMNS.items()
    }
    best = errors["GPBoost, linear"] if options.linear else np.nanmin(list(errors.values()))
    ratios = np.array([own["error"], *errors.values()]) / best
    return [*ratios, own["seconds"] / found["catboost"]["seconds"]]


def row(name: str, ratios: np.ndarray) -> None:
    cells = ["" if np.isnan(ratio) else f"{ratio:.3f}" for ratio in ratios[:-1]]
    print(f"| {name} | {' | '.join(cells)} | {ratios[-1]:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"some of {', '.join(TABLES)}")
    parser.add_argument("--data", type=Path, help="the folder of the tables that are files")
    parser.add_argument("--peers", type=Path, help="a JSON file that keeps the peers' results")
    parser.add_argument("--time", action="store_true", help="time CatBoost again, if it is kept")
    parser.add_argument("--linear", action="store_true", help="against the linear GPBoost alone")
    options = parser.parse_args()
    names = options.tables or [
        n for n, table in TABLES.items() if options.data or not table.is_file
    ]
    has_saved = options.peers and options.peers.exists()
    saved = json.loads(options.peers.read_text()) if has_saved else {}
    for kind in ("nox", "ticks"):  # so that compiling is not timed
        train = SEEN[kind].split(None)[0].head(200)
        manyfit(SEEN[kind], train, train, "auto")
    for group in (SEEN, LATER):
        ratios = []
        for name in (name for name in group if name in names):
            if not ratios:
                print(f"\n| Table | manyfit | {' | '.join(COLUMNS)} | Time |\n|---|{'--:|' * 6}")
            ratios.append(compare(name, options, saved))
            row(f"`{name}`", np.array(ratios[-1]))
        if ratios:
            row("Geometric mean", np.exp(pd.DataFrame(np.log(ratios)).mean().to_numpy()))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
