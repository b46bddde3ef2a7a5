"""Classification tasks on the sphere, whose error is known exactly."""

import numpy as np

from manyfit._checks import check_count, check_number, draw_seed
from manyfit._typing import Array, RandomState


def make_half_space_tasks(
    n_tasks: int = 100,
    n_rows: int = 20,
    n_features: int = 20,
    rank: int = 2,
    *,
    flip: float = 0.0,
    random_state: RandomState = 0,
) -> tuple[Array, Array, Array]:
    """Tasks ``y = sign <u_t, x>``, with x uniform on the unit sphere and the u_t in one subspace.

    Weights w with no intercept misclassify exactly the share ``e = angle(w, u_t) / pi`` of task
    t's inputs, so that their error is ``flip + (1 - 2 flip) e``.

    Parameters
    ----------
    n_tasks, n_rows, n_features : int
        The number of tasks, of each task's rows, and of features.
    rank : int, default=2
        The dimension of the subspace.
    flip : float, default=0.0
        The probability that a label is reversed. At 0.5 the labels are random.
    random_state : int, RandomState or None, default=0

    Returns
    -------
    X : array of shape (n_tasks * n_rows, 1 + n_features)
        The task's number, then the features; use ``task=0``.
    y : array of shape (n_tasks * n_rows,)
        -1 or 1.
    coef : array of shape (n_tasks, n_features)
        The u_t, each of length 1.

    Examples
    --------
    >>> X, y, coef = make_half_space_tasks(n_tasks=3, n_rows=5, n_features=4)
    >>> X.shape, coef.shape
    ((15, 5), (3, 4))
    """
    for name, value in {"n_tasks": n_tasks, "n_rows": n_rows, "rank": rank}.items():
        check_count(name, value)
    check_count("n_features", n_features, least=rank)
    check_number("flip", flip, zero=True)
    if flip > 1:
        raise ValueError(f"flip={flip!r} is not valid; give a probability from 0 to 1.")
    rng = np.random.default_rng(draw_seed(random_state))
    subspace = np.linalg.qr(rng.normal(size=(n_features, rank)))[0]
    coef = _on_sphere(rng, n_tasks, rank) @ subspace.T
    task = np.arange(n_tasks).repeat(n_rows)
    features = _on_sphere(rng, len(task), n_features)
    above = (features.reshape(n_tasks, n_rows, -1) @ coef[:, :, None]).ravel() > 0
    y = np.where(above != (rng.random(len(task)) < flip), 1, -1)
    return np.column_stack([task, features]), y, coef


def _on_sphere(rng: np.random.Generator, count: int, dimension: int) -> Array:
    points = rng.normal(size=(count, dimension))
    return points / np.linalg.norm(points, axis=1, keepdims=True)
