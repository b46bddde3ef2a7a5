"""Groups of positives around the negatives, in data sets that are each shifted."""

import numpy as np

from manyfit._checks import check_count, check_number, draw_seed
from manyfit._typing import Array, RandomState


def make_biased_subcategories(
    n_tasks: int = 4,
    n_rows: int = 300,
    n_features: int = 10,
    n_subcategories: int = 3,
    *,
    distance: float = 5.0,
    bias: float = 0.5,
    random_state: RandomState = 0,
) -> tuple[Array, Array, Array]:
    """Data sets in which no half-space separates the classes, but a union of a few does.

    Half of each data set's rows are negatives, standard normal around the origin. The positives
    are standard normal around `n_subcategories` points, evenly spaced on a circle of the radius
    `distance` in the first two features. Each data set is then moved as a whole, by a normal shift
    with the standard deviation `bias` in every feature.

    Returns
    -------
    X : array of shape (n_tasks * n_rows, 1 + n_features)
        The data set's number, then the features; use ``task=0``.
    y : array of shape (n_tasks * n_rows,)
        1 for a positive and 0 for a negative.
    subcategory : array of shape (n_tasks * n_rows,)
        Each positive's group, and -1 for a negative.

    Examples
    --------
    >>> X, y, subcategory = make_biased_subcategories(n_tasks=2, n_rows=60)
    >>> X.shape, int(y.sum())
    ((120, 11), 60)
    """
    check_count("n_tasks", n_tasks)
    check_count("n_rows", n_rows, least=2)
    check_count("n_features", n_features, least=2)
    check_count("n_subcategories", n_subcategories)
    check_number("distance", distance)
    check_number("bias", bias, zero=True)
    rng = np.random.default_rng(draw_seed(random_state))
    place = np.tile(np.arange(n_rows), n_tasks)
    y = place % 2
    subcategory = np.where(y == 1, place // 2 % n_subcategories, -1)
    task = np.arange(n_tasks).repeat(n_rows)
    features = rng.normal(size=(len(y), n_features))
    angle = 2 * np.pi * subcategory / n_subcategories
    features[:, :2] += distance * y[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    features += bias * rng.normal(size=(n_tasks, n_features))[task]
    return np.column_stack([task, features]), y, subcategory
