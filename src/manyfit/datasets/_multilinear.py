"""Tensors of low multilinear rank, and tasks whose weights form one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from manyfit._checks import check_count, check_number, draw_seed
from manyfit._methods.tensor.unfolding import mode_product
from manyfit._typing import Array, RandomState


def make_low_rank_tensor(
    shape: Sequence[int] = (20, 20, 20),
    ranks: int | Sequence[int] = 3,
    *,
    observed: float = 0.3,
    noise: float = 0.1,
    random_state: RandomState = 0,
) -> tuple[Array, Array, Array]:
    """Some cells of a tensor with a standard normal core and random orthonormal factors.

    Parameters
    ----------
    shape : sequence of int
    ranks : int or sequence of int
        The rank of each unfolding, or one for all of them.
    observed : float
        The share of the cells that are returned, above 0 and at most 1.
    noise : float
        The standard deviation of the normal noise in `y`.
    random_state : int, generator or None

    Returns
    -------
    X : integer array of shape (n_observed, n_modes)
        Each observed cell's positions.
    y : array of shape (n_observed,)
    tensor : array of the given shape
        The truth, whose mean square is 1.
    """
    check_number("noise", noise, zero=True)
    check_number("observed", observed)
    if observed > 1:
        raise ValueError(f"observed={observed!r} is not valid; give a share of at most 1.")
    rng = np.random.default_rng(draw_seed(random_state))
    tensor = _planted(shape, ranks, rng)
    places = np.sort(rng.permutation(tensor.size)[: max(1, round(observed * tensor.size))])
    y = tensor.ravel()[places] + rng.normal(scale=noise, size=len(places))
    return np.column_stack(np.unravel_index(places, tensor.shape)), y, tensor


def make_multilinear_tasks(
    shape: Sequence[int] = (10, 9),
    n_rows: int = 15,
    n_features: int = 8,
    ranks: int | Sequence[int] = 2,
    *,
    noise: float = 0.1,
    random_state: RandomState = 0,
) -> tuple[Array, Array, Array]:
    """Regression tasks on a grid, with standard normal features and weights of low rank.

    Parameters
    ----------
    shape : sequence of int
        The number of values in each task column. Every combination is a task.
    n_rows : int
        Of each task.
    n_features : int
    ranks : int or sequence of int
        The rank along each task column and then the features, or one for all of them.
    noise : float
        The standard deviation of the normal noise in `y`.
    random_state : int, generator or None

    Returns
    -------
    X : array of shape (n_tasks * n_rows, len(shape) + n_features)
        The task columns, then the features; for two of them use ``task=[0, 1]``.
    y : array of shape (n_tasks * n_rows,)
    coef : array of shape (*shape, n_features)
        The true weights, whose mean squared length is 1.
    """
    check_count("n_rows", n_rows)
    check_count("n_features", n_features)
    check_number("noise", noise, zero=True)
    rng = np.random.default_rng(draw_seed(random_state))
    coef = _planted((*shape, n_features), ranks, rng) / np.sqrt(n_features)
    cells = np.argwhere(np.ones(tuple(shape))).repeat(n_rows, axis=0)
    features = rng.normal(size=(len(cells), n_features))
    y = (features * coef[tuple(cells.T)]).sum(axis=1) + rng.normal(scale=noise, size=len(cells))
    return np.column_stack([cells, features]), y, coef


def _planted(shape: Sequence[int], ranks: Any, rng: np.random.Generator) -> Array:
    listed = [ranks] * len(shape) if np.ndim(ranks) == 0 else list(ranks)
    if len(listed) != len(shape):
        raise ValueError(f"ranks={ranks!r} is not valid; give one number or {len(shape)} of them.")
    for size, rank in zip(shape, listed, strict=True):
        check_count("a rank", rank)
        check_count(f"with a rank of {rank}, a mode's size", size, least=rank)
    tensor = rng.normal(size=listed)
    for mode, (size, rank) in enumerate(zip(shape, listed, strict=True)):
        tensor = mode_product(tensor, np.linalg.qr(rng.normal(size=(size, rank)))[0], mode)
    return tensor / np.sqrt(np.mean(tensor**2))
