"""Predicting a Dask frame, a partition at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd


@dataclass(frozen=True)
class _Method:
    model: Any
    name: str
    arguments: tuple[Any, ...]


def predict_lazily(
    model: Any,
    name: str,
    X: Any,
    columns: Sequence[Any] | None,
    dtype: Any = float,
    *arguments: Any,
) -> Any:
    """A lazy Dask Series, or a frame with these columns, with the index and partitions of X."""
    model._layout.schema.align(_Header(X), type(model).__name__)  # refuse now, not at compute
    dtype = object if np.dtype(dtype).kind in "UO" else dtype
    meta = (
        pd.Series(name="prediction", dtype=dtype)
        if columns is None
        else pd.DataFrame(columns=list(columns), dtype=dtype)
    )
    method = dask.delayed(_Method(model, name, arguments), traverse=False)
    meta = meta.set_axis(X._meta.index)
    return X.map_partitions(_predict, method, _Like(meta), meta=meta)


class _Header:
    def __init__(self, X: Any) -> None:
        self.names, self.n_columns = [str(name) for name in X.columns], len(X.columns)


@dataclass(frozen=True)
class _Like:
    empty: Any


def _predict(part: pd.DataFrame, method: _Method, like: _Like) -> Any:
    empty = like.empty
    if not len(part):
        return empty
    values = getattr(method.model, method.name)(part, *method.arguments)
    if empty.ndim == 1:
        return pd.Series(values, part.index, empty.dtype, empty.name)
    return pd.DataFrame(values, part.index, empty.columns)
