"""How long a user waits: for the first fit, for `manyfit predict`, and for one row.

Prints a Markdown table of CPU time, as a multiple of scikit-learn's on the same machine.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from itertools import pairwise
from pathlib import Path

from sklearn.linear_model import Ridge

from manyfit import ManyfitRegressor, MultiTaskRegressor, datasets

MODELS = {
    "MultiTaskRegressor": MultiTaskRegressor("country"),
    "ManyfitRegressor": ManyfitRegressor("country"),
    "ManyfitRegressor, linear": ManyfitRegressor("country", shared="linear", slopes=["year"]),
    "ManyfitRegressor, with time": ManyfitRegressor("country", time="year"),
}
FIT = (
    "from manyfit import *; from manyfit import datasets; "
    "{!r}.fit(*datasets.load_gapminder(return_X_y=True))"
)


def process_seconds(*arguments, repeats=3, **environment):
    """The least CPU time of Python with these arguments."""
    spent = [sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
    for _ in range(repeats):
        subprocess.run(
            [sys.executable, *arguments], env=os.environ | environment, check=True,
            capture_output=True,
        )  # fmt: skip
        spent.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
    return min(later - earlier for earlier, later in pairwise(spent))


def row_ratio(predict, peer):
    """In turns, so that both meet the same load."""
    timers = [timeit.Timer(call, timer=time.process_time) for call in (predict, peer)]
    ours, theirs = zip(*([timer.timeit(50) for timer in timers] for _ in range(7)), strict=True)
    return min(ours) / min(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-first-fit", action="store_true", help="skip what compiles")
    skip = parser.parse_args().no_first_fit
    X, y = datasets.load_gapminder(return_X_y=True)
    numbers = X.drop("country").to_numpy()
    ridge = partial(Ridge().fit(numbers, y).predict, numbers[:1])
    unit = process_seconds("-c", "import sklearn.linear_model")
    print(f"Importing sklearn.linear_model takes {unit:.2f} s.\n")
    print("| Model | First fit / import | `manyfit predict` / import | One row / `Ridge.predict` |")
    print("|---|---|---|---|")
    for name, model in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            saved, rows = Path(folder, "model"), Path(folder, "rows.csv")
            model.fit(X, y).save(saved)
            X.head(20).write_csv(rows)
            first = float("nan")
            if not skip:
                first = process_seconds("-c", FIT.format(model), repeats=1, NUMBA_CACHE_DIR=folder)
            command = process_seconds("-m", "manyfit", "predict", saved, rows)
        row = row_ratio(partial(model.predict, [X.row(0, named=True)]), ridge)
        print(f"| {name} | {first / unit:.1f} | {command / unit:.2f} | {row:.1f} |", flush=True)


if __name__ == "__main__":
    main()
