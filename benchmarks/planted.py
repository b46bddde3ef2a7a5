"""Tasks whose weights span a few directions, for the benchmarks of the convex solvers."""

import numpy as np


def planted(n_tasks, n_rows, n_features, rank, correlation=0.0, ragged=False, seed=0):
    """Each row's task, X, y with a noise of 0.5, and the true weights."""
    rng = np.random.default_rng(seed)
    sizes = (rng.lognormal(size=n_tasks) * n_rows / 1.65).astype(int).clip(1) if ragged else n_rows
    task = np.arange(n_tasks).repeat(sizes)
    X = rng.normal(size=(len(task), n_features))
    if correlation:
        place = np.arange(n_features)
        X = X @ np.linalg.cholesky(correlation ** abs(place - place[:, None])).T
    codes = rng.normal(size=(n_tasks, rank)) / rank**0.5
    basis = np.linalg.qr(rng.normal(size=(n_features, rank))).Q
    y = np.einsum("ik,ik->i", X @ basis, codes[task]) + rng.normal(0, 0.5, len(task))
    return task, X, y, codes @ basis.T


def largest_alpha(task, X, y):
    """The least strength of the trace norm at which all weights are 0."""
    gradients = np.array([np.bincount(task, y * column) for column in X.T]) / len(y)
    return np.linalg.norm(gradients, 2) * gradients.shape[1] ** 0.5


def with_alpha(task, X, y, share):
    """The same tasks, and then this share of their largest alpha."""
    return task, X, y, share * largest_alpha(task, X, y)
