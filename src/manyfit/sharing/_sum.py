"""Several kinds of sharing at once, each on its own part of the weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Self

import numpy as np

from manyfit._methods.convex.splitting import Part, split
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._methods.tuning.search import Axis, norm_axis
from manyfit._model.per_task.scaling import Scaling
from manyfit._model.per_task.task_linear import BY_TASK, Member
from manyfit._model.per_task.weights import Weights
from manyfit._model.records import storable
from manyfit._table.task_index import TaskIndex
from manyfit.sharing._base import Sharing
from manyfit.sharing._penalised import Known, Penalised, split_around


@storable("sum")
class Sum(Sharing):
    """Write V as a sum of parts, with one kind's penalty on each.

    ``Sum([JointSparse(), Sparse()])`` is the dirty model, ``Sum([TraceNorm(), OutlierTasks()])``
    and ``Sum([JointSparse(), OutlierTasks()])`` are the robust ones, and ``Sum([TraceNorm(),
    Sparse()])`` is sparse plus low rank.

    The estimator gains ``parts_``, a list of arrays with the shape and units of ``coef_`` that add
    up to ``coef_ - shared_coef_``, and whatever the parts would give it alone.

    Parameters
    ----------
    parts : list of kinds
        Any of `TraceNorm`, `JointSparse`, `Sparse`, `OutlierTasks`, `Ordered`, `Graph`, `Mean` and
        `Independent`; the last brings only its penalty. Strengths left at None are tuned together.
    """

    def __init__(self, parts: Sequence[Penalised]) -> None:
        self.parts = parts

    def check(self) -> None:
        is_list = isinstance(self.parts, list | tuple) and len(self.parts) > 0
        for part in self.parts if is_list else [None]:
            if not isinstance(part, Penalised) or part.losses is not None:
                raise ValueError(
                    f"Sum's parts={self.parts!r} are not valid; give a list of convex kinds, such "
                    "as [TraceNorm(), Sparse()]. JointSparse, OutlierTasks, Ordered, Graph, Mean "
                    "and Independent can be parts too, but TraceNorm(refit=True) cannot."
                )
            part.check()

    def label(self) -> str:
        return " + ".join(part.label() for part in self.parts)

    def settings(self) -> dict[str, object]:
        return {
            f"{p.label()}.{key}": value for p in self.parts for key, value in p.settings().items()
        }

    def extend(self, index: TaskIndex) -> TaskIndex:
        return reduce(lambda known, part: part.extend(known), self.parts, index)

    def configure(self, problem: Problem) -> Problem:
        return problem.with_free_mean() if any(p.ignores_mean for p in self.parts) else problem

    def axes(self, problem: Problem, control: Control) -> list[Axis]:
        """First all strengths move together, from where each part would just leave noise alone."""
        axes = [
            replace(axis, name=f"{number}.{axis.name}")
            for number, part in enumerate(self.parts)
            for axis in part.axes(problem, control, from_noise=True)
        ]
        return [norm_axis("scale", 1.0), *axes] if len(axes) > 1 else axes

    def with_values(self, values: Mapping[str, float]) -> Self:
        parts, scale = list(self.parts), values.get("scale", 1.0)
        for number, _, name in (key.partition(".") for key in values if key != "scale"):
            value = scale * values[f"{number}.{name}"]
            parts[int(number)] = parts[int(number)].with_values({name: value})
        return type(self)(parts)

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        penalties = [part.penalty(problem, problem.data.n_tasks) for part in self.parts]
        return _with_parts(*split(problem, penalties, control, start))

    def adapt(
        self, problem: Problem, member: Member, control: Control, index: TaskIndex, fitted: Weights
    ) -> Solution:
        coefs, priors = member.details[BY_TASK].swapaxes(0, 1), member.details["priors"]
        penalties = [
            part.new_task_penalty(problem, Known(member.n_tasks, index, coef, prior))
            for part, coef, prior in zip(self.parts, coefs, priors, strict=True)
        ]
        return _with_parts(*split_around(problem, penalties, member, control))

    def attributes(self, member: Member, fitted: Weights, scaling: Scaling) -> dict[str, object]:
        coefs = member.details[BY_TASK].swapaxes(0, 1).copy()
        attributes: dict[str, object] = {}
        for part, coef in zip(self.parts, coefs, strict=True):
            attributes |= part.attributes(member, replace(fitted, codes=coef), scaling)
        if member.details["shared_is_mean"]:
            owner = [part.ignores_mean for part in self.parts].index(True)
            coefs[owner] += fitted.shared[fitted.groups, :-1]
        groups = np.stack(np.split(coefs * scaling.factor, len(fitted.shared), axis=1), axis=2)
        return attributes | {"parts_": list(groups if len(fitted.shared) > 1 else groups[:, :, 0])}


def _with_parts(solution: Solution, parts: list[Part]) -> Solution:
    details = {
        BY_TASK: np.stack([part.coef for part in parts], axis=1),
        "priors": [part.prior for part in parts],
        "shared_is_mean": solution.problem.shared_is_mean,
    }
    return replace(solution, details=details)
