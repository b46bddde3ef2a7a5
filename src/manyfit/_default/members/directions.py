"""A prior for many slopes at once, learned by the default of `MultiTaskRegressor`.

That default validates kinds of sharing, each of which treats one task as a draw from a normal
distribution. The blend of those distributions becomes the prior of a mixed model, so the directions
that tasks share combine with factors, trees and every likelihood.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from manyfit._default.contest import Contest, Foundation
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed, Slopes
from manyfit._default.slopes import MOST_SLOPES, correlated_slopes, weigh_slopes
from manyfit._default.study import Study
from manyfit._methods.rows.build import build
from manyfit._methods.rows.problem import Control, Problem
from manyfit._methods.tuning.folds import Folds
from manyfit._methods.tuning.search import Search
from manyfit._model.likelihoods import Squared
from manyfit._model.per_task.scaling import Scaling
from manyfit._model.per_task.task_linear import Weighting
from manyfit._table.rows import Rows
from manyfit._typing import Floats, Ints
from manyfit.sharing._choice import Choice, choose

LEAST_EVIDENCE, LEAST_GAIN, FEWEST_TASKS = 2.0, 0.03, 4  # for the kinds to be tried
SAMPLE_ROWS = 30_000  # the prior is learned on whole tasks with about this many rows
LEAST_TASKS = 200  # in that sample, though only with some of their rows
POSTERIOR_CELLS = 2**24  # of all tasks' covariances, unless the table itself has more
LEFT_OUT = 1e-3  # the share of the slopes' variance that the basis may leave out
JITTER = 1e-3  # of a column's variance, so that collinear columns have an inverse
ENOUGH_HELD_OUT = 4000  # rows; a larger sample is validated on fewer folds


def propose(contest: Contest) -> Iterator[Member]:
    intercepts, best = contest.foundations[-1].intercepts, contest.foundations[-1].slopes
    if model := with_directions(intercepts, best.gain_over(intercepts)):
        if model.gain_over(best) > 0:
            contest.foundations[-1] = Foundation(intercepts, model)
        yield model.member("linear, with shared directions")


def with_directions(intercepts: Mixed, gain: float) -> Mixed | None:
    """The same model with slopes for all that varies inside tasks, if enough of them differ.

    `gain` is what a few independent slopes gained, in held-out log likelihood a row.
    """
    study = intercepts.study
    if study.slopes is not None or not study.n_levels:
        return None
    evidence = weigh_slopes(intercepts)
    count = len(evidence.varying)
    is_worth = evidence.overall > LEAST_EVIDENCE and (
        count > MOST_SLOPES or (count > 1 and gain > LEAST_GAIN)
    )
    is_possible = study.n_outputs == 1 and (study.task_sizes > 1).sum() >= FEWEST_TASKS
    if not (is_worth and is_possible) or evidence.is_narrow:
        return None
    if correlated := correlated_slopes(study, evidence.varying):
        return Mixed.learn(study, intercepts.splits, correlated, intercepts.shared)
    slopes = _shared_directions(intercepts, evidence.varying)
    if slopes is None:
        return None
    return Mixed.learn(study, intercepts.splits, slopes, intercepts.shared, intercepts)


def _shared_directions(mixed: Mixed, columns: Ints) -> Slopes | None:
    """Slopes for these columns of the design, given the rest of a model that has none."""
    study, rows = mixed.study, _sample(mixed.study)
    target, weight = _working_response(mixed)
    rest = mixed.problem.offset + mixed.held_out(lambda fit: mixed.effects(fit)[1:])
    rest = np.where(np.isnan(rest), mixed.problem.offset, rest)
    choice, order = _choose(mixed, rows, (target - rest[:, 0])[rows], weight[rows])
    covariance = _covariance(choice, study.inputs.design[rows], weight[rows]) / weight[rows].sum()
    slopes = _leading(study, covariance, columns)
    if slopes is None or choice.held_out is None or len(rows) < len(study):
        return slopes
    honest = np.full(rest.shape, np.nan)
    honest[rows[order], 0] = np.concatenate(choice.held_out.predictions)
    seen = Mixed.learn(study, mixed.splits, slopes, mixed.shared, mixed).validated.links
    return replace(slopes, optimism=np.nan_to_num(seen - rest - honest))


def _working_response(mixed: Mixed) -> tuple[Floats, Floats]:
    """A normal target and its precisions that stand for the loss near the held-out links."""
    study, likelihood = mixed.study, mixed.fit.likelihood
    links = mixed.problem.offset + mixed.held_out(mixed.terms)
    links, y = np.where(np.isnan(links), mixed.fit.fitted, links), study.y[:, None]
    target, information = likelihood.working(y, links, least=0.05)
    return target[:, 0], study.weight * information[:, 0]


def _sample(study: Study) -> Ints:
    sizes, rng = study.task_sizes, np.random.default_rng(study.seed)
    order = rng.permutation(len(sizes))
    count = max(LEAST_TASKS, int(np.searchsorted(np.cumsum(sizes[order]), SAMPLE_ROWS)) + 1)
    rows = np.flatnonzero(np.isin(study.task, order[:count]))
    return rows if len(rows) <= 2 * SAMPLE_ROWS else np.sort(rng.choice(rows, SAMPLE_ROWS, False))


def _choose(mixed: Mixed, rows: Ints, y: Floats, weight: Floats) -> tuple[Choice, Ints]:
    """The kinds that validate well on the model's own folds, and the order of their rows."""
    study, X = mixed.study, mixed.study.inputs.design[rows, 1:]
    tasks, task = np.unique(study.task[rows], return_inverse=True)
    count = weight * study.weight[rows].mean() / weight.mean()
    data, order = build(
        Rows(X, task, len(tasks), y, count),
        Scaling.identity(X.shape[1]),
        Weighting.of("size", np.bincount(task, count)),
    )
    needed = max(2, -(-ENOUGH_HELD_OUT * len(mixed.splits) // len(rows)))
    masks = [(s.train[rows[order]], np.isin(rows[order], s.test)) for s in mixed.splits[:needed]]
    search = Search(cache(lambda: Folds.given(data, masks)), Control(1e-3, seed=study.seed))
    return choose([], Problem(data, Squared(), True, None, True, None), search), order


def _covariance(choice: Choice, design: Floats, weight: Floats) -> Floats:
    """Of a task's weights on the design, for a loss that is a mean over rows.

    It shrinks a typical task as the blend does. The plain mean of the members' priors would shrink
    less, and so give away what the strictest of them gains.
    """
    products = (design.T * weight) @ design / weight.sum() + JITTER * np.eye(design.shape[1])
    error, parts = choice.members[0].n_tasks * np.linalg.inv(products), []
    for member in choice.members:
        assert member.prior is not None and member.intercept_alpha is not None
        basis, scale = np.pad(member.prior.basis, [(0, 0), (1, 0)]), member.prior.scale
        own = np.zeros(basis.shape[1])
        own[0] = member.n_tasks / member.intercept_alpha
        own[1:] = 0.0 if scale is None else scale**2
        parts.append(member.share * np.linalg.inv(error + basis.T @ basis + np.diag(own)))
    return np.linalg.inv(np.sum(parts, axis=0)) - error


def _leading(study: Study, covariance: Floats, columns: Ints) -> Slopes | None:
    """The intercept, and as many principal directions of the slopes as memory allows."""
    values, vectors = np.linalg.eigh(covariance[np.ix_(columns, columns)])
    needed = np.count_nonzero(np.cumsum(values.clip(min=0)) > LEFT_OUT * values.sum())
    room = max(POSTERIOR_CELLS, study.inputs.design.size) / len(study.task_sizes)
    count = min(int(needed), int(np.sqrt(room)) - 1)
    if count < 1:
        return None
    basis = np.zeros((count + 1, len(covariance)))
    basis[0, 0], basis[1:, columns] = 1.0, vectors[:, ::-1][:, :count].T
    return Slopes(basis, prior=np.diag([covariance[0, 0], *values[::-1][:count]])[None])
