"""Douglas-Rachford splitting with Anderson mixing, for any loss and any penalties with a prox.

V is a sum of parts, with one penalty each. One half holds a copy of the predictions, for the loss's
prox, and a copy of each part, for its penalty's. The other half is the `RidgeSystem` that ties them
all to the weights. A loss or a penalty that is quadratic joins the system and needs no copy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from manyfit._methods.convex.duality import lower_bound
from manyfit._methods.convex.penalties.base import Penalty
from manyfit._methods.convex.penalties.ridge import Ridge, Springs
from manyfit._methods.convex.ridge_system import RidgeSystem, Spectrum, decompose
from manyfit._methods.numerics.anderson import Anderson
from manyfit._methods.rows.kernels import task_sums
from manyfit._methods.rows.problem import Control, Problem, Solution, split_weights
from manyfit._methods.rows.tasks import PerBlock, TaskData
from manyfit._methods.rows.weights import predict_block
from manyfit._model.per_task.task_linear import Prior
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Floats

CHECK_EVERY = 10


class Part(NamedTuple):
    coef: Floats
    prior: Prior | None


@dataclass(frozen=True)
class _Copy:
    """A copy and the subgradient at it, in the metric of the rows' weights or the tasks' scales."""

    value: Floats
    slope: Floats
    stiffness: float  # of its tie to the original

    def point(self) -> Floats:
        """The splitting variable, in the units in which the iteration does not expand."""
        return (np.sqrt(self.stiffness) * (self.value + self.slope / self.stiffness)).ravel()

    def rebalanced(self, old: "_Copy", natural: float) -> "_Copy":
        """Move the stiffness towards the ratio of the slopes' travel to the values'."""
        slope, value = map(np.linalg.norm, (self.slope - old.slope, self.value - old.value))
        if slope == value == 0:
            return self
        ratio = np.clip(slope / (self.stiffness * value + 1e-9 * slope), 1e-2, 1e2)
        stiffness = np.clip(self.stiffness * np.sqrt(ratio), 1e-9 * natural, 1e6 * natural)
        return replace(self, stiffness=float(stiffness))


@dataclass(frozen=True)
class _State:
    copies: list[_Copy]  # of the predictions, then of each part; empty where none is needed
    data: TaskData
    spectra: PerBlock[Spectrum]


class _Splitting:
    def __init__(self, problem: Problem, penalties: Sequence[Penalty], start: object) -> None:
        self.problem, self.penalties, data = problem, penalties, problem.data
        self.y, self.weight = data.joined("y"), data.joined("weight")
        self.root, scale = np.sqrt(self.weight), data.joined("task_scale")[:, None]
        self.scales = [scale if p.uses_task_scale else np.ones(scale.shape) for p in penalties]
        rho = problem.loss_curvature
        sigma = 0.3 * rho * (data.mean_squares.sum() or 1.0) / max(data.n_features, 1) / len(scale)
        self.natural = [rho] + [sigma] * len(penalties)
        zeros = [np.zeros(0 if problem.loss.is_quadratic else len(self.y))]
        for penalty in penalties:
            is_copied = not isinstance(penalty, Ridge | Springs)
            zeros.append(np.zeros((data.n_tasks, data.n_features * is_copied)))
        self.copies = [_Copy(z, z, natural) for z, natural in zip(zeros, self.natural, strict=True)]
        if isinstance(start, _State):
            for k, (zero, old) in enumerate(zip(zeros, start.copies, strict=False)):
                self.copies[k] = old if old.value.shape == zero.shape else self.copies[k]
        if np.all(sum(self._compliances()) == 0):
            self.spectra = decompose(data, own_weights=False)
        elif isinstance(start, _State) and start.data is data and start.spectra[0].left.size:
            self.spectra = start.spectra
        else:
            self.spectra = decompose(data)
        self.checkpoint, self.ends = self.copies, np.cumsum([zero.size for zero in zeros])
        self.anderson = Anderson(self.ends[-1])
        self.restart()

    def _compliances(self) -> list[Floats]:
        """For each part and task, the inverse of the ridge that holds it in the system."""
        return [
            1 / (scale[:, 0] ** 2 * (p.strength if isinstance(p, Ridge | Springs) else c.stiffness))
            for p, scale, c in zip(self.penalties, self.scales, self.copies[1:], strict=True)
        ]

    def restart(self) -> None:
        compliances = np.array(self._compliances())
        total = compliances.sum(axis=0)
        self.shares = (compliances / total if total.all() else compliances)[:, :, None]
        sigma = 1 / total if total.all() else np.inf
        self.system = RidgeSystem(self.problem, self.spectra, self.copies[0].stiffness, sigma)
        self.point = np.concatenate([copy.point() for copy in self.copies])
        self.anderson.reset()

    def iterate(self) -> None:
        (fitted, *copies), target = self.copies, self.y
        point, *points = np.split(self.point, self.ends[:-1])
        if fitted.value.size:
            rho = fitted.stiffness
            point = point / np.where(self.root > 0, self.root * np.sqrt(rho), np.inf)
            value = self.problem.loss.prox(self.y, point, 1 / rho)
            slopes, target = rho * (point - value), 2 * value - point
            fitted = _Copy(self.root * value, self.root * slopes, rho)
        anchors: list[Floats | float] = []
        for k, (penalty, copy) in enumerate(zip(self.penalties, copies, strict=True)):
            if copy.value.size:
                point = points[k].reshape(copy.value.shape) / np.sqrt(copy.stiffness)
                value = penalty.prox(point, 1 / copy.stiffness)
                copies[k] = _Copy(value, copy.stiffness * (point - value), copy.stiffness)
                anchors.append((2 * value - point) / self.scales[k])
            else:
                anchors.append(penalty.anchors if isinstance(penalty, Springs) else 0.0)
        anchor = sum(anchors)
        self.slopes, total, self.shared, self.intercepts = self.system.solve(
            target, anchor if isinstance(anchor, np.ndarray) else None
        )
        steps, self.parts, self.copies = [np.empty(0)], [], [fitted, *copies]
        if fitted.value.size:
            steps.append(self.root * (self.slopes - slopes) / np.sqrt(rho))
            self.slopes = slopes
        for copy, own, share, scale in zip(copies, anchors, self.shares, self.scales, strict=True):
            part = scale * (own + share * (total - anchor))
            if copy.value.size:
                steps.append(np.sqrt(copy.stiffness) * (part - copy.value).ravel())
            self.parts.append(copy.value if copy.value.size else part)
        if len(self.point):
            self.point = self.anderson.next(self.point, np.concatenate(steps))

    def rebalance(self) -> None:
        copies = list(map(_Copy.rebalanced, self.copies, self.checkpoint, self.natural))
        changes = [
            new.stiffness / old.stiffness for new, old in zip(copies, self.copies, strict=True)
        ]
        self.checkpoint = self.copies
        if np.abs(np.log(changes)).max() > np.log(1.3):
            self.copies = copies
            self.restart()

    def primal(self) -> tuple[float, Weights, list[Floats]]:
        problem, data = self.problem, self.problem.data
        parts = [part / scale for part, scale in zip(self.parts, self.scales, strict=True)]
        basis = None if parts[0].shape[1] == data.n_features else np.empty((0, data.n_features))
        weights = Weights(self.shared, np.sum(parts, axis=0), basis, self.intercepts)
        fitted = np.concatenate(data.map(predict_block, split_weights(data, weights)))
        value = self.weight @ problem.loss.value(self.y, fitted)
        value += sum(p.value(part) for p, part in zip(self.penalties, self.parts, strict=True))
        value += problem.shared_penalty(self.shared) + problem.intercept_penalty(self.intercepts)
        return float(value), weights, parts


def split(
    problem: Problem, penalties: Sequence[Penalty], control: Control, start: Solution | None = None
) -> tuple[Solution, list[Part]]:
    """The solution has no prior of its own; its parts may."""
    given, problem = problem, problem.condensed()
    run = _Splitting(problem, penalties, start and start.state)
    objective, bound, next_check, next_balance = np.inf, 0.0, 1, 10
    for n_iter in range(1, control.max_iter + 1):
        run.iterate()
        if n_iter in (next_check, control.max_iter):
            next_check += CHECK_EVERY + n_iter // 50
            candidate = run.primal()
            if candidate[0] < objective or n_iter == 1:
                objective, weights, coefs = candidate
            lower, gradients = lower_bound(problem, penalties, problem.data.split_rows(run.slopes))
            bound = max(bound, lower)
            gap = problem.relative_gap(objective, bound)
            if gap <= control.tol:
                break
        if n_iter == next_balance:
            next_balance += max(10, n_iter // 3)
            run.rebalance()
    empty = np.concatenate(given.data.map(lambda block: task_sums(block.weight, block.starts))) == 0
    shared, parts = weights.shared.copy(), []
    for penalty, coef, scale, own in zip(penalties, coefs, run.scales, gradients, strict=True):
        if penalty.free_sets is not None:  # any vector can move to w0; put the tasks' mean there
            used = (weights.groups == np.arange(len(shared))[:, None]) & ~empty
            mean = used @ coef / np.maximum(used.sum(axis=1, keepdims=True), 1)
            shared[:, :-1], coef = shared[:, :-1] + mean, coef - mean[weights.groups]
        coef = penalty.fill(coef, empty) if empty.any() else coef
        parts.append(Part(coef, penalty.prior(coef * scale, own)))
    weights = replace(weights, shared=shared, codes=np.sum([part.coef for part in parts], axis=0))
    solution = Solution(
        given, split_weights(problem.data, weights), None, objective, gap, n_iter,
        gap <= control.tol, gradients[0], _State(run.copies, problem.data, run.spectra),
    )  # fmt: skip
    return solution, parts
