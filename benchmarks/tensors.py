"""Tensor completion and multilinear sharing, with nothing tuned by hand. Prints Markdown tables.

    python benchmarks/tensors.py [tensorly] [relaxations] [zero-shot] [restaurants] [--shared PATH]

Needs pandas, TensorLy and scikit-image, the last two for the data that they ship.
"""

import argparse
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

from manyfit import MultiTaskRegressor, TensorCompletion, datasets, sharing

KINDS = {
    "`TraceNorm()`": sharing.TraceNorm(),
    '`Multilinear("trace")`': sharing.Multilinear("trace"),
    '`Multilinear("envelope")`': sharing.Multilinear("envelope"),
    '`Multilinear("tucker")`': sharing.Multilinear("tucker"),
}


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def measure(model, X, y, test):
    """The RMSE on the test rows, and the CPU seconds of the fit on the others."""
    start = time.process_time()
    model.fit(X[~test], y[~test])
    seconds = time.process_time() - start
    return np.sqrt(np.mean((model.predict(X[test]) - y[test]) ** 2)), seconds


def cell(model, X, y, test):
    return "{:.3f} ({:.0f} s)".format(*measure(model, X, y, test))


def hide(tensor, share):
    """All cells, their values standardised on the seen ones, and which are hidden."""
    tensor = np.asarray(tensor, float)
    seen = np.random.default_rng(0).random(tensor.shape) < share
    y = (tensor.ravel() - tensor[seen].mean()) / tensor[seen].std()
    return np.argwhere(np.ones(tensor.shape)), y, ~seen.ravel()


def tensorly(shared):
    from tensorly.datasets import load_covid19_serology, load_indian_pines

    problems = {
        "COVID-19 serology, 438 x 6 x 11, 30% seen": hide(load_covid19_serology().tensor, 0.3),
        "Indian Pines, 64 x 64 x 40, 20% seen": hide(
            load_indian_pines().tensor[:64, :64, ::5], 0.2
        ),
    }
    header("tensor", '`"auto"`', "blend")
    for name, problem in problems.items():
        model = TensorCompletion()
        result = cell(model, *problem)
        row(name, result, ", ".join(f"{share:.0%} {method}" for method, share in model.blend_))


def video():
    """The 24 frames of 25 x 14 colour pixels that scikit-image ships."""
    from PIL import Image, ImageSequence

    with Image.open(str(files("skimage") / "data" / "no_time_for_that_tiny.gif")) as gif:
        return np.array([np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)])


def planted(share):
    tensor = datasets.make_low_rank_tensor((40, 20, 10), (12, 6, 3))[2]
    return hide(tensor + np.random.default_rng(1).normal(scale=0.1, size=tensor.shape), share)


def ratings(shared):
    table = pd.read_csv(shared / "data" / "restaurant_consumer.csv.gz")
    return table.drop(columns="rating"), table["rating"].to_numpy(float)


def relaxations(shared):
    X, y = ratings(shared)
    problems = {
        "planted, 40 x 20 x 10, 20% seen": planted(0.2),
        "planted, 40 x 20 x 10, 50% seen": planted(0.5),
        "video, 24 x 25 x 14 x 3, 20% seen": hide(video(), 0.2),
        "restaurant ratings, 138 x 130 x 3, 80% of the ratings": (
            X[["consumer", "restaurant", "aspect"]],
            y,
            np.random.default_rng(0).random(len(y)) >= 0.8,
        ),
    }
    methods = ("trace", "envelope", "tucker", "cp")
    header("tensor", *(f'`"{method}"`' for method in methods))
    for name, problem in problems.items():
        row(name, *(cell(TensorCompletion(m, unseen="ignore"), *problem) for m in methods))


def zero_shot(shared, n_draws=5):
    header("sharing", "median", "best", "worst", "CPU seconds a fit")
    for name, kind in KINDS.items():
        errors, times = [], []
        for seed in range(n_draws):
            X, y, _ = datasets.make_multilinear_tasks(noise=0.05, random_state=seed)
            test = np.isin(X[:, 0] * 9 + X[:, 1], np.random.default_rng(seed).permutation(90)[:18])
            error, seconds = measure(MultiTaskRegressor([0, 1], kind, unseen="ignore"), X, y, test)
            errors.append(error / y[test].std())
            times.append(seconds)
        figures = (f"{summary(errors):.2f}" for summary in (np.median, min, max))
        row(name, *figures, f"{np.median(times):.1f}")


def restaurants(shared):
    X, y = ratings(shared)
    rng = np.random.default_rng(0)
    visit, task = (X.groupby(["consumer", other]).ngroup() for other in ("restaurant", "aspect"))
    tests = [rng.random(ids.max() + 1)[ids] < 0.2 for ids in (visit, task, X.index)]
    header("sharing", "new visits", "withheld tasks", "single ratings")
    for name, kind in KINDS.items():
        model = MultiTaskRegressor(["consumer", "aspect"], kind, unseen="ignore")
        row(name, *(cell(model, X.drop(columns="restaurant"), y, test) for test in tests))


if __name__ == "__main__":
    tables = {
        f.__name__.replace("_", "-"): f for f in (tensorly, relaxations, zero_shot, restaurants)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; all by default")
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"there is no table {unknown.pop()!r}; choose from {', '.join(tables)}")
    for name in arguments.tables or tables:
        tables[name](arguments.shared)
