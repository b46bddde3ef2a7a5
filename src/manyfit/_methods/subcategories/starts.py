"""First assignments of the positives, by k-means."""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from manyfit._methods.subcategories.examples import Examples
from manyfit._typing import Array, UserTable

DIMENSIONS = 32  # k-means works in this many leading directions, which are dense and few


def clusterings(
    examples: Examples, positives: Array, n_clusters: int, n_starts: int, seed: int
) -> Iterator[Array]:
    """Yield up to `n_starts` different clusterings of the rows `positives`, a number for each row.

    The first is of the pooled positives. Where tasks lie far apart that finds the tasks, so every
    second one is made after taking each task's mean away.
    """
    count, task = examples.count[positives], examples.task[positives]
    n_clusters = min(n_clusters, len(positives))
    if n_clusters == 1 or examples.X.shape[1] == 0:
        yield np.zeros(len(examples.task), np.int64)
        return
    points = _leading(examples.X[positives], max(DIMENSIONS, n_clusters + 1), seed)
    seen = set()
    for start in range(n_starts):
        moved = _centred_by_task(points, task, count) if start % 2 else points
        k_means = KMeans(n_clusters, n_init=3 if start < 2 else 1, random_state=seed + start)
        with warnings.catch_warnings():  # too few distinct points leave a subcategory unused
            warnings.simplefilter("ignore", ConvergenceWarning)
            labels = k_means.fit_predict(moved, sample_weight=count)
        _, first, labels = np.unique(labels, return_index=True, return_inverse=True)
        clusters = np.zeros(len(examples.task), np.int64)
        clusters[positives] = first.argsort().argsort()[labels]
        if clusters.tobytes() not in seen:
            seen.add(clusters.tobytes())
            yield clusters


def _leading(X: UserTable, n_directions: int, seed: int) -> Array:
    if X.shape[1] <= n_directions:
        return X.toarray() if sparse.issparse(X) else X
    left, values, _ = randomized_svd(X, min(n_directions, X.shape[0]), n_iter=2, random_state=seed)
    return left * values


def _centred_by_task(points: Array, task: Array, count: Array) -> Array:
    task = np.unique(task, return_inverse=True)[1]
    shares = count / np.bincount(task, count)[task]
    return points - (sparse.csr_array((shares, (task, np.arange(len(task))))) @ points)[task]
