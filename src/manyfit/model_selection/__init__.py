"""Splitting rows inside tasks, and comparing kinds of sharing."""

from manyfit.model_selection._compare import compare
from manyfit.model_selection._split import TaskKFold, split_within_tasks

__all__ = ["TaskKFold", "compare", "split_within_tasks"]
