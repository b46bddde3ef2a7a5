"""ADMM for a convex term in a dense tensor plus a penalty on each of its unfoldings.

It is written as Douglas-Rachford splitting, so that Anderson mixing applies: one half holds a copy
of the tensor for each mode, and the other half, the data's term, ties the copies together.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from manyfit._methods.convex.penalties.base import Conjugate
from manyfit._methods.numerics.anderson import Anderson
from manyfit._methods.rows.problem import Control
from manyfit._methods.tensor.overlapped import Overlapped
from manyfit._typing import Array

DENSE_LIMIT = 4_000_000  # cells of the tensor; at this size the copies take about 2 GB
MIXING_CELLS = 3_000_000  # Anderson's history is as long as fits in this many numbers


@dataclass(frozen=True)
class Tie:
    """Copies, the subgradients at them, and the stiffness of their tie to the original."""

    value: Array
    slope: Array
    stiffness: float

    def point(self) -> Array:
        """The splitting variable, in the metric in which the iteration does not expand."""
        root = np.sqrt(self.stiffness)
        return (root * self.value + self.slope / root).ravel()

    def retuned(self, earlier: "Tie", natural: float) -> "Tie":
        """With a stiffness nearer to the slopes' travel over the values'; itself if it is near."""
        slope = np.linalg.norm(self.slope - earlier.slope) / self.stiffness
        value = np.linalg.norm(self.value - earlier.value)
        factor = np.sqrt((slope + 1e-2 * value + 1e-300) / (value + 1e-2 * slope + 1e-300))
        stiffness = float(np.clip(factor * self.stiffness, 1e-9 * natural, 1e6 * natural))
        return (
            self if 0.7 < stiffness / self.stiffness < 1.4 else replace(self, stiffness=stiffness)
        )


class ConvexTerm(Protocol):
    """The rest of the objective. It may split off a copy of its own, such as the predictions."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def curvature(self) -> float:
        """The typical second derivative in one cell."""

    def restart(self, stiffness: float) -> Array:
        """Prepare for this tie to the anchor; return the term's own splitting variable."""

    def step(self, point: Array, anchor: Array) -> tuple[Array, Array]:
        """The tensor that is best near `anchor`, and the step in the term's own variable."""

    def retune(self) -> bool:
        """Adjust the term's own stiffness; say whether that calls for a restart."""

    def value(self, tensor: Array) -> tuple[float, Any]:
        """The term at this tensor, with its other unknowns as of the last step, and those."""

    def lower_bound(self, conjugate: Callable[[Array], Conjugate]) -> float:
        """From the last step's slopes, and the penalty's conjugate at minus a gradient."""

    def relative_gap(self, objective: float, lower_bound: float) -> float: ...


@dataclass(frozen=True)
class Consensus:
    tensor: Array
    others: Any  # the term's other unknowns
    objective: float
    gap: float
    n_iter: int
    ranks: list[int]
    tie: Tie  # lets the solver start from here


def agree(term: ConvexTerm, penalty: Overlapped, control: Control, start: Tie | None) -> Consensus:
    """Iterate until the relative duality gap is at most `control.tol`."""
    n_modes, natural = len(term.shape), 0.3 * term.curvature / len(term.shape)
    zeros = np.zeros((n_modes, *term.shape))
    tie = earlier = start or Tie(zeros, zeros, natural)
    point = np.append(tie.point(), term.restart(n_modes * tie.stiffness))
    anderson = Anderson(point.size, int(np.clip(MIXING_CELLS // point.size, 2, 10)))
    best: Consensus | None = None
    bound, next_check, next_retune = 0.0, 1, 10
    for n_iter in range(1, control.max_iter + 1):
        root = np.sqrt(tie.stiffness)
        copies = point[: zeros.size].reshape(zeros.shape) / root
        value, ranks = penalty.prox(copies, 1 / tie.stiffness)
        tie = Tie(value, tie.stiffness * (copies - value), tie.stiffness)
        anchor = 2 * value.mean(axis=0) - copies.mean(axis=0)
        tensor, own_step = term.step(point[zeros.size :], anchor)
        if n_iter in (next_check, control.max_iter):
            next_check += 10 + n_iter // 20
            for candidate in penalty.nearby(tensor, ranks):
                objective, others = term.value(candidate)
                objective += penalty.value(candidate)
                if best is None or objective < best.objective:
                    best = Consensus(candidate, others, objective, np.inf, n_iter, ranks, tie)
            assert best is not None
            bound = max(bound, term.lower_bound(partial(penalty.conjugate, tie.slope)))
            best = replace(best, gap=term.relative_gap(best.objective, bound), n_iter=n_iter)
            if best.gap <= control.tol:
                break
        point = anderson.next(point, np.append(root * (tensor - value), own_step))
        if n_iter == next_retune:
            next_retune += max(10, n_iter // 3)
            retuned, earlier = tie.retuned(earlier, natural), tie
            if term.retune() or retuned is not tie:
                tie = retuned
                point = np.append(tie.point(), term.restart(n_modes * tie.stiffness))
                anderson.reset()
    assert best is not None
    return replace(best, tie=tie)
