"""The risk of a fixed model, from its losses on fresh rows. Our derivation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from manyfit._checks import check_choice, check_share
from manyfit._model.matrices import sums_by
from manyfit._table.task_index import TaskIndex, check_ids
from manyfit._typing import Floats, Ints
from manyfit.bounds._record import Bound, amount, total
from manyfit.bounds._sample import task_weights

STAKES = (0.99, 0.9, 0.7, 0.5, 0.35, 0.2, 0.1, 0.05)  # of the log bound, times the largest weight


def held_out_bound(
    losses: ArrayLike, tasks: ArrayLike | None = None, *, groups: ArrayLike | None = None,
    delta: float = 0.05, method: str = "auto",
) -> Bound:  # fmt: skip
    """The mean over tasks of any loss from 0 to 1, for a model that has not seen these rows.

    Parameters
    ----------
    losses : array-like of shape (n_rows,)
    tasks : array-like of shape (n_rows,), optional
        Each row's task. A row of task t has the weight ``a = 1 / (T n_t)``.
    groups : array-like of shape (n_rows,), optional
        Rows with the same label may depend on each other. They count as one row, with their total
        weight and their weighted mean loss. A group's size must be fixed in advance, or say nothing
        of its loss. Where it does, give one mean loss a group, which bounds the mean over groups.
    delta : float, default=0.05
        The probability that the bound fails.
    method : {"auto", "kl", "hoeffding", "bernstein", "log"}, default="auto"
        The inequality; choose it before seeing the losses. "auto" takes the least of those that
        can win at these weights, and divides `delta` among them.

    Examples
    --------
    >>> round(held_out_bound([1] * 100 + [0] * 900, method="kl").value, 4)
    0.1248
    """
    values = amount("losses", losses)
    if values.ndim != 1 or not len(values) or values.max() > 1:
        raise ValueError("losses must be a list of numbers from 0 to 1, one a row; rescale them.")
    check_share("delta", delta)
    check_choice("method", method, ("auto", *_INEQUALITIES))
    task = np.zeros(len(values), int) if tasks is None else numbered("tasks", tasks, len(values))
    weight = task_weights(task)
    if groups is not None:
        values, weight = merged(values, weight, numbered("groups", groups, len(values)))
    return weighted_bound(values, weight, delta, () if method == "auto" else [method])


def merged(losses: Floats, weight: Floats, group: Ints) -> tuple[Floats, Floats]:
    """Each group as one row."""
    sums, totals = sums_by(group, weight * losses), sums_by(group, weight)
    return np.minimum(sums[totals > 0] / totals[totals > 0], 1.0), totals[totals > 0]


def weighted_bound(
    losses: Floats, weight: Floats, delta: float, methods: Sequence[str] = ()
) -> Bound:
    """The least of these inequalities; by default, of all that can win."""
    # With equal weights Pinsker's inequality puts "kl" below "hoeffding".
    is_even = np.ptp(weight) <= 1e-9 * weight.max()
    methods = methods or [name for name in _INEQUALITIES if name != "hoeffding" or not is_even]
    mean = min(float(weight @ losses), 1.0)
    slack = {
        name: _INEQUALITIES[name](mean, losses, weight, delta / len(methods)) for name in methods
    }
    best = min(slack, key=slack.__getitem__)
    bound = total("risk", {"empirical": mean, "confidence": slack[best]})
    bound.details["method"] = best
    return bound


def numbered(name: str, labels: ArrayLike, n_rows: int) -> Ints:
    """Each row's label as a number from 0."""
    values = np.asarray(labels)
    if values.shape != (n_rows,):
        raise ValueError(
            f"{name} has the shape {values.shape}; give one for each of {n_rows} rows."
        )
    check_ids(values, name)
    return TaskIndex.find([values])[1]


def _kl(mean: float, losses: Floats, weight: Floats, delta: float) -> float:
    allowed = -np.log(delta) * weight.max()
    low, high = mean, 1.0
    for _ in range(100):  # bisection, since the upper end must stay on the safe side
        middle = (low + high) / 2
        inside = rel_entr(mean, middle) + rel_entr(1 - mean, 1 - middle) <= allowed
        low, high = (middle, high) if inside else (low, middle)
    return high - mean


def _hoeffding(mean: float, losses: Floats, weight: Floats, delta: float) -> float:
    return float(np.sqrt(-np.log(delta) * (weight @ weight) / 2))


def _bernstein(mean: float, losses: Floats, weight: Floats, delta: float) -> float:
    count, logarithm = len(losses), np.log(2 / delta)
    if count < 2:
        return np.inf
    variance = np.var(count * weight * losses, ddof=1)
    remainder = 7 * count * weight.max() * logarithm / (3 * (count - 1))
    return float(np.sqrt(2 * variance * logarithm / count) + remainder)


def _log(mean: float, losses: Floats, weight: Floats, delta: float) -> float:
    """The only one that also holds when each row is scored by a model of the rows before it."""
    largest, price = weight.max(), np.log(len(STAKES) / delta)
    scaled = weight * losses / largest
    return float(largest * min((price - np.log1p(-g * scaled).sum()) / g for g in STAKES) - mean)


_INEQUALITIES = {"kl": _kl, "hoeffding": _hoeffding, "bernstein": _bernstein, "log": _log}
