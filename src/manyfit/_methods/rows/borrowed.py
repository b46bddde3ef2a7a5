"""A dense design that holds no copy of a large X: it scales its rows whenever they are used.

A pass over a large X is bound by memory, so scaling a block on its way into the cache costs little.
"""

import threading
import weakref
from typing import Any

import numpy as np

from manyfit._methods.numerics.compiled import fetch_ahead, jit
from manyfit._methods.rows.design import DenseDesign, Design
from manyfit._typing import Array

_last = threading.local()  # each thread keeps the one block that it is working on


class BorrowedDesign(DenseDesign):
    """Stands for `[(X[rows] - center) * factor, 1]`, in float64 whatever the type of X."""

    def __init__(self, X: Array, rows: Array, center: Array, factor: Array, starts: Array) -> None:
        self.X, self.rows, self.center, self.factor = X, rows, center, factor
        self._measure((len(rows), len(center) + 1), starts)

    @property
    def matrix(self) -> Array:
        kept = vars(_last).setdefault("kept", weakref.WeakKeyDictionary())
        if self not in kept:
            kept.clear()
            kept[self] = _scaled(self.X, self.rows, self.center, self.factor)
        return kept[self]

    @property
    def ones(self) -> Array:
        return np.ones(self.n_rows)

    def collapse(self, values: Array) -> Design:
        sums = _scaled_sums(self.X, self.rows, self.center, self.factor, self.starts, values)
        return DenseDesign(sums, np.array([0, self.n_tasks]))

    def take(self, rows: Any, starts: Array) -> Design:
        return DenseDesign(_scaled(self.X, self.rows[rows], self.center, self.factor), starts)

    def __reduce__(self) -> tuple[Any, ...]:
        """Send only this block's rows to another process."""
        own = (self.X[self.rows], np.arange(self.n_rows), self.center, self.factor, self.starts)
        return BorrowedDesign, own


@jit
def _scaled(X: Array, rows: Array, center: Array, factor: Array) -> Array:
    n_features = len(center)
    out = np.empty((len(rows), n_features + 1))
    for i in range(len(rows)):
        fetch_ahead(X, rows, i)
        row = X[rows[i]]
        for j in range(n_features):
            out[i, j] = row[j] - center[j]
        # A loop of its own, or the reordering of sums could multiply before it subtracts.
        for j in range(n_features):
            out[i, j] *= factor[j]
        out[i, n_features] = 1.0
    return out


@jit
def _scaled_sums(
    X: Array, rows: Array, center: Array, factor: Array, starts: Array, values: Array
) -> Array:
    """For each task, the sum of its scaled rows times their values, with no copy of them."""
    n_features = len(center)
    out, centred = np.zeros((len(starts) - 1, n_features + 1)), np.empty(n_features)
    for t in range(len(starts) - 1):
        for i in range(starts[t], starts[t + 1]):
            fetch_ahead(X, rows, i)
            row, value = X[rows[i]], values[i]
            for j in range(n_features):
                centred[j] = row[j] - center[j]
            for j in range(n_features):
                out[t, j] += value * centred[j]
            out[t, n_features] += value
        for j in range(n_features):
            out[t, j] *= factor[j]
    return out
