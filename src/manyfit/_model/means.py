"""Means under a log link, where `exp(link + variance / 2)` can be wrong a millionfold.

That formula is for a normal link, and rests on its far right tail. The posterior of a level with
few events has no such tail, and that of the new levels is known only from the fitted ones.
An *excess* is the logarithm of the factor by which the formula is too high.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manyfit._model.likelihoods import Likelihood, Poisson
from manyfit._model.likelihoods.numeric import LogLink
from manyfit._model.terms.base import Inputs, Term, variance_sum
from manyfit._typing import Bools, Floats, Ints

SLIGHT, WIDE = (
    0.02,
    2.0,
)  # variances: a series does below the first, and few points below the second
CHUNK_CELLS = 2**20
N_EXAMPLES = 64  # levels whose slopes stand for those of all
WILD, WILD_FOR_NEW = np.log(1.2), np.log(1.5)  # excesses of the total over all levels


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
    mends_total = only_if_wild and isinstance(likelihood, Poisson)
    for term in terms:
        for grouping in np.flatnonzero(is_new.any(axis=0) | mends_total).tolist():
            if effects := term.effects(grouping, inputs.design.shape[1]):
                rows, excess = is_new[:, grouping], np.zeros(log_mean.shape)
                columns = effects.columns(inputs)[rows]
                excess[rows, 0] = effects.excess_of_new(columns, likelihood.is_normal, only_if_wild)
                if mends_total and effects is term and effects.typical.is_wild:
                    excess += effects.typical.surplus
                log_mean = log_mean - excess
        log_mean = term.temper(inputs, log_mean, likelihood.is_normal, only_if_wild)
    return log_mean - half


def posterior_excess(variance: Floats, prior: Floats) -> Floats:
    """That of an effect's posterior, of which no rows need be kept.

    What they added to the prior's precision is their expected count at the mode, and a Poisson
    count's likelihood follows from that.
    """
    learned = (1 - variance / prior.clip(min=1e-300)).clip(0, 1)
    excess = variance * learned / 2
    for is_chosen, n_nodes in (
        ((variance > SLIGHT) & (variance <= WIDE), 29),
        (variance > WIDE, 400),
    ):
        nodes, chosen = np.linspace(-6, 8, n_nodes)[:, None], np.flatnonzero(is_chosen)
        for rows in np.array_split(chosen, len(chosen) * n_nodes // CHUNK_CELLS + 1):
            moves = (nodes * np.sqrt(variance[rows])).clip(max=300)
            count = learned[rows] / variance[rows]
            mass = np.exp(-count * (np.expm1(moves) - moves) - (1 - learned[rows]) * nodes**2 / 2)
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
        """The levels that had no rows, and are as good as new."""
        return (self.variance >= 0.999 * self.prior) & (self.mode**2 <= 1e-16 * self.prior)

    @property
    def is_wild(self) -> bool:
        return self._log_means[0] - self._log_means[1] > WILD

    @cached_property
    def surplus(self) -> float:
        """The log of the true means of Poisson rows over their total, which the modes give back.

        It is what Laplace's approximation left wrong in the shared part.
        """
        known = ~self.is_blank & (self.variance > 0)
        count = 1 / self.variance[known] - 1 / self.prior
        means = count @ np.exp((self.variance / 2 - self.excess)[known])
        total = (count + self.mode[known] / self.prior).sum()
        return float(np.log(means / total)) if total > 0 and means > 0 else 0.0

    def of_new(self, is_normal: bool) -> float:
        """The excess of the prior, over the mean of the fitted levels."""
        return self.prior / 2 - self._log_means[not is_normal]

    def examples(self, is_normal: bool) -> Ints:
        """Some levels, each as often as its part in that mean calls for."""
        logs = np.where(self.is_blank, -np.inf, self._logs[int(not is_normal)])
        order = np.argsort(logs, kind="stable")
        mass = np.exp(logs[order] - logs.max()).cumsum()
        return order[np.searchsorted(mass, mass[-1] * (np.arange(N_EXAMPLES) + 0.5) / N_EXAMPLES)]

    @cached_property
    def _logs(self) -> Floats:
        """Of each level's mean of exp(effect), with a normal posterior and with the true one."""
        normal = self.mode + self.variance / 2
        return np.array([normal, normal - self.excess])

    @cached_property
    def _log_means(self) -> list[float]:
        if self.is_blank.all():
            return [self.prior / 2] * 2
        logs = self._logs[:, ~self.is_blank]
        return list(np.logaddexp.reduce(logs, axis=1) - np.log(logs.shape[1]))
