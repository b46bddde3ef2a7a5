"""A fitted model: a likelihood, and terms that add up to the link.

The terms are grouped in members, each a whole model, and the link is a weighted sum of those. The
plain mixed model has one. The shares depend on what is known of a row's task, since trees that have
memorised the tasks serve the known ones best and the others worst.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from manyfit._model.calibration import Calibration
from manyfit._model.likelihoods import LOSSES, Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Term, predict_sum, variance_sum
from manyfit._typing import Floats, Ints

KNOWN, RELEARNED, NEW = range(3)
"""The cases: a task that fit saw, one whose rows came after fit, and one with no rows."""


@storable("blend_member")
@dataclass(frozen=True)
class BlendMember:
    name: str
    terms: list[Term]  # their sum is the link, less the offset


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
    calibrations: tuple[Calibration, Calibration] = (Calibration(), Calibration())  # seen, new
    last_time: float | None = None  # of the fit; rows up to then have a new task's shares

    @property
    def likelihood(self) -> Likelihood:
        likelihood: Likelihood = replace(LOSSES[self.loss], **self.parameters)  # type: ignore[type-var, assignment]
        return likelihood

    @property
    def anchor_terms(self) -> list[Term]:
        return self.members[self.anchor].terms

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
        likelihood, link = self.row_likelihood(inputs), self._blend(inputs)
        if likelihood.link == "identity":
            return link
        variance = self.variance(inputs)
        left = likelihood.averaged(link, variance)[1] if self.averages else variance
        return likelihood.mean(link, left)

    def interval(self, inputs: Inputs, coverage: float) -> Floats:
        """(n, 2): the ends of a central interval for a new y."""
        likelihood, link = self.row_likelihood(inputs), self._blend(inputs)
        assert isinstance(likelihood, NumericLikelihood)
        variance = self.variance(inputs)
        link = likelihood.centre(link, variance) if self.averages else link
        seen, new = (calibration.scores(coverage) for calibration in self.calibrations)
        scores = np.where(self._task(inputs)[:, None] < 0, new, seen)
        return np.hstack([likelihood.quantile(z[:, None], link, variance) for z in scores.T])

    def explain(self, inputs: Inputs) -> Parts:
        """Parts that add up to the blend of the members' links, less the offset."""
        n_outputs = self.intercepts.shape[1]
        total = Parts.zeros(inputs, n_outputs)
        total.baseline += self._cases(inputs) @ self.intercepts
        for member, rows, own, share in self._active(inputs):
            parts = Parts.zeros(own, n_outputs)
            for term in member.terms:
                term.explain(own, parts)
            for field in fields(Parts):
                getattr(total, field.name)[rows] += (getattr(parts, field.name).T * share).T
        return total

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
        return replace(self, members=members, relearned=relearned, noise_ratios=ratios)

    def _blend(self, inputs: Inputs) -> Floats:
        likelihood = self.likelihood
        total = self._cases(inputs) @ self.intercepts + inputs.offset[:, None]
        for member, rows, own, share in self._active(inputs):
            link = predict_sum(member.terms, own)
            if self.averages and likelihood.link != "identity":
                link = likelihood.averaged(link, variance_sum(member.terms, own))[0]
            total[rows] += share[:, None] * link
        return total

    def _active(self, inputs: Inputs) -> Iterator[tuple[BlendMember, Ints | slice, Inputs, Floats]]:
        """Each member with the rows in which it has a share."""
        for member, share in zip(self.members, (self._cases(inputs) @ self.shares).T, strict=True):
            rows = slice(None) if share.all() else np.flatnonzero(share)
            if share.any():
                yield member, rows, inputs.take(rows), share[rows]

    def _cases(self, inputs: Inputs) -> Floats:
        """(n, n_cases): how far each case applies to each row."""
        task, cases = self._task(inputs), np.zeros((len(inputs), len(self.shares)))
        if self.last_time is not None and inputs.time is not None:
            task = np.where(inputs.time <= self.last_time, -1, task)
        cases[:, NEW] = task < 0
        cases[:, RELEARNED] = np.where(task < 0, 0.0, self.relearned[task])
        cases[:, KNOWN] = 1 - cases.sum(axis=1)
        return cases

    @staticmethod
    def _task(inputs: Inputs) -> Ints:
        return inputs.levels[:, 0] if inputs.levels.shape[1] else np.zeros(len(inputs), int)
