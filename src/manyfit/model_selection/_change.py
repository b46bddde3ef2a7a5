"""How sure the difference between two models' errors is."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from manyfit._typing import Floats, Ints


@dataclass(frozen=True)
class Change:
    """One model's error relative to another's, less 1, with a 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_gain(self) -> bool:
        return self.high < 0

    @property
    def is_loss(self) -> bool:
        return self.low > 0


def paired_change(ours: Floats, theirs: Floats, groupings: list[Ints], power: float) -> Change:
    """Compare the means of two losses on the same rows, each mean raised to `power`.

    The interval is Student's on the log of the ratio, by the delta method. Losses in one group
    may depend on each other; of the `groupings`, the one that gives the widest interval counts.
    """
    means = ours.mean(), theirs.mean()
    if min(means) == 0:  # no ratio to take the log of: a sign test says whether they differ
        value = 0.0 if max(means) == 0 else -1.0 if means[0] == 0 else np.inf
        is_sure = 0.5 ** len(np.unique(groupings[0][ours != theirs])) < 0.025
        return Change(value, value, value) if is_sure else Change(value, -1.0, np.inf)
    influence, width = (ours / means[0] - theirs / means[1]) / len(ours), 0.0
    for grouping in groupings:
        sums = np.bincount(np.unique(grouping, return_inverse=True)[1], influence)
        n = len(sums)
        spread = stats.t.ppf(0.975, n - 1) * np.sqrt(sums @ sums * n / (n - 1)) if n > 1 else np.inf
        width = max(width, spread)
    ends = np.log(means[0] / means[1]) + np.array([0.0, -width, width])
    return Change(*np.expm1(power * ends).tolist())
