"""The risk of a fixed model, from its losses on fresh rows. Our derivation."""

from typing import Any

import numpy as np
from scipy.special import rel_entr

from manyfit._checks import check_choice, check_share
from manyfit._inputs.task_index import TaskIndex, check_ids
from manyfit._typing import Array
from manyfit.bounds._record import Bound, amount, total


def held_out_bound(
    losses: Any, tasks: Any = None, *, groups: Any = None, delta: float = 0.05, method: str = "auto"
) -> Bound:
    """The mean over tasks of any loss from 0 to 1, for a model that has not seen these rows.

    Parameters
    ----------
    losses : array-like of shape (n_rows,)
    tasks : array-like of shape (n_rows,), optional
        Each row's task. A row of task t has the weight ``a = 1 / (T n_t)``.
    groups : array-like of shape (n_rows,), optional
        Rows with the same label may depend on each other. They count as one row, with their total
        weight and their weighted mean loss.
    delta : float, default=0.05
        The probability that the bound fails.
    method : {"auto", "kl", "hoeffding", "bernstein"}, default="auto"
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
    sizes = np.bincount(task)
    weight: Array = 1 / (len(sizes) * sizes[task])
    if groups is not None:
        group = numbered("groups", groups, len(values))
        sums, weight = np.bincount(group, weight * values), np.bincount(group, weight)
        values = sums / weight
    methods = [method]
    if method == "auto":
        # With equal weights Pinsker's inequality puts "kl" below "hoeffding".
        methods = ["kl", "bernstein"] + ["hoeffding"] * bool(np.ptp(weight) > 1e-9 * weight.max())
    mean = min(float(weight @ values), 1.0)
    slack = {
        name: _INEQUALITIES[name](mean, values, weight, delta / len(methods)) for name in methods
    }
    best = min(slack, key=slack.__getitem__)
    bound = total("risk", {"empirical": mean, "confidence": slack[best]})
    bound.details["method"] = best
    return bound


def numbered(name: str, labels: Any, n_rows: int) -> Array:
    """Each row's label as a number from 0."""
    values = np.asarray(labels)
    if values.shape != (n_rows,):
        raise ValueError(
            f"{name} has the shape {values.shape}; give one for each of {n_rows} rows."
        )
    check_ids(values, name)
    return TaskIndex.find([values])[1]


def _kl(mean: float, losses: Array, weight: Array, delta: float) -> float:
    allowed = -np.log(delta) * weight.max()
    low, high = mean, 1.0
    for _ in range(100):  # bisection, since the upper end must stay on the safe side
        middle = (low + high) / 2
        inside = rel_entr(mean, middle) + rel_entr(1 - mean, 1 - middle) <= allowed
        low, high = (middle, high) if inside else (low, middle)
    return high - mean


def _hoeffding(mean: float, losses: Array, weight: Array, delta: float) -> float:
    return float(np.sqrt(-np.log(delta) * (weight @ weight) / 2))


def _bernstein(mean: float, losses: Array, weight: Array, delta: float) -> float:
    count, logarithm = len(losses), np.log(2 / delta)
    if count < 2:
        return np.inf
    variance = np.var(count * weight * losses, ddof=1)
    remainder = 7 * count * weight.max() * logarithm / (3 * (count - 1))
    return float(np.sqrt(2 * variance * logarithm / count) + remainder)


_INEQUALITIES = {"kl": _kl, "hoeffding": _hoeffding, "bernstein": _bernstein}
