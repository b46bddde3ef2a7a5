"""Regression tasks that share a few nonlinear features."""

import numpy as np

from manyfit._checks import check_count, check_number, draw_seed
from manyfit._typing import Array, RandomState


def make_nonlinear_tasks(
    n_tasks: int = 150, n_rows: int = 10, *, noise: float = 0.1, random_state: RandomState = 0
) -> tuple[Array, Array, Array]:
    """Tasks that are random combinations of the same two smooth functions of two inputs.

    Task t is ``c_t1 sin(2 u) + c_t2 cos(u + 1.5 v)``, with u and v uniform between -2 and 2 and
    standard normal c_t. A linear model explains almost none of it. A seed gives the same tasks for
    any `n_rows`; to get test rows, ask for more rows and split each task's.

    Returns
    -------
    X : array of shape (n_tasks * n_rows, 3)
        The task's number, then u and v; use ``task=0``.
    y : array of shape (n_tasks * n_rows,)
        With normal noise of the standard deviation `noise`.
    codes : array of shape (n_tasks, 2)
        The true c_t.

    Examples
    --------
    >>> from manyfit import datasets
    >>> X, y, codes = datasets.make_nonlinear_tasks()
    >>> X.shape, codes.shape
    ((1500, 3), (150, 2))
    """
    check_count("n_tasks", n_tasks)
    check_count("n_rows", n_rows)
    check_number("noise", noise, zero=True)
    rng = np.random.default_rng(draw_seed(random_state))
    codes, task = rng.normal(size=(n_tasks, 2)), np.arange(n_tasks).repeat(n_rows)
    u, v = rng.uniform(-2, 2, size=(2, len(task)))
    y = codes[task, 0] * np.sin(2 * u) + codes[task, 1] * np.cos(u + 1.5 * v)
    return np.column_stack([task, u, v]), y + rng.normal(scale=noise, size=len(y)), codes
