"""The members' shares: those with the least held-out loss, pulled towards an even split.

A regression's members are blended and judged as means of y. A classifier's are blended as links.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from manyfit._default.forward_shares import forward_shares
from manyfit._default.member import Member, means
from manyfit._default.study import Split, Study
from manyfit._methods.numerics.lbfgs import minimize_in_box
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._typing import Bools, Floats, Ints

FIRMNESS = 20.0  # twice the log likelihood that it takes to move a whole share
SCALE_FIRMNESS = 200.0  # the same for the shares' sum, which may leave 1 to calibrate the blend
NEAR = 0.03  # a member that is worse by this much log likelihood a row starts with 1/e the share
WILD = 5.0  # and one that is worse by this much gets none
COMPANY = 0.1  # the share of the others with which a member is judged
LEAST_SHARE = 0.04  # anything less is not worth storing
SLACK = 0.01  # the share by which a blend's held-out error may pass that of a baseline


@dataclass(frozen=True)
class Scores:
    """The rows that every member held out, and the loss of any blend's predictions of them."""

    rows: Ints
    y: Floats  # (n, 1)
    weight: Floats  # (n, 1)
    offset: Floats  # (n, n_outputs): what a blend adds to its members' parts
    parts: Floats  # (n_members, n, n_outputs)
    likelihood: Likelihood  # with the parameters that suit the best member's held-out errors
    units: Floats  # (n, 1): what takes y back to the user's

    @classmethod
    def of(
        cls, study: Study, members: Sequence[Member], likelihood: Likelihood | None = None
    ) -> Self:
        """The likelihood's parameters are learned too, unless one is given."""
        rows = np.flatnonzero(np.all([member.is_held_out for member in members], axis=0))
        own = [member.likelihood for member in members if member.has_posterior]
        judge = likelihood or next(iter(own), study.likelihood)
        offset = study.offset[rows]
        if isinstance(judge, NumericLikelihood):
            judge, offset = judge.judge, 0 * offset
        parts = np.array([member.blended[rows] - offset for member in members])
        scores = cls(
            rows,
            study.y[rows, None],
            study.weight[rows, None],
            offset,
            parts,
            judge,
            study.units[rows],
        )
        if likelihood is not None:
            return scores
        best = scores.links(parts[scores.behind.argmin()])
        return replace(scores, likelihood=refitted(judge, scores.y, scores.weight, best))

    @property
    def is_curved(self) -> bool:
        """Whether a blend is not itself the link."""
        return isinstance(self.likelihood, NumericLikelihood) and self.likelihood.link != "identity"

    @cached_property
    def losses(self) -> Floats:
        """Each member's, a row."""
        parts = self.parts
        if self.is_curved:  # a mean of 0 is ruinous alone, but not in a blend
            parts = parts + COMPANY * (np.median(parts, axis=0) - parts)
        losses = np.array([self.loss(part) for part in parts]) / self.weight.sum()
        return np.nan_to_num(losses, nan=np.inf, posinf=np.inf)

    @property
    def behind(self) -> Floats:
        """How far each member's log likelihood a row falls short of the best one's."""
        return self.losses - self.losses.min()

    def links(self, blend: Floats) -> Floats:
        if not self.is_curved:
            return self.offset + blend
        return self.likelihood.link_for(np.maximum(blend, self._least))

    def loss(self, blend: Floats) -> float:
        return float(np.vdot(self.weight, self.likelihood.value(self.y, self.links(blend))))

    def gradient(self, blend: Floats) -> Floats:
        """Of each row's loss, in the blend."""
        return self.likelihood.gradient(self.y, self.links(blend)) * self._slope(blend)

    def information(self, blend: Floats) -> Floats:
        return self.likelihood.information(self.y, self.links(blend)) * self._slope(blend) ** 2

    def error(self, blend: Floats) -> float:
        """As the summary gives it."""
        mean = blend
        if not isinstance(self.likelihood, NumericLikelihood):
            mean = self.likelihood.mean(self.links(blend), np.zeros(blend.shape))
        return self.likelihood.error(
            (self.y * self.units)[:, 0], mean * self.units, self.weight[:, 0]
        )

    @cached_property
    def _least(self) -> float:
        """A mean of 0 or less would have an infinite loss."""
        return 1e-3 * float(np.min(self.y, where=self.y > 0, initial=1.0))

    def _slope(self, blend: Floats) -> Floats | float:
        if not self.is_curved:
            return 1.0
        step = 1e-6 * np.maximum(blend, self._least)
        return (self.links(blend) - self.links(blend - step)) / step


@dataclass(frozen=True)
class Shares:
    members: list[Member]
    shares: Floats
    intercept: Floats  # (n_outputs,)
    scores: Scores
    blend: Floats  # (n, n_outputs), as `Member.blended`; NaN where no fold held the row out

    @property
    def likelihood(self) -> Likelihood:
        return self.scores.likelihood

    def share(self, name: str) -> float:
        return float(self.shares @ [member.name == name for member in self.members])

    def behind(self, member: Member) -> float:
        return float(self.scores.behind[self.members.index(member)])

    def means(self) -> Floats:
        if isinstance(self.likelihood, NumericLikelihood):
            return self.blend
        return means(self.likelihood, self.blend, min(self.members, key=self.behind).variance)


def find_shares(
    study: Study, members: list[Member], splits: list[Split], grouping: int | None = None,
    like: Shares | None = None,
) -> Shares:  # fmt: skip
    """From these folds, which held out whole levels if a `grouping` is given.

    A classifier keeps the likelihood of the shares that it is `like`.
    """
    is_numeric, is_forward = isinstance(study.likelihood, NumericLikelihood), splits[0].is_forward
    scores = Scores.of(study, members, None if like is None or is_numeric else like.likelihood)
    unit = None if grouping is None else study.inputs.levels[scores.rows, grouping]
    # Where forward folds cannot tell members apart, the last value is the safer guess.
    claims = np.array([m.prior * (1 + (m.only_forecasts and m.is_floor)) for m in members])
    intercept = np.zeros(study.n_outputs)
    if is_forward and is_numeric:
        rows = scores.parts[..., 0], scores.y[:, 0], scores.weight[:, 0], study.task[scores.rows]
        shares = forward_shares(members, *rows, fold_numbers(splits)[scores.rows], claims)
    elif is_forward:  # as there, the folds only rank the members
        shares = _ranked(scores, claims, unit)
        shares *= shares >= min(LEAST_SHARE, shares.max())
        shares /= shares.sum()
    else:
        shares, intercept = _weigh(scores, _ranked(scores, claims, unit), unit)
    shares, intercept = _above_floor(
        scores, shares, intercept, [member.is_floor for member in members]
    )
    blend = np.full(study.offset.shape, np.nan)
    blend[scores.rows] = scores.offset + intercept + _mix(shares, scores.parts)
    return Shares(members, shares, intercept, scores, blend)


def fold_numbers(splits: list[Split]) -> Ints:
    """The last fold that tests each row, or -1."""
    fold = np.full(len(splits[0].train), -1)
    for number, split in enumerate(splits):
        fold[split.test] = number
    return fold


def refitted(likelihood: Likelihood, y: Floats, weight: Floats, links: Floats) -> Likelihood:
    """With the parameters that suit these links best."""

    def value(parameters: Floats) -> float:
        own = likelihood.with_parameters(parameters)
        return float(np.vdot(weight, own.value(y, links) + own.normalizer(y)) / weight.sum())

    def both(parameters: Floats) -> tuple[float, Floats]:
        steps = 1e-5 * np.eye(len(parameters))
        differences = [value(parameters + step) - value(parameters - step) for step in steps]
        return value(parameters), np.array(differences) / 2e-5

    start = likelihood.parameters
    if not len(start):
        return likelihood
    reach = 20 if likelihood.is_quadratic else 5
    box = [(own - reach, own + reach) for own in start]
    found, status = minimize_in_box(
        both, start, box, gtol=1e-4, ftol=1e-9, max_iter=200, method="the noise's estimate"
    )
    status.note()
    return likelihood.with_parameters(found)


def _mix(shares: Floats, parts: Floats) -> Floats:
    """A member with no share may be infinitely wrong."""
    return np.tensordot(shares[shares > 0], parts[shares > 0], 1)


def _ranked(scores: Scores, claims: Floats, unit: Ints | None) -> Floats:
    """The claims, fading with each member's loss. Rows of one `unit` are one piece of evidence."""
    count = scores.weight.sum() if unit is None else len(np.unique(unit))
    shares = claims * np.exp(-scores.behind / (NEAR + 3 / count)) * (scores.behind < WILD)
    return shares / shares.sum()


def _weigh(scores: Scores, prior: Floats, unit: Ints | None) -> tuple[Floats, Floats]:
    """The shares and the intercept with the least loss, pulled towards `prior`."""
    shares, is_sane = np.zeros(len(prior)), scores.behind < WILD
    scores, prior = replace(scores, parts=scores.parts[is_sane]), prior[is_sane]
    scores = replace(scores, weight=scores.weight / _overdispersion(scores, prior, unit))
    found, intercept = _minimize(scores, prior, prior >= 0)
    if ((found > 0) & (found < LEAST_SHARE)).any() or not found.any():
        found, intercept = _minimize(scores, prior, found >= min(LEAST_SHARE, found.max()))
    shares[is_sane] = found
    return shares, intercept


def _overdispersion(scores: Scores, prior: Floats, unit: Ints | None) -> float:
    """The variance of the loss's gradient in the shares, over its curvature.

    It is about 1 if the likelihood is right. It is far more if members differ on a few wild rows,
    or on whole units at once, which then must not count as strong evidence.
    """
    blend = _mix(prior, scores.parts)
    moves = scores.parts - blend
    pulls = (moves * scores.gradient(blend)).sum(axis=2) * np.sqrt(scores.weight[:, 0])
    pulls -= pulls.mean(axis=1, keepdims=True)
    if unit is not None:
        pulls = np.array([np.bincount(unit + 1, own) for own in pulls])
    curvature = prior @ (moves**2 * scores.weight * scores.information(blend)).sum(axis=(1, 2))
    return max(1.0, prior @ (pulls**2).sum(axis=1) / curvature) if curvature > 0 else 1.0


def _minimize(scores: Scores, prior: Floats, kept: Bools) -> tuple[Floats, Floats]:
    count, scale, weight = len(prior), scores.likelihood.link_scale, scores.weight
    shifts = not scores.is_curved  # a mean must stay in its range
    center = shifts * np.average(_mix(prior, scores.parts), 0, weight[:, 0])
    parts, size = scores.parts - center, weight.sum() + SCALE_FIRMNESS

    def objective(point: Floats) -> tuple[float, Floats]:
        shares, shift = point[:count], point[count:]
        blend, excess = center + scale * shift + np.tensordot(shares, parts, 1), shares.sum() - 1
        gradient, moves = weight * scores.gradient(blend), np.append(shares - prior, shift)
        value = scores.loss(blend) + (SCALE_FIRMNESS * excess**2 + FIRMNESS * moves @ moves) / 2
        in_shares = np.tensordot(parts, gradient, 2) + SCALE_FIRMNESS * excess
        in_both = np.append(in_shares, scale * gradient.sum(axis=0)) + FIRMNESS * moves
        return value / size, in_both / size

    start = (prior + 1e-9) * kept
    start = np.append(start / start.sum(), np.zeros(len(center)))
    box = [(0.0, 2.0 * own) for own in kept] + [(-10.0 * shifts, 10.0 * shifts)] * len(center)
    found, status = minimize_in_box(
        objective, start, box, gtol=1e-6, ftol=1e-13, max_iter=1000,
        method="the search for the blend's shares",
    )  # fmt: skip
    status.note()
    return found[:count], scale * found[count:] + (1 - found[:count].sum()) * center


def _above_floor(
    scores: Scores, shares: Floats, intercept: Floats, is_baseline: list[bool]
) -> tuple[Floats, Floats]:
    """Move towards the best baseline, just so far that the blend is not clearly behind it."""
    errors = {j: scores.error(scores.parts[j]) for j in np.flatnonzero(is_baseline)}
    if not errors:
        return shares, intercept
    best, blend = min(errors, key=errors.__getitem__), intercept + _mix(shares, scores.parts)
    for step in np.linspace(0, 1, 21):
        if scores.error(blend + step * (scores.parts[best] - blend)) <= (1 + SLACK) * errors[best]:
            break
    return (1 - step) * shares + step * np.eye(len(shares))[best], (1 - step) * intercept
