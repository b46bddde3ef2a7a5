"""Hashes of some rows that a model was fitted on, by which they can be told from fresh ones."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.hashes import row_hashes
from manyfit._model.matrices import CACHED, is_sparse, row_chunks
from manyfit._model.records import storable
from manyfit._predictors.base import Predictor
from manyfit._table.cells import Coded
from manyfit._table.levels import Levels, as_text
from manyfit._table.table import Table
from manyfit._typing import Array, Floats, Ints, UserTable

KEPT = 2048
TARGET_BITS = 24  # the low bits of a row's hash; the others come from its inputs alone


@storable("row_sample")
@dataclass(frozen=True)
class RowSample:
    """The least hashes of a table. Any other table's rows below the last are a like sample."""

    hashes: Array
    counts: Array  # of the rows that have each
    n_rows: int  # of the table

    @classmethod
    def of(cls, hashes: Array, repeats: Ints) -> Self:
        distinct, place = np.unique(hashes, return_inverse=True)
        counts = np.bincount(place, repeats)[:KEPT]
        return cls(distinct[:KEPT].copy(), counts.astype(np.float32), int(repeats.sum()))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """That of all the parts' tables together."""
        hashes, counts = (
            np.concatenate(own) for own in zip(*((p.hashes, p.counts) for p in parts), strict=True)
        )
        return replace(cls.of(hashes, counts), n_rows=sum(part.n_rows for part in parts))


def column_places(predictor: Predictor, table: Table) -> list[int]:
    """Where the columns of fit are in a table that the model accepts."""
    if predictor.has_names and table.names is not None:
        return [table.locate(column.name, "column") for column in predictor.columns]
    return list(range(table.n_columns))


def input_hashes(table: Table, places: Sequence[int], seed: int = 0) -> Array:
    """One for each row. It does not depend on the table's library or on its types of number."""
    source = table.source
    if is_sparse(source):
        matrix: UserTable = table.numbers(places)
        matrix.data = _rounded(matrix.data)
        return row_hashes(matrix, seed)
    if isinstance(source, np.ndarray) and source.dtype.kind in "fiub":
        matrix = table.numbers(places)
    else:
        matrix = np.empty((table.n_rows, len(places)), order="F")
        for j, place in enumerate(places):
            matrix[:, j] = _as_floats(table.labels(place))
    chunks = row_chunks(len(matrix), len(places), CACHED)
    return np.concatenate([row_hashes(_rounded(matrix[rows]), seed) for rows in chunks])


def labelled_hashes(table: Table, places: Sequence[int], target: Array) -> Array:
    """Rows with the same inputs get neighbouring hashes. A wide y's columns may be in any order."""
    cells = row_hashes(_rounded(_as_floats(target.ravel()))[:, None], 1)
    own = cells.reshape(table.n_rows, -1).sum(axis=1) >> (64 - TARGET_BITS)
    return input_hashes(table, places) >> TARGET_BITS << TARGET_BITS | own


def _as_floats(cells: Array | Coded) -> Floats:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub":
        return cells.astype(float)
    levels, codes = Levels.find(cells)
    labels = levels.labels
    if labels.dtype.kind not in "fiub":
        labels = np.array([zlib.crc32(as_text(x).encode(errors="replace")) for x in labels])
    return np.append(labels, np.nan)[codes]


def _rounded(values: Floats) -> Array:
    """Fractions in single precision, so that rounding on the way does not hide a row."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    if np.abs(rounded).max(initial=0.0) < 2**24:  # no NaN, and whole numbers are exact
        return rounded
    rounded = np.where(values == np.round(values), values, rounded)
    return np.where(np.isnan(values), np.nan, rounded)
