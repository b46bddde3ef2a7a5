"""Learning the covariance of the tasks' weights by marginal likelihood.

Each structure starts from the fit of the next simpler one: spherical, diagonal, then correlated.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from manyfit._methods.convex.per_task import with_offset
from manyfit._methods.numerics.lbfgs import Bounds, minimize_in_box
from manyfit._methods.random_effects.covariances import Family
from manyfit._methods.random_effects.majorant import Majorant
from manyfit._methods.random_effects.marginal import (
    Covariance,
    Mixed,
    Mode,
    Tasks,
    find_mode,
    gradient,
)
from manyfit._methods.rows.problem import Control, Prior, Problem, Solution
from manyfit._methods.rows.tasks import Block, TaskData
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Floats

STRUCTURES = ("spherical", "diagonal", "low_rank", "full")
FLAT = 1e-9  # a prior precision, relative to the data's, that stands for none
SEED = 0.02  # the variance, over a task's sampling variance, from which a new direction starts
EVIDENCE_PER_PARAMETER = 1.5  # chance alone gives the best new direction about 1
MANY_FEATURES, MANY_TASKS = 200, 20  # from both on, EM's few exact steps beat L-BFGS's many
EM_STEPS = 100
LEVELS = (-40, 10)  # the range of the log of `shared_alpha` over a typical one


@dataclass(frozen=True)
class Structure:
    name: str
    rank: int | None = None  # None adds directions while the evidence for them lasts
    evenness: float = 0.0
    independence: float = 0.0


@dataclass(frozen=True)
class Variances:
    """What was learned, in the objective's units: D is the inverse of the penalty's matrix."""

    structure: Structure
    covariance: Covariance
    shared_alpha: float


def learn_variances(
    problem: Problem, structure: Structure, control: Control, start: Solution | None = None
) -> Solution:
    learner = _Learner(problem, control)
    earlier = start.state if start is not None and isinstance(start.state, Variances) else None
    reached = -1 if earlier is None else STRUCTURES.index(earlier.structure.name)
    mode = learner.first_mode(earlier)
    if reached < 0 or structure.name == "spherical":
        mode = learner.optimise(
            learner.diagonal_family(tied=True), mode, structure.name == "spherical"
        )
    if structure.name == "diagonal" or (structure.name != "spherical" and reached < 1):
        family = replace(learner.diagonal_family(tied=False), evenness=structure.evenness)
        mode = learner.optimise(family, mode, structure.name == "diagonal")
    if structure.name == "low_rank":
        mode = learner.low_rank(structure, mode)
    elif structure.name == "full":
        mode = learner.full(structure, mode)
    return learner.solution(structure, mode)


def log_evidence(problem: Problem, control: Control) -> float:
    """The best log marginal likelihood of a diagonal covariance, up to a constant of y's."""
    learner = _Learner(problem, control)
    mode = learner.first_mode(None)
    for tied in (True, False):
        family = learner.diagonal_family(tied)
        mode = learner.optimise(family, mode, False)
    return -learner.objective(family, mode)


def apply_variances(
    problem: Problem, variances: Variances, share: float, control: Control
) -> Solution:
    """Fit the weights under variances that were learned on a sample with this share of the rows."""
    learner = _Learner(problem, control)
    # The objective is a mean over rows, so the same beliefs weigh less beside more of them.
    covariance = variances.covariance.scaled(1 / share)
    variances = Variances(variances.structure, covariance, variances.shared_alpha * share)
    return learner.solution(variances.structure, learner.first_mode(variances))


def fit_new_tasks(problem: Problem, covariance: Covariance, shared: Floats) -> Solution:
    """Each task's mode around fixed shared models; `covariance` is in the objective's units."""
    data, width = problem.data, len(covariance.diagonal)
    alone = data.transform(with_offset, shared)
    mixed = Mixed(alone, problem.loss, 1.0, np.zeros(width, bool), 0 * shared, 1.0)
    mode = find_mode(mixed, covariance, np.zeros(width))
    parts = data.map(_weights, mode.tasks, covariance, shared)
    return Solution(problem, parts, None, np.nan, np.nan, 1, mode.converged)


class _Learner:
    def __init__(self, problem: Problem, control: Control) -> None:
        self.problem, self.control = problem, control
        data = problem.data
        mass, counted, rows = data.total(_sizes)
        # Weights that average under 1 cannot mean repeats, so they are taken as relative.
        observations = max(counted, rows, 1)
        self.repeats = observations / (mass or 1.0)
        squares = np.append(data.mean_squares, mass)
        self.information = self.repeats * problem.loss_curvature * squares
        self.learns_intercept = problem.fit_intercept and problem.intercept_alpha is None
        self.learns_ridge = (
            problem.fit_shared and problem.shared_alpha is None and squares[:-1].any()
        )
        free_intercepts = problem.fit_intercept and problem.intercept_alpha == 0
        mask = np.append(np.full(data.n_features, problem.fit_shared), problem.fit_intercept)
        flat = data.n_tasks if free_intercepts else problem.fit_intercept * data.n_groups
        if problem.fit_shared and problem.shared_alpha == 0:
            flat += _feature_rank(data, problem.fit_intercept)
        dof = max(observations - flat, 1)
        self.mixed = Mixed(data, problem.loss, self.repeats, mask, problem.no_shared(), dof)
        self.typical_alpha = (
            self.information[:-1].max(initial=1e-300) * data.n_groups / self.repeats
        )
        self.n_iter, self.converged = 0, True

    @cached_property
    def units(self) -> Floats:
        live = (self.information > 0) & np.append(
            np.ones(len(self.information) - 1, bool), self.learns_intercept
        )
        return np.sqrt(self.problem.data.n_tasks / np.where(live, self.information, np.inf))

    @cached_property
    def fixed(self) -> Floats:
        """The intercepts' variance, if `intercept_alpha` sets it."""
        problem, fixed = self.problem, np.zeros(len(self.units))
        if problem.fit_intercept and not self.learns_intercept:
            least = FLAT * max(self.information[-1], 1.0) / problem.data.n_tasks
            fixed[-1] = 1 / max(self.repeats * problem.intercept_precision, least)
        return fixed

    def ridge(self, shared_alpha: float) -> Floats:
        strength = self.repeats * shared_alpha / self.problem.data.n_groups
        floor = FLAT * np.where(self.information > 0, self.information, 1.0)
        return floor + np.append(np.full(len(floor) - 1, strength), 0.0)

    def shared_alpha(self, mode: Mode) -> float:
        if not self.learns_ridge:
            return self.problem.shared_alpha or 0.0
        strength = (mode.ridge - self.ridge(0.0))[:-1].max()
        return float(strength * self.problem.data.n_groups / self.repeats)

    def first_mode(self, earlier: Variances | None) -> Mode:
        given = self.problem.shared_alpha or 0.0
        if earlier is not None:
            ridge = self.ridge(earlier.shared_alpha if self.learns_ridge else given)
            covariance = earlier.covariance.scaled(1 / self.repeats)
            diagonal = np.where(self.units > 0, covariance.diagonal, self.fixed)
            return find_mode(self.mixed, replace(covariance, diagonal=diagonal), ridge)
        # Guess that shared weights, the tasks' weights and their intercepts each matter somewhat.
        total = self.information[:-1].sum() or 1.0
        diagonal = np.append(np.full(len(self.units) - 1, 0.3 * self.mixed.dof / total), 0.3)
        diagonal[-1] /= self.problem.loss_curvature
        covariance = Covariance(
            np.where(self.units > 0, diagonal, self.fixed), np.empty((0, len(diagonal)))
        )
        guess = total / self.mixed.dof * self.problem.data.n_groups / self.repeats
        return find_mode(self.mixed, covariance, self.ridge(guess if self.learns_ridge else given))

    def diagonal_family(self, tied: bool) -> Family:
        units, live = self.units.copy(), self.units > 0
        labels = np.arange(len(units))
        if tied and live[:-1].any():
            features = np.append(live[:-1], False)
            units[features], labels[features] = np.mean(units[features] ** -2.0) ** -0.5, 0
        ties = np.full(len(units), -1)
        ties[live] = np.unique(labels[live], return_inverse=True)[1]
        return Family(units, ties, self.fixed, self.problem.data.n_tasks, np.empty((0, len(units))))

    def optimise(
        self, family: Family, mode: Mode, is_last: bool, start: Covariance | None = None
    ) -> Mode:
        """Over the family's vector and `shared_alpha`."""
        data = self.problem.data
        first = family.vector(start or mode.covariance)
        # A unit of the vector is about one standard error, so this is statistical precision.
        precision = min(100 * self.control.tol, 0.3) if is_last else 0.3
        is_wide = data.n_features >= MANY_FEATURES and data.n_tasks >= MANY_TASKS * data.n_groups
        is_short = 4 * data.n_rows <= data.n_tasks * data.n_features  # or EM's steps are as dear
        by_em = is_wide and is_short and self.problem.loss.is_quadratic
        method = self._by_em if by_em else self._directly
        vector, ridge, mode = method(family, mode, first, precision)
        return find_mode(self.mixed, family.covariance(vector, snap=True), ridge, mode)

    def objective(self, family: Family, mode: Mode) -> float:
        prior = self.problem.data.n_groups * np.log(mode.ridge[:-1]).sum() / 2
        return mode.value + family.shrinkage(mode.covariance)[0] - self.problem.fit_shared * prior

    def _directly(
        self, family: Family, mode: Mode, first: Floats, precision: float
    ) -> tuple[Floats, Floats, Mode]:
        """L-BFGS, with the log of `shared_alpha` as one more entry."""
        mixed, alpha, n_groups = self.mixed, self.shared_alpha(mode), self.problem.data.n_groups
        stiffness = np.sqrt(max(np.count_nonzero(self.information[:-1]) * n_groups / 4, 0.5))

        def ridge_at(level: float) -> Floats:
            learned = self.typical_alpha * np.exp(level / stiffness)
            return self.ridge(learned if self.learns_ridge else alpha)

        def evaluate(vector: Floats) -> tuple[float, Floats]:
            nonlocal mode
            covariance, ridge = family.covariance(vector[:-1]), ridge_at(vector[-1])
            mode = find_mode(mixed, covariance, ridge, mode)
            in_covariance, in_ridge = gradient(mixed, mode, covariance.loadings)
            terms = (in_ridge - n_groups / (2 * ridge)) * (ridge - self.ridge(0.0))
            chained = family.chain(vector[:-1], in_covariance + family.shrinkage(covariance)[1])
            slope = self.learns_ridge * terms[:-1].sum() / stiffness
            return self.objective(family, mode), np.append(chained, slope)

        level = np.clip(np.log(alpha / self.typical_alpha), *LEVELS) if self.learns_ridge else 0.0
        bounds = [*family.bounds(), (LEVELS[0] * stiffness, LEVELS[1] * stiffness)]
        start = np.append(first, level * stiffness)
        found = self._minimize(evaluate, start, bounds, precision, 3 * precision**2, mode)
        return found[:-1], ridge_at(found[-1]), mode

    def _by_em(
        self, family: Family, mode: Mode, vector: Floats, precision: float
    ) -> tuple[Floats, Floats, Mode]:
        """L-BFGS on one majorant after another, with MacKay's update of `shared_alpha`."""
        mixed, reached = self.mixed, np.inf
        # The sampling error of the objective grows with the vector, and so may what is left of it.
        slack = 30 * precision * max(len(vector) / MANY_FEATURES, 1.0)

        def evaluate(vector: Floats) -> tuple[float, Floats]:
            covariance = family.covariance(vector)
            value, in_covariance, _ = majorant.evaluate(covariance)
            cost, pull = family.shrinkage(covariance)
            return value + cost, family.chain(vector, in_covariance + pull)

        for _ in range(EM_STEPS):
            majorant, ridge = Majorant.at(mixed, mode), mode.ridge
            vector = self._minimize(evaluate, vector, family.bounds(), precision, slack / 30, mode)
            covariance = family.covariance(vector)
            if self.learns_ridge:
                used = (1 - ridge * mode.uncertainty.diagonal(axis1=1, axis2=2))[:, :-1].sum()
                size = (mode.shared[:, :-1] ** 2).sum() / majorant.evaluate(covariance)[2]
                alpha = used / max(size, 1e-200) * len(mode.shared) / self.repeats
                ridge = self.ridge(np.clip(alpha, *self.typical_alpha * np.exp(LEVELS)))
            # A variance that a wrong ridge drove to 0, a stationary point, would never come back.
            if not np.allclose(ridge, mode.ridge, rtol=0.3, atol=0.0):
                vector = family.vector(covariance)
            mode = find_mode(mixed, covariance, ridge)
            last, reached = reached, self.objective(family, mode)
            if last - reached <= slack or self.n_iter >= self.control.max_iter:
                break
        self.converged &= last - reached <= slack
        return vector, ridge, mode

    def _minimize(
        self, evaluate: Callable[[Floats], tuple[float, Floats]], start: Floats, bounds: Bounds,
        precision: float, least_gain: float, mode: Mode,
    ) -> Floats:  # fmt: skip
        found, status = minimize_in_box(
            evaluate, start, bounds, gtol=precision, ftol=least_gain / max(abs(mode.value), 1.0),
            max_iter=self.control.max_iter,
        )  # fmt: skip
        self.n_iter, self.converged = self.n_iter + status.n_iter, status.converged
        return found

    def low_rank(self, structure: Structure, mode: Mode) -> Mode:
        most = min(int((self.units > 0).sum()), self.problem.data.n_tasks)
        wanted = most if structure.rank is None else min(structure.rank, most)
        is_fitted = not len(mode.covariance.loadings)  # any that it has were fitted to other rows
        for _ in range(4):
            known = mode.covariance.loadings[:wanted]
            frame = self._frame(mode, structure)
            room = wanted - len(known) if is_fitted or structure.rank is not None else 0
            new = self._new_loadings(mode, frame, room, structure.rank is None)
            if not len(new) and (is_fitted or not wanted):
                break
            start = replace(mode.covariance, loadings=np.vstack([known, new]))
            family = self._correlated(
                self.diagonal_family(False), structure, frame, len(start.loadings)
            )
            grown = self.optimise(family, mode, True, start)
            if structure.rank is not None:
                return grown
            # Uneven tasks make the forecast too hopeful, so look at what the directions did gain.
            if is_fitted and mode.value - grown.value < len(new) * len(frame):
                break
            mode, is_fitted = grown, True
        if len(mode.covariance.loadings):
            return mode
        return self.optimise(
            replace(self.diagonal_family(False), evenness=structure.evenness), mode, True
        )

    def full(self, structure: Structure, mode: Mode) -> Mode:
        live, frame = self.units > 0, self._frame(mode, structure)
        if not live.any():
            return mode
        units = self.units[live]
        relative = mode.covariance.dense[np.ix_(live, live)] / np.outer(units, units)
        values, vectors = np.linalg.eigh(relative)
        loadings = np.zeros((len(units), len(live)))
        loadings[:, live] = (vectors * np.sqrt(np.maximum(values, SEED))) @ vectors.T * units
        family = replace(self.diagonal_family(False), ties=np.full(len(live), -1))
        family = self._correlated(family, structure, frame, len(loadings))
        mode = self.optimise(family, mode, True, Covariance(self.fixed, loadings))
        # A direction that is left near its starting size was never wanted.
        turn, sizes, _ = np.linalg.svd(mode.covariance.loadings[:, live] / units)
        kept = Covariance(self.fixed, turn.T[sizes**2 > 2 * SEED] @ mode.covariance.loadings)
        simpler = find_mode(self.mixed, kept, mode.ridge, mode)
        return simpler if simpler.value <= mode.value else mode

    def _correlated(self, family: Family, structure: Structure, frame: Floats, rank: int) -> Family:
        family = replace(family, evenness=structure.evenness, independence=structure.independence)
        return replace(family, frame=frame, rank=rank)

    def _frame(self, mode: Mode, structure: Structure) -> Floats:
        """Rows in whose coordinates a task's estimate has the identity as its covariance."""
        live, n_tasks = self.units > 0, self.problem.data.n_tasks
        totals = (mode.covariance.variances + self.units**2)[live]
        mean = mode.information[np.ix_(live, live)] / n_tasks
        mean = mean + np.diag((0.02 + structure.independence / n_tasks) / totals)
        frame = np.zeros((len(mean), len(live)))
        frame[:, live] = scipy.linalg.solve_triangular(
            np.linalg.cholesky(mean), np.eye(len(mean)), lower=True
        )
        return frame

    def _new_loadings(self, mode: Mode, frame: Floats, most: int, needs_evidence: bool) -> Floats:
        """The directions in which the tasks' scores vary more than the model expects."""
        n_tasks = self.problem.data.n_tasks
        surplus = -2 * gradient(self.mixed, mode, frame)[0][1:] @ frame.T / n_tasks
        values, vectors = np.linalg.eigh(surplus)
        values, vectors = np.maximum(values[::-1][:most], 0.01), vectors.T[::-1][:most]
        gains = n_tasks * (values - np.log1p(values)) / 2
        kept = gains > (EVIDENCE_PER_PARAMETER * len(frame) + 2 if needs_evidence else -1)
        return (np.sqrt(values)[:, None] * vectors)[kept] @ frame

    def solution(self, structure: Structure, mode: Mode) -> Solution:
        problem, covariance = self.problem, mode.covariance.scaled(self.repeats)
        variances = Variances(structure, covariance, self.shared_alpha(mode))
        if self.learns_intercept:
            spread = covariance.variances[-1]
            problem = replace(
                problem, intercept_alpha=problem.data.n_tasks / spread if spread else np.inf
            )
        problem = replace(problem, shared_alpha=variances.shared_alpha)
        parts = problem.data.map(_weights, mode.tasks, mode.covariance, mode.shared)
        prior = Prior(covariance.loadings[:, :-1], np.sqrt(covariance.diagonal[:-1]))
        details = {
            "covariance": covariance,
            "noise": mode.noise,
            "repeats": self.repeats,
            "has_noise": problem.loss.is_quadratic,
        }
        return Solution(
            problem, parts, prior, mode.value, np.nan, max(self.n_iter, 1),
            self.converged and mode.converged, state=variances, details=details,
        )  # fmt: skip


def _sizes(block: Block) -> tuple[float, float, int]:
    return float(block.weight.sum()), float(block.count.sum()), int(np.count_nonzero(block.weight))


def _gram(block: Block) -> Floats:
    return block.design.gram(block.weight)


def _feature_rank(data: TaskData, has_intercept: bool) -> int:
    gram = data.total(_gram) if has_intercept else data.total(_gram)[:-1, :-1]
    sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    return int((np.linalg.eigvalsh(gram / np.outer(sizes, sizes)) > 1e-9).sum()) - has_intercept


def _weights(block: Block, tasks: Tasks, covariance: Covariance, shared: Floats) -> Weights:
    own = covariance.times(tasks.scores)
    return Weights(shared, own[:, :-1], None, own[:, -1])
