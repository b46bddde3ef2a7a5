"""Means under a log link, where `exp(link + variance / 2)` can be wrong a millionfold.

That formula is for a normal link, and rests on its far right tail. The posterior of a level with
few events has no such tail, and that of the new levels is known only from the fitted ones.
An *excess* is the logarithm of the factor by which the formula is too high.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import LogLink
from manyfit._model.terms.base import Inputs, Term, variance_sum
from manyfit._typing import Bools, Floats

NODES = np.linspace(-6, 8, 29)[:, None]  # of a posterior, in deviations from its mode
SLIGHT = 0.02  # a variance below which the first term of a series does as well as those
CHUNK_ROWS = 2**15
BLANK = 0.98  # of the prior's variance: a level that is left with more is as good as new
WILD, WILD_FOR_NEW = np.log(1.1), np.log(1.5)  # excesses of the total over all levels


def tempered(
    link: Floats, terms: Sequence[Term], inputs: Inputs, likelihood: Likelihood,
    variance: Floats | None = None, only_if_wild: bool = False,
) -> Floats:  # fmt: skip
    """The link at which `likelihood.mean` gives the true mean, at the variance of these terms.

    With `only_if_wild`, each term keeps the normal formula unless that spoils its total.
    """
    if not isinstance(likelihood, LogLink):
        return link
    half = (variance_sum(terms, inputs) if variance is None else variance) / 2
    log_mean, is_new = link + half, inputs.levels < 0
    for term in terms:
        for grouping in np.flatnonzero(is_new.any(axis=0)).tolist():
            if effects := term.effects(grouping, inputs.design.shape[1]):
                excess = effects.excess_of_new(likelihood.is_normal, only_if_wild)
                log_mean = log_mean - excess * is_new[:, [grouping]]
        log_mean = term.temper(inputs, log_mean, likelihood.is_normal, only_if_wild)
    return log_mean - half


def posterior_excess(variance: Floats, prior: Floats) -> Floats:
    """That of an effect's posterior, of which no rows need be kept.

    What they added to the prior's precision is their expected count at the mode, and a Poisson
    count's likelihood follows from that.
    """
    learned = (1 - variance / prior.clip(min=1e-300)).clip(0, 1)
    excess, wide = variance * learned / 2, np.flatnonzero(variance > SLIGHT)
    for rows in np.split(wide, range(CHUNK_ROWS, len(wide), CHUNK_ROWS)):
        moves = (NODES * np.sqrt(variance[rows])).clip(max=300)
        count = learned[rows] / variance[rows]
        mass = np.exp(-count * (np.expm1(moves) - moves) - (1 - learned[rows]) * NODES**2 / 2)
        excess[rows] = variance[rows] / 2 - np.log((mass * np.exp(moves)).sum(0) / mass.sum(0))
    return excess


@dataclass(frozen=True)
class Intercepts:
    """One effect for each level of a grouping."""

    mode: Floats
    variance: Floats
    prior: float  # the variance among levels

    @cached_property
    def excess(self) -> Floats:
        return posterior_excess(self.variance, np.full(len(self.mode), self.prior))

    @cached_property
    def is_blank(self) -> Bools:
        return self.variance >= BLANK * self.prior

    @property
    def is_wild(self) -> bool:
        return self._log_means[0] - self._log_means[1] > WILD

    def of_new(self, is_normal: bool, only_if_wild: bool) -> float:
        """The excess of the prior, over the mean of the fitted levels."""
        excess = self.prior / 2 - self._log_means[not is_normal]
        return 0.0 if only_if_wild and excess < WILD_FOR_NEW else excess

    @cached_property
    def _log_means(self) -> tuple[float, float]:
        """Of exp(effect) over the levels, with normal posteriors and with the true ones."""
        if self.is_blank.all():
            return self.prior / 2, self.prior / 2
        logs = (self.mode + self.variance / 2)[~self.is_blank]
        normal, true = np.logaddexp.reduce([logs, logs - self.excess[~self.is_blank]], axis=1)
        return normal - np.log(len(logs)), true - np.log(len(logs))
