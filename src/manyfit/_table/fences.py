"""The limits beyond which a feature's cell is read as empty, in fit and ever after."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.matrices import Matrix, is_sparse
from manyfit._model.records import storable
from manyfit._table.columns import marked_cells
from manyfit._table.typos import EMPTIED, Cell, warn_of_cells
from manyfit._typing import Bools, Floats, Ints

CODE_REACH, REACH = 6.0, 20.0  # times the farthest that a column's values lie from its middle


def is_code(values: Floats) -> Bools:
    """Whether numbers are written as codes for "no answer" are: 99, -999, 9998, 999.9, -9."""
    size = np.abs(values).clip(1, 1e15)
    short = (10 ** np.ceil(np.log10(size)) - size).round(5)
    is_nines = (short == 1) | (short == 2) | (short == 3) | (short == 0.1) | (short == 0.01)
    return (is_nines & (size > 90)) | (values == -9)


@storable("fences")
@dataclass(frozen=True)
class Fences:
    of_codes: Floats  # (2, n_features): the least and the most that is taken for a number
    of_any: Floats  # the same for a value that does not look like a code
    middle: Floats  # what stands in for such a cell, in a model that takes no empty ones

    @classmethod
    def around(cls, low: Floats, middle: Floats, high: Floats, is_linear: bool) -> Self:
        """Of columns with these ends. A linear model is meant to extrapolate."""
        reach = np.maximum(high - middle, middle - low) * np.array([[-1], [1]])
        reach[:, ~(high > low)] = [[-np.inf], [np.inf]]
        codes, others = (
            middle + CODE_REACH * reach,
            middle + (np.inf if is_linear else REACH) * reach,
        )
        codes[0, low >= 0] = codes[0, low >= 0].clip(min=-90)
        return cls(codes, others, middle)

    def tightened(self, column: int, kept: Floats, far: Floats) -> Self:
        """Halfway between the values that a column kept and those that it did not."""
        low, high, limits = np.nanmin(kept), np.nanmax(kept), self.of_any.copy()
        limits[0, column] = max(limits[0, column], (low + far[far < low].max(initial=-np.inf)) / 2)
        limits[1, column] = min(limits[1, column], (high + far[far > high].min(initial=np.inf)) / 2)
        codes = np.array(
            [np.maximum(self.of_codes, limits)[0], np.minimum(self.of_codes, limits)[1]]
        )
        return replace(self, of_codes=codes, of_any=limits)

    def placed(self, is_kept: Bools, places: Ints, width: int) -> Self:
        """Some of these, at their `places` among more columns, which have no limits."""
        codes, others = np.tile([[-np.inf], [np.inf]], (2, 1, width))
        middle, places = np.zeros(width), places[is_kept]
        codes[:, places], others[:, places] = self.of_codes[:, is_kept], self.of_any[:, is_kept]
        middle[places] = self.middle[is_kept]
        return type(self)(codes, others, middle)

    def opened(self, X: Floats, task: Ints) -> Self:
        """Wide enough for a value that most of a task's rows, and several, have the like of."""
        rows, columns = self.beyond(X)
        values, codes, others = X[rows, columns], self.of_codes.copy(), self.of_any.copy()
        _, place, counts = np.unique(task[rows] * X.shape[1] + columns, False, True, True)
        is_real = (counts[place] > np.maximum(np.bincount(task)[task[rows]] / 2, 1)) & ~is_code(
            values
        )
        wider = (REACH * values - (REACH - 1) * self.middle[columns])[is_real]
        for limits in (codes, others):
            np.minimum.at(limits[0], columns[is_real], wider)
            np.maximum.at(limits[1], columns[is_real], wider)
        return replace(self, of_codes=codes, of_any=others)

    def take(self, columns: list[int]) -> Self:
        return type(self)(self.of_codes[:, columns], self.of_any[:, columns], self.middle[columns])

    def cleared(self, X: Matrix, describe: Callable[[int], str], *, fill: bool = False) -> Matrix:
        """With NaN, or else the column's middle, in the cells beyond; and a warning of those."""
        rows, columns = self.beyond(X)
        if not len(rows):
            return X
        names, X = {j: describe(j) for j in set(columns.tolist())}, X.copy()
        found = zip(X[rows, columns], columns.tolist(), rows, strict=True)
        warn_of_cells([Cell(value, names[j], row) for value, j, row in found], EMPTIED)
        X[rows, columns] = self.middle[columns] if fill else np.nan
        return X

    def beyond(self, X: Matrix) -> tuple[Ints, Ints]:
        """The rows and the columns of the cells that are to be read as empty."""
        low, high = self.of_codes[:, X.indices] if is_sparse(X) else self.of_codes
        cells = X.data if is_sparse(X) else X
        if not (marks := (cells < low) | (cells > high)).any():
            return np.empty(0, int), np.empty(0, int)
        (rows, columns), values = marked_cells(X, marks), cells[marks]
        low, high = self.of_any[:, columns]
        is_out = ((values < low) | (values > high) | is_code(values)) & (values != 0)
        return rows[is_out], columns[is_out]
