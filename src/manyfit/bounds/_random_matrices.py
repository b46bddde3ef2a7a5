"""Norms of sums of independent positive semi-definite matrices (Maurer and Pontil, 2013).

Throughout, A is the sum of the A_k and `mean_norm` is the largest eigenvalue of its expectation.
"""

import numpy as np
from numpy.typing import ArrayLike

from manyfit._typing import Array
from manyfit.bounds._record import Bound, Value, amount, plain, positive, size, total


def subexponential_sum_tail(
    *, dimension: ArrayLike, moment_scale: ArrayLike, excess: ArrayLike, multiple: ArrayLike = 2.0
) -> Bound:
    """Theorem 4: ``P(|A| > p |EA| + s) <= d exp(-s (p - 1) / (p R))``.

    Parameters
    ----------
    dimension : number or array
        d, of one fixed space that holds the ranges of all terms.
    moment_scale : number or array
        R, such that ``E A_k^m <= m! R^(m - 1) E A_k`` for every m; see `sign_sum_moment_scale`.
    excess, multiple : number or array
        s >= 0 and p > 1.
    """
    decay = _decay(excess, multiple) / positive("moment_scale", moment_scale)
    return total("probability", {"tail": size("dimension", dimension) * np.exp(-decay)})


def subexponential_sum_norm(
    *, dimension: ArrayLike, moment_scale: ArrayLike, mean_norm: ArrayLike
) -> Bound:
    """Theorem 4: ``E|A| <= (sqrt|EA| + sqrt(R (ln d + 1)))^2``; see `subexponential_sum_tail`."""
    logarithm = np.log(size("dimension", dimension))
    return _expected_norm(mean_norm, positive("moment_scale", moment_scale) * (logarithm + 1))


def bounded_sum_tail(
    *, dimension: ArrayLike, excess: ArrayLike, multiple: ArrayLike = 2.0
) -> Bound:
    """Theorem 7: ``P(|A| > p |EA| + s) <= 4 d^2 exp(-s (p - 1) / (6p))``.

    Every ``|A_k| <= 1``, and their ranges span at most d = `dimension` dimensions, of a space that
    may be random. s is `excess` and p > 1 is `multiple`.
    """
    tail = _leading_factor(dimension) * np.exp(-_decay(excess, multiple) / 6)
    return total("probability", {"tail": tail})


def bounded_sum_deviation(
    *, dimension: ArrayLike, mean_norm: ArrayLike, excess: ArrayLike
) -> Bound:
    """Theorem 7: ``P(|A - EA| > s) <= 4 d^2 exp(-s^2 / (9 |EA| + 6s))``, as `bounded_sum_tail`."""
    s = amount("excess", excess)
    spread = np.maximum(9 * amount("mean_norm", mean_norm) + 6 * s, np.finfo(float).tiny)
    return total("probability", {"tail": _leading_factor(dimension) * np.exp(-(s**2) / spread)})


def bounded_sum_norm(*, dimension: ArrayLike, mean_norm: ArrayLike) -> Bound:
    """Theorem 7: ``E|A| <= (sqrt|EA| + sqrt(6 (ln(4 d^2) + 1)))^2``; see `bounded_sum_tail`."""
    return _expected_norm(mean_norm, 6 * (np.log(_leading_factor(dimension)) + 1))


def sign_sum_moment_scale(*, n_rows: ArrayLike, input_bound: ArrayLike = 1.0) -> Value:
    """Lemma 5: ``R = 2 n b^2`` serves Theorem 4 for ``v v'``.

    v is the sum of n vectors of length at most b = `input_bound`, each with a fair random sign.
    """
    return plain(2 * size("n_rows", n_rows) * positive("input_bound", input_bound) ** 2)


def sign_matrix_norm(
    *, dimension: ArrayLike, scatter_norm: ArrayLike, largest_task_mass: ArrayLike
) -> Bound:
    """Proposition 6: ``E|D| <= sqrt(scatter_norm) + sqrt(2 largest_task_mass (ln r + 1))``.

    Row t of D is the sum of task t's inputs, each with a fair random sign.

    Parameters
    ----------
    dimension : number or array
        r, the rank of the inputs or any larger number, such as min(N, d).
    scatter_norm : number or array
        The largest eigenvalue of the sum of ``x x'`` over all rows.
    largest_task_mass : number or array
        The largest ``n_t b_t^2``, where no input of task t is longer than b_t.
    """
    logarithm = np.log(size("dimension", dimension))
    terms = {
        "mean": np.sqrt(amount("scatter_norm", scatter_norm)),
        "spread": np.sqrt(2 * amount("largest_task_mass", largest_task_mass) * (logarithm + 1)),
    }
    return total("expected norm", terms, ceiling=np.inf)


def _decay(excess: ArrayLike, multiple: ArrayLike) -> Array:
    return amount("excess", excess) * (1 - 1 / positive("multiple", multiple, above=1))


def _leading_factor(dimension: ArrayLike) -> Array:
    return 4 * size("dimension", dimension) ** 2


def _expected_norm(mean_norm: ArrayLike, spread: Array) -> Bound:
    mean = amount("mean_norm", mean_norm)
    terms = {"mean": mean, "spread": spread + 2 * np.sqrt(mean * spread)}
    return total("expected norm", terms, ceiling=np.inf)
