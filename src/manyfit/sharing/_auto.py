"""The default: which kinds to try, and how much of each to use.

Random effects with a diagonal covariance are the anchor, since no other single kind beats them on
most real tables. The other kinds join, in a fixed order, while a count of multiplications that
depends on the problem's shape alone stays in budget. So the result never depends on the clock.
"""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from manyfit._progress import part
from manyfit._random_effects.solve import apply_variances
from manyfit._rows.problem import Control, Problem, Solution
from manyfit._rows.tasks import Block, TaskData
from manyfit._tuning.blend import blend
from manyfit._tuning.folds import Folds
from manyfit._tuning.search import Candidate, Search, cross_validate
from manyfit._typing import Array
from manyfit.sharing._base import Sharing
from manyfit.sharing._mean import Mean
from manyfit.sharing._pooled import Pooled
from manyfit.sharing._random_effects import RandomEffects
from manyfit.sharing._trace_norm import TraceNorm

BUDGET = 2.5e11  # multiplications for all validation: roughly 20 seconds of one core
LARGEST_LIKELIHOOD = 3e10  # multiplications of one evaluation; past it, no random effects
SAMPLE_ROWS, LEAST_SAMPLE_TASKS = 30_000, 1000  # kinds are chosen on a sample about this large
FINAL_SAMPLE = 4  # their variances are learned on a sample this many times larger
HELD_OUT_ROWS = 4000  # folds past the second are used until this many rows are held out
ANCHOR_SHARE, SPHERICAL_EXTRA = 0.55, 0.2  # before validation; all but the anchor split the rest
DENSE_WEIGHTS = 2**24  # the most cells of V in an average of kinds, which is dense


@dataclass(frozen=True)
class _Option:
    kind: Sharing
    evaluations: float  # the cost of one fold, in evaluations of the marginal likelihood


def choose_automatically(problem: Problem, search: Search) -> tuple[list[Candidate], Array]:
    """Return the kinds that were tried, and each one's share of the model."""
    data = problem.data
    if data.n_tasks == data.n_groups:
        return [Pooled().tune(problem, search, False)], np.ones(1)
    sample, search = _sample(problem, search)
    cost = _likelihood_cost(sample)
    if problem.loss.has_newton_solve and cost <= LARGEST_LIKELIHOOD:
        candidates, prior = _with_random_effects(sample, search, cost)
    else:
        kinds = [TraceNorm(), Mean()]
        candidates = [
            kind.tune(sample, replace(search, report=part(search.report, n, len(kinds))), True)
            for n, kind in enumerate(kinds)
        ]
        prior = np.full(2, 0.5)
        if data.n_tasks * data.n_features > DENSE_WEIGHTS:
            prior = np.eye(2)[np.argmin([candidate.loss for candidate in candidates])]
    shares, used = prior.copy(), np.flatnonzero(prior)
    if len(used) > 1:
        held_out = [h for n in used if (h := candidates[n].held_out) is not None]
        shares[used] = blend(sample, held_out, prior[used])
    if sample is not problem:
        candidates = [_on_all_tasks(candidate, data) for candidate in candidates]
        shares = np.eye(len(shares))[shares.argmax()]  # each kind would cost a fit on all tasks
    return candidates, shares


def _with_random_effects(
    problem: Problem, search: Search, cost: float
) -> tuple[list[Candidate], Array]:
    data = problem.data
    width, anchor = data.n_features + 1, RandomEffects()
    options = [_Option(RandomEffects("low_rank"), 25)] if data.n_tasks > 4 else []
    if data.n_tasks >= width / 2:
        options.append(_Option(RandomEffects("full", shrinkage=2.0 * width), 50))
    options.append(_Option(TraceNorm(), 200))
    spare = BUDGET / (cost * search.folds.n_folds) - 25
    affordable = [
        o.kind
        for o, spent in zip(options, np.cumsum([o.evaluations for o in options]), strict=True)
        if spent <= spare
    ]
    if spare < 0:
        # With enough tasks, likelihood alone tells whether they share a few directions.
        only = RandomEffects("low_rank") if data.n_tasks >= 100 else anchor
        return [Candidate(only, problem)], np.ones(1)
    kinds = [RandomEffects("spherical"), anchor, *affordable]
    candidates, prior = [], np.ones(len(kinds))
    starts: list[Solution | None] = [None] * search.folds.n_folds
    for number, kind in enumerate(kinds):
        report = part(search.report, number, len(kinds))
        if not isinstance(kind, RandomEffects):
            candidates.append(kind.tune(problem, replace(search, report=report), True))
            continue
        report(kind.label(), 0.0)
        trial, solutions, held_out = cross_validate(kind, problem, search, starts)
        candidates.append(Candidate(kind, problem, trial, [trial], held_out, solutions[0]))
        if number < 2:
            starts = list(solutions)
        elif not any(len(solution.state.covariance.loadings) for solution in solutions):
            prior[number] = 0  # it found no direction, so it is the anchor again
    prior[1] = 0
    prior *= (1 - ANCHOR_SHARE - SPHERICAL_EXTRA) / prior.sum()
    prior[:2] += SPHERICAL_EXTRA, ANCHOR_SHARE
    return candidates, prior


def _sample(problem: Problem, search: Search) -> tuple[Problem, Search]:
    """The tasks and folds to choose on. Folds that the user gave are used as they are."""
    if search.deal_folds is None:
        return problem, search
    data = problem.data.sample(_sample_size(problem.data), search.control.seed)
    deal = search.deal_folds

    @cache
    def make_folds() -> Folds:
        folds = deal(data)
        needed = int(np.ceil(HELD_OUT_ROWS * folds.n_folds * data.n_groups / data.n_rows))
        return replace(folds, n_folds=min(max(needed, 2), folds.n_folds))

    search = replace(search, make_folds=make_folds)
    return problem if data is problem.data else replace(problem, data=data), search


def _sample_size(data: TaskData) -> int:
    """Tasks a group. Sampling only pays if it leaves out most of them."""
    size = max(LEAST_SAMPLE_TASKS, round(SAMPLE_ROWS * data.n_tasks / data.n_rows))
    return size if 2 * size < data.n_tasks // data.n_groups else data.n_tasks


def _on_all_tasks(candidate: Candidate, data: TaskData) -> Candidate:
    problem = replace(candidate.problem, data=data)
    candidate = replace(candidate, sample=candidate.problem.data)
    if isinstance(candidate.sharing, RandomEffects):
        return replace(
            candidate, problem=problem, solve=partial(_from_larger_sample, candidate, problem)
        )
    return replace(candidate, problem=problem, start=None)


def _from_larger_sample(candidate: Candidate, problem: Problem, control: Control) -> Solution:
    data = problem.data.sample(FINAL_SAMPLE * _sample_size(problem.data), control.seed)
    rough = replace(control, tol=max(control.tol, 1e-3))  # the sample's own error is larger
    learned = candidate.sharing.solve(replace(problem, data=data), rough, candidate.start)
    if data is problem.data:
        return learned
    share = data.n_counted / problem.data.n_counted
    solution = apply_variances(problem, learned.state, share, control)
    return replace(solution, n_iter=learned.n_iter, converged=learned.converged)


def _likelihood_cost(problem: Problem) -> float:
    """About how many multiplications one evaluation of the marginal likelihood takes."""
    data, width = problem.data, problem.data.n_features + 1
    cost = data.total(_block_cost, width) + 2 * data.n_groups * width**3
    return 3 * cost + 6 * data.n_rows * width * (width + 50) if problem.loss.is_margin else cost


def _block_cost(block: Block, width: int) -> float:
    sizes = np.minimum(np.diff(block.starts), width + 1.0)
    return float(sizes @ ((width + 50) * (2 * width + 4 * sizes)))
