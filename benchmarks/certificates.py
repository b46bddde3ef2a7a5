"""How tight the certificates are, for the default models. Prints a Markdown table.

With --data, it also reads the School exam scores (school.csv.gz and school_splits.csv.gz) and the
Landmine fields (landmine.csv.gz) from that folder.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from manyfit import ManyfitRegressor, MultiTaskClassifier, MultiTaskRegressor
from manyfit.bounds import certify, fit_certified
from manyfit.datasets import make_half_space_tasks


def half_spaces(n_tasks, n_train, n_held_out, n_features, flip=0.0):
    X, y, _ = make_half_space_tasks(n_tasks, n_train + n_held_out, n_features, flip=flip)
    return MultiTaskClassifier(0), X, y, np.arange(len(y)) % (n_train + n_held_out) < n_train, None


def cases(folder):
    yield "Half-spaces: 100 tasks, 30 features", *half_spaces(100, 20, 100, 30)
    yield "Half-spaces: 20 tasks, 5 features", *half_spaces(20, 2000, 500, 5)
    yield "Random labels: 100 tasks, 30 features", *half_spaces(100, 20, 100, 30, flip=0.5)
    if folder is None:
        return
    mines = pl.read_csv(folder / "landmine.csv.gz")
    train = np.random.default_rng(0).random(len(mines)) < 0.75
    yield "Landmine", MultiTaskClassifier("field"), mines.drop("mine"), mines["mine"], train, None
    school = pl.read_csv(folder / "school.csv.gz")
    train = pl.read_csv(folder / "school_splits.csv.gz")["train_1"].to_numpy() == 1
    X, y = school.drop("score"), school["score"]
    for estimator in (MultiTaskRegressor, ManyfitRegressor):
        yield f"School, `{estimator.__name__}`", estimator("school"), X, y, train, (1, 70)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    print("| Data | Constant | Error | Held-out bound | `fit_certified` | Its error | Uniform |")
    print("|---" + "|--:" * 6 + "|")
    for name, model, X, y, train, y_range in cases(parser.parse_args().data):
        seen, fresh = ((X[rows], y[rows]) for rows in map(np.flatnonzero, (train, ~train)))
        mixture, progressive = fit_certified(model, *seen, y_range=y_range)
        held_out = certify(model.fit(*seen), *fresh, y_range=y_range)
        uniform = np.nan
        if not isinstance(model, ManyfitRegressor):
            uniform = certify(model, *seen, held_out=False, y_range=y_range).bound
        figures = (
            held_out.baseline, held_out.empirical, held_out.bound, progressive.bound,
            certify(mixture, *fresh, y_range=y_range).empirical, uniform,
        )  # fmt: skip
        print(f"| {name} |", *(f"{figure:.4g} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
