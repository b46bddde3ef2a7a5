"""Average precision on Office-Caltech, leaving out one domain at a time.

python benchmarks/subcategories.py --shared ../shared
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.svm import LinearSVC

from manyfit import LatentSubcategoryClassifier

METHODS = {
    "Pooled linear SVM": {"n_subcategories": 1},
    "Pooled subcategories": {},
    "Undoing-bias SVM": {"task": 0, "n_subcategories": 1},
    "Subcategories with offsets (the default)": {"task": 0},
}


def mean_precision(y, scores):
    """The mean over classes of the average precision, in percent."""
    return 100 * average_precision_score(y[:, None] == np.unique(y), scores)


def ours(params):
    def scores(X, y, X_test):
        first = 0 if "task" in params else 1
        model = LatentSubcategoryClassifier(unseen="ignore", n_jobs=1, **params)
        return model.fit(X[:, first:], y).decision_function(X_test[:, first:])

    return scores


def liblinear(X, y, X_test):
    search = GridSearchCV(
        LinearSVC(random_state=0),
        {"C": [0.01, 0.1, 1, 10]},
        scoring=lambda model, X, y: mean_precision(y, model.decision_function(X)),
        cv=LeaveOneGroupOut(),
    )
    return search.fit(X[:, 1:], y, groups=X[:, 0]).decision_function(X_test[:, 1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    data = np.load(parser.parse_args().shared / "data" / "office_caltech_surf.npz")
    names, domain = data["domains"], data["domain"]
    counts, y = data["X"].astype(float), data["label"]
    X = np.column_stack([domain, np.sqrt(counts / counts.sum(axis=1, keepdims=True))])
    ours({"task": 0})(X[::20], y[::20], X[:1])  # compiles
    methods = {"scikit-learn's `LinearSVC`, pooled": liblinear}
    methods |= {name: ours(params) for name, params in METHODS.items()}
    print(f"| Method | {' | '.join(map(str, names))} | Mean | CPU seconds a tuned fit |")
    print("|---|" + "--:|" * (len(names) + 2))
    for name, method in methods.items():
        start, precisions = time.process_time(), []
        for left_out in range(len(names)):
            new = domain == left_out
            precisions.append(mean_precision(y[new], method(X[~new], y[~new], X[new])))
        seconds = (time.process_time() - start) / len(names)
        cells = [f"{value:.1f}" for value in (*precisions, np.mean(precisions), seconds)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
