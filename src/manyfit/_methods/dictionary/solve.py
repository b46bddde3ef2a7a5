"""Dictionary learning: V = codes @ atoms, with atoms in the unit ball and codes in a set.

The problem is not convex. A run descends from one start, revives atoms that no task uses, and tries
a few jumps to other minima. It holds on to the best point that it has seen, so its objective never
rises.
"""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._methods.convex.solve import solve_ridge
from manyfit._methods.dictionary.atom_starts import block_usage, first_atoms, into_ball, renew
from manyfit._methods.dictionary.atoms import Covariance, Point, descend, evaluate
from manyfit._methods.dictionary.code_sets import BlockBall, CodeSet
from manyfit._methods.dictionary.codes import BANDS, CodeFit, Coder, fit_in_stages
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._methods.rows.tasks import Block
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Array

WINDOW = 3  # the steps over which progress is measured; one alone is often short by chance
ROUGH_TOL = 1e-3  # enough to tell one local minimum from another
WORTH_ANOTHER_MOVE = 1e-2  # the share of the objective that the last move must have gained
REVIVALS = 4  # failed attempts after which dead atoms are taken to be of no use
FLOOR = 1e-3  # near a perfect fit, progress counts against this share of the loss of predicting 0


@dataclass(frozen=True)
class _State:
    point: Point
    code_set: CodeSet
    covariance: Covariance


def convex_start(problem: Problem, control: Control) -> Weights:
    """A ridge regression a task around the shared model, with as much signal assumed as noise."""
    data = problem.data
    strength = problem.loss_curvature * (data.mean_squares.sum() or 1.0) / max(data.n_counted, 1e-9)
    rough = replace(control, tol=1e-2, max_iter=50)
    return solve_ridge(problem, float(strength), rough).weights


def learn_dictionary(
    problem: Problem,
    code_set: CodeSet,
    strength: float,
    n_atoms: int,
    n_init: int,
    control: Control,
    start: Solution | None = None,
) -> Solution:
    """The best of `n_init` runs and one from `start`; only the latter if it had the same rows."""
    given, problem = problem, problem.condensed()
    state = start.state if start is not None and isinstance(start.state, _State) else None
    covariance = Covariance.of(problem.data) if state is None else state.covariance
    coders, runs = Coder.stages(problem, code_set, strength), []
    if start is not None and state is not None and len(state.point.atoms) == n_atoms:
        runs.append(_Run(problem, coders, covariance, control, [control.seed]))
        runs[0].resume(state)
        if start.problem.data is given.data:
            return runs[0].solution(given)
    convex = convex_start(given, control)
    for attempt in range(n_init):
        runs.append(_Run(problem, coders, covariance, control, [control.seed, attempt]))
        runs[-1].begin(convex, n_atoms)
        runs = [min(runs, key=lambda run: run.best.objective)]
    return runs[0].solution(given)


def code_tasks(
    problem: Problem, code_set: CodeSet, strength: float, atoms: Array, shared: Array
) -> Solution:
    """Fit each task by itself, with the atoms and the shared models held fixed."""
    fits = fit_in_stages(problem, Coder.stages(problem, code_set, strength), atoms, shared)
    objective, unfinished = problem.data.total(_outcome, fits)
    parts = problem.data.map(_weights, fits, atoms, shared, np.arange(len(atoms)))
    return Solution(problem, parts, None, objective, np.nan, 1, unfinished == 0)


class _Run:
    """One search for a minimum. `history` has the best objective after each step."""

    best: Point

    def __init__(
        self,
        problem: Problem,
        coders: list[Coder],
        covariance: Covariance,
        control: Control,
        seed: list[int],
    ) -> None:
        self.problem, self.code_set, self.covariance = problem, coders[0].code_set, covariance
        self.control, self.rng = control, np.random.default_rng(seed)
        self.coders = coders
        self.rough_tol = max(control.tol, ROUGH_TOL)
        self.history: list[float] = []
        self.converged = True

    def begin(self, convex: Weights, n_atoms: int) -> None:
        atoms = self._first_atoms(convex.deviations(), n_atoms)
        point = self._settle(evaluate(self.problem, self.coders[0], atoms, convex.shared))
        self._finish(self._explore(point))

    def resume(self, state: _State) -> None:
        problem, old = self.problem, state.point
        ratio = self.code_set.radius / state.code_set.radius
        atoms = old.atoms if isinstance(self.code_set, BlockBall) else into_ball(old.atoms / ratio)
        fits = problem.data.map(_scale_codes, old.fits, min(ratio, 1.0))
        shared = old.shared * problem.shared_mask
        self._finish(self._settle(evaluate(problem, self.coders[0], atoms, shared, fits)))

    def solution(self, given: Problem) -> Solution:
        """With the most used atoms first."""
        best, data = self.best, self.problem.data
        usage = block_usage(best, self.code_set)
        blocks = np.arange(len(best.atoms)).reshape(len(usage), -1)
        order = blocks[np.argsort(-usage, kind="stable")].ravel()
        parts = data.map(_weights, best.fits, best.atoms, best.shared, order)
        converged = self.converged and data.total(_outcome, best.fits)[1] == 0
        return Solution(
            given, parts, None, best.objective, np.nan, max(len(self.history) - 1, 1), converged,
            state=_State(best, self.code_set, self.covariance),
            details={"atoms": best.atoms[order], "history": np.array(self.history)},
        )  # fmt: skip

    @property
    def _spent(self) -> bool:
        return len(self.history) > self.control.max_iter

    def _is_gain(self, old: float, new: float, tol: float) -> bool:
        return old - new > tol * max(new, FLOOR * self.problem.null_loss)

    def _record(self, point: Point, is_step: bool = True) -> None:
        if not self.history or point.objective < self.best.objective:
            self.best = point
        if is_step or not self.history:
            self.history.append(float(self.best.objective))
        self.history[-1] = float(self.best.objective)

    def _descend(self, point: Point, coder: Coder, tol: float) -> Point:
        self._record(point, is_step=False)
        values, steps = [point.value], descend(self.problem, coder, self.covariance, point)
        while len(values) <= WINDOW or self._is_gain(values[-1 - WINDOW], values[-1], tol):
            following = next(steps, None)
            if following is None:
                break
            if self._spent:
                self.converged = False
                break
            point = following
            values.append(point.value)
            self._record(point)
        return point

    def _settle(self, point: Point) -> Point:
        """Descend roughly, and put new atoms in place of dead ones for as long as that helps."""
        point, failures = self._descend(point, self.coders[0], self.rough_tol), 0
        while failures < REVIVALS and not self._spent and len(dead := self._dead(point)):
            atoms = renew(self.problem.data, point, self.code_set, dead, self.rng, failures > 0)
            trial = self._try(point, atoms)
            failures += not (trial.value < point.value and len(self._dead(trial)) < len(dead))
            point = trial if trial.value < point.value else point
        return point

    def _dead(self, point: Point) -> Array:
        return np.flatnonzero(block_usage(point, self.code_set) == 0)

    def _explore(self, point: Point) -> Point:
        """Make the moves that leave the usual local minima, each for as long as it pays."""
        n_blocks = len(block_usage(point, self.code_set))
        moves = [self._regrouped] if isinstance(self.code_set, BlockBall) else []
        for move in [*moves, self._moved]:
            for _ in range(n_blocks - 1):
                trial = point if self._spent else self._try(point, move(point))
                if not self._is_gain(point.value, trial.value, WORTH_ANOTHER_MOVE):
                    break
                point = trial
        return self._settle(self.best) if len(self._dead(self.best)) else self.best

    def _regrouped(self, point: Point) -> Array:
        """Start again from the fitted weights, whose groups are clearer than the convex fit's."""
        data = self.problem.data
        codes = np.vstack([fit.codes for fit in data.gather(point.fits)])
        return self._first_atoms(codes @ point.atoms, len(point.atoms))

    def _moved(self, point: Point) -> Array:
        """For when two atoms do one's work, and one does two's."""
        weakest = block_usage(point, self.code_set).argmin(axis=0, keepdims=True)
        return renew(self.problem.data, point, self.code_set, weakest, self.rng)

    def _first_atoms(self, coef: Array, n_atoms: int) -> Array:
        varying = self.problem.data.mean_squares > 0
        return first_atoms(coef, n_atoms, self.code_set, varying, self.rng)

    def _try(self, point: Point, atoms: Array) -> Point:
        """The minimum to which other atoms lead."""
        trial = evaluate(self.problem, self.coders[0], atoms, point.shared, point.fits)
        return self._descend(trial, self.coders[0], self.rough_tol)

    def _finish(self, point: Point) -> None:
        """Descend to the tolerance. At a kink, the codes alone take the narrowest bands."""
        problem, tol = self.problem, self.control.tol
        if len(self.coders) == 1:
            if tol < ROUGH_TOL:
                self._descend(self.best, self.coders[0], tol)
            return
        for coder, band in zip(self.coders[1:], BANDS[1:], strict=True):
            point = evaluate(problem, coder, point.atoms, point.shared, point.fits)
            if band > 20 * tol:
                point = self._descend(point, coder, tol)
        self._record(point, is_step=False)
        if self.best is not point:  # an earlier point was better even with its inexact codes
            best = self.best
            fits = fit_in_stages(problem, self.coders[1:-1], best.atoms, best.shared, best.fits)
            exact = evaluate(problem, self.coders[-1], best.atoms, best.shared, fits)
            self._record(exact, is_step=False)


def _scale_codes(block: Block, fit: CodeFit, scale: float) -> CodeFit:
    return replace(fit, codes=fit.codes * scale)


def _outcome(block: Block, fit: CodeFit) -> tuple[float, int]:
    return fit.objective, fit.unfinished


def _weights(block: Block, fit: CodeFit, atoms: Array, shared: Array, order: Array) -> Weights:
    return Weights(shared, fit.codes[:, order], atoms[order], fit.intercepts)
