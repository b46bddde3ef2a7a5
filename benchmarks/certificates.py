"""How tight the certificates are, for the default models. Prints a Markdown table."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from manyfit import MultiTaskClassifier, MultiTaskRegressor
from manyfit.bounds import certify
from manyfit.datasets import make_half_space_tasks


def half_spaces(n_tasks, n_train, n_held_out, n_features, flip=0.0):
    X, y, _ = make_half_space_tasks(n_tasks, n_train + n_held_out, n_features, flip=flip)
    return MultiTaskClassifier(0), X, y, np.arange(len(y)) % (n_train + n_held_out) < n_train, None


def cases(shared):
    yield "Half-spaces: 100 tasks, 30 features", *half_spaces(100, 20, 100, 30)
    yield "Half-spaces: 500 tasks, 20 features", *half_spaces(500, 1000, 20, 20)
    yield "Random labels: 100 tasks, 30 features", *half_spaces(100, 20, 100, 30, flip=0.5)
    if not (shared / "data").is_dir():
        return
    mines = pl.read_csv(shared / "data/landmine.csv.gz")
    train = np.random.default_rng(0).random(len(mines)) < 0.75
    yield "Landmine", MultiTaskClassifier("field"), mines.drop("mine"), mines["mine"], train, None
    school = pl.read_csv(shared / "data/school.csv.gz")
    train = pl.read_csv(shared / "data/school_splits.csv.gz")["train_1"].to_numpy() == 1
    X, y = school.drop("score"), school["score"]
    yield "School (squared error, 1 to 70)", MultiTaskRegressor("school"), X, y, train, (1, 70)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    print("| Data | Training rows | Bound from them | Held-out rows | Error | Bound |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, model, X, y, train, y_range in cases(parser.parse_args().shared):
        seen, fresh = np.flatnonzero(train), np.flatnonzero(~train)
        model.fit(X[seen], y[seen])
        old = certify(model, X[seen], y[seen], held_out=False, y_range=y_range)
        new = certify(model, X[fresh], y[fresh], y_range=y_range)
        print(
            f"| {name} | {len(seen):,} | {'vacuous' if old.vacuous else f'{old.bound:.4g}'} "
            f"| {len(fresh):,} | {new.empirical:.3g} | {new.bound:.3g} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
