"""Splitting rows inside tasks or in time, and comparing kinds of sharing."""

from manyfit.model_selection._compare import compare
from manyfit.model_selection._split import ForwardSplit, TaskKFold, split_within_tasks

__all__ = ["ForwardSplit", "TaskKFold", "compare", "split_within_tasks"]
