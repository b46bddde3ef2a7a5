"""Which cells were observed, and the best of a row's other cells."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from manyfit._methods.matrix.entries import Entries
from manyfit._methods.matrix.factors import CHUNK, Factors
from manyfit._model.records import storable
from manyfit._typing import Array


@storable("matrix_seen")
@dataclass(frozen=True)
class Seen:
    """The positions of the observed cells, without their values."""

    pattern: sparse.csr_array  # of booleans

    def updated(self, entries: Entries, places: list[Array]) -> "Seen":
        """In a larger matrix, in which the present rows and columns have these `places`."""
        old = self.pattern.tocoo()
        rows = np.append(places[0][old.row], entries.cells[:, 0]).astype(old.row.dtype)
        columns = np.append(places[1][old.col], entries.cells[:, 1]).astype(old.col.dtype)
        return Seen(sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), entries.shape))

    def best_others(self, factors: Factors, rows: Array, count: int) -> tuple[Array, Array, Array]:
        """For each of `rows` in turn, its `count` highest cells that were not observed.

        Returns each cell's place in `rows`, its column and its value. A row of -1 has seen nothing.
        """
        n_columns = self.pattern.shape[1]
        count, step, parts = min(count, n_columns), CHUNK // n_columns + 1, []
        offsets = factors.offsets
        for first in range(0, len(rows), step):
            chunk = rows[first : first + step]
            is_known = (chunk >= 0)[:, None]
            scores = factors.rows[chunk] @ factors.columns.T + offsets.effects[0][chunk, None]
            scores = scores * is_known + (offsets.mean + offsets.effects[1])
            scores[self.pattern[chunk].toarray() & is_known] = -np.inf
            top = np.sort(np.argpartition(-scores, count - 1)[:, :count])
            order = np.argsort(-np.take_along_axis(scores, top, 1), kind="stable")
            top = np.take_along_axis(top, order, 1)
            values = np.take_along_axis(scores, top, 1)
            kept = values > -np.inf
            parts.append((first + np.nonzero(kept)[0], top[kept], values[kept]))
        places, columns, values = map(np.concatenate, zip(*parts, strict=True))
        return places, columns, values
