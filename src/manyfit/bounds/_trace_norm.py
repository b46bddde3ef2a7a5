"""Excess risk in the trace-norm ball: the bounds of Maurer and Pontil (2013)."""

import numpy as np
from numpy.typing import ArrayLike

from manyfit._checks import check_flag
from manyfit._typing import Array
from manyfit.bounds._record import (
    ROUNDING,
    Bound,
    Value,
    confidence,
    lipschitz_radius,
    moment,
    positive,
    require,
    size,
    total,
)


def trace_norm_bound(
    *, n_tasks: ArrayLike, n_rows: ArrayLike, radius: ArrayLike, cov_norm: ArrayLike,
    lipschitz: ArrayLike = 1.0, delta: ArrayLike = 0.05, empirical: bool = True,
) -> Bound:  # fmt: skip
    """Theorem 1: the excess risk of the exact minimiser under ``|W|_tr <= B sqrt(T)``.

    With N = nT, the forms for the sample's covariance and for the population's are ::

        2LB (sqrt(c / n) + sqrt(2 (ln N + 1) / N)) + sqrt(8 ln(3 / delta) / N)
        2LB (sqrt(c / n) + 5 sqrt((ln N + 1) / N)) + sqrt(2 ln(2 / delta) / N)

    Parameters
    ----------
    n_tasks, n_rows : number or array
        T tasks of n independent rows each, with inputs of length at most 1.
    radius : number or array
        B, fixed before the data are seen.
    cov_norm : number or array
        c, the largest eigenvalue of the inputs' uncentred covariance, averaged over tasks.
    lipschitz : number or array, default=1.0
        L, of a loss with values from 0 to 1.
    delta : number or array, default=0.05
        The probability that the bound fails.
    empirical : bool, default=True
        Whether `cov_norm` is the sample's (see `covariance_norms`) or the population's.

    Examples
    --------
    >>> round(trace_norm_bound(n_tasks=139, n_rows=110, radius=1, cov_norm=0.5).value, 3)
    0.256
    """
    n = size("n_rows", n_rows)
    n_total = n * size("n_tasks", n_tasks)
    scale = lipschitz_radius(lipschitz, radius)
    return _theorem_one(scale, cov_norm, n, n_total, n_total, delta, empirical)


def unequal_sizes_bound(
    *, task_sizes: ArrayLike, radius: ArrayLike, cov_norm: ArrayLike, lipschitz: ArrayLike = 1.0,
    delta: ArrayLike = 0.05, empirical: bool = True, printed: bool = False,
) -> Bound:  # fmt: skip
    """Appendix C: `trace_norm_bound` for tasks of different sizes, under ``|SW|_tr <= B sqrt(T)``.

    n becomes the mean size, and ``S = diag(sqrt(n / n_t))``. In the confidence term N becomes T
    times the harmonic mean of the sizes.

    Parameters
    ----------
    task_sizes : array of shape (..., n_tasks)
        The rows of each task.
    printed : bool, default=False
        Keep N in the confidence term, as the paper does. Its proof does not give that.
    """
    check_flag("printed", printed)
    sizes = size("task_sizes", task_sizes)
    if sizes.ndim == 0 or sizes.shape[-1] == 0:
        raise ValueError(f"task_sizes={task_sizes!r} is not valid; list each task's rows.")
    n_total = sizes.sum(axis=-1)
    n_effective = n_total if printed else effective_rows(sizes)
    scale = lipschitz_radius(lipschitz, radius)
    return _theorem_one(scale, cov_norm, sizes.mean(-1), n_total, n_effective, delta, empirical)


def effective_rows(sizes: Array) -> Value:
    """One over the sum of the rows' squared weights, when every task counts alike."""
    return sizes.shape[-1] ** 2 / (1 / sizes).sum(axis=-1)


def _theorem_one(
    scale: Array, cov_norm: ArrayLike, n: Array, n_total: Array, n_effective: Array,
    delta: ArrayLike, empirical: bool,
) -> Bound:  # fmt: skip
    check_flag("empirical", empirical)
    squared_constant, factor, events = (2, 8, 3) if empirical else (25, 2, 2)
    terms = {
        "each task": 2 * scale * np.sqrt(moment("cov_norm", cov_norm) / n),
        "shared": 2 * scale * np.sqrt(squared_constant * (np.log(n_total) + 1) / n_total),
        "confidence": confidence(factor, events, delta, n_effective),
    }
    return total("excess risk", terms)


def independent_rate(
    *, n_rows: ArrayLike, radius: ArrayLike, cov_trace: ArrayLike, lipschitz: ArrayLike = 1.0
) -> Bound:
    """``2LB sqrt(tr C / n)``: the complexity term of tasks learned apart, under ``|w_t| <= B``.

    It has the covariance's trace where `trace_norm_bound` has its largest eigenvalue. With no
    confidence term, it is marked as a rate only.
    """
    root = np.sqrt(moment("cov_trace", cov_trace) / size("n_rows", n_rows))
    terms = {"each task": 2 * lipschitz_radius(lipschitz, radius) * root}
    return total("complexity of separate learning", terms, rate_only=True)


def pooled_sampling_bound(
    *, n_tasks: ArrayLike, n_total: ArrayLike, n_features: ArrayLike, radius: ArrayLike,
    cov_norm: ArrayLike, lipschitz: ArrayLike = 1.0, delta: ArrayLike = 0.05, printed: bool = False,
) -> Bound:  # fmt: skip
    """Theorem 11: the excess risk when each of N = `n_total` rows draws its task uniformly. ::

        2LB (sqrt(T c / N) + 6 sqrt((ln min(N, d) + 2) / N)) + 2T / N + sqrt(2 ln(2 / delta) / N)

    c is the population's `cov_norm`. It needs ``N / ln N >= 8T / 3``, also with `printed`, which
    only puts the paper's 4T / N for 2T / N.
    """
    check_flag("printed", printed)
    T, N, d = size("n_tasks", n_tasks), size("n_total", n_total), size("n_features", n_features)
    require(
        (N >= 2) & (8 * T * np.log(N) <= 3 * N),
        "every task must be likely to get its share of rows, which takes "
        "n_total / ln(n_total) >= 8 n_tasks / 3",
        n_total=N,
        n_tasks=T,
    )
    scale = 2 * lipschitz_radius(lipschitz, radius)
    terms = {
        "each task": scale * np.sqrt(T * moment("cov_norm", cov_norm) / N),
        "shared": scale * 6 * np.sqrt((np.log(np.minimum(N, d)) + 2) / N),
        "uneven sizes": (4 if printed else 2) * T / N,
        "confidence": confidence(2, 2, delta, N),
    }
    return total("excess risk", terms)


def completion_bound(
    *, n_tasks: ArrayLike, n_features: ArrayLike, n_total: ArrayLike, radius: ArrayLike,
    lipschitz: ArrayLike = 1.0, delta: ArrayLike = 0.05,
) -> Bound:  # fmt: skip
    """Appendix E, corrected: a T x d matrix from N uniform cells, ``|W|_tr <= B sqrt(dT)``. ::

        2LB (sqrt(T / N) + 6 sqrt(d (ln min(N, d) + 2) / N)) + 2T / N + sqrt(2 ln(2 / delta) / N)

    This is `pooled_sampling_bound` with inputs that are unit vectors, and has its condition.
    """
    d = size("n_features", n_features)
    return pooled_sampling_bound(
        n_tasks=n_tasks, n_total=n_total, n_features=d, cov_norm=1 / d, delta=delta,
        radius=lipschitz_radius(lipschitz, radius) * np.sqrt(d),
    )  # fmt: skip


def weighted_completion_bound(
    *, n_tasks: ArrayLike, n_features: ArrayLike, n_total: ArrayLike, radius: ArrayLike,
    least_task_share: ArrayLike, least_feature_share: ArrayLike, lipschitz: ArrayLike = 1.0,
    delta: ArrayLike = 0.05,
) -> Bound:  # fmt: skip
    """Completion when cell (t, j) is drawn with a known probability ``p_t q_j``. Our derivation.

    Under ``|diag(sqrt(p)) W diag(sqrt(q))|_tr <= B``, the excess risk for those draws is below ::

        2LB (sqrt(2 max(T, d) ln(T + d) / N) + ln(T + d) / (3N sqrt(p_min q_min)))
            + sqrt(2 ln(2 / delta) / N)

    `least_task_share` is p_min and `least_feature_share` is q_min.
    """
    T, N, d = size("n_tasks", n_tasks), size("n_total", n_total), size("n_features", n_features)
    p = positive("least_task_share", least_task_share)
    q = positive("least_feature_share", least_feature_share)
    reason = "the least of some shares that sum to 1 cannot exceed their mean"
    require(p * T <= 1 + ROUNDING, reason, least_task_share=p, n_tasks=T)
    require(q * d <= 1 + ROUNDING, reason, least_feature_share=q, n_features=d)
    scale, logarithm = 2 * lipschitz_radius(lipschitz, radius), np.log(T + d)
    terms = {
        "variance": scale * np.sqrt(2 * np.maximum(T, d) * logarithm / N),
        "rare cells": scale * logarithm / (3 * N * np.sqrt(p * q)),
        "confidence": confidence(2, 2, delta, N),
    }
    return total("excess risk", terms)


def kakade_rate(
    *, n_tasks: ArrayLike, n_rows: ArrayLike, n_features: ArrayLike, radius: ArrayLike,
    cov_norm: ArrayLike, lipschitz: ArrayLike = 1.0, empirical: bool = True,
) -> Bound:  # fmt: skip
    """Kakade et al.'s Rademacher complexity of the ball, as Maurer and Pontil quote it.

    The constants are missing there, so this compares rates and certifies nothing. With and without
    `empirical`::

        LB sqrt(c ln min(T, d) / n)
        LB sqrt(ln min(T, d)) (sqrt(c / n) + sqrt((6 ln(24 n T^2) + 1) / (nT)))

    In the first, c = `cov_norm` is the `slice_norm` of `covariance_norms`; in the second it is the
    norm of the population's covariance.
    """
    check_flag("empirical", empirical)
    T, n = size("n_tasks", n_tasks), size("n_rows", n_rows)
    logarithm = np.log(np.minimum(T, size("n_features", n_features)))
    scale = lipschitz_radius(lipschitz, radius) * np.sqrt(logarithm)
    terms = {"each task": scale * np.sqrt(moment("cov_norm", cov_norm) / n)}
    if not empirical:
        terms["shared"] = scale * np.sqrt((6 * np.log(24 * n * T**2) + 1) / (n * T))
    return total("Rademacher complexity", terms, rate_only=True)
