"""Predicting a Dask frame, a partition at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from manyfit._checks import preview
from manyfit._predictors import predictor_of
from manyfit._typing import Array


@dataclass(frozen=True)
class _Method:
    model: object
    name: str
    arguments: tuple[object, ...]
    empty: pd.Series | pd.DataFrame  # of the result's type

    def __call__(self, part: pd.DataFrame) -> pd.Series | pd.DataFrame:
        if not len(part):
            return self.empty
        values = getattr(self.model, self.name)(part, *self.arguments)
        if self.empty.ndim == 1:
            return pd.Series(values, part.index, self.empty.dtype, self.empty.name)
        return pd.DataFrame(values.reshape(len(part), -1), part.index, self.empty.columns)


def predict_lazily(
    model: object,
    name: str,
    X: dd.DataFrame,
    columns: Sequence[object] | Array | None,
    dtype: DTypeLike = float,
    *arguments: object,
) -> dd.Series | dd.DataFrame:
    """A lazy Dask Series, or a frame with these columns, with the index and partitions of X."""
    predictor, names = predictor_of(model), set(map(str, X.columns))
    absent = [column.name for column in predictor.columns if column.name not in names]
    if absent and predictor.has_names:  # refuse now, not at compute
        raise ValueError(f"X lacks the column(s) {preview(absent)} that fit saw; add them.")
    if targets := predictor.targets:  # a column for each, or for each of its numbers
        numbers = () if columns is None or predictor.classes is not None else columns
        columns = [f"{target}_{name}" for target in targets for name in numbers] or targets
    dtype = object if np.dtype(dtype).kind in "UO" else dtype
    meta = (
        pd.Series(name="prediction", dtype=dtype)
        if columns is None
        else pd.DataFrame(columns=list(columns), dtype=dtype)
    ).set_axis(X._meta.index)
    method = dask.delayed(_Method(model, name, arguments, meta), traverse=False)
    return X.map_partitions(_predict, method, meta=meta)


def _predict(part: pd.DataFrame, method: _Method) -> pd.Series | pd.DataFrame:
    return method(part)
