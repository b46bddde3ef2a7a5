"""Choose the strength, the weights' power and whether to refit, on held-out entries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from manyfit._methods.matrix.entries import Entries
from manyfit._methods.matrix.factors import Factors
from manyfit._methods.matrix.model import Model
from manyfit._methods.matrix.offsets import Offsets, fit_offsets
from manyfit._methods.matrix.problem import Problem
from manyfit._methods.matrix.refit import refit
from manyfit._methods.matrix.rows import Observed
from manyfit._methods.matrix.trace import ROUGH, Solver
from manyfit._methods.tuning.folds import held_out_cells
from manyfit._methods.tuning.path import follow
from manyfit._progress import Report, part

ENOUGH_HELD_OUT = 15_000  # further folds are skipped
MOST_HELD_OUT = 100_000
GAIN = 1e-3  # the share of the squared error that a later, costlier fit must save
CHEAP_RANK = 15  # past this, it must save more in proportion
STEP_ITERATIONS = 12  # predictions settle long before the gap does
MAX_STEPS = 40


@dataclass(frozen=True)
class Trial:
    strength: float  # for all the entries
    power: float
    refit: bool
    rank: int
    error: float  # the held-out mean square


@dataclass(frozen=True)
class Step:
    """A strength on the path."""

    plain: Trial  # without a refit
    best: Trial
    leader: Trial  # the best on the path up to here
    strides: tuple[float, float]  # the least and the most by which the next strength is lower
    is_miss: bool = False
    idle_rank: int = -1  # at which a refit is known not to gain


@dataclass(frozen=True)
class Fold:
    training: Observed
    held_out: Entries
    offsets: Offsets | None  # of the training entries alone

    @classmethod
    def of(cls, training: Observed, held_out: Entries, offsets: Offsets | None) -> "Fold":
        """Its offsets are shrunk as those of all the entries are."""
        own = offsets and fit_offsets(training.entries(), offsets.shrinkage, 1e-3)
        return cls(training, held_out, own)


def make_folds(observed: Observed, offsets: Offsets | None, n_folds: int, seed: int) -> list[Fold]:
    """All observations of a cell stay together, or repeats would reward learning them by heart."""
    n_folds = min(max(n_folds, len(observed) // MOST_HELD_OUT), len(observed))
    return [
        Fold.of(observed.subset(~held), observed.subset(held).entries(), offsets)
        for held in held_out_cells(len(observed), n_folds, ENOUGH_HELD_OUT, seed)
    ]


class Search:
    """Follows the path of solutions down from W = 0 until the held-out error stops falling."""

    def __init__(
        self, observed: Observed, folds: list[Fold], max_rank: int | None, seed: int
    ) -> None:
        self.folds, self.max_rank, self.seed = folds, max_rank, seed
        self.total = float(observed.count.sum())
        # The noise's singular values, which the strength has to match, grow as the root of N.
        kept = np.mean([fold.training.count.sum() for fold in self.folds])
        self.scale = float(np.sqrt(self.total / kept))
        self.floor = 1e-10 * observed.y.var()
        self.is_large = len(observed) > 1_000_000
        self.trials: list[Trial] = []
        self.best: Trial | None = None
        self.start: Factors | None = None  # a fold's trace-norm fit at the best trial

    def run(self, powers: Sequence[float], refits: Sequence[bool], report: Report) -> Trial:
        """A refit forgets the weights, so further powers are tried only for the plain fit."""
        self._follow(powers[0], refits, part(report, 0, len(powers)))
        plain = min((trial.error for trial in self.trials if not trial.refit), default=np.inf)
        assert self.best is not None
        if plain <= 1.01 * self.best.error:
            for index, power in enumerate(powers[1:], 1):
                self._follow(power, [False], part(report, index, len(powers)))
        return self.best

    def fit(self, observed: Observed) -> Model:
        """The best trial on other entries of the same matrix, as exactly as predictions need."""
        best, like = self.best, self.folds[0].offsets
        assert best is not None
        offsets = like and fit_offsets(observed.entries(), like.shrinkage, 1e-3)
        problem = Problem(observed, offsets, best.power)
        solver = Solver(problem, 3 * STEP_ITERATIONS, self.max_rank, self.seed, self.start)
        strength = best.strength * float(np.sqrt(observed.count.sum() / self.total))
        factors = solver.penalised(strength, ROUGH, certify=False).factors
        if best.refit:
            return refit(observed, factors)
        return Model.of_trace_norm(factors, observed, strength, best.power)

    def _follow(self, power: float, refits: Sequence[bool], report: Report) -> None:
        problems = [Problem(fold.training, fold.offsets, power) for fold in self.folds]
        solvers = [Solver(problem, 0, self.max_rank, self.seed) for problem in problems]
        top = 1.1 * max(solver.largest_strength() for solver in solvers) or 1.0
        empty = self._score(solvers, top, False)
        first = replace(empty, refit=refits[0])  # at rank 0 there is nothing to refit
        self._keep([first], solvers)

        def attempt(last: Step, number: int) -> Step:
            leader, before = last.leader, last.plain
            report(
                f"Tuning: rank {before.rank}, error {leader.error**0.5:.4g}", 1 - 3 / (number + 3)
            )
            if leader.error <= self.floor:
                return replace(last, is_miss=True)
            plain, best = self._step(solvers, last, refits)
            # While shrinkage is most of the plain fit's error, a weak direction may lie ahead.
            is_early = plain.rank <= before.rank or plain.error > 1.5 * leader.error
            strides = 1.4 if is_early else 1.1, 4.0 if plain.error < 0.4 * before.error else 2.0
            step = Step(plain, best, leader, strides, False, last.idle_rank)
            if self._beats(best, leader):
                return replace(step, leader=best)
            if is_early and self._beats(plain, before):
                return replace(step, idle_rank=plain.rank if self.is_large else -1)
            return replace(step, is_miss=True)

        def gives_up(steps: list[Step], best: Step) -> bool:
            last = steps[-1].best
            is_costly = last.rank > CHEAP_RANK * (1 if self.is_large else 2)
            is_hopeless = is_costly or last.error > 1.01 * best.leader.error
            return steps[-1].is_miss and (is_hopeless or sum(step.is_miss for step in steps) == 2)

        # The first step must end well under the top, even if all directions enter together there.
        start = Step(empty, first, first, (1.35, 2.0))
        follow(start, range(MAX_STEPS), attempt, lambda a, b: a.leader is not b.leader, gives_up)

    def _step(
        self, solvers: list[Solver], step: Step, refits: Sequence[bool]
    ) -> tuple[Trial, Trial]:
        """Lower the strength by a factor within the strides, so that the rank grows by about half.

        Just under the noise's top singular value, a large matrix's rank leaps into the thousands.
        So the rank is capped, and a step that meets the cap is retaken shorter, or given up.
        Returns the plain trial and the best one.
        """
        last, leader, strides = step.plain, step.leader, step.strides
        above, growth = last.strength / self.scale, max(8, last.rank // 2)
        entry = solvers[0].entry_strength(growth)
        strength = float(np.clip(entry, above / strides[1], above / strides[0]))
        for _ in range(5):
            for solver in solvers:
                solver.max_iter = solver.n_iter + STEP_ITERATIONS
                solver.max_rank = min(last.rank + 3 * growth, self.max_rank or np.inf)
                solver.penalised(strength, ROUGH, certify=False)
            plain = self._score(solvers, strength, False)
            trials = [plain] if False in refits else []
            if True in refits and plain.rank != step.idle_rank:
                trials.append(self._score(solvers, strength, True))
            best = min(trials, key=lambda trial: trial.error, default=leader)
            if not solvers[0].is_capped() or solvers[0].max_rank == self.max_rank:
                self._keep(trials, solvers)
                break
            if not self._beats(best, leader):
                break
            strength = float(np.sqrt(strength * above))
        return plain, best

    def _score(self, solvers: list[Solver], strength: float, refitted: bool) -> Trial:
        squares = total = 0.0
        for solver, fold in zip(solvers, self.folds, strict=True):
            factors = refit(fold.training, solver.factors).factors if refitted else solver.factors
            held_out = fold.held_out
            squares += held_out.count @ (held_out.y - factors.predict(held_out.cells)) ** 2
            total += held_out.count.sum()
        power, rank = solvers[0].problem.power, solvers[0].factors.rank
        return Trial(strength * self.scale, power, refitted, rank, float(squares / total))

    def _keep(self, trials: list[Trial], solvers: list[Solver]) -> None:
        self.trials += trials
        for trial in trials:
            if self.best is None or self._beats(trial, self.best):
                self.best, self.start = trial, solvers[0].factors

    def _beats(self, trial: Trial, other: Trial) -> bool:
        gain = GAIN * (max(trial.rank / CHEAP_RANK, 1) if trial.rank > other.rank else 1)
        return trial.error < (1 - gain) * other.error - self.floor
