"""Errors of kernels and of the shared network, beside linear models.

python benchmarks/kernel_accuracy.py {planted,bandwidths}
python benchmarks/kernel_accuracy.py {suite,chembl} --shared FOLDER
"""

import argparse
import runpy
import time
from functools import partial
from pathlib import Path

import numpy as np

import manyfit
from manyfit import Kernel, MultiTaskRegressor, datasets, sharing

PUBLISHED_SVM = 0.671  # the results table of molML/MoleculeACE
FUNCTIONS = {
    "sin 2u, cos(u + 1.5v)": lambda u, v: (np.sin(2 * u), np.cos(u + 1.5 * v)),
    "sin u, tanh(u + v)": lambda u, v: (np.sin(u), np.tanh(u + v)),
    "sin 3u, cos(2u + 2v)": lambda u, v: (np.sin(3 * u), np.cos(2 * u + 2 * v)),
}


def print_header(*names):
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_timed(label, error):
    start = time.process_time()
    print_row(label, f"{error():.3f}", f"{time.process_time() - start:.0f}")


def planted(shared):
    X, y, _ = datasets.make_nonlinear_tasks(200, 50)
    few, old = np.arange(len(y)) % 50 < 10, X[:, 0] < 150
    models = {
        "Linear, `TraceNorm()`": MultiTaskRegressor(0, sharing.TraceNorm()),
        "RBF, `Independent()`": MultiTaskRegressor(0, sharing.Independent(), kernel="rbf"),
        "RBF, `TraceNorm()`": MultiTaskRegressor(0, sharing.TraceNorm(), kernel="rbf"),
        "`SharedNetworkRegressor`": manyfit.SharedNetworkRegressor(0),
    }
    print_header("Model", "Training tasks", "New tasks", "CPU s")
    for label, model in models.items():
        start = time.process_time()
        model.fit(X[few & old], y[few & old])
        residuals = model.adapt(X[few & ~old], y[few & ~old]).predict(X) - y
        errors = [
            f"{np.sqrt(np.mean(residuals[rows] ** 2)) / y[rows].std():.3f}"
            for rows in (~few & old, ~few & ~old)
        ]
        print_row(label, *errors, f"{time.process_time() - start:.0f}")


def bandwidths(shared):
    """150 tasks of 10 rows mix two functions of u and v. A third input is irrelevant."""
    cases = [
        ("sin 2u, cos(u + 1.5v)", "uniform", 2), ("sin 2u, cos(u + 1.5v)", "normal", 2),
        ("sin 2u, cos(u + 1.5v)", "uniform", 3), ("sin u, tanh(u + v)", "uniform", 2),
        ("sin u, tanh(u + v)", "normal", 2), ("sin 3u, cos(2u + 2v)", "uniform", 2),
    ]  # fmt: skip
    print_header("Functions", "Inputs", "RMSE", "gamma")
    for name, inputs, width in cases:
        rng, task = np.random.default_rng(1), np.arange(150).repeat(30)
        codes, shape = rng.normal(size=(150, 2)), (len(task), width)
        Z = rng.normal(0, 1.15, shape) if inputs == "normal" else rng.uniform(-2, 2, shape)
        y = (codes[task] * np.transpose(FUNCTIONS[name](*Z.T[:2]))).sum(axis=1)
        y += rng.normal(0, 0.1, len(y))
        X, few = np.column_stack([task, Z]), np.arange(len(y)) % 30 < 10
        model = MultiTaskRegressor(0, sharing.TraceNorm(), kernel="rbf").fit(X[few], y[few])
        error = np.sqrt(np.mean((model.predict(X[~few]) - y[~few]) ** 2)) / y.std()
        print_row(name, f"{width} {inputs}", f"{error:.3f}", f"{model.kernel_.gamma:.2f}")


def suite(shared):
    print_header("Problem", "Linear", "RBF", "Network")
    for name, make in runpy.run_path(str(shared / "suite.py"))["PROBLEMS"].items():
        problem = make()
        train, test = next(problem.splits(1))
        kind = "Classifier" if problem.binary else "Regressor"
        linear = partial(
            getattr(manyfit, f"MultiTask{kind}"), "task", sharing.RandomEffects("spherical")
        )
        errors = []
        for model in (
            linear(),
            linear(kernel="rbf"),
            getattr(manyfit, f"SharedNetwork{kind}")("task"),
        ):
            model.fit(train.drop(columns="y"), train["y"])
            predict = model.decision_function if problem.binary else model.predict
            errors.append(f"{problem.error(test, predict(test.drop(columns='y'))):.3f}")
        print_row(f"`{name}`", *errors)


def chembl(shared):
    data = np.load(shared / "data" / "chembl_targets.npz")
    task, y, test = data["task"], data["y"], data["is_test"].astype(bool)
    X = np.column_stack([task, np.unpackbits(data["X_packed"], axis=1)]).astype(np.float32)

    def error(model, rows=True):
        """The mean over targets of the test RMSE."""
        asked = test & rows
        residuals = model.fit(X[~test & rows], y[~test & rows]).predict(X[asked]) - y[asked]
        own = np.unique(task[asked], return_inverse=True)[1]
        return np.sqrt(np.bincount(own, residuals**2) / np.bincount(own)).mean()

    print_header("Model", "RMSE", "CPU s")
    print_timed("All defaults", partial(error, MultiTaskRegressor(0, kernel="tanimoto")))
    first = MultiTaskRegressor(0, sharing.RandomEffects("spherical"), kernel="tanimoto")
    print_timed("The 500 landmarks alone", partial(error, first))
    ridge = float(first.noise_variance_ / first.variances_.mean())  # learned from the training rows

    def one_target(rows):
        size = np.count_nonzero(rows & ~test)
        kernel = Kernel("tanimoto", n_components=size)
        return error(MultiTaskRegressor(0, sharing.Independent(ridge / size), kernel=kernel), rows)

    print_timed(
        "One exact model a target",
        lambda: np.mean([one_target(task == target) for target in np.unique(task)]),
    )
    print_row("One SVM a target, as published", f"{PUBLISHED_SVM}", "")
    print(f"\nThe ridge on the sum of squared errors is {ridge:.2f}.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planted, bandwidths, suite, chembl)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    arguments = parser.parse_args()
    parts[arguments.part](arguments.shared)
