"""The plain models that anyone would try first. As members they are a floor under the blend."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from manyfit._default.contest import Contest
from manyfit._default.member import Fitted, Member
from manyfit._default.mixed import Mixed
from manyfit._default.study import Split, Study
from manyfit._methods.mixed.backfit import Backfit, Block
from manyfit._model.likelihoods import Likelihood, Poisson, Squared
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.means import tempered
from manyfit._model.terms.base import Term
from manyfit._model.terms.effects import Effects
from manyfit._model.terms.linear import Linear
from manyfit._model.terms.recall import Memory, Recall
from manyfit._model.terms.smearing import Smearing
from manyfit._typing import Floats, Ints

TITLES = {
    "constant": "one mean for all rows",
    "mean": "each task's mean",
    "pooled": "one linear model for all tasks",
    "separate": "a linear model for each task",
    "last": "each task's last value",
    "season": "each task's value a season before",
}
SPECIAL_CASE = 0.05  # the prior of a baseline that the mixed model contains
SEPARATE_COLUMNS = 15  # the strongest of the design, in a task's own model
BATCH_ROWS = 50_000  # tasks' own models are fitted for about this many rows at once


def propose(contest: Contest) -> Iterator[Member]:
    study, splits = contest.study, contest.splits
    yield _recalled(study, splits, "constant")
    no_ids = replace(study.inputs, levels=study.inputs.levels[:, :0])
    pooled = Mixed.learn(replace(study, inputs=no_ids, n_levels=[]), splits)
    yield _pooled(pooled)
    if study.n_levels:
        yield _recalled(study, splits, "mean")
        yield _separate(study, splits, pooled)
    if contest.panel is not None:
        yield _recalled(study, splits, "last")
        if contest.panel.season:
            yield _recalled(study, splits, "season", contest.panel.season)


def _baseline(
    key: str, links: Floats, likelihood: Likelihood, terms: Callable[[], list[Term]]
) -> Member:
    variance = np.broadcast_to(0.0, links.shape)
    return Member(
        TITLES[key], links, variance, likelihood, lambda _: Fitted(terms(), likelihood), key,
        prior=1.0 if key in ("last", "season") else SPECIAL_CASE,
    )  # fmt: skip


def _tamed(
    study: Study, key: str, links: Floats, fitted: Floats, likelihood: Likelihood,
    terms: Callable[[], list[Term]],
) -> Member:  # fmt: skip
    """Through a log link a plain fit explodes, unless it is held to the total and the largest y.

    `fitted` are links that have seen their own rows, and `links` are held out.
    """
    inputs = replace(study.inputs, levels=study.inputs.levels[:, :0])
    smearing = Smearing.after([], inputs, study.y, study.weight, likelihood, fitted, is_capped=True)
    links = tempered(links, smearing, inputs, likelihood)
    return _baseline(key, links, likelihood, lambda: [*terms(), *smearing])


def _recalled(study: Study, splits: list[Split], memory: Memory, season: float = 0.0) -> Member:
    likelihood, slack = study.likelihood, 0.0
    if isinstance(likelihood, NumericLikelihood):
        likelihood = Poisson() if study.inputs.offset.any() else Squared()
    if season and study.inputs.time is not None:
        slack = min(season / 8, np.diff(np.unique(study.inputs.time)).min() / 2)

    def learn(weight: Floats) -> Recall:
        return Recall.learn(memory, likelihood, study.inputs, study.y, weight, season, slack)

    links = np.full(study.offset.shape, np.nan)
    for split in splits:
        term = learn(study.weight * split.train)
        links[split.test] = study.offset[split.test] + term.predict(study.inputs.take(split.test))
    return replace(
        _baseline(memory, links, likelihood, lambda: [learn(study.weight)]),
        only_forecasts=memory in ("last", "season"),
        on_levels=lambda _, folds: _recalled(study, folds, memory, season),
    )


def _pooled(pooled: Mixed) -> Member:
    links, fit = pooled.problem.offset + pooled.held_out(pooled.terms), pooled.fit
    return replace(
        _tamed(
            pooled.study, "pooled", links, fit.fitted, fit.likelihood, lambda: [Linear(fit.coef)]
        ),
        on_levels=lambda _, folds: _pooled(replace(pooled, splits=folds)),
    )


def _separate(study: Study, splits: list[Split], pooled: Mixed) -> Member:
    """A ridge regression for each task, on the columns that matter most to all."""
    likelihood, coef, width = pooled.fit.likelihood, pooled.fit.coef, study.inputs.design.shape[1]
    strongest = 1 + np.argsort(-np.abs(coef[:, 1:]).sum(axis=0), kind="stable")[:SEPARATE_COLUMNS]
    places, scale = np.append(0, strongest), likelihood.link_scale**2
    spread = (coef[:, strongest] ** 2).sum() / len(coef) + 0.3 * scale
    variances = [4 * scale + spread] + [spread / max(len(strongest), 1)] * len(strongest)
    prior = np.tile(np.diag(variances), (study.n_outputs, 1, 1))
    rest, batch = study.offset + coef[:, 0], (np.cumsum(study.task_sizes) // BATCH_ROWS)[study.task]

    def fits(weight: Floats) -> Iterator[tuple[Ints, Ints, Backfit]]:
        for number in np.unique(batch):
            rows = np.flatnonzero((batch == number) & (study.task >= 0))
            tasks, task = np.unique(study.task[rows], return_inverse=True)
            block = Block(task, len(tasks), study.inputs.design[np.ix_(rows, places)], prior[None])
            backfit = Backfit(likelihood, study.y[rows], weight[rows], [block])
            backfit.converge(rest[rows], tol=0.05, max_iter=1 if likelihood.is_quadratic else 6)
            yield rows, tasks, backfit

    def terms() -> list[Term]:
        covariance = np.tile(prior, (study.n_levels[0], 1, 1, 1))
        mean = np.zeros(covariance.shape[:-1])
        for _, tasks, backfit in fits(study.weight):
            mean[tasks], covariance[tasks] = backfit.blocks[0].effects, backfit.blocks[0].covariance
        basis = 1.0 * (places[:, None] == np.arange(width))
        intercept = Linear(coef * np.eye(1, width))
        return [intercept, Effects(0, basis, prior, mean, covariance, is_averaged=False)]

    links, fitted = np.full(study.offset.shape, np.nan), rest.copy()
    for split in splits:
        own = rest.copy()
        for rows, _, backfit in fits(study.weight * split.train):
            own[rows] += backfit.links
        links[split.test], fitted[split.train] = own[split.test], own[split.train]
    is_fitted = np.any([split.train for split in splits], axis=0)
    past = replace(study, weight=study.weight * is_fitted)
    return _tamed(past, "separate", links, fitted, likelihood, terms)
