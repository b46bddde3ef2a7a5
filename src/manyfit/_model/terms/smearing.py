"""The term that makes means under a log link add up to the observed total. It adds no link."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import LogLink
from manyfit._model.means import tempered
from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Source, Term, predict_sum, variance_sum
from manyfit._typing import Floats

DOUBT = 0.5  # standard errors, within which a total is left as it is


@storable("smearing_term")
@dataclass(frozen=True)
class Smearing(Term):
    """A factor on the mean, as in Duan's smearing. It comes after the terms that it corrects."""

    shift: float = 0.0  # its logarithm
    new_shifts: tuple[float, ...] = ()  # what an unseen level of each grouping adds to that
    ceiling: float = np.inf  # of the mean's logarithm, less the offset

    @classmethod
    def after(
        cls, terms: Sequence[Term], inputs: Inputs, y: Floats, weight: Floats,
        likelihood: Likelihood, rest: Floats, *, is_plain: bool = False, is_capped: bool = False,
    ) -> list[Self]:  # fmt: skip
        """One for terms that were fitted to these rows beside the links `rest`, if they need one.

        If it `is_capped`, no mean passes the largest y, in proportion to the exposure.
        """
        if not isinstance(likelihood, LogLink) or not weight @ y:
            return []

        def sums(term: Self, rows: Inputs) -> Floats:
            return term.sums(terms, rows, y, weight, likelihood, rest, is_plain)

        term = cls()
        if is_capped:
            largest = np.max(y / np.exp(inputs.offset), where=weight > 0, initial=0.0)
            term = cls(ceiling=float(np.log(largest / likelihood.mean(*np.zeros((2, 1)))[0])))
        for _ in range(4 if is_capped else 1):  # a mean at the ceiling does not follow the shift
            term = term.shifted(sums(term, inputs))
        new = [inputs.as_new(grouping) for grouping in range(inputs.levels.shape[1])]
        return [term.for_new([sums(term, rows) for rows in new])]

    def sums(
        self, terms: Sequence[Term], inputs: Inputs, y: Floats, weight: Floats,
        likelihood: Likelihood, rest: Floats, is_plain: bool,
    ) -> Floats:  # fmt: skip
        """The products of 1, y and its mean, which add up over blocks of rows: (3, 3)."""
        link, variance = rest + predict_sum(terms, inputs), variance_sum(terms, inputs)
        link = tempered(link, [*terms, self], inputs, likelihood, variance, is_plain)
        columns = np.array([np.ones(len(y)), y, likelihood.mean(link, variance)[:, 0]])
        return (columns * weight) @ columns.T

    def shifted(self, sums: Floats) -> Self:
        return replace(self, shift=self.shift + _log_ratio(sums))

    def for_new(self, sums: list[Floats]) -> Self:
        """From the same rows, with the levels of each grouping in turn taken for unseen."""
        return replace(self, new_shifts=tuple(map(_log_ratio, sums)))

    def predict(self, inputs: Inputs) -> Floats:
        return np.zeros((len(inputs), 1))

    def temper(
        self, inputs: Inputs, log_mean: Floats, is_normal: bool, only_if_wild: bool
    ) -> Floats:
        shift = self.shift + (inputs.levels[:, : len(self.new_shifts)] < 0) @ self.new_shifts
        return np.minimum(log_mean + shift[:, None], self.ceiling + inputs.offset[:, None])

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        pass

    def by_source(self, inputs: Inputs) -> dict[Source, Floats]:
        return {}


def _log_ratio(sums: Floats) -> float:
    """Of the totals, shrunk to 0 as far as chance explains it: a few rows can rule a total."""
    ratio = sums[0, 1] / sums[0, 2]
    error = np.array([0.0, 1.0, -ratio]) / sums[0, 1]
    chance = DOUBT**2 * max(error @ sums @ error, 0.0)
    square = np.log(ratio) ** 2
    return float(np.log(ratio) * (1 - chance / square)) if square > chance else 0.0
