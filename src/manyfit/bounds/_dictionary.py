"""Bounds for tasks coded in a learned dictionary, from Pontil's talk (2015).

They concern the global minimiser, which alternating between codes and atoms need not find.
"""

import numpy as np
from numpy.typing import ArrayLike

from manyfit._checks import check_flag
from manyfit._typing import Array
from manyfit.bounds._record import (
    ROUNDING,
    Bound,
    amount,
    confidence,
    lipschitz_radius,
    moment,
    require,
    size,
    total,
)
from manyfit.bounds._trace_norm import trace_norm_bound


def sparse_coding_bound(
    *, n_tasks: ArrayLike, n_rows: ArrayLike, n_atoms: ArrayLike, radius: ArrayLike,
    cov_trace: ArrayLike, task_cov_norm: ArrayLike, lipschitz: ArrayLike = 1.0,
    delta: ArrayLike = 0.05, printed: bool = False,
) -> Bound:  # fmt: skip
    """The talk's Theorem 1: the excess risk with sparse codes, or clusters with ``radius=1``.

    As we prove it, and as `printed`, which lacks a factor of 2::

        4La sqrt(s ln(2K) / n) + 2La sqrt(t K / (nT))       + sqrt(8 ln(3 / delta) / (nT))
        La sqrt(8s ln(2K) / n) + La sqrt(2t (K + 12) / (nT)) + sqrt(8 ln(4 / delta) / (nT))

    Parameters
    ----------
    n_atoms : number or array
        K, each of length at most 1.
    radius : number or array
        a, the largest sum of a code's absolute values.
    cov_trace, task_cov_norm : number or array
        t and s: the means over tasks of the trace and of the largest eigenvalue of the task's
        sample covariance, as `covariance_norms` gives them.
    n_tasks, n_rows, lipschitz, delta
        As in `trace_norm_bound`.
    """
    check_flag("printed", printed)
    n, K = size("n_rows", n_rows), size("n_atoms", n_atoms)
    N, scale = n * size("n_tasks", n_tasks), lipschitz_radius(lipschitz, radius)
    trace, norm = _moments(cov_trace, task_cov_norm)
    own, shared, events = (8, 2 * (K + 12), 4) if printed else (16, 4 * K, 3)
    terms = {
        "each task": scale * np.sqrt(own * norm * np.log(2 * K) / n),
        "shared": scale * np.sqrt(shared * trace / N),
        "confidence": confidence(8, events, delta, N),
    }
    return total("excess risk", terms)


def subspace_bound(
    *, n_tasks: ArrayLike, n_rows: ArrayLike, n_atoms: ArrayLike, cov_norm: ArrayLike,
    radius: ArrayLike = 1.0, lipschitz: ArrayLike = 1.0, delta: ArrayLike = 0.05,
    printed: bool = False,
) -> Bound:  # fmt: skip
    """The excess risk with K atoms and codes of length at most a = `radius`; also for unions. ::

        2La (sqrt(K c / n) + sqrt(2K (ln(nT) + 1) / (nT))) + sqrt(8 ln(4 / delta) / (nT))

    c is the sample's `cov_norm`. The `printed` form omits a, so it is proved only for a <= 1.
    """
    check_flag("printed", printed)
    length = amount("radius", radius)
    ball = np.sqrt(size("n_atoms", n_atoms)) * (np.ones_like(length) if printed else length)
    bound = trace_norm_bound(
        n_tasks=n_tasks, n_rows=n_rows, radius=ball, cov_norm=cov_norm, lipschitz=lipschitz
    )
    n_total = size("n_rows", n_rows) * size("n_tasks", n_tasks)
    return total("excess risk", {**bound.terms, "confidence": confidence(8, 4, delta, n_total)})


def transfer_bound(
    *, n_tasks: ArrayLike, n_rows: ArrayLike, n_atoms: ArrayLike, radius: ArrayLike,
    cov_trace: ArrayLike, task_cov_norm: ArrayLike, lipschitz: ArrayLike = 1.0,
    delta: ArrayLike = 0.05,
) -> Bound:  # fmt: skip
    """The talk's Theorem 2: the excess risk on a new task, sparsely coded in the dictionary. ::

        4La sqrt(s (2 + ln K) / n) + LaK sqrt(2 pi t / T) + sqrt(8 ln(4 / delta) / T)

    The tasks are independent draws from one environment. The arguments are those of
    `sparse_coding_bound`, but s = `task_cov_norm` is an expectation over the environment: with the
    sample's value the result is an estimate of the bound.
    """
    T, n, K = size("n_tasks", n_tasks), size("n_rows", n_rows), size("n_atoms", n_atoms)
    scale = lipschitz_radius(lipschitz, radius)
    trace, norm = _moments(cov_trace, task_cov_norm)
    terms = {
        "each task": 4 * scale * np.sqrt(norm * (2 + np.log(K)) / n),
        "shared": scale * K * np.sqrt(2 * np.pi * trace / T),
        "confidence": confidence(8, 4, delta, T),
    }
    return total("excess risk on a new task", terms)


def sparse_coding_limit_bound(
    *, n_tasks: ArrayLike, n_atoms: ArrayLike, radius: ArrayLike, delta: ArrayLike = 0.05,
    printed: bool = False,
) -> Bound:  # fmt: skip
    """The excess squared error of reconstructing a new vector from a dictionary learned on T.

    The vectors are independent and of length at most 1. As we prove it, and as `printed`::

        (4 sqrt(pi) aK + 2 sqrt(2) a^2 K^2) / sqrt(T) + sqrt(2 ln(2 / delta) / T)
        2a (1 + a) K sqrt(2 pi / T)                   + sqrt(8 ln(4 / delta) / T)
    """
    check_flag("printed", printed)
    T, K, a = size("n_tasks", n_tasks), size("n_atoms", n_atoms), amount("radius", radius)
    if printed:
        shared, sure = 2 * a * (1 + a) * K * np.sqrt(2 * np.pi), confidence(8, 4, delta, T)
    else:
        shared = 4 * np.sqrt(np.pi) * a * K + 2 * np.sqrt(2) * (a * K) ** 2
        sure = confidence(2, 2, delta, T)
    return total("excess reconstruction error", {"shared": shared / np.sqrt(T), "confidence": sure})


def _moments(cov_trace: ArrayLike, task_cov_norm: ArrayLike) -> tuple[Array, Array]:
    trace, norm = moment("cov_trace", cov_trace), moment("task_cov_norm", task_cov_norm)
    reason = "a covariance's largest eigenvalue cannot exceed its trace"
    require(norm <= trace + ROUNDING, reason, task_cov_norm=norm, cov_trace=trace)
    return trace, norm
