"""Both defaults on the tables of the multitask literature, whose sources docs/accuracy.md names.

python benchmarks/accuracy.py FOLDER [PROBLEM ...]

The folder has the tables, their splits in `suite.py`, and peers' errors in `reference/peers.json`.
"""

import argparse
import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

from manyfit import ManyfitClassifier, ManyfitRegressor, MultiTaskClassifier, MultiTaskRegressor

KINDS = [(ManyfitRegressor, ManyfitClassifier), (MultiTaskRegressor, MultiTaskClassifier)]


def mean_error(problem, regressor: type, classifier: type) -> float:
    errors = []
    for train, test in problem.splits():
        model = (classifier if problem.binary else regressor)("task")
        model.fit(train.drop(columns="y"), train["y"])
        predict = model.decision_function if problem.binary else model.predict
        errors.append(problem.error(test, predict(test.drop(columns="y"))))
    return float(np.mean(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("problems", nargs="*")
    options = parser.parse_args()
    sys.path.insert(0, str(options.folder))
    problems = import_module("suite").PROBLEMS
    peers = json.loads((options.folder / "reference" / "peers.json").read_text())
    print("| Table | `Manyfit` | `MultiTask` | Best peer |\n|---|--:|--:|--:|")
    for name in options.problems or problems:
        errors = [mean_error(problems[name](), *pair) for pair in KINDS]
        cells = " | ".join(f"{error:.3f}" for error in (*errors, min(peers[name].values())))
        print(f"| `{name}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
