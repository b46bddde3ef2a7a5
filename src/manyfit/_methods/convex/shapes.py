"""Penalties written as a ridge in a learned prior, which is what elimination optimises over.

    strength * |V|_tr       = min over V = C B      of strength/2 (|C|^2 + |B|^2)
    strength * sum |V[:,j]| = min over V = C diag b of strength/2 (|C|^2 + |b|^2)

A direction of squared length s, along which the gradients have the norm `pull * strength` and a
task has the curvature m, is best at about s + (pull - 1) * strength / m. That one rule adds the
directions that are missing and drops those that are dying, which smooth steps are very slow to do.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.linalg

from manyfit._methods.convex.curvature import Curvature
from manyfit._methods.convex.penalties.base import Penalty
from manyfit._methods.convex.penalties.groups import FeatureNorms
from manyfit._methods.convex.penalties.ridge import Ridge
from manyfit._methods.convex.penalties.trace import TracePenalty
from manyfit._methods.numerics.linalg import thin_svd
from manyfit._methods.rows.design import Design
from manyfit._methods.rows.gradients import Gradients
from manyfit._methods.rows.problem import Prior
from manyfit._typing import Array

CANDIDATES = 32  # directions outside the basis that the preconditioner allows for
DYING = 0.999  # a direction that is pulled less than this may be on its way out


@dataclass(frozen=True)
class Shape(ABC):
    strength: float
    size: Array  # what is learned; the penalty on it is strength/2 |size|^2
    max_cells: float = np.inf  # the most that `size` may grow to
    max_rank: float = np.inf  # the most directions or features in use

    @classmethod
    def empty(cls, strength: float, n_features: int) -> Self:
        return cls(strength, np.empty((0, n_features)))

    @property
    @abstractmethod
    def penalty(self) -> Penalty: ...

    @property
    @abstractmethod
    def prior(self) -> Prior: ...

    def cost(self) -> float:
        return self.strength / 2 * float(np.vdot(self.size, self.size)) if self.size.size else 0.0

    def summarise(self, gradients: Design, codes: Array) -> tuple[Any, ...]:
        """One block's share of the sums that `gradient` needs."""
        return ()

    def gradient(self, sums: tuple[Any, ...]) -> Array:
        return self.size

    def preconditioner(
        self, curvature: Curvature, sums: tuple[Any, ...], gradients: Gradients
    ) -> Callable[[Array], Array]:
        return lambda gradient: gradient

    def revisions(
        self, gradients: Gradients, curvature: Callable[[], Curvature], grow: bool
    ) -> Iterator[Self]:
        """Shapes with directions added or dropped, boldest first."""
        return iter(())

    def is_cramped(self, gradients: Gradients) -> bool:
        """Whether a direction is missing for which there is no room."""
        return False


class FixedRidge(Shape):
    """Nothing to learn but the shared model."""

    @property
    def penalty(self) -> Penalty:
        return Ridge(self.strength)

    @property
    def prior(self) -> Prior:
        return Prior.ridge(self.size.shape[1], self.strength)


class Subspace(Shape):
    """The trace norm; `size` is the basis B."""

    @property
    def penalty(self) -> Penalty:
        return TracePenalty(self.strength)

    @cached_property
    def prior(self) -> Prior:
        return Prior(self.size / np.sqrt(self.strength), uses_task_scale=True)

    def summarise(self, gradients: Design, codes: Array) -> tuple[Any, ...]:
        return gradients.back_project(codes)[:, :-1], codes.T @ codes

    def gradient(self, sums: tuple[Any, ...]) -> Array:
        return self.strength * self.size + sums[0] / np.sqrt(self.strength)

    def preconditioner(
        self, curvature: Curvature, sums: tuple[Any, ...], gradients: Gradients
    ) -> Callable[[Array], Array]:
        if not len(self.size):
            return lambda gradient: gradient
        rank, n_features = self.size.shape
        width = n_features if curvature.full else rank + CANDIDATES
        # The systems by direction must cost no more than a few passes over the rows.
        cost = max(width**3, 8 * width * n_features * (not curvature.full))
        if cost > 2 * gradients.data.n_stored or rank * width**2 > 2**22:
            return self._kronecker_solver(curvature, sums, gradients)
        return self._solver_by_directions(curvature, gradients)

    def _solver_by_directions(
        self, curvature: Curvature, gradients: Gradients
    ) -> Callable[[Array], Array]:
        """One system for each singular direction of the basis, inside the curvature's frame."""
        rotation, lengths, span = thin_svd(self.size)
        frame, hessian = curvature.frame, curvature.inside
        if not curvature.full:
            frame, hessian = _with_candidates(curvature, gradients, span)
        pulls = gradients.gram_in(frame) / self.strength**2
        systems = _direction_systems(lengths**2, span @ frame.T, pulls, hessian / self.strength)
        inverses = np.linalg.inv(systems) / self.strength

        def inside(gradient: Array) -> Array:
            return (inverses @ gradient[:, :, None])[:, :, 0]

        return self._solver(curvature, rotation, lengths**2, frame, inside)

    def _kronecker_solver(
        self, curvature: Curvature, sums: tuple[Any, ...], gradients: Gradients
    ) -> Callable[[Array], Array]:
        """The inverse of (code Gram) x (mean curvature) + damping: rougher, but one system."""
        usage, rotation = np.linalg.eigh(sums[1] / self.strength)
        usage, frame = np.maximum(usage, 0.0), curvature.frame
        _, lengths, span = thin_svd(self.size)
        damping = _damping(
            lengths**2 * curvature.along(span) / self.strength,
            gradients.norms_along(span) / self.strength,
        )
        inside = span @ frame.T
        metric = self.strength * (np.eye(len(frame)) - (inside.T * (1 - damping)) @ inside)
        values, vectors = scipy.linalg.eigh(curvature.inside, metric)
        denominator = usage[:, None] * np.maximum(values, 0.0) + 1
        return self._solver(
            curvature, rotation, usage, frame, lambda g: (g @ vectors / denominator) @ vectors.T
        )

    def _solver(
        self, curvature: Curvature, rotation: Array, usage: Array, frame: Array,
        inside: Callable[[Array], Array],
    ) -> Callable[[Array], Array]:  # fmt: skip
        """For the basis's rotated rows: by `inside` in the frame, and by the diagonal beyond it."""
        if curvature.full:
            return lambda gradient: rotation @ inside(rotation.T @ gradient @ frame.T) @ frame
        reach = 1 / (usage[:, None] * curvature.diagonal + self.strength)

        def solve(gradient: Array) -> Array:
            step = rotation.T @ gradient
            within = step @ frame.T
            step -= within @ frame
            step *= reach
            step += (inside(within) - step @ frame.T) @ frame
            return rotation @ step

        return solve

    def revisions(
        self, gradients: Gradients, curvature: Callable[[], Curvature], grow: bool
    ) -> Iterator[Self]:
        _, lengths, span = thin_svd(self.size)
        new, pulls = span[:0], gradients.norms_along(span) / self.strength
        if grow and self._room > 0 and len(span) < min(span.shape[1], gradients.data.n_tasks):
            least = self.strength * max(1 + 1e-12, pulls.max(initial=1.0) ** 0.5)
            norms, new = gradients.leading(int(min(max(8, len(span)), self._room)), span, least)
            pulls = np.append(pulls, norms / self.strength)
        if not len(new) and (pulls > DYING).all():
            return
        directions = np.vstack([span, new])
        squares = np.append(lengths**2, np.zeros(len(new)))
        for size in _resized(squares, pulls, curvature().along(directions) / self.strength):
            yield replace(self, size=(size[:, None] * directions)[size > 0])

    def is_cramped(self, gradients: Gradients) -> bool:
        if self._room > 0:
            return False
        span = thin_svd(self.size)[2]
        # Until the directions in use have settled, a slight pull on another says nothing.
        settled = gradients.norms_along(span).max(initial=0.0) / self.strength
        return len(gradients.leading(1, span, self.strength * np.clip(settled, 1.001, 1.01))[0]) > 0

    @property
    def _room(self) -> float:
        """How many directions may still be added."""
        most = min(self.max_rank, self.max_cells / max(self.size.shape[1], 1))
        return float(np.floor(most) - len(self.size))


class Columns(Shape):
    """Joint sparsity; `size` is b, with exact zeros for the features that are left out."""

    @classmethod
    def empty(cls, strength: float, n_features: int) -> Self:
        return cls(strength, np.zeros(n_features))

    @property
    def penalty(self) -> Penalty:
        return FeatureNorms(self.strength)

    @property
    def prior(self) -> Prior:
        return Prior.diagonal(np.abs(self.size) / np.sqrt(self.strength))

    def summarise(self, gradients: Design, codes: Array) -> tuple[Any, ...]:
        return (gradients.squares(np.ones(gradients.n_rows))[:-1],)

    def gradient(self, sums: tuple[Any, ...]) -> Array:
        return self.size * (self.strength - sums[0] / self.strength)

    def is_cramped(self, gradients: Gradients) -> bool:
        return bool(np.count_nonzero(self.size) > self.max_rank)

    def _stiffness(self, curvature: Curvature) -> Array:
        if curvature.full:
            return (
                np.maximum(curvature.inside.diagonal(), 1e-14 * curvature.diagonal) / self.strength
            )
        return curvature.diagonal / (self.strength + self.size**2 * curvature.diagonal)

    def preconditioner(
        self, curvature: Curvature, sums: tuple[Any, ...], gradients: Gradients
    ) -> Callable[[Array], Array]:
        fit = self.size**2 * self._stiffness(curvature)
        diagonal = self.strength * (fit + _damping(fit, np.sqrt(sums[0]) / self.strength))
        return lambda gradient: gradient / diagonal

    def revisions(
        self, gradients: Gradients, curvature: Callable[[], Curvature], grow: bool
    ) -> Iterator[Self]:
        pulls, active = np.sqrt(gradients.column_squares) / self.strength, self.size != 0
        wanted = grow & ~active & (pulls > 1)
        wanted[np.argsort(-pulls * wanted)[max(16, active.sum()) :]] = False
        if not wanted.any() and (pulls[active] > DYING).all():
            return
        pulls = np.where(active | wanted, pulls, 0.0)
        for size in _resized(self.size**2, pulls, self._stiffness(curvature())):
            yield replace(self, size=size)


def _direction_systems(squares: Array, span: Array, pulls: Array, hessian: Array) -> Array:
    """The Hessian, over the strength, for each row u of `span`, which has the squared length s.

    With the gradients' Gram matrix P and the mean curvature H it is about

        I - P + s (u'Hu P + u'Pu H + Hu u'P + Pu u'H).

    The first term matters: a weak direction turns almost freely towards any other that is pulled
    as hard, and without it takes many steps to settle.
    """
    values, vectors = np.linalg.eigh(pulls)
    pulls = (vectors * np.clip(values, 0.0, 1.0)) @ vectors.T
    slack = (vectors * np.clip(np.abs(1 - values), 1e-4, 1.0)) @ vectors.T
    pulled, curved = span @ pulls, squares[:, None] * (span @ hessian)
    usage, fit = squares * (pulled * span).sum(axis=1), np.maximum((curved * span).sum(axis=1), 0.0)
    cross = curved[:, :, None] * pulled[:, None, :]
    systems = slack + fit[:, None, None] * pulls + usage[:, None, None] * hessian
    systems += cross + cross.transpose(0, 2, 1)
    # Either of two directions can make a turn between them; the stronger does it more linearly.
    systems[1:] += np.cumsum(span[:-1, :, None] * span[:-1, None, :], axis=0)
    return systems


def _with_candidates(
    curvature: Curvature, gradients: Gradients, span: Array
) -> tuple[Array, Array]:
    """The curvature's frame with the hardest-pulled directions outside it, and the curvature."""
    least = 0.1 * gradients.norms_along(span).max()
    candidates = gradients.leading(CANDIDATES, curvature.frame, least)[1]
    own = (candidates * curvature.diagonal) @ candidates.T
    return np.vstack([curvature.frame, candidates]), scipy.linalg.block_diag(curvature.inside, own)


def _damping(fit: Array, pulls: Array) -> Array:
    """The penalty's curvature along a direction in use; the codes cancel it on a weak one."""
    return np.clip(3 * fit + np.abs(1 - pulls**2), 1e-4, 1.0)


def _resized(squares: Array, pulls: Array, stiffness: Array) -> Iterator[Array]:
    """Lengths after adding and dropping, then after adding alone, ever more timidly."""
    best = squares + (pulls - 1) / np.maximum(stiffness, 1e-100)
    new = np.where(squares == 0, np.maximum(best, 0.0), 0.0)
    dying = (squares > 0) & (best <= 0)
    if dying.any():
        yield np.sqrt(np.where(dying, 0.0, squares) + new)
        if dying.sum() > 1:
            faintest = np.argmin(np.where(dying, squares * stiffness, np.inf))
            yield np.sqrt(squares * (np.arange(len(squares)) != faintest) + new)
    if new.any():
        for share in 0.1 ** np.arange(8):
            yield np.sqrt(squares + share * new)
