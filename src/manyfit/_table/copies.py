"""How many independent observations some weighted rows are.

Tuning and variances depend on that number, and neither the sum of the weights nor the number of
rows need be it. Equal rows are *copies* of one observation, unless the data are *discrete*: then
rows are equal by chance, and each counts. The targets tell which. If rows of a task with the same
features are separate observations, their targets often differ; those of copies never do.
"""

from dataclasses import dataclass

import numpy as np

from manyfit._model.hashes import row_hashes
from manyfit._model.matrices import Matrix, is_sparse, sums_by
from manyfit._typing import Array, Floats, Ints

WEIGHT_MEANINGS = ("auto", "repeats", "relative")
# Data are discrete if targets differ among equal features at least this often, relative to how
# often they would if the features and the task said nothing about them.
LEAST_MIXING = 0.15
# Real counts either include some ones, or are so large that most targets occur in every cell.
LEAST_ONES, LEAST_FILLED = 0.05, 0.75
LEAST_STACKS = 3  # more cells than this do not all have as many rows of each class by chance
MOST_STEPS = 4096  # in the smallest of some fractional weights, for them to be rescaled counts
LONG_ROWS, LEAST_PIECES = 100_000, 5  # counts are spelled out in full up to this many rows


@dataclass(frozen=True)
class Observations:
    count: Floats  # each row's weight, in observations
    group: Ints | None = None  # numbers the rows so that copies are alike; None if there are none
    is_discrete: bool = False
    are_counts: bool = False  # a group of count k is k observations, which folds should part

    def rows(self) -> tuple[Ints | None, Floats]:
        """Rows that folds may treat as independent, and their counts. None is all, as they are.

        Copies become one row, and a row that counts k observations becomes k.
        """
        if self.group is None and not self.are_counts:
            return None, self.count
        group = np.arange(len(self.count)) if self.group is None else self.group
        first = np.sort(np.unique(group, return_index=True)[1])
        count = sums_by(group, self.count)[group[first]]
        if not self.are_counts:
            return first, count
        most = max(LONG_ROWS // len(first), LEAST_PIECES) if count.sum() > LONG_ROWS else np.inf
        pieces = np.clip(count.round(), 1, most).astype(int)
        return first.repeat(pieces), (count / pieces).repeat(pieces)


def find_observations(
    X: Matrix, task: Ints, y: Array, weight: Floats, meaning: str = "auto", *,
    source: Ints | None = None, is_discrete: bool | None = None,
) -> Observations:  # fmt: skip
    """Unless `meaning` is "repeats", scaling the weights or repeating the table changes nothing.

    Weights are positive, and X and y are numbers. X should hold everything that tells a task's rows
    apart, such as codes of factors and times. `source` is each row's row of X, if not its own.
    `is_discrete` gives the verdict, where more rows than these have decided it.
    """
    is_even = weight.min() == weight.max()
    if meaning == "auto" and (counts := stacked_counts(X, task, y, weight, source)) is not None:
        meaning, weight = "repeats", counts
    if not is_discrete and _all_differ(X, source, task, y if is_even else None):
        return Observations(weight if meaning == "repeats" else _in_mean_units(weight, len(weight)))
    cells = _cells(X, task, source)
    _, first, row = np.unique(cells + row_hashes(y[:, None], 2), True, True)
    copies, total = np.bincount(row), np.bincount(row, weight)
    cell, target = (np.unique(key[first], return_inverse=True)[1] for key in (cells, y))
    if not X.shape[1] and len(first) == cell.max() + 1:
        # A value a task and no feature: merged, the rows would not show that the values are exact.
        return Observations(weight if meaning == "repeats" else _in_mean_units(weight, len(weight)))
    merged = row if len(first) < len(row) else None

    # How many observations each distinct row would be, if the data were discrete.
    repeats = int(np.gcd.reduce(copies))  # of the whole table
    is_tallied = copies.max() == repeats
    if meaning == "repeats":
        number: Floats = total.astype(float)
    elif is_tallied and meaning == "auto":
        number = _as_counts(total.astype(float), cell, target)
    else:
        number = (copies // repeats).astype(float)
    if is_discrete is None:
        is_discrete = _equal_by_chance(number, cell, target)

    if meaning == "repeats":
        return Observations(weight, merged, is_discrete, is_discrete)
    if not is_discrete or number.max() == 1:
        return Observations(_in_mean_units(weight, len(first)), merged, is_discrete)
    count = _in_mean_units(weight, number.sum())
    if is_tallied:
        return Observations(count, merged, True, True)
    group = None if repeats == 1 else np.argsort(np.lexsort((weight, row))) // repeats
    return Observations(count, group, True)


def stacked_counts(
    X: Matrix, task: Ints, y: Array, weight: Floats, source: Ints | None = None
) -> Floats | None:
    """The weights as counts, if each group has one row for its successes and one for its failures.

    Several groups may have the same features. A row of no weight may stand for either outcome.
    """
    is_top, is_least = (weight > 0) & (y == y.max()), (weight > 0) & (y == y.min())
    if len(y) % 2 or not np.ptp(weight) or ((is_top == is_least) & (weight > 0)).any():
        return None
    cell = np.unique(_cells(X, task, source), return_inverse=True)[1]
    tops, leasts, half = (
        np.bincount(cell, is_top),
        np.bincount(cell, is_least),
        np.bincount(cell) / 2,
    )
    if (np.maximum(tops, leasts) > half).any() or np.count_nonzero(tops * leasts) <= LEAST_STACKS:
        return None
    is_whole = weight.max() < 2**53 and (weight == weight.round()).all()
    return weight / np.gcd.reduce(weight.astype(np.int64)) if is_whole else None


def _cells(X: Matrix, task: Ints, source: Ints | None) -> Array:
    """A hash of each row's task and features."""
    features = row_hashes(X, 0) if X.shape[1] else np.zeros(X.shape[0], np.uint64)
    return (features if source is None else features[source]) + row_hashes(task[:, None], 1)


def _in_mean_units(weight: Floats, n_observations: float) -> Floats:
    if weight.min() == weight.max():  # without rounding
        return np.full(len(weight), n_observations / len(weight))
    return weight * (n_observations / weight.sum())


def _all_differ(X: Matrix, source: Ints | None, task: Ints, y: Array | None) -> bool:
    """A quick proof, from two columns, that no two rows are equal. Most tables end here."""
    key = task * np.e
    if y is not None:
        key += y
    if not is_sparse(X) and X.shape[1]:
        ends = X[:, 0] * np.float64(np.pi) + X[:, -1]
        key += ends if source is None else ends[source]
    key.sort()
    return bool((key[1:] > key[:-1]).all())


def _as_counts(total: Floats, cell: Ints, target: Ints) -> Floats:
    """The smallest whole numbers in proportion to `total`; ones if they cannot be counts."""
    ones = np.ones(len(total))
    if total.max() < 2**53 and (total == total.round()).all():
        number = total / np.gcd.reduce(total.astype(np.int64))
    else:
        ratios = np.unique(total / total.min())
        steps = np.arange(1, MOST_STEPS + 1)
        fitting = steps[_is_whole(np.outer(steps, ratios[:32])).all(axis=1)]
        if not len(fitting) or not _is_whole(fitting[0] * ratios).all():
            return ones
        number = (fitting[0] * total / total.min()).round()
    filled = len(total) / ((cell.max() + 1) * (target.max() + 1))
    return number if (number == 1).mean() >= LEAST_ONES or filled >= LEAST_FILLED else ones


def _is_whole(values: Floats) -> Array:
    return np.abs(values - values.round()) <= np.minimum(1e-6 * values, 0.01)


def _equal_by_chance(number: Floats, cell: Ints, target: Ints) -> bool:
    """Whether distinct rows could have been drawn this `number` of times each."""
    recurs = np.bincount(target)[target[number > 1]] > 1
    if not len(recurs) or recurs.mean() < 0.5:  # a target that no other row has is continuous
        return False
    agreement = ((np.bincount(target, number) / number.sum()) ** 2).sum()
    expected = 1 - agreement ** np.maximum(np.bincount(cell, number) - 1, 0)
    return bool((np.bincount(cell) > 1).sum() > LEAST_MIXING * expected.sum())
