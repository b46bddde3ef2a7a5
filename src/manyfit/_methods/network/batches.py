"""The rows that train a network, in an order that their contents decide."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from manyfit._methods.rows.build import Rows
from manyfit._model.hashes import row_hashes
from manyfit._typing import Array


def distinct_rows(rows: Rows, seed: int) -> tuple[Rows, Array]:
    """Merge repeats into counts and shuffle, so that neither repeats nor order change the fit.

    Also returns each row's place: a number from 0, shared by rows of one task and equal features.
    """
    source = np.arange(len(rows.y)) if rows.source is None else rows.source
    keys = row_hashes(rows.X, seed)[source] + row_hashes(rows.task[:, None] + 1, seed + 1)
    order = np.lexsort((rows.y, keys))
    keys, y = keys[order], rows.y[order]
    new_place = np.append(True, keys[1:] != keys[:-1])
    first = np.flatnonzero(new_place | np.append(True, y[1:] != y[:-1]))
    kept, count = order[first], np.add.reduceat(rows.count[order], first)
    merged = replace(
        rows, X=rows.X[source[kept]], task=rows.task[kept], y=y[first], count=count, source=None
    )
    return merged, np.cumsum(new_place)[first] - 1


def hold_out(places: Array, fraction: float) -> tuple[Array, Array]:
    """Training and validation rows. A place is never split, and one is always left to train on."""
    n_places = places[-1] + 1
    held = places < min(np.ceil(fraction * n_places), n_places - 1)
    return np.flatnonzero(~held), np.flatnonzero(held)


def minibatches(rows: Array, size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Pass over `rows` for ever. A batch may span passes, so that all have the same shape."""
    waiting = rows[:0]
    while True:
        while len(waiting) < size:
            waiting = np.append(waiting, rng.permutation(rows))
        yield waiting[:size]
        waiting = waiting[size:]
