"""What a model is measured against, on the same folds, and the measure itself."""

from dataclasses import replace
from itertools import product

import numpy as np

from manyfit._default.effects import Mixed
from manyfit._default.shares import find_shares
from manyfit._default.study import Member, Split, Study
from manyfit._methods.mixed.backfit import Backfit, Block
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._typing import Floats

SEPARATE_COLUMNS = 15  # the strongest of the design, in a task's own model
BATCH_ROWS = 50_000  # tasks' own models are fitted for about this many rows at once


def baselines(study: Study, splits: list[Split]) -> dict[str, Floats]:
    """The held-out means of one linear model for all rows, and of a ridge regression a task."""
    alone = replace(
        study, inputs=replace(study.inputs, levels=study.inputs.levels[:, :0]), n_levels=[]
    )
    pooled = Mixed.learn(alone, splits)
    links, likelihood = pooled.problem.offset + pooled.held_out(pooled.terms), pooled.fit.likelihood
    found = {"pooled": means(likelihood, links)}
    if study.n_levels:
        found["separate"] = means(likelihood, _separate(study, splits, pooled))
    return found


def means(likelihood: Likelihood, averaged: Floats, variance: Floats | None = None) -> Floats:
    """E y or the classes' probabilities, from links that are averaged over their variance."""
    left = (
        np.zeros(averaged.shape) if variance is None else likelihood.averaged(averaged, variance)[1]
    )
    return likelihood.mean(averaged, left)


def blended_means(study: Study, members: list[Member]) -> Floats:
    found = find_shares(study, members)
    return means(found.likelihood, found.links, members[int(found.losses.argmin())].variance)


def _separate(study: Study, splits: list[Split], pooled: Mixed) -> Floats:
    likelihood, coef = pooled.fit.likelihood, pooled.fit.coef
    strongest = 1 + np.argsort(-np.abs(coef[:, 1:]).sum(axis=0), kind="stable")[:SEPARATE_COLUMNS]
    scale = likelihood.link_scale**2
    spread = (coef[:, strongest] ** 2).sum() / len(coef) + 0.3 * scale
    variances = [4 * scale + spread] + [spread / max(len(strongest), 1)] * len(strongest)
    prior = np.tile(np.diag(variances), (1, study.n_outputs, 1, 1))
    rest, links = study.offset + coef[:, 0], np.full(study.offset.shape, np.nan)
    batch = (np.cumsum(study.task_sizes) // BATCH_ROWS)[study.task]
    for number, split in product(np.unique(batch), splits):
        rows = np.flatnonzero(batch == number)
        tasks, task = np.unique(study.task[rows], return_inverse=True)
        columns = study.inputs.design[np.ix_(rows, np.append(0, strongest))]
        block = Block(task, len(tasks), columns, prior)
        backfit = Backfit(likelihood, study.y[rows], (study.weight * split.train)[rows], [block])
        backfit.converge(rest[rows], tol=0.05, max_iter=1 if likelihood.is_quadratic else 6)
        tested = np.isin(rows, split.test)
        links[rows[tested]] = (rest[rows] + backfit.links)[tested]
    return links


def measure(likelihood: Likelihood, y: Floats, mean: Floats, weight: Floats) -> tuple[str, float]:
    """The name of the error that suits this likelihood, and its value."""
    if not isinstance(likelihood, NumericLikelihood):
        chance = mean[np.arange(len(y)), y.clip(min=0).astype(int)]
        return "log loss", float(-np.average(np.log(chance.clip(min=1e-15)), weights=weight))
    return "root mean squared error", float(
        np.sqrt(np.average((y - mean[:, 0]) ** 2, weights=weight))
    )
