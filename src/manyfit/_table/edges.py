"""A user's list of edges between tasks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from manyfit._checks import preview
from manyfit._table.cells import as_numbers
from manyfit._table.table import as_table
from manyfit._table.task_index import TaskIndex, check_ids
from manyfit._typing import Array

FORM = "give (task, task) or (task, task, weight) for each edge"


@dataclass(frozen=True)
class Edges:
    ends: list[Array]  # for each task column: every edge's first task, then every edge's second
    weights: Array

    @classmethod
    def read(cls, edges: Any, n_task_columns: int) -> "Edges":
        if hasattr(edges, "columns"):
            table = as_table(edges)
            edges = zip(*map(table.column, range(table.n_columns)), strict=True)
        elif isinstance(edges, str) or not hasattr(edges, "__len__") or sparse.issparse(edges):
            raise ValueError(f"Graph's edges are a {type(edges).__name__}; in a list, {FORM}.")
        edges = list(edges)
        for edge in edges:
            if isinstance(edge, str) or not hasattr(edge, "__len__") or len(edge) not in (2, 3):
                raise ValueError(f"Graph has the edge {edge!r}; {FORM}.")
        cells = np.fromiter((edge[2] if len(edge) == 3 else 1.0 for edge in edges), object)
        weights = as_numbers(cells, "the weights of Graph's edges")
        bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
        if len(bad):
            raise ValueError(
                f"Graph's edge ({preview(edges[bad[0]])}) has a negative, empty or infinite "
                "weight; give weights of 0 or more."
            )
        tasks = [edge[side] for side in (0, 1) for edge in edges]
        return cls(task_columns(tasks, n_task_columns, "Graph's edges"), weights)

    def adjacency(self, index: TaskIndex) -> sparse.csr_array:
        """Symmetric weights between the tasks of an index that has them all."""
        shape = (len(index), len(index))
        if not len(self.weights):
            return sparse.csr_array(shape)
        pairs = np.sort(index.lookup(self.ends).reshape(2, -1), axis=0)
        _, first, counts = np.unique(pairs[0] * len(index) + pairs[1], True, False, True)
        if (counts > 1).any():
            pair = index.labels[pairs[:, first[counts.argmax()]]]
            raise ValueError(
                f"Graph lists the pair ({preview(pair)}) more than once; edges have no direction, "
                "so give each pair once."
            )
        upper = sparse.csr_array((self.weights * (pairs[0] != pairs[1]), tuple(pairs)), shape)
        return upper + upper.T


def task_columns(tasks: list[Any], count: int, where: str) -> list[Array]:
    """Tasks that the user names, as one array for each task column."""
    for task in tasks:
        is_tuple = isinstance(task, tuple | list | np.ndarray)
        if (len(task) if is_tuple else 1) != count or (is_tuple and count == 1):
            raise ValueError(
                f"The task {task!r} is in {where}, but a task here has {count} id(s); give "
                "one id for one task column, and a tuple for several."
            )
    columns = (
        [np.fromiter(tasks, object)]
        if count == 1
        else [np.fromiter((task[j] for task in tasks), object) for j in range(count)]
    )
    for column in columns:
        check_ids(column, f"A task in {where}")
    return columns
