"""Tasks close to their neighbours in a known graph."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from manyfit._checks import check_number, preview
from manyfit._methods.convex.penalties.graph import GraphPenalty, laplacian_of
from manyfit._methods.convex.penalties.ridge import Springs
from manyfit._methods.rows.problem import Control, Problem
from manyfit._methods.tuning.search import Axis, task_ridge_axis
from manyfit._model.records import storable
from manyfit._table.edges import Edges
from manyfit._table.task_index import TaskIndex
from manyfit._typing import UserTable
from manyfit.sharing._penalised import Known, Penalised


@storable("graph")
class Graph(Penalised):
    """Pull neighbours together. The penalty is ::

        alpha / (2 T) * sum over edges of weight * |v_s - v_t|^2 + ridge / (2 T) * sum_t |v_t|^2

    A task that is in the graph but has no rows is one of the T tasks all the same. It gets its
    weights from its neighbours, and the shared intercept. A task that is in no edge is held by the
    ridge alone. `adapt` ties a task to its neighbours' present weights, and one that the model has
    never heard of to the mean task.

    Parameters
    ----------
    edges : list of (task, task) or (task, task, weight), or an array or frame with those columns
        Each pair once; the default weight is 1. With several task columns a task is a tuple.
    alpha : float, optional
        The strength of the edges; tuned if None.
    ridge : float, optional
        The pull towards the shared model, which may be 0; tuned if None.
    """

    is_quadratic = True

    def __init__(
        self, edges: UserTable, alpha: float | None = None, ridge: float | None = None
    ) -> None:
        self.edges = edges
        self.alpha = alpha
        self.ridge = ridge

    @property
    def ignores_mean(self) -> bool:
        return self.ridge == 0

    def check(self) -> None:
        super().check()
        check_number("Graph's ridge", self.ridge, zero=True, optional=True)

    def extend(self, index: TaskIndex) -> TaskIndex:
        edges = Edges.read(self.edges, len(index.levels))
        if not len(edges.weights):
            return index
        known = index.lookup(edges.ends) >= 0
        if not known.any():
            raise ValueError(
                f"No task in Graph's edges ({preview(edges.ends[0], 3)}) has rows; the tasks in X "
                f"are {preview(index.labels, 3)}. Name them the same way in both."
            )
        return index if known.all() else index.union(edges.ends)

    def _adjacency(self, index: TaskIndex) -> sparse.csr_array:
        return Edges.read(self.edges, len(index.levels)).adjacency(index)

    def _laplacian(self, problem: Problem) -> sparse.csr_array:
        """Kept in the problem, so that the edges are read once a fit."""
        if id(self.edges) not in problem.laplacians:
            classes = sparse.eye_array(problem.data.n_groups)
            laplacian = laplacian_of(self._adjacency(problem.tasks))
            problem.laplacians[id(self.edges)] = sparse.kron(classes, laplacian, format="csr")
        return problem.laplacians[id(self.edges)]

    def axes(self, problem: Problem, control: Control, from_noise: bool = False) -> list[Axis]:
        degree = float(self._laplacian(problem).diagonal().mean() or 1.0)
        axes = [
            replace(axis, values=[value / degree for value in axis.values])
            for axis in super().axes(problem, control)
        ]
        if self.ridge is None:
            axis = task_ridge_axis("ridge", problem)
            axes.append(replace(axis, start=axis.start + 2))
        return axes

    def penalty(self, problem: Problem, n_tasks: int) -> GraphPenalty:
        assert self.ridge is not None
        return GraphPenalty(self._laplacian(problem), self.strength / n_tasks, self.ridge / n_tasks)

    def new_task_penalty(self, problem: Problem, known: Known) -> Springs:
        index, groups = known.tasks, problem.data.n_groups
        adjacency, place = self._adjacency(index), index.lookup(problem.tasks.columns())
        links, is_known = self.strength * adjacency[place.clip(min=0)], place >= 0
        typical = self.strength * (adjacency.sum() / len(index) or 1.0)
        strength = np.where(is_known, links.sum(axis=1), typical) + self.ridge
        strength = np.maximum(strength, 1e-9 * typical)
        anchors = [
            np.where(is_known[:, None], links @ coef, typical * coef.mean(axis=0))
            / strength[:, None]
            for coef in np.split(known.coef, groups)
        ]
        return Springs(np.tile(strength / known.n_tasks, groups), np.vstack(anchors))
