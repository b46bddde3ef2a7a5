"""The default's error and interval coverage on real tables, and its time beside GPBoost's.

python benchmarks/accuracy.py --shared ../shared [errors] [planted] [times]
"""

import argparse
import json
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from manyfit import MultiTaskClassifier, MultiTaskRegressor, sharing

PEERS = {
    "gpboost_slopes": "GPBoost, slopes",
    "gpboost_intercepts": "GPBoost, intercepts",
    "lightgbm": "LightGBM",
    "per_task": "Separate",
    "pooled": "Pooled",
}


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def default_scores(train, test, binary):
    """The scores, and the share of the test rows inside their 90% intervals."""
    model = (MultiTaskClassifier if binary else MultiTaskRegressor)("task")
    model.fit(train.drop(columns="y"), train["y"])
    if binary:
        return model.decision_function(test), np.nan
    return model.predict(test), test["y"].between(*model.predict_interval(test).T).mean()


def errors(shared: Path, names: list[str]) -> None:
    peers, ratios = json.loads((shared / "reference" / "peers.json").read_text()), []
    header("Problem", "manyfit", "Over the best peer", *PEERS.values(), "90% intervals cover")
    for name in names:
        problem, own, covered = import_module("suite").PROBLEMS[name](), [], []
        for train, test in problem.splits():
            scores, share = default_scores(train, test, problem.binary)
            own.append(problem.error(test, scores))
            covered.append(share)
        ratios.append(np.mean(own) / min(peers[name].values()))
        others = [f"{peers[name][peer]:.3f}" if peer in peers[name] else "" for peer in PEERS]
        coverage = "" if problem.binary else f"{np.mean(covered):.1%}"
        row(f"`{name}`", f"{np.mean(own):.3f}", f"{ratios[-1]:.3f}", *others, coverage)
    row("Geometric mean", "", f"{np.exp(np.log(ratios).mean()):.3f}", *[""] * (len(PEERS) + 1))


def planted() -> None:
    task, features, y, coef = import_module("speed").planted(400, 15, 60, 3)
    X, old = np.column_stack([task, features]), task < 200
    header("Sharing", "200 training tasks", "200 new tasks, by `adapt`")
    kinds = ["auto", sharing.TraceNorm(refit=True), sharing.TraceNorm(), sharing.RandomEffects()]
    for kind in kinds:
        model = MultiTaskRegressor(0, kind).fit(X[old], y[old]).adapt(X[~old], y[~old])
        distances = ((model.coef_ - coef) ** 2).sum(axis=1)
        row(f"`{kind!r}`", f"{distances[:200].mean():.3f}", f"{distances[200:].mean():.3f}")


def times() -> None:
    import gpboost

    header("Problem", "GPBoost, slopes", '`"auto"`', "`RandomEffects()`")
    for name in ("school_75", "mhc_25"):
        train, _ = next(import_module("suite").PROBLEMS[name]().splits())
        X, y = train.drop(columns="y"), train["y"]
        seconds = []
        for kind in ("auto", sharing.RandomEffects()):
            MultiTaskRegressor("task", kind).fit(X.iloc[:300, -4:], y[:300])  # load compiled code
            start = time.perf_counter()
            MultiTaskRegressor("task", kind).fit(X, y)
            seconds.append(time.perf_counter() - start)
        features = X.drop(columns="task").to_numpy()
        features = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-12)
        # GPBoost's fixed effects have no penalty, so they need independent columns.
        vectors, values, _ = np.linalg.svd(features, full_matrices=False)
        fixed = np.column_stack([np.ones(len(y)), vectors[:, values > 1e-8 * values[0]]])
        start = time.perf_counter()
        gpboost.GPModel(
            group_data=X["task"].factorize()[0],
            group_rand_coef_data=features,
            ind_effect_group_rand_coef=[1] * features.shape[1],
            matrix_inversion_method="cholesky",
        ).fit(y.to_numpy(), X=fixed)
        row(f"`{name}`", *(f"{value:.2f} s" for value in (time.perf_counter() - start, *seconds)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="errors, planted or times; the default is all")
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--problems", nargs="+", help="some of the suite's problems")
    options = parser.parse_args()
    sys.path.insert(0, str(options.shared))
    names = options.problems or list(import_module("suite").PROBLEMS)
    parts = {"errors": lambda: errors(options.shared, names), "planted": planted, "times": times}
    for part in options.parts or parts:
        parts[part]()


if __name__ == "__main__":
    main()
