"""The default: which kinds to try, and how much of each to use.

Random effects with a diagonal covariance are the anchor, since no other single kind beats them on
most real tables. The other kinds join, in a fixed order, while a count of multiplications that
depends on the problem's shape alone stays in budget. So the result never depends on the clock.
With too many features for a variance each, a ridge around the mean task is the anchor instead.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from manyfit._methods.random_effects.solve import apply_variances, log_evidence
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._methods.rows.tasks import MANY_FEATURES, Block, TaskData
from manyfit._methods.tuning.blend import blend
from manyfit._methods.tuning.folds import Folds
from manyfit._methods.tuning.race import race
from manyfit._methods.tuning.search import Candidate, Search, cross_validate
from manyfit._model.likelihoods import Squared
from manyfit._progress import part
from manyfit._typing import Floats
from manyfit.sharing._base import Sharing
from manyfit.sharing._joint_sparse import JointSparse
from manyfit.sharing._mean import Mean
from manyfit.sharing._pooled import Pooled
from manyfit.sharing._random_effects import RandomEffects
from manyfit.sharing._trace_norm import TraceNorm
from manyfit.sharing._within_tasks import Ranges, own_ranges

BUDGET = 2.5e11  # multiplications for all validation: roughly 20 seconds of one core
LARGEST_LIKELIHOOD = 3e10  # multiplications of one evaluation; past it, no random effects
SAMPLE_ROWS, LEAST_SAMPLE_TASKS = 30_000, 1000  # kinds are chosen on a sample about this large
FINAL_SAMPLE = 3  # their variances are learned on a sample this many times larger
HELD_OUT_ROWS = 4000  # folds are used until this many rows are held out
ANCHOR_SHARE, SPHERICAL_EXTRA = 0.55, 0.2  # before validation; all but the anchor split the rest
ROWS_PER_VARIANCE = 20  # with fewer, a variance for each of many features fits noise
MANY_TASKS = 100  # from here on, likelihood alone tells whether they share a few directions
DENSE_WEIGHTS = 2**24  # the most cells of V in an average of kinds, which is dense
CLEAR_EVIDENCE, EVIDENCE_PER_ROW = 5.0, 0.02  # in log likelihood, for centring inside each task


def choose_automatically(problem: Problem, search: Search) -> tuple[list[Candidate], Floats]:
    """Return the kinds that were tried, and each one's share of the model."""
    data = problem.data
    if data.n_tasks == data.n_groups:
        return [Pooled().tune(problem, search, False)], np.ones(1)
    ranges = None if problem.has_kernel else own_ranges(problem.data)
    if ranges is None or not _centring_helps(problem, ranges, search):
        return _choose(problem, search)
    inner, search = ranges.applied(problem, search)
    candidates, shares = _choose(inner, search)
    return [ranges.around(candidate, problem) for candidate in candidates], shares


def _centring_helps(problem: Problem, ranges: Ranges, search: Search) -> bool:
    """By marginal likelihood; a loss that has none is judged by least squares."""
    if search.deal_folds is None and search.folds.hold_out_tasks():
        return False  # the question is about new tasks, whose ranges are not known
    loss = problem.loss if problem.loss.has_newton_solve else Squared()
    data = problem.data.sample(_sample_size(problem.data), search.control.seed)
    problem = replace(problem, data=data, loss=loss)
    cost = _likelihood_cost(problem)
    is_dear = cost > LARGEST_LIKELIHOOD or _has_too_many_features(problem, cost, 5)
    if is_dear or not problem.fit_intercept:
        return False
    plain, centred = (
        log_evidence(p, search.fold_control) for p in (problem, ranges.apply(problem))
    )
    return centred - plain > max(CLEAR_EVIDENCE, EVIDENCE_PER_ROW * data.n_rows)


def _choose(problem: Problem, search: Search) -> tuple[list[Candidate], Floats]:
    data = problem.data
    sample, search = _sample(problem, search)
    cost = _likelihood_cost(sample)
    if _has_too_many_features(sample, cost, search.folds.n_folds):
        candidates, prior = _with_ridge(sample, search)
    elif problem.loss.has_newton_solve and cost <= LARGEST_LIKELIHOOD:
        candidates, prior = _with_random_effects(sample, search, cost, sample is not problem)
    else:
        kinds = [TraceNorm(), Mean()]
        candidates = [
            kind.tune(sample, replace(search, report=part(search.report, n, len(kinds))), True)
            for n, kind in enumerate(kinds)
        ]
        prior = np.full(2, 0.5)
    is_large = data.n_tasks * data.n_features > DENSE_WEIGHTS
    if is_large and not isinstance(candidates[0].sharing, RandomEffects):
        prior = np.eye(len(prior))[np.argmin([candidate.loss for candidate in candidates])]
    shares, used = prior.copy(), np.flatnonzero(prior)
    if len(used) > 1:
        held_out = [h for n in used if (h := candidates[n].held_out) is not None]
        shares[used] = blend(sample, held_out, prior[used])
    if sample is not problem:
        candidates = [_on_all_tasks(candidate, data) for candidate in candidates]
        shares = np.eye(len(shares))[shares.argmax()]  # each kind would cost a fit on all tasks
    return candidates, shares


def _has_too_many_features(problem: Problem, cost: float, n_folds: int) -> bool:
    """For a variance each: if two of three things hold, or their likelihood is out of reach."""
    data = problem.data
    if data.n_features <= MANY_FEATURES or problem.has_kernel:
        return False
    has_few_rows = data.n_rows < ROWS_PER_VARIANCE * data.n_features * data.n_groups
    is_unchecked = 25 * cost * n_folds > BUDGET and (problem.is_sparse or data.n_tasks < MANY_TASKS)
    return has_few_rows + problem.is_sparse + is_unchecked > 1 or cost > LARGEST_LIKELIHOOD


def _with_ridge(problem: Problem, search: Search) -> tuple[list[Candidate], Floats]:
    """One ridge for all features is the anchor, and the kinds that select among them race it."""
    problem = replace(problem, keeps_ridge=True)
    anchor = Mean().tune(problem, replace(search, report=part(search.report, 0, 3)), True)
    # A kind that needs more features or directions than these is slow, and much like the ridge.
    kinds = [(JointSparse(), MANY_FEATURES), (TraceNorm(), problem.data.n_tasks // 2)]
    others = []
    for n, (kind, most) in enumerate(kinds[: 1 + (problem.data.n_tasks > 4)], 1):
        control, report = replace(search.control, max_rank=most), part(search.report, n, 3)
        found = race(kind, problem, replace(search, control=control, report=report), anchor)
        others += [found] if found else []
    return [anchor, *others], np.full(len(others) + 1, 1 / (len(others) + 1))


def _with_random_effects(
    problem: Problem, search: Search, cost: float, is_sample: bool
) -> tuple[list[Candidate], Floats]:
    data = problem.data
    width, anchor = data.n_features + 1, RandomEffects()
    # Each with the cost of one fold, in evaluations of the marginal likelihood.
    options: list[tuple[Sharing, int]] = [(RandomEffects("low_rank"), 25)] * (data.n_tasks > 4)
    if data.n_tasks >= width / 2 and not is_sample:  # there "low_rank" finds all that it would
        options.append((RandomEffects("full", shrinkage=2.0 * width), 50))
    options.append((TraceNorm(), 200))
    spare = BUDGET / (cost * search.folds.n_folds) - 25
    spent = np.cumsum([evaluations for _, evaluations in options])
    affordable = [kind for kind, _ in options[: np.count_nonzero(spent <= spare)]]
    if spare < 0:
        # A variance for each of a kernel's features is dear, and the kernel has sized them already.
        only = RandomEffects("spherical") if problem.has_kernel else anchor
        only = RandomEffects("low_rank") if data.n_tasks >= MANY_TASKS else only
        return [Candidate(only, problem)], np.ones(1)
    kinds = [RandomEffects("spherical"), anchor, *affordable]
    candidates, prior = [], np.ones(len(kinds))
    starts: list[Solution | None] = [None] * search.folds.n_folds
    for number, kind in enumerate(kinds):
        report = part(search.report, number, len(kinds))
        if not isinstance(kind, RandomEffects):
            # Of a sample's kinds only one is kept, and "low_rank" shrinks directions less.
            if is_sample and number > 2 and prior[2]:
                prior = prior[:number]
            else:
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
        return replace(folds, n_folds=min(max(needed, 1 + (data is problem.data)), folds.n_folds))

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
    rough = replace(control, tol=max(control.tol, 3e-3))  # the sample's own error is larger
    kind = candidate.sharing
    if candidate.start is not None and (rank := len(candidate.start.state.covariance.loadings)):
        kind = RandomEffects("low_rank", rank)
    learned = kind.solve(replace(problem, data=data), rough, candidate.start)
    if data is problem.data:
        return learned
    share = data.n_counted / problem.data.n_counted
    solution = apply_variances(problem, learned.state, share, control)
    return replace(solution, n_iter=learned.n_iter, converged=learned.converged)


def _likelihood_cost(problem: Problem) -> float:
    """About how many multiplications one evaluation of the marginal likelihood takes."""
    data, width = problem.data, problem.data.n_features + 1
    cost = data.total(_block_cost, width) + 2 * data.n_groups * width**3
    return cost if problem.loss.is_quadratic else 3 * cost + 6 * data.n_rows * width * (width + 50)


def _block_cost(block: Block, width: int) -> float:
    sizes = np.minimum(np.diff(block.starts), width + 1.0)
    return float(sizes @ ((width + 50) * (2 * width + 4 * sizes)))
