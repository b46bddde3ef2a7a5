"""Regression tasks in a common subspace."""

import numpy as np

from manyfit._checks import check_count, check_number, draw_seed
from manyfit._typing import Array, RandomState


def make_low_rank_tasks(
    n_tasks: int = 100,
    n_rows: int = 15,
    n_features: int = 20,
    rank: int = 2,
    *,
    noise: float = 0.5,
    random_state: RandomState = 0,
) -> tuple[Array, Array, Array]:
    """Tasks with standard normal features, whose weights span `rank` random directions.

    Returns
    -------
    X : array of shape (n_tasks * n_rows, 1 + n_features)
        The task's number, then the features; use ``task=0``.
    y : array of shape (n_tasks * n_rows,)
        With normal noise of the standard deviation `noise`.
    coef : array of shape (n_tasks, n_features)
        The true weights, whose mean squared length is about 1.
    """
    for name, value in {"n_tasks": n_tasks, "n_rows": n_rows, "rank": rank}.items():
        check_count(name, value)
    check_count("n_features", n_features, least=rank)
    check_number("noise", noise, zero=True)
    rng = np.random.default_rng(draw_seed(random_state))
    directions = np.linalg.qr(rng.normal(size=(n_features, rank)))[0].T
    coef = rng.normal(scale=rank**-0.5, size=(n_tasks, rank)) @ directions
    features = rng.normal(size=(n_tasks, n_rows, n_features))
    y = np.einsum("tij,tj->ti", features, coef) + rng.normal(scale=noise, size=(n_tasks, n_rows))
    task = np.arange(n_tasks).repeat(n_rows)
    return np.column_stack([task, features.reshape(-1, n_features)]), y.ravel(), coef
