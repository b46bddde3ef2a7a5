"""Rows that live on Dask workers. Only this file may be imported without Dask installed."""

from manyfit._inputs.table import is_dask

__all__ = ["is_dask"]
