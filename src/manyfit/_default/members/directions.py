"""A prior for many slopes at once: a few directions that the tasks share, and a little of the rest.

It is learned as `RandomEffects` learns it, and becomes the prior of a mixed model. So the
directions combine with factors, trees and every likelihood.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from manyfit._default.contest import Contest, Foundation
from manyfit._default.kinds import TaskRows, sample_of_tasks
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed, Slopes
from manyfit._default.slopes import MOST_SLOPES, correlated_slopes, weigh_slopes
from manyfit._default.study import Study
from manyfit._methods.tuning.search import cross_validate
from manyfit._typing import Floats, Ints
from manyfit.sharing._random_effects import RandomEffects

LEAST_EVIDENCE, LEAST_GAIN, FEWEST_TASKS = 2.0, 0.03, 4  # for directions to be sought
POSTERIOR_CELLS = 2**24  # of all tasks' covariances, unless the table itself has more
LEFT_OUT = 1e-3  # the share of the slopes' variance that the basis may leave out
GUESSED = RandomEffects("low_rank", rank=3, shrinkage=4.0)
ENOUGH_HELD_OUT = 2000  # rows; a larger sample is validated on fewer folds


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
    return with_prior_learned(intercepts, evidence.varying)


def with_prior_learned(mixed: Mixed, columns: Ints, needs_direction: bool = False) -> Mixed | None:
    """With slopes for these columns of the design, given a model that has none.

    The prior has seen every row. So it is learned on each fold as well, and the model's held-out
    links are those that the folds' own priors would have given.
    """
    study, table = mixed.study, TaskRows.of(mixed, sample_of_tasks(mixed.study))
    (problem, rows), kinds = table.built, [RandomEffects("low_rank")]
    solution = kinds[0].solve(problem, table.control, None)
    if not len(solution.state.covariance.loadings):
        if needs_direction or len(columns) <= MOST_SLOPES:
            return None
        # A few tasks cannot prove a direction among many features, and may gain from one still.
        kinds = [RandomEffects("spherical"), GUESSED][: 1 + (len(table.tasks) < len(columns))]
    search = table.search(mixed.splits[: -(-ENOUGH_HELD_OUT * len(mixed.splits) // len(rows))])
    trials = [cross_validate(kind, problem, search, [None] * len(mixed.splits)) for kind in kinds]
    best = int(np.argmin([trial.loss for trial, _, _ in trials]))
    if not len(solution.state.covariance.loadings):
        solution = kinds[best].solve(problem, table.control, None)
    covariance = np.roll(solution.state.covariance.dense, 1, (0, 1))  # its intercept came last
    slopes = _leading(study, covariance / table.weight[rows].sum(), columns)
    if slopes is None:
        return None
    model, honest = Mixed.learn(study, mixed.splits, slopes, mixed.shared, mixed), np.nan * table.y
    if len(rows) < len(study):
        return model
    honest[rows] = table.rest[rows] + np.concatenate(trials[best][2])
    optimism = np.nan_to_num(model.validated.links - honest[:, None])
    return replace(model, slopes=replace(slopes, optimism=optimism))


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
