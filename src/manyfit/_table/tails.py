"""How far values lie from what is usual for them, and where a tail ends.

Sort the distances. In a tail that falls as a power, or faster, the logarithm of the ratio of the
k-th largest to the next is at most exponential, with a mean of 1/k of one that the next distances
estimate (Hill's estimator). What stands beyond a ratio that is too large for that is no part of it.
"""

from dataclasses import dataclass

import numpy as np

from manyfit._typing import Array, Bools, Floats, Ints

FAR = 12.0  # deviations. True large amounts lie nearer than this on the log scale
LEAST_RATIO = 3.0
LEAST_RATIO_OVER_TIES = 20.0  # a few distinct values, such as small counts, say little of a tail
MOST_SHARE = 0.05  # of a column's cells; more different far values are a part of the data
TAIL, LEAST_TAIL = 30, 4  # distances from which the tail is estimated
NORMAL_END, NORMAL_ROWS = 4.5, 40  # so many rows within so many deviations have no heavy tail
SURE_ROWS = 8  # for a task to show that its spread is small
TRIMMED = 0.02  # at each end of a column, for the rough model
FITTED_ROWS, FOLDED_ROWS = 20_000, 128
MAD = 0.6745  # the median distance of a standard normal variable


def beyond_the_tail(
    deviation: Floats, values: Array, chance: float, *, together: bool = False
) -> Ints:
    """The rows past the first gap that a tail would leave with at most this chance.

    Far rows with one of the `values` count once, since a code may fill any share of a column. With
    `together`, several rows are more surprising than one, and a smaller gap will do.
    """
    distance = np.abs(deviation)
    out = np.flatnonzero(distance > FAR)
    if not len(out):
        return out
    near = distance[(distance > 0) & (distance <= FAR)]
    apart = np.append(near, distance[out[np.unique(values[out], return_index=True)[1]]])
    most = min(max(2, int(MOST_SHARE * len(apart))), len(apart) - len(near))
    tail = min(TAIL, (len(apart) - most) // 2)
    if tail < LEAST_TAIL:
        return out[:0]
    logs = np.log(-np.sort(np.partition(-apart, most + tail)[: most + tail + 1]))
    gaps = logs[:most] - logs[1 : most + 1]
    for last in np.flatnonzero(gaps > np.log(2 if together else LEAST_RATIO))[::-1]:
        below = logs[last + 1 : last + tail + 2]
        # The gap over the estimate of its mean has an F distribution.
        least = (below[:-1] - below[-1]).mean() * tail * (chance ** (-1 / tail) - 1)
        least /= last + 1 if together else 1
        if below[0] < np.log(NORMAL_END) and len(apart) >= NORMAL_ROWS:
            least = min(least, np.log(2 * LEAST_RATIO))
        if 2 * len(np.unique(below.round(9))) <= tail:
            least = max(least, np.log(LEAST_RATIO_OVER_TIES))
        if gaps[last] > least:
            return out[distance[out] > np.exp(logs[last] - gaps[last] / 2)]
    return out[:0]


def in_column(values: Floats) -> Floats:
    """Each value's deviation from the median; 0 for NaN.

    Where most cells are the same, the others are judged among themselves.
    """
    known = values[~np.isnan(values)]
    apart = np.nan_to_num(values - np.median(known)) if len(known) else np.zeros(len(values))
    return apart / _spread(apart)


@dataclass(frozen=True)
class RoughModel:
    """A median and a spread for each task, then shared slopes. No few rows can move it much."""

    center: Floats  # each row's task's median
    alone: Floats  # each row's deviation from that, in units of the task's spread
    deviation: Floats  # and from what its features suggest, if that is known and they are usual
    overshoot: Floats  # and from what they suggest if they are taken as they are, however far
    pull: Floats  # (n, n_features): how much each feature's distance from its range adds to that

    @classmethod
    def fit(cls, y: Floats, task: Ints, features: Floats) -> "RoughModel":
        """`task` counts from 0, and `features` may have NaN."""
        sizes = np.bincount(task)
        center = medians(y, task, sizes)[task]
        alone = y - center
        alone[np.abs(alone) < 1e-9 * np.abs(center)] = 0.0
        alone /= _spreads(alone, task, sizes, np.abs(center))
        # Where most rows are just their task's median, slopes would only blur that.
        freedom = np.count_nonzero(alone)
        if not 0 < 10 * features.shape[1] <= freedom or 2 * freedom < len(y):
            return cls(center, alone, alone, alone, features[:, :0])
        low, high = _trimmed_ends(features)
        is_known = np.count_nonzero(np.isnan(features), axis=1) == 0
        features = features if is_known.all() else np.where(np.isnan(features), low, features)
        usual = features.clip(low, high)
        slopes = _slopes(usual, alone.clip(-5, 5), task, is_known)
        left = alone - usual @ slopes
        left -= medians(left, task, sizes)[task]
        left[np.abs(left) < 1e-9] = 0.0
        left[~is_known] = MAD * _spread(left[is_known])
        spread = _spreads(left, task, sizes, np.zeros(len(y)))
        pull = (features - usual) * slopes / spread[:, None]
        left = np.where(is_known, left / spread, alone)
        overshoot = left - pull.sum(axis=1) * is_known
        readings = np.array([left, overshoot, np.where(pull.any(axis=1), alone, left)])
        nearest = np.take_along_axis(readings, np.abs(readings).argmin(axis=0)[None], 0)[0]
        return cls(center, alone, nearest, overshoot, pull)


def medians(values: Floats, task: Ints, sizes: Ints) -> Floats:
    """Each task's, to ten digits. Sorting integers is far quicker than sorting by two keys."""
    shift = np.uint64(len(sizes).bit_length())
    bits, sign = np.ascontiguousarray(values, float).view(np.uint64), np.uint64(1 << 63)
    keys = np.where(bits < sign, bits | sign, ~bits) >> shift
    keys |= task.astype(np.uint64) << (np.uint64(64) - shift)
    keys.sort()
    starts = np.cumsum(sizes) - sizes
    middle = keys.take([starts + (sizes - 1) // 2, starts + sizes // 2], mode="clip") << shift
    filled = ~middle >> shift << shift  # a negative number, with its last bits cut as well
    return np.where(middle < sign, filled, middle ^ sign).view(float).mean(axis=0)


def column_ends(values: Floats) -> Floats:
    """(2, n_columns). NumPy reduces short rows slowly, so many are laid side by side."""
    count, width = len(values) // FOLDED_ROWS, values.shape[1]
    if count > 1 and width and values.flags.c_contiguous:
        folded = values[: count * FOLDED_ROWS].reshape(count, -1)
        extremes = (side.reduce(folded).reshape(-1, width) for side in (np.fmin, np.fmax))
        values = np.vstack([*extremes, values[count * FOLDED_ROWS :]])
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)], float)


def _spread(apart: Floats) -> float:
    distance = np.abs(apart[:: len(apart) // FITTED_ROWS + 1])
    distance = distance[distance > 0] if distance.any() else np.abs(apart[apart != 0])
    return float(np.median(distance)) / MAD if len(distance) else 1.0


def _spreads(apart: Floats, task: Ints, sizes: Ints, size: Floats) -> Floats:
    """Each row's task's. A small task may have the spread of the others, or its like in size."""
    own, pooled = medians(np.abs(apart), task, sizes) / MAD, _spread(apart)
    is_sure = (sizes >= SURE_ROWS) & (own > 0)
    spread = np.maximum(own, np.where(is_sure, np.minimum(pooled, 2 * own), pooled))[task]
    usual = np.full(len(task), pooled)
    if (sized := size > 0).any():
        scaled = _spread(apart[sized] / size[sized]) * size if apart[sized].any() else 0.0
        spread = np.where(is_sure[task], spread, np.maximum(spread, scaled))
        usual = np.minimum(usual, scaled)
    # A few rows lie close together by chance, or in a stretch of calm.
    spread = np.maximum(spread, usual * np.minimum(SURE_ROWS / sizes[task], 1.0) ** 2)
    return spread


def _trimmed_ends(values: Floats) -> Floats:
    """The range of each column without its extremes, or zeros if it is empty."""
    ordered = np.sort(values[:: len(values) // 2000 + 1], axis=0)  # NaN goes last
    last = np.maximum((ordered == ordered).sum(axis=0) - 1, 0)
    cut = np.minimum(np.maximum(2, (TRIMMED * last).astype(int)), last // 2)
    return np.nan_to_num(np.take_along_axis(ordered, np.array([cut, last - cut]), 0))


def _slopes(features: Floats, y: Floats, task: Ints, is_known: Bools) -> Floats:
    """A ridge regression within the tasks, and again without the rows that it misses most."""
    rows = np.flatnonzero(is_known & ((task - task[0]) % (len(y) // FITTED_ROWS + 1) == 0))
    rows, slopes = rows[:: len(rows) // (2 * FITTED_ROWS) + 1], np.zeros(features.shape[1])
    for _ in range(2 * bool(len(rows))):
        both, own = np.vstack([features[rows].T, y[rows]]), task[rows]
        counts = np.bincount(own).clip(min=1)
        for column in both:
            column -= (np.bincount(own, column) / counts)[own]
        gram = both[:-1] @ both.T
        norms = np.sqrt(gram.diagonal())
        norms[norms <= 1e-9 * np.abs(features[rows[0]]) * len(rows) ** 0.5] = np.inf
        system = gram[:, :-1] / norms / norms[:, None] + np.eye(len(norms)) / len(rows)
        slopes = np.linalg.solve(system, gram[:, -1] / norms) / norms
        missed = np.abs(both[-1] - slopes @ both[:-1])
        if (is_kept := missed <= 8 * np.median(missed)).all():
            break
        rows = rows[is_kept]
    return slopes
