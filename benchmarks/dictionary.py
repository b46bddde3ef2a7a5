"""Tuned dictionaries beside the tuned trace norm, on planted atoms and on two real tables.

python benchmarks/dictionary.py [--shared PATH] [--only planted|real]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from manyfit import MultiTaskRegressor, datasets
from manyfit.sharing import Dictionary, TraceNorm


def timed_fit(task, kind, X, y):
    began = time.process_time()
    model = MultiTaskRegressor(task, kind, n_jobs=1).fit(X, y)
    return model, time.process_time() - began


def planted(spread: float) -> None:
    """Each task's weights are multiplied by a log-normal factor with this spread."""
    X, y, coef, atoms = datasets.make_sparse_coded_tasks(n_tasks=1000)
    extra = coef * np.expm1(spread * np.random.default_rng(1).normal(size=(len(coef), 1)))
    y, coef = y + (X[:, 1:] * extra[X[:, 0].astype(int)]).sum(axis=1), coef + extra
    old, reference = X[:, 0] < 800, None
    print("| Sharing | Training tasks | New tasks | Mean cosine | CPU seconds |")
    print("|---|---|---|---|---|")
    for kind in (
        TraceNorm(),
        Dictionary(n_atoms=10, alpha=0),
        Dictionary(n_atoms=10),
        Dictionary(),
    ):
        model, seconds = timed_fit(0, kind, X[old], y[old])
        squares = ((model.adapt(X[~old], y[~old]).coef_ - coef) ** 2).sum(axis=1)
        errors = np.array([squares[:800].mean(), squares[800:].mean()])
        reference = errors if reference is None else reference
        cells = [f"{e:.3f} ({e / r:.2f})" for e, r in zip(errors, reference, strict=True)]
        cosines = np.abs(atoms @ model.components_.T) / np.linalg.norm(model.components_, axis=1)
        cells += [f"{cosines.max(axis=1).mean():.3f}", f"{seconds:.0f}"]
        print(f"| `{kind!r}` | {' | '.join(cells)} |", flush=True)


def real(folder: Path) -> None:
    survey = pd.read_csv(folder / "computer_survey.csv")
    school = pd.read_csv(folder / "school.csv.gz")
    first_split = pd.read_csv(folder / "school_splits.csv.gz")["train_1"] == 1
    tables = {
        "Computer survey": (
            survey.drop(columns="profile"),
            "person",
            "rating",
            survey.profile <= 16,
        ),
        "School": (school, "school", "score", first_split),
    }
    print("| Table | Sharing | Atoms chosen | Test RMSE | CPU seconds |")
    print("|---|---|---|---|---|")
    for name, (table, task, target, train) in tables.items():
        X, y = table.drop(columns=target), table[target]
        for kind in (TraceNorm(), Dictionary(), Dictionary(codes="clusters")):
            model, seconds = timed_fit(task, kind, X[train], y[train])
            error = np.sqrt(((model.predict(X[~train]) - y[~train]) ** 2).mean())
            n_atoms = getattr(model.sharing_, "n_atoms", "")
            print(f"| {name} | `{kind!r}` | {n_atoms} | {error:.3f} | {seconds:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--only", choices=["planted", "real"])
    options = parser.parse_args()
    X, y, _, _ = datasets.make_sparse_coded_tasks(n_tasks=20)
    for kind in (TraceNorm(0.1), Dictionary(2, radius=1.0)):  # compile before timing
        timed_fit(0, kind, X, y)
    if options.only != "real":
        for spread in (0.0, 0.6):
            planted(spread)
            print()
    if options.only != "planted":
        real(options.shared / "data")


if __name__ == "__main__":
    main()
