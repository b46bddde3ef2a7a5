"""Rows that live on Dask workers. Only this file may be imported without Dask installed."""

from typing import Any


def is_dask(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("dask", "dask_expr")
