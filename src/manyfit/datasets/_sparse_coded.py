"""Regression tasks that each combine a few atoms of one dictionary."""

import numpy as np

from manyfit._checks import check_count, check_number, draw_seed
from manyfit._typing import Array, RandomState


def make_sparse_coded_tasks(
    n_tasks: int = 800,
    n_rows: int = 10,
    n_features: int = 20,
    n_atoms: int = 10,
    n_active: int = 2,
    *,
    noise: float = 0.1,
    random_state: RandomState = 0,
) -> tuple[Array, Array, Array, Array]:
    """Tasks with standard normal features, whose weights combine `n_active` of `n_atoms` atoms.

    The atoms are uniform on the unit sphere. A task's code has normal entries at `n_active` random
    places, scaled so that their absolute values sum to 1. To get new tasks from the same atoms,
    draw more tasks than you fit.

    Returns
    -------
    X : array of shape (n_tasks * n_rows, 1 + n_features)
        The task's number, then the features; use ``task=0``.
    y : array of shape (n_tasks * n_rows,)
        With normal noise of the standard deviation `noise`.
    coef : array of shape (n_tasks, n_features)
        The true weights.
    atoms : array of shape (n_atoms, n_features)
        The true atoms.

    Examples
    --------
    >>> from manyfit import datasets
    >>> X, y, coef, atoms = datasets.make_sparse_coded_tasks()
    >>> X.shape, coef.shape, atoms.shape
    ((8000, 21), (800, 20), (10, 20))
    """
    counts = {"n_tasks": n_tasks, "n_rows": n_rows, "n_features": n_features, "n_active": n_active}
    for name, value in counts.items():
        check_count(name, value)
    check_count("n_atoms", n_atoms, least=n_active)
    check_number("noise", noise, zero=True)
    rng = np.random.default_rng(draw_seed(random_state))
    atoms = rng.normal(size=(n_atoms, n_features))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    active = rng.permuted(np.tile(np.arange(n_atoms) < n_active, (n_tasks, 1)), axis=1)
    codes = active * rng.normal(size=active.shape)
    coef = codes / np.abs(codes).sum(axis=1, keepdims=True) @ atoms
    features = rng.normal(size=(n_tasks, n_rows, n_features))
    y = np.einsum("tij,tj->ti", features, coef) + rng.normal(scale=noise, size=(n_tasks, n_rows))
    task = np.arange(n_tasks).repeat(n_rows)
    return np.column_stack([task, features.reshape(-1, n_features)]), y.ravel(), coef, atoms
