"""Half-spaces on the sphere: what tasks can reach together, and what they cannot reach apart."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from manyfit._checks import check_flag
from manyfit.bounds._record import (
    Bound,
    Value,
    chance,
    confidence,
    plain,
    positive,
    require,
    size,
    total,
)


def half_space_upper_bound(
    *, n_tasks: ArrayLike, n_rows: ArrayLike, n_features: ArrayLike, rank: ArrayLike,
    margin: ArrayLike | None = None, delta: ArrayLike = 0.05, printed: bool = False,
) -> Bound:  # fmt: skip
    """Appendix A: the mean 0-1 error of half-spaces that are learned together.

    Inputs are uniform on the unit sphere in d >= 3 dimensions, and ``y = sign <u_t, x>`` for unit
    vectors that span K = `rank` dimensions. The learner minimises the ramp or hinge loss of margin
    ``e / sqrt(d)`` in the trace-norm ball of radius sqrt(K). Its error is at most ::

        k e + A / e + sqrt(2 ln(2 / delta) / (nT)),
        A = 2 sqrt(K / n) + 10 sqrt(K d (ln(nT) + 1) / (nT))

    Parameters
    ----------
    margin : number or array, optional
        e. By default the best, ``sqrt(A / k)``, which is returned in ``details["margin"]``.
    printed : bool, default=False
        Use the paper's k = 1 instead of ``1 / sqrt(2 pi)``. Both are valid.
    """
    check_flag("printed", printed)
    n, d, K = size("n_rows", n_rows), size("n_features", n_features), size("rank", rank)
    require(d >= 3, "the density of a coordinate peaks at 0 only from 3 features on", n_features=d)
    require(d >= K, "the rank cannot exceed the number of features", rank=K, n_features=d)
    N, density = n * size("n_tasks", n_tasks), 1.0 if printed else (2 * np.pi) ** -0.5
    own, shared = 2 * np.sqrt(K / n), 10 * np.sqrt(K * d * (np.log(N) + 1) / N)
    width = np.sqrt((own + shared) / density) if margin is None else positive("margin", margin)
    terms = {
        "margin": density * width,
        "each task": own / width,
        "shared": shared / width,
        "confidence": confidence(2, 2, delta, N),
    }
    return replace(total("mean error", terms), details={"margin": plain(width)})


def half_space_lower_bound(
    *, n_rows: ArrayLike, n_features: ArrayLike, n_tasks: ArrayLike = 1, delta: ArrayLike = 0.05,
    exact: bool = False,
) -> Bound:  # fmt: skip
    """The least 0-1 error of a half-space that is learned alone from n < d rows. ::

        max(0, sqrt((d - n) / d) - sqrt(ln(T / delta) / d)) / pi

    It holds for all T = `n_tasks` tasks at once, and for every deterministic learner that commutes
    with rotations and reflections. The first term alone is the figure that is usually quoted.

    Parameters
    ----------
    exact : bool, default=False
        Use the exact law of the true direction's distance from the span of the inputs, which is
        sharper (our derivation): ``arcsin(sqrt(q)) / pi``, where q is the ``delta / T`` quantile of
        Beta((d - n) / 2, n / 2).
    """
    check_flag("exact", exact)
    n, d = size("n_rows", n_rows), size("n_features", n_features)
    require(n < d, "the rows must be too few to span the features", n_rows=n, n_features=d)
    each = chance("delta", delta) / size("n_tasks", n_tasks)
    distance = np.sqrt((d - n) / d)
    if exact:
        typical, least = np.arcsin(distance), np.arcsin(betaincinv((d - n) / 2, n / 2, each) ** 0.5)
    else:
        typical, least = distance, np.maximum(distance - np.sqrt(-np.log(each) / d), 0.0)
    terms = {"unseen directions": typical / np.pi, "confidence": (least - typical) / np.pi}
    return replace(total("least error", terms), vacuous=plain(least <= 0))


@dataclass(frozen=True, eq=False)
class PhaseDiagram:
    """Where learning half-spaces together is provably better than learning them apart.

    Attributes
    ----------
    multitask_better : array of bool
        True where `upper` is below `lower`. False means undecided, not worse.
    upper, lower : array
        The bounds on the error together and apart. The second is 0 if the rows span the features.
    confidence : float
        The probability that both bounds hold at any one point: 1 - 2 delta.
    """

    multitask_better: Value
    upper: Value
    lower: Value
    confidence: Value


def phase_diagram(
    *, n_tasks: ArrayLike, n_rows: ArrayLike, n_features: ArrayLike, rank: ArrayLike,
    delta: ArrayLike = 0.05, printed: bool = False,
) -> PhaseDiagram:  # fmt: skip
    """Compare `half_space_upper_bound` with `half_space_lower_bound` for all tasks.

    The arguments broadcast: give `n_tasks` as a column and `n_rows` as a row for a grid.

    Examples
    --------
    >>> sizes = dict(n_rows=2e4, n_features=1e6, rank=2)
    >>> phase_diagram(n_tasks=[1e8, 1e9], **sizes).multitask_better.tolist()
    [False, True]
    """
    common: dict[str, Any] = {"n_tasks": n_tasks, "n_features": n_features, "delta": delta}
    upper = half_space_upper_bound(n_rows=n_rows, rank=rank, printed=printed, **common).value
    few = np.less(n_rows, n_features)
    lower = few * half_space_lower_bound(n_rows=np.where(few, n_rows, 1), **common).value
    lower = np.broadcast_to(lower, np.shape(upper))
    both = np.maximum(1 - 2 * chance("delta", delta), 0.0)
    return PhaseDiagram(plain(upper < lower), upper, plain(lower), plain(both))
