"""What an estimator keeps of its training rows, so that `certify` can recognise them."""

import math
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from sklearn.utils import _safe_indexing, indexable

from manyfit._model.matrices import is_sparse
from manyfit._predictors import Predictor, predictor_of
from manyfit._predictors.row_sample import KEPT, RowSample, column_places, labelled_hashes
from manyfit._table.table import as_table, is_dask
from manyfit._table.targets import read_sample_weight, read_target
from manyfit._typing import Ints, UserTable

Estimator = TypeVar("Estimator")

HASHED_ROWS, HASHED_CELLS = 2**15, 2**16  # more would show in the time of a fit
LATER_SAMPLES = 15  # after that of `fit`, from the latest calls of `adapt` or `update`


def remember_rows(
    estimator: Estimator, X: UserTable, y: UserTable, sample_weight: UserTable = None,
    earlier: object = None,
) -> Estimator:  # fmt: skip
    """End `fit` with this. `adapt` and `update` also give the estimator that they began with."""
    new = [] if is_dask(X) else [hash_rows(X, y, sample_weight, predictor_of(estimator))]
    return remember(estimator, *new, earlier=earlier)


def remember(estimator: Estimator, *new: RowSample, earlier: object = None) -> Estimator:
    """As `remember_rows`, for rows that were hashed when they were read."""
    old = fitted_rows(earlier)
    vars(estimator)["_fitted_rows"] = old[:1] + [*old[1:], *new][-LATER_SAMPLES:]
    return estimator


def hash_rows(
    X: UserTable, y: UserTable, sample_weight: UserTable, predictor: Predictor | None = None,
    share: float = 1.0,
) -> RowSample:  # fmt: skip
    """It reads a few thousand rows at most, or this `share` of that for a part of a table."""
    table = as_table(X)
    weight = read_sample_weight(sample_weight, table.n_rows)
    rows = np.flatnonzero(weight)
    width = table.source.nnz // table.n_rows if is_sparse(table.source) else table.n_columns
    most = math.ceil(share * np.clip(HASHED_CELLS // (width + 1), KEPT, HASHED_ROWS))
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    if len(rows) < table.n_rows:
        table, y, weight = as_table(take_rows(X, rows)), take_rows(y, rows), weight[rows]
    repeats = np.ones(len(rows), int)
    if (weight == np.round(weight)).all() and weight.max() < 2**31:
        repeats = weight.astype(int) // np.gcd.reduce(weight.astype(int))
    target = read_target(y, table.n_rows, wide=True)[0]
    places = range(table.n_columns) if predictor is None else column_places(predictor, table)
    return RowSample.of(labelled_hashes(table, places, target), repeats)


def fitted_rows(estimator: object) -> list[RowSample]:
    """A file of format 1 has none."""
    return getattr(estimator, "_fitted_rows", [])


def take_rows(data: UserTable, rows: Ints) -> UserTable:
    """Some rows of an X or a y, in the same library."""
    if isinstance(data, Mapping) and not is_sparse(data):
        return {name: take_rows(column, rows) for name, column in data.items()}
    return _safe_indexing(indexable(data)[0], rows)
