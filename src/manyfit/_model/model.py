"""A fitted model: a blend of members, each of which is a list of terms that add up to its link.

A regression blends its members' means, so they may differ in their likelihoods. A classifier blends
their links, which keeps probabilities sharp; so do the regressions in files of format version 2.
The plain mixed model has one member. The shares depend on what is new about a row, since trees that
have memorised the tasks serve the known ones best and the others worst.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from manyfit._model.calibration import Calibration
from manyfit._model.certain import Certain
from manyfit._model.changes import Changes
from manyfit._model.dependence import Surprise
from manyfit._model.excess import Excess
from manyfit._model.likelihoods import LOSSES, Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.limits import UNLIMITED, Ceiling, Range
from manyfit._model.means import tempered
from manyfit._model.records import storable
from manyfit._model.sizes import Sizes
from manyfit._model.spread import Doubt, Spread
from manyfit._model.terms.base import Inputs, Parts, Term, predict_sum, variance_sum
from manyfit._model.terms.effects import Effects
from manyfit._typing import Floats, Ints

KNOWN, RELEARNED, NEW = range(3)
"""The cases: a task that fit saw, one whose rows came after fit, and one with no rows.

A model may have more: see `Model.new_levels` and `Model.past_case`."""

FARTHEST = 20.0  # in an explanation, a member's mean counts as within this factor of the blend's


@storable("blend_member")
@dataclass(frozen=True)
class BlendMember:
    name: str
    terms: list[Term]  # their sum is the link, less the offset
    likelihood: Likelihood | None = None  # its own, if it is its means that are blended

    def link(self, inputs: Inputs) -> Floats:
        return inputs.offset[:, None] + predict_sum(self.terms, inputs)

    def mean(self, inputs: Inputs) -> Floats:
        assert self.likelihood is not None
        if self.likelihood.link == "identity":
            return self.link(inputs)
        variance = variance_sum(self.terms, inputs)
        link = tempered(self.link(inputs), self.terms, inputs, self.likelihood, variance)
        return self.likelihood.mean(link, variance)


@storable("model")
@dataclass(frozen=True)
class Model:
    loss: str
    parameters: dict[str, float | tuple[float, ...]]  # the likelihood's fields
    members: list[BlendMember]
    shares: Floats  # (n_cases, n_members)
    intercepts: Floats  # (n_cases, n_outputs)
    anchor: int  # the member whose posterior speaks for the model
    relearned: Floats  # for each task, the share of its rows that came after fit
    averages: bool = False  # each member's link is averaged over its variance before the sum
    noise_ratios: Floats | None = None  # each task's noise variance, over the likelihood's
    calibrations: tuple[Calibration, ...] = (Calibration(), Calibration())  # see `calibration_of`
    last_time: float | None = None  # of the fit
    past_case: int = NEW  # that of a known task's rows up to then
    new_levels: tuple[int, ...] = ()  # groupings whose unseen levels have the cases after NEW
    sizes: Sizes | None = None  # the members predict y over its task's size
    range: Range = UNLIMITED
    ceiling: Ceiling | None = None
    surprises: tuple[Surprise, ...] = (Surprise(0, True, 0.5),)  # that forecasts share
    n_rows: float = 0.0  # of the fit, if known
    is_loss_chosen: bool = False  # by the fit, so that later rows are not bound to it
    overlap: float = 1.0  # the share of known levels' variance that is left, as their errors cancel
    excess: Excess | None = None  # of large amounts, which the members saw capped
    cap: float = np.inf  # on each member's mean over the exposure
    changes: Changes | None = None  # of single series, which the members did not see
    spread: Spread | None = None  # of forecasts
    certain: Certain | None = None

    @cached_property
    def likelihood(self) -> Likelihood:
        """That of y around the blend."""
        likelihood: Likelihood = replace(LOSSES[self.loss], **self.parameters)  # type: ignore[type-var, assignment]
        return likelihood

    @property
    def blends_means(self) -> bool:
        return self.members[0].likelihood is not None

    @property
    def anchor_terms(self) -> list[Term]:
        return self.members[self.anchor].terms

    def effects(self, grouping: int, width: int) -> Effects:
        """The posterior of a grouping's levels, on a design of this width."""
        return next(filter(None, (term.effects(grouping, width) for term in self.anchor_terms)))

    def row_likelihood(self, inputs: Inputs) -> Likelihood:
        """With each row's own noise, in the shape (n, 1)."""
        likelihood = self.likelihood
        if self.noise_ratios is None or not isinstance(likelihood, NumericLikelihood):
            return likelihood
        return likelihood.scaled(np.append(self.noise_ratios, 1.0)[self._task(inputs), None])

    def variance(self, inputs: Inputs) -> Floats:
        """What is unknown of each row's link: (n, n_outputs)."""
        shape = (len(inputs), self.intercepts.shape[1])
        return np.broadcast_to(variance_sum(self.anchor_terms, inputs), shape)

    def mean(self, inputs: Inputs) -> Floats:
        """E y, or each class's probability, averaged over what is unknown of the effects."""
        if inputs.trials is not None:
            return self.mean(replace(inputs, trials=None)).clip(0, 1) * inputs.trials[:, None]
        likelihood, link = self.row_likelihood(inputs), self._blend(inputs)
        if self.sizes is not None:
            link = link * self.sizes.of(self._task(inputs))
        if self.blends_means or likelihood.link == "identity":
            return self.as_given(link if self.excess is None else link * self.excess.factor, inputs)
        for member, rows, own, share in self._active(inputs):
            moves = tempered(0 * link[rows], member.terms, own, likelihood, only_if_wild=True)
            link[rows] += share[:, None] * moves
        variance = self.variance(inputs)
        if self.averages and likelihood.link == "log" and (is_new := self._task(inputs) < 0).any():
            # An older blend's shares for new tasks were made to suit means that had exploded.
            alone = self.members[self.anchor].link(inputs)
            mended = tempered(alone, self.anchor_terms, inputs, likelihood, variance, True)
            is_wild = is_new[:, None] & (mended < alone - 1e-9)
            link = np.where(is_wild, likelihood.averaged(mended, variance)[0], link)
        left = likelihood.averaged(link, variance)[1] if self.averages else variance
        return likelihood.mean(link, left)

    def as_given(self, y: Floats, inputs: Inputs) -> Floats:
        """With the series' changes, inside the target's range, and exact where it is certain."""
        y = self.range.clip(y if self.changes is None else self.changes.applied(y, inputs))
        return y if self.certain is None else self.certain.applied(y, inputs)

    def predictive(self, inputs: Inputs) -> tuple[NumericLikelihood, Floats, Floats]:
        """Before calibration: the distribution of y over its task's size, and that of its link."""
        likelihood, link = self.row_likelihood(inputs), self._blend(inputs)
        assert isinstance(likelihood, NumericLikelihood)
        variance = self.variance(inputs)
        if inputs.trials is not None:
            likelihood = likelihood.of_trials(inputs.trials[:, None])
        variance = variance * np.where((inputs.levels >= 0).all(axis=1), self.overlap, 1.0)[:, None]
        if self.spread is not None:
            clues = self.members[self.spread.member].terms[0].clues(inputs)  # type: ignore[attr-defined]
            ratio, variance = self.spread.rescaled(Doubt(likelihood, link, variance, clues))
            likelihood = likelihood.scaled(ratio)
        if self.blends_means:
            return likelihood, likelihood.link_around(link, variance), variance
        return likelihood, likelihood.centre(link, variance) if self.averages else link, variance

    def lead(self, inputs: Inputs) -> Floats:
        """How far each row lies past the last time of the fit."""
        assert inputs.time is not None and self.last_time is not None
        return inputs.time - self.last_time

    def explain(self, inputs: Inputs) -> Parts:
        """The members' parts on the model's link, averaged by their shares, less the offset."""
        n_outputs, cases = self.intercepts.shape[1], self._cases(inputs)
        total = Parts.zeros(inputs, n_outputs)
        total.baseline += cases @ self.intercepts
        is_curved = self.blends_means and self.likelihood.link != "identity"
        whole = (cases @ self.shares).sum(axis=1) if is_curved else np.ones(len(inputs))
        mean = self.mean(inputs) if is_curved else np.full((len(inputs), 1), np.nan)
        for member, rows, own, share in self._active(inputs):
            parts = Parts.zeros(own, n_outputs)
            for term in member.terms:
                term.explain(own, parts)
            if (member.likelihood or self.likelihood).link != self.likelihood.link:
                self._convert(parts, member, own, mean[rows])
            for field in fields(Parts):
                part = getattr(parts, field.name).T * (share / whole[rows])
                getattr(total, field.name)[rows] += part.T
        if self.sizes is not None:
            size, baseline = (
                self.sizes.of(self._task(inputs)),
                total.baseline + total.design[..., 0],
            )
            for field in fields(Parts):
                getattr(total, field.name).T[...] *= size.T
            total.baseline -= (size - self.sizes.typical) * baseline
            total.levels[..., 0] += (size - self.sizes.typical) * baseline
        return total

    def _convert(self, parts: Parts, member: BlendMember, inputs: Inputs, mean: Floats) -> None:
        """Stretch the parts of a member that has another link, so that they add up on this one."""
        assert member.likelihood is not None
        baseline = inputs.offset[:, None] + parts.baseline + parts.design[..., 0]
        link = member.link(inputs)
        low, high = member.likelihood.mean(baseline, 0 * link), member.mean(inputs)
        high = np.fmin(np.fmax(high, mean / FARTHEST), mean * FARTHEST)
        low, high = self.likelihood.link_for(low), self.likelihood.link_for(high)
        factor = np.divide(high - low, link - baseline, 0 * link, where=link != baseline)
        for field in fields(Parts):
            getattr(parts, field.name).T[...] *= factor.T
        parts.baseline, parts.design[..., 0] = low - inputs.offset[:, None], 0.0

    def renumbered(self, sources: list[Ints]) -> Self:
        """For new lists of levels. A level whose source is -1 starts from the prior."""
        if not sources:
            return self
        members = [
            replace(member, terms=[term.renumbered(sources) for term in member.terms])
            for member in self.members
        ]
        ratios = (
            None if self.noise_ratios is None else np.append(self.noise_ratios, 1.0)[sources[0]]
        )
        relearned = np.append(self.relearned, 1.0)[sources[0]]
        return replace(
            self, members=members, relearned=relearned, noise_ratios=ratios,
            sizes=self.sizes and self.sizes.renumbered(sources[0]),
            certain=self.certain and self.certain.renumbered(sources),
            changes=self.changes and self.changes.renumbered(sources[0]),
            ceiling=self.ceiling and self.ceiling.renumbered(sources[0]),
        )  # fmt: skip

    def _blend(self, inputs: Inputs) -> Floats:
        """The blend of the members' means, or else of their links."""
        likelihood, total = self.likelihood, self._cases(inputs) @ self.intercepts
        for member, rows, own, share in self._active(inputs):
            part = member.mean(own) if self.blends_means else predict_sum(member.terms, own)
            if self.cap < np.inf:
                part = np.minimum(part, self.cap * np.exp(own.offset)[:, None])
            if self.ceiling is not None:
                part = np.minimum(part, self.ceiling.at(own))
            if self.averages and likelihood.link != "identity":
                part = likelihood.averaged(part, variance_sum(member.terms, own))[0]
            total[rows] += share[:, None] * part
        return total if self.blends_means else total + inputs.offset[:, None]

    def _active(self, inputs: Inputs) -> Iterator[tuple[BlendMember, Ints | slice, Inputs, Floats]]:
        """Each member with the rows in which it has a share."""
        for member, share in zip(self.members, (self._cases(inputs) @ self.shares).T, strict=True):
            rows = slice(None) if share.all() else np.flatnonzero(share)
            if share.any():
                yield member, rows, inputs.take(rows), share[rows]

    def _cases(self, inputs: Inputs) -> Floats:
        """(n, n_cases): how far each case applies to each row."""
        case = self._novelty(inputs)
        if self.last_time is not None and inputs.time is not None:
            case[(case == KNOWN) & (inputs.time <= self.last_time)] = self.past_case
        cases = np.eye(len(self.shares))[case]
        cases[:, RELEARNED] = cases[:, KNOWN] * self.relearned[self._task(inputs)]
        cases[:, KNOWN] -= cases[:, RELEARNED]
        return cases

    def _novelty(self, inputs: Inputs) -> Ints:
        """Each row's case by its ids alone. Of several that are new, the first counts."""
        case = np.full(len(inputs), KNOWN)
        for place, grouping in reversed(list(enumerate(self.new_levels, NEW + 1))):
            case[inputs.levels[:, grouping] < 0] = place
        case[self._task(inputs) < 0] = NEW
        return case

    def calibration_of(self, inputs: Inputs) -> Ints:
        """There is one for known ids, one for a new task, and one for each of `new_levels`."""
        return (self._novelty(inputs) - RELEARNED).clip(min=0)

    @staticmethod
    def _task(inputs: Inputs) -> Ints:
        return inputs.levels[:, 0] if inputs.levels.shape[1] else np.zeros(len(inputs), int)
