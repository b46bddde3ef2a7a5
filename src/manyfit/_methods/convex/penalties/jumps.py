"""The absolute differences between consecutive tasks, which keep weights constant in stretches."""

from dataclasses import dataclass

import numpy as np

from manyfit._methods.convex.penalties.base import Conjugate, Penalty, norm_conjugate
from manyfit._methods.convex.penalties.graph import GraphPenalty, chain
from manyfit._methods.numerics.compiled import jit
from manyfit._methods.rows.gradients import Gradients
from manyfit._typing import Bools, Floats, Ints


@dataclass(frozen=True)
class Jumps(Penalty):
    """`strength` times the total variation of each weight along each row of `sequences`."""

    sequences: Ints  # (n_groups, tasks in each)
    strength: float

    def value(self, coef: Floats) -> float:
        return self.strength * float(np.abs(np.diff(coef[self.sequences], axis=1)).sum())

    def prox(self, coef: Floats, step: float) -> Floats:
        out = np.empty(coef.shape)
        for tasks in self.sequences:
            out[tasks] = _fuse(np.ascontiguousarray(coef[tasks].T), step * self.strength).T
        return out

    def conjugate(self, gradients: Gradients) -> Conjugate:
        sums = np.cumsum(gradients.dense()[self.sequences], axis=1)
        return norm_conjugate(self.strength, np.abs(sums[:, :-1]).max(initial=0.0))

    @property
    def free_sets(self) -> Ints:
        return np.repeat(np.arange(len(self.sequences)), self.sequences.shape[1])

    def fill(self, coef: Floats, empty: Bools) -> Floats:
        """Any steady passage between the neighbours costs the same; take the straight one."""
        return GraphPenalty(chain(self.sequences), 1.0, 0.0).fill(coef, empty)


@dataclass(frozen=True)
class BoxDistance(Penalty):
    """For new tasks between fixed neighbours: strength[t] times the L1 distance from a box."""

    strength: Floats
    low: Floats
    high: Floats

    def value(self, coef: Floats) -> float:
        return float(self.strength @ np.abs(coef - coef.clip(self.low, self.high)).sum(axis=1))

    def prox(self, coef: Floats, step: float) -> Floats:
        reach = step * self.strength[:, None]
        return coef.clip(self.low, self.high).clip(coef - reach, coef + reach)

    def conjugate(self, gradients: Gradients) -> Conjugate:
        pulls = -gradients.dense()
        limit = norm_conjugate(1.0, np.abs(pulls / self.strength[:, None]).max(initial=0.0)).limit
        return Conjugate(limit, float(np.maximum(pulls * self.low, pulls * self.high).sum()))


@jit
def _fuse(lines: Floats, threshold: float) -> Floats:
    """For each line y, the minimiser of |x - y|^2 / 2 + threshold * sum |x_i - x_(i+1)|.

    By dynamic programming, in linear time (Johnson, 2013). The best cost up to i has a piecewise
    linear derivative in x_i, kept as its knots and the changes of slope at them. Where that
    derivative is -threshold and +threshold lie the bounds to which x_(i+1) is clipped to give x_i.
    """
    n = lines.shape[1]
    out, low, high = np.empty(lines.shape), np.empty(n), np.empty(n)
    knots, changes = np.empty(2 * n + 2), np.empty(2 * n + 2)
    for line in range(len(lines)):
        first = last = n + 1
        for i in range(n):
            tail, level = threshold if i else 0.0, threshold if i < n - 1 else 0.0
            slope, intercept = 1.0, -lines[line, i] - tail
            while first < last and slope * knots[first] + intercept < -level:
                slope += changes[first]
                intercept -= changes[first] * knots[first]
                first += 1
            first -= 1
            low[i] = knots[first] = (-level - intercept) / slope
            changes[first] = slope
            slope, intercept = 1.0, -lines[line, i] + tail
            while first + 1 < last and slope * knots[last - 1] + intercept > level:
                last -= 1
                slope -= changes[last]
                intercept += changes[last] * knots[last]
            high[i] = knots[last] = (level - intercept) / slope
            changes[last] = -slope
            last += 1
        value = low[n - 1]
        for i in range(n - 1, -1, -1):
            value = out[line, i] = min(max(value, low[i]), high[i])
    return out
