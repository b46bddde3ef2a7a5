"""A fitted matrix: offsets plus a product of two thin factors."""

from dataclasses import dataclass

import numpy as np

from manyfit._methods.matrix.offsets import Offsets
from manyfit._methods.numerics.linalg import thin_svd
from manyfit._model.records import storable
from manyfit._typing import Array

CHUNK = 2**20  # numbers gathered at a time


@storable("matrix_factors")
@dataclass(frozen=True)
class Factors:
    offsets: Offsets
    rows: Array  # (n_rows, rank)
    columns: Array  # (n_columns, rank)

    @property
    def rank(self) -> int:
        return self.rows.shape[1]

    def transposed(self) -> "Factors":
        old = self.offsets
        offsets = Offsets(old.mean, old.effects[::-1], old.shrinkage[::-1])
        return Factors(offsets, self.columns, self.rows)

    def predict(self, cells: Array) -> Array:
        """The value at each (row, column); with -1 for either, the offsets alone."""
        values = self.offsets.predict(cells)
        step = CHUNK // (self.rank + 1)
        for first in range(0, len(cells), step):
            row, column = cells[first : first + step].T
            products = np.einsum("ik,ik->i", self.rows[row], self.columns[column])
            values[first : first + step] += np.where((row < 0) | (column < 0), 0.0, products)
        return values


def product_svd(left: Array, right: Array) -> tuple[Array, Array, Array]:
    """The thin SVD of left @ right.T, with the singular vectors of both sides as columns."""
    if not left.shape[1]:
        return left, np.empty(0), right
    (left, left_core), (right, right_core) = np.linalg.qr(left), np.linalg.qr(right)
    left_turn, values, right_turn = thin_svd(left_core @ right_core.T)
    return left @ left_turn, values, right @ right_turn.T
