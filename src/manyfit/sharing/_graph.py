"""Tasks close to their neighbours in a known graph."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from manyfit._checks import check_number, preview
from manyfit._convex.penalties.graph import GraphPenalty
from manyfit._convex.penalties.ridge import ScaledRidge
from manyfit._convex.splitting import split
from manyfit._inputs.edges import Edges
from manyfit._inputs.task_index import TaskIndex
from manyfit._model.records import storable
from manyfit._rows.kernels import task_sums
from manyfit._rows.problem import Control, Problem, Solution, split_weights
from manyfit._rows.tasks import Block
from manyfit._rows.weights import Weights
from manyfit._tuning.search import Axis, task_ridge_axis
from manyfit._typing import Array
from manyfit.sharing._base import Member, Sharing


@dataclass(frozen=True)
class _Network:
    """Takes the place of the problem's index, so that the edges are read once."""

    laplacian: sparse.csr_array


@storable("graph")
class Graph(Sharing):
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

    def __init__(self, edges: Any, alpha: float | None = None, ridge: float | None = None) -> None:
        self.edges = edges
        self.alpha = alpha
        self.ridge = ridge

    def check(self) -> None:
        check_number("Graph's alpha", self.alpha, optional=True)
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

    def configure(self, problem: Problem) -> Problem:
        adjacency = self._adjacency(problem.index)
        laplacian = sparse.diags_array(adjacency.sum(axis=1)) - adjacency
        classes = sparse.eye_array(problem.data.n_groups)
        problem = replace(problem, index=_Network(sparse.kron(classes, laplacian, format="csr")))
        return problem.with_free_mean() if self.ridge == 0 else problem

    def axes(self, problem: Problem, control: Control) -> list[Axis]:
        axes = []
        if self.alpha is None:
            axis, degree = (
                task_ridge_axis("alpha", problem),
                problem.index.laplacian.diagonal().mean(),
            )
            axes.append(
                replace(axis, values=[value / float(degree or 1.0) for value in axis.values])
            )
        if self.ridge is None:
            axis = task_ridge_axis("ridge", problem)
            axes.append(replace(axis, start=axis.start + 2))
        return axes

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        assert self.alpha is not None and self.ridge is not None
        data = problem.data
        alpha, ridge = self.alpha / data.n_tasks, self.ridge / data.n_tasks
        penalty = GraphPenalty(problem.index.laplacian, alpha, ridge)
        solution = split(problem, penalty, control, start)
        weights = solution.weights
        empty = np.concatenate(data.map(lambda block: task_sums(block.weight, block.starts) == 0))
        if self.ridge == 0:  # any vector can move between w0 and V; put the tasks' mean in w0
            own = (weights.groups == np.arange(data.n_groups)[:, None]) & ~empty
            mean = own @ weights.codes / np.maximum(own.sum(axis=1, keepdims=True), 1)
            shared = weights.shared + np.column_stack([mean, np.zeros(len(mean))])
            weights = replace(weights, shared=shared, codes=weights.codes - mean[weights.groups])
        weights = replace(weights, codes=penalty.fill(weights.codes, empty))
        return replace(solution, parts=split_weights(data, weights))

    def adapt(
        self, problem: Problem, member: Member, control: Control, index: TaskIndex, fitted: Weights
    ) -> Solution:
        assert self.alpha is not None and self.ridge is not None
        data, groups = problem.data, problem.data.n_groups
        adjacency, place = self._adjacency(index), index.lookup(problem.index.columns())
        links, known = self.alpha * adjacency[place.clip(min=0)], place >= 0
        typical = self.alpha * (adjacency.sum() / len(index) or 1.0)
        strength = np.where(known, links.sum(axis=1), typical) + self.ridge
        strength = np.maximum(strength, 1e-9 * typical)
        pulls = [
            np.where(known[:, None], links @ coef, typical * coef.mean(axis=0))
            for coef in np.split(fitted.codes, groups)
        ]
        anchors = np.vstack([pull / strength[:, None] for pull in pulls])
        scale = np.tile(np.sqrt(strength / member.n_tasks), groups)
        around = data.transform(
            _around, member.shared, data.split_tasks(anchors), data.split_tasks(scale)
        )
        solution = split(problem.tasks_alone(around), ScaledRidge(1.0), control)
        weights = replace(
            solution.weights, shared=member.shared, codes=anchors + solution.weights.codes
        )
        return replace(solution, problem=problem, parts=split_weights(data, weights))


def _around(block: Block, shared: Array, anchors: Array, scale: Array) -> Block:
    offset = block.design.project(shared[[block.group]])[:, 0] + block.design.predict(anchors)
    return replace(block, offset=offset, task_scale=scale)
