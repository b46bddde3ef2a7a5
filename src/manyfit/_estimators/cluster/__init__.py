"""Rows that live on Dask workers. Only this file may be imported without Dask installed."""
