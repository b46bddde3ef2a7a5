"""The mode of the effects, and perhaps of the shared weights, at given variances."""

from dataclasses import dataclass

import numpy as np

from manyfit._methods.mixed.kernels import cross_products, times
from manyfit._methods.mixed.precision import ROUNDING, Border, Precision, Solved
from manyfit._methods.mixed.schur import Effort
from manyfit._methods.mixed.search import Solution
from manyfit._methods.mixed.units import Rows
from manyfit._methods.numerics.newton import newton
from manyfit._methods.numerics.status import Status
from manyfit._model.likelihoods import Likelihood
from manyfit._typing import Floats

METHOD = "the search for the effects' mode"
NEAR = 0.1  # a step that moves no link further from a nearby mode needs no check


@dataclass(frozen=True)
class State:
    """A point, or a move between two."""

    coef: Floats
    effects: list[Floats]  # standardised: (n_levels, q, 1)
    links: Floats

    def moved(self, move: "State", length: Floats | float) -> "State":
        effects = [a + length * b for a, b in zip(self.effects, move.effects, strict=True)]
        return State(self.coef + length * move.coef, effects, self.links + length * move.links)


class ModeSearch:
    """Newton's method. Its attributes are those of the last point at which it took derivatives.

    `ridge` is the weights' prior precision, or None if they are held. A loss that is not convex has
    its curvature cut off at 0 if `convex`, and elsewhere until the precision is positive definite.
    """

    def __init__(
        self,
        rows: Rows,
        likelihood: Likelihood,
        factors: list[Floats],
        ridge: Floats | None,
        effort: Effort,
        convex: bool,
    ) -> None:
        self.rows, self.likelihood, self.factors, self.ridge = rows, likelihood, factors, ridge
        self.effort, self.convex = effort, convex
        self.inverses = [np.linalg.inv(factor).astype(float) for factor in factors]
        self.ones = np.ones(len(rows.y))

    def run(self, coef: Floats, links: Floats | None, tol: float) -> tuple[State, Status]:
        """`links` are those of a nearby mode; the first step takes its derivatives there."""
        if self.likelihood.is_quadratic:
            state = self.begun(coef, None)
            return state.moved(self.step(state)[0], 1.0), Status(METHOD, True, 1)
        return self._newton(self.begun(coef, links), tol, 100)

    def begun(self, coef: Floats, links: Floats | None) -> State:
        """With no effects, or with those of one step from these links if that is better."""
        rows = self.rows
        sizes = zip(rows.design.n_levels, self.factors, strict=True)
        state = State(
            coef, [np.zeros((m, len(F), 1)) for m, F in sizes], rows.offset + rows.X @ coef
        )
        if links is None:
            return state
        guess = state.moved(self.step(state, links)[0], 1.0)
        is_near = np.abs(guess.links - links).max() < NEAR * np.min(self.likelihood.link_scale)
        return guess if is_near or self.value(guess) < self.value(state) else state

    def improved(self, state: State) -> State:
        """By one step."""
        return self._newton(state, 0.01, 1)[0]

    def solution(self, mode: State) -> Solution:
        """Where the weights are among the unknowns. It has no objective."""
        variances = self.precision.covariance(across=False).own
        return Solution(
            self.likelihood, mode.coef, self.border.covariance, self.factors, mode.effects,
            variances, float,
        )  # fmt: skip

    def _newton(self, state: State, tol: float, most: int) -> tuple[State, Status]:
        return newton(
            self.value, self.step, state, tol=tol, max_iter=most, move=State.moved, method=METHOD
        )

    def value(self, state: State) -> float:
        squares = sum(float(np.vdot(part, part)) for part in state.effects)
        if self.ridge is not None:
            squares += float(self.ridge @ state.coef**2)
        loss = self.rows.weight @ self.likelihood.value(self.rows.y, state.links)
        return float(loss + squares / 2)

    def step(self, state: State, links: Floats | None = None) -> tuple[State, float]:
        self._expand(state.links if links is None else links)
        gradient = self.gradient
        if links is not None:
            gradient = gradient + self.curvature * (state.links - links)
        return self.solve(-gradient, state)

    def solve(self, by_row: Floats, less: State | None = None) -> tuple[State, float]:
        """The joint precision's inverse times a force on the links, and its product with that.

        The priors' pull at the point `less` is part of the force.
        """
        rows = self.rows
        sides = rows.design.gather(by_row, self.ones[:, None])
        if less:
            pulls = zip(sides, less.effects, self.inverses, strict=True)
            sides = [side - times(part.mT, inverse).swapaxes(1, 2) for side, part, inverse in pulls]
        solved, ((square,),) = self.precision.solve(sides)
        coef, links = np.zeros(rows.X.shape[1]), np.zeros(1)
        if self.ridge is not None:
            side = by_row @ rows.X - self.border.solved.inner(solved)[:, 0]
            side -= self.ridge * less.coef if less else 0.0
            coef = self.border.covariance @ side
            solved -= self.border.solved @ coef[:, None]
            square, links = square + coef @ side, rows.X @ coef
        effects = self.precision.effects(solved)
        return State(coef, effects, links + rows.design.spread(self.factors, effects)[:, 0]), square

    def weights_precision(self) -> tuple[Solved, Floats]:
        """How the effects give way to the weights, and the weights' precision from the data."""
        X = self.rows.X
        solved, explained = self.precision.solve(self.rows.design.gather(self.curvature, X))
        whole = cross_products(X, self.curvature)
        return solved, whole - explained + np.diag(ROUNDING * whole.diagonal())

    def _expand(self, links: Floats) -> None:
        rows = self.rows
        self.links = links
        self.gradient = rows.weight * self.likelihood.gradient(rows.y, links)
        curvature = rows.weight * self.likelihood.curvature(rows.y, links)
        self.is_convex = curvature.min() >= 0
        self.is_cut = self.convex and not self.is_convex
        if not self.is_cut:
            try:
                return self._factor(curvature)
            except np.linalg.LinAlgError:
                if self.is_convex:
                    raise
        self.is_cut = True
        return self._factor(np.maximum(curvature, 0.0))

    def _factor(self, curvature: Floats) -> None:
        design, self.curvature = self.rows.design, curvature
        self.precision = Precision(design, design.gram(curvature), self.factors, self.effort)
        if not self.precision.is_exact and curvature.min() < 0:
            raise np.linalg.LinAlgError("Conjugate gradients need a convex loss.")
        if self.ridge is not None:
            solved, precision = self.weights_precision()
            self.border = Border.of(solved, precision + np.diag(self.ridge))
