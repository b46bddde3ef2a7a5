"""Which rows of a table with a time make up one series."""

import numpy as np

from manyfit._typing import Floats, Ints

LEAST_LENGTH = 4  # rows on average, for a task and a factor together to be a series


def numbered(*columns: Ints | Floats) -> Ints:
    """A number for each distinct combination of the columns' values, in their sorted order."""
    number = np.zeros(len(columns[0]), int)
    for column in columns:
        values, code = np.unique(column, return_inverse=True)
        number = np.unique(number * len(values) + code, return_inverse=True)[1]
    return number


def series_groupings(levels: Ints, time: Floats) -> list[int]:
    """The task, and the factors that tell its rows at one time apart, as a shop's products do."""
    if not levels.shape[1]:
        return []
    found, cell = [0], numbered(levels[:, 0], time)
    for grouping in range(1, levels.shape[1] if cell.max() + 1 < len(cell) else 0):
        finer, series = numbered(cell, levels[:, grouping]), series_of(levels, [*found, grouping])
        if finer.max() > 1.1 * cell.max() and LEAST_LENGTH * (series.max() + 1) <= len(cell):
            found, cell = [*found, grouping], finer
    return found


def series_of(levels: Ints, groupings: list[int]) -> Ints:
    return numbered(*levels.T[groupings]) if groupings else np.zeros(len(levels), int)


def positions(known: Ints, asked: Ints) -> Ints:
    """For each row of `asked`, an equal row of `known`, or -1."""
    number = series_of(np.vstack([known, asked]), list(range(known.shape[1])))
    place = np.full(number.max(initial=0) + 1, -1)
    place[number[: len(known)]] = np.arange(len(known))
    return place[number[len(known) :]]
