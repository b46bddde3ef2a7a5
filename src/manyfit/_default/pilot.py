"""A quick mixed model of a sample of the rows under one loss, and how it fares on held-out ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr

from manyfit._default.mixed import Mixed
from manyfit._default.noise import LEAST_EVIDENCE, Errors, learn_task_noise
from manyfit._default.study import Split, Study
from manyfit._methods.numerics.status import noting
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._typing import Floats

MOST_ROWS, MOST_COLUMNS, MOST_GROUPINGS = 1500, 20, 2
LEAST_TASKS = 30  # in the sample, if the table has as many
LEAST_ROWS = 20  # for a pilot to tell anything
N_FOLDS = 3
ROWS_A_TIME = 4  # for the times to have effects of their own


def sample_of(study: Study) -> Study:
    """Whole tasks, or a part of each if they are long, and the columns that matter most to y."""
    order = np.random.default_rng(0).permutation(len(study.task_sizes))
    count = max(LEAST_TASKS, int(np.searchsorted(np.cumsum(study.task_sizes[order]), MOST_ROWS)))
    rows = np.flatnonzero(np.isin(study.task, order[:count]))
    study = study.take(rows[:: max(1, round(len(rows) / MOST_ROWS))])
    rank = np.searchsorted(np.sort(study.y), study.y)
    strength = np.abs((rank - rank.mean()) @ study.inputs.design[:, 1:])
    columns = np.sort(np.argsort(-strength, kind="stable")[:MOST_COLUMNS])
    levels = study.inputs.levels[:, :MOST_GROUPINGS].copy()
    if study.inputs.time is not None and study.n_levels:
        # What all tasks do at one time is no noise, and must not decide the noise's shape.
        moments, moment = np.unique(study.inputs.time, return_inverse=True)
        if len(study) >= ROWS_A_TIME * len(moments):
            levels = np.column_stack([levels, moment])
    for codes in levels.T:
        codes[codes >= 0] = np.unique(codes[codes >= 0], return_inverse=True)[1]
    design = study.inputs.design[:, np.append(0, 1 + columns)]
    return replace(
        study, inputs=replace(study.inputs, design=design, levels=levels), varying={},
        n_levels=(levels.max(axis=0).clip(min=0) + 1).tolist(), source=study.source[columns],
    )  # fmt: skip


@dataclass(frozen=True)
class Pilot:
    likelihood: NumericLikelihood  # as fitted
    y: Floats  # all of these are (n, 1)
    link: Floats
    variance: Floats
    means: Floats
    noise_ratios: Floats | None = None

    @classmethod
    def fit(cls, sample: Study, likelihood: NumericLikelihood) -> "Pilot":
        rough = likelihood.start(sample.y, sample.weight, sample.inputs.offset)[0]
        fold = np.arange(len(sample)) % N_FOLDS
        splits = [Split(fold != k, np.flatnonzero(fold == k)) for k in range(N_FOLDS)]
        with noting():  # a pilot that stops short merely does worse
            mixed = Mixed.learn(replace(sample, likelihood=rough), splits)
            member, link = mixed.validated, sample.offset + mixed.held_out(mixed.terms)
        assert isinstance(member.likelihood, NumericLikelihood)
        fitted, y, variance = member.likelihood, sample.y[:, None], member.variance
        if fitted.link == "identity" and (n_tasks := len(sample.task_sizes)) > 1:
            # The fit will give each task its own noise, so that is no reason for another link.
            errors = Errors(fitted, y, link, variance, sample.weight, sample.task % n_tasks)
            if (noise := learn_task_noise(errors, n_tasks)).evidence > LEAST_EVIDENCE:
                ratios = noise.without_own_row[:, None]
                return cls(fitted, y, link, variance, member.means, ratios)
        return cls(fitted, y, link, variance, member.means)

    def misfit(self, means: Floats) -> Floats:
        """Each row's loss at any means, with the noise of this pilot."""
        judge, least = self.likelihood.judge, np.min(self.y, where=self.y > 0, initial=np.inf) / 100
        return judge.value(self.y, judge.link_for(means.clip(min=least)))[:, 0]

    @cached_property
    def surprise(self) -> Floats:
        """The negative log of each y's predictive density, or chance, such that losses compare.

        A whole number stands for all that round to it, and 0 for all below, where answers are cut.
        """
        likelihood, y = self._by_row, self.y
        if likelihood.is_discrete:
            return self._at(y)
        is_whole = bool((y == np.round(y)).all())
        found = self._at(y)
        if is_whole:
            sides = (-self._at(y + side * (y > 0) / 12**0.5) for side in (-1, 1))
            found = np.log(2) - np.logaddexp(*sides)
        if likelihood.support[0] < 0 and (y == 0).any():
            score = likelihood.score(0 * y + is_whole / 2, self.link, self.variance, 0 * y)
            found = np.where(y[:, 0] == 0, -log_ndtr(score[:, 0]), found)
        return found

    @property
    def _by_row(self) -> NumericLikelihood:
        ratios = self.noise_ratios
        return self.likelihood if ratios is None else self.likelihood.scaled(ratios)

    def _at(self, y: Floats) -> Floats:
        """By Laplace's approximation, since a row may say far more of its link than was known."""
        likelihood, link, variance = self._by_row, self.link, self.variance + 1e-300
        for _ in range(1 if likelihood.is_quadratic else 6):
            value, precision = likelihood.working(y, link)
            pull = variance * precision
            link = likelihood.towards(link, (self.link + pull * value) / (1 + pull))
        moved = np.divide((link - self.link) ** 2, variance, 0 * link, where=pull > 1e-12)
        given = likelihood.value(y, link) + likelihood.normalizer(y)
        return (given + (moved + np.log1p(pull)) / 2)[:, 0]
