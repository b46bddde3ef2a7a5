"""Fits of ordinary tables beside a modest search of LightGBM, in CPU time on one thread.

    python benchmarks/stalls.py [--data FOLDER] [CASE ...]

The search is five folds of 200 rounds for each of two sizes of tree. With --data, the cases on
reviews (reviews.csv.gz) and on fingerprints (chembl_targets.npz) are read from that folder. The
last column is the longest time for which a fit would not have noticed Ctrl-C. It needs Unix.
"""

import argparse
import signal
import time
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from planted import planted
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.feature_extraction.text import TfidfVectorizer
from threadpoolctl import threadpool_limits

from manyfit import ManyfitClassifier, ManyfitRegressor, MultiTaskClassifier, MultiTaskRegressor


def numbers(n_tasks, n_rows, n_features):
    task, X, y, _ = planted(n_tasks, n_rows, n_features, 3)
    return np.c_[task, X], y + np.abs(X[:, 0])


def classes(n_tasks, n_rows, n_features, n_classes):
    rng, X = np.random.default_rng(1), numbers(n_tasks, n_rows, n_features)[0]
    scores = X[:, 1:] @ rng.normal(0, n_features**-0.5, (n_features, n_classes))
    scores += rng.normal(0, 0.5, (n_tasks, n_classes))[X[:, 0].astype(int)]
    return X, rng.normal(scores, 0.5).argmax(axis=1)


def reviews(folder, step):
    rows = pl.read_csv(folder / "reviews.csv.gz")[::step]
    site = np.unique(rows["site"], return_inverse=True)[1]
    words = TfidfVectorizer(min_df=2).fit_transform(rows["text"])
    return sparse.hstack([site[:, None], words], "csr"), rows["positive"].to_numpy()


def fingerprints(folder, n_tasks):
    """A hundred compounds for each protein."""
    table = dict(np.load(folder / "chembl_targets.npz"))
    rows = np.hstack([np.flatnonzero(table["task"] == t)[:500:5] for t in range(n_tasks)])
    bits = np.unpackbits(table["X_packed"][rows], axis=1)
    return sparse.csr_matrix(np.c_[table["task"][rows], bits], dtype=float), table["y"][rows]


def cases(folder):
    found = {
        "small": (ManyfitRegressor, partial(numbers, 30, 20, 8)),
        "many_classes": (ManyfitClassifier, partial(classes, 20, 50, 8, 40)),
        "few_shot_classes": (ManyfitClassifier, partial(classes, 15, 10, 40, 5)),
        "small_linear": (MultiTaskRegressor, partial(numbers, 30, 20, 8)),
        "many_classes_linear": (MultiTaskClassifier, partial(classes, 20, 50, 8, 40)),
        "few_shot_linear": (MultiTaskClassifier, partial(classes, 15, 10, 40, 5)),
    }
    return found if folder is None else found | {
        "words": (ManyfitClassifier, partial(reviews, folder, 3)),
        "fingerprints": (ManyfitRegressor, partial(fingerprints, folder, 10)),
        "words_linear": (MultiTaskClassifier, partial(reviews, folder, 3)),
        "more_words_linear": (MultiTaskClassifier, partial(reviews, folder, 1)),
        "fingerprints_linear": (MultiTaskRegressor, partial(fingerprints, folder, 10)),
        "more_fingerprints_linear": (MultiTaskRegressor, partial(fingerprints, folder, 30)),
    }  # fmt: skip


def time_fit(model, X, y):
    """Its seconds, and the most that passed between two chances to handle a signal."""
    moments = [time.process_time()]
    signal.signal(signal.SIGPROF, lambda *_: moments.append(time.process_time()))
    signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
    model.fit(X, y)
    signal.setitimer(signal.ITIMER_PROF, 0)
    moments.append(time.process_time())
    return moments[-1] - moments[0], np.diff(moments).max()


def time_search(X, y, n_classes):
    options = {"min_data_in_leaf": 5, "num_threads": 1, "verbose": -1}
    if n_classes > 2:
        options |= {"objective": "multiclass", "num_class": n_classes}
    start = time.process_time()
    for n_leaves in (7, 31):
        rows = lightgbm.Dataset(X, y)
        lightgbm.cv(options | {"num_leaves": n_leaves}, rows, 200, nfold=5, stratified=False)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("cases", nargs="*", help="all if none is named")
    options = parser.parse_args()
    known = cases(options.data)
    if not set(options.cases) <= set(known):
        parser.error(f"the cases are {', '.join(known)}")
    chosen = {name: known[name] for name in options.cases or known}
    for estimator in {estimator for estimator, _ in chosen.values()}:  # loads the compiled loops
        X, y = numbers(10, 10, 3)
        estimator(0, n_jobs=1).fit(X, y > 1 if is_classifier(estimator()) else y)
    print(
        "| Case | Rows x features | Seconds | Searches | Longest wait, s |\n|---|---|--:|--:|--:|"
    )
    for name, (estimator, load) in chosen.items():
        model, (X, y) = estimator(0, n_jobs=1), load()
        seconds, wait = time_fit(model, X, y)
        searches = seconds / time_search(X, y, int(y.max()) + 1 if is_classifier(model) else 0)
        size = f"{X.shape[0]:,} x {X.shape[1] - 1:,}"
        print(f"| `{name}` | {size} | {seconds:.1f} | {searches:.1f} | {wait:.2f} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
