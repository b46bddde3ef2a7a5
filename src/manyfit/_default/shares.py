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
# The forward folds are a few stretches of one history, however many rows they have.
NEAR_AHEAD = 0.1  # in place of NEAR, and in the logarithm of the error
RECENCY = 2.0  # the weight of a forward fold, over that of the one before
SLACK = 0.02  # the share by which a blend's held-out error may pass that of a baseline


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
    units = [] if grouping is None else [study.inputs.levels[scores.rows, grouping]]
    if is_forward:  # a task's errors last, and all tasks meet the same surprises
        fold = fold_numbers(splits)[scores.rows]
        units = [study.task[scores.rows], fold]
    # Where forward folds cannot tell members apart, the last value is the safer guess.
    claims = np.array([m.prior * (1 + (m.only_forecasts and m.is_floor)) for m in members])
    if is_forward and is_numeric and grouping is None:
        rows = scores.parts[..., 0], scores.y[:, 0], scores.weight[:, 0], units[0], fold
        shares, intercept = forward_shares(members, *rows, claims), np.zeros(1)
    else:
        shares, intercept = _weigh(
            _by_fold(scores, fold) if is_forward else scores, claims, units, is_forward
        )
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


def _by_fold(scores: Scores, fold: Ints) -> Scores:
    """Each forward fold counts by its own size of error, and more than the one before it."""
    weight = scores.weight * RECENCY ** fold[:, None]
    if isinstance(scores.likelihood, NumericLikelihood):
        exact = scores.likelihood.value(scores.y, scores.links(scores.y))
        for number in np.unique(fold):
            rows = fold == number
            alone = replace(scores, weight=scores.weight * rows[:, None])
            least = 2 * (alone.losses.min() - np.average(exact, 0, alone.weight[:, 0])[0])
            weight[rows] /= max(least, 1e-3)
    return replace(scores, weight=weight / np.mean(RECENCY**fold))


def _weigh(
    scores: Scores, claims: Floats, units: list[Ints], is_forward: bool
) -> tuple[Floats, Floats]:
    """The shares and the intercept. Rows with the same unit err together, and count for less.

    The past's bias says little of the future's, so a forecast's blend has no intercept, and
    its shares add up to 1.
    """
    n_rows, is_sane = scores.weight.sum(), scores.behind < WILD
    scores, behind = replace(scores, parts=scores.parts[is_sane]), scores.behind[is_sane]
    behind, near = (np.log1p(2 * behind) / 2, NEAR_AHEAD) if is_forward else (behind, NEAR)
    n_rows = n_rows if is_forward or not units else len(np.unique(units[0]))
    prior, recalibrates = claims[is_sane] * np.exp(-behind / (near + 3 / n_rows)), not is_forward
    prior /= prior.sum()
    scores = replace(scores, weight=scores.weight / _overdispersion(scores, prior, units))
    found, intercept = _minimize(scores, prior, prior >= 0, recalibrates)
    if ((found > 0) & (found < LEAST_SHARE)).any() or not found.any():
        kept = found >= min(LEAST_SHARE, found.max())
        found, intercept = _minimize(scores, prior, kept, recalibrates)
    shares = np.zeros(len(claims))
    shares[is_sane] = found
    return shares, intercept


def _overdispersion(scores: Scores, prior: Floats, units: list[Ints]) -> float:
    """The variance of the loss's gradient in the shares, over its curvature.

    It is about 1 if the likelihood is right. It is far more if members differ on a few wild rows,
    or on whole units at once, which then must not count as strong evidence.
    """
    blend = _mix(prior, scores.parts)
    moves = scores.parts - blend
    pulls = (moves * scores.gradient(blend)).sum(axis=2) * np.sqrt(scores.weight[:, 0])
    pulls -= pulls.mean(axis=1, keepdims=True)
    sums = [np.array([np.bincount(unit + 1, own) for own in pulls]) for unit in units] or [pulls]
    variance = max(prior @ (own**2).sum(axis=1) for own in sums)
    curvature = prior @ (moves**2 * scores.weight * scores.information(blend)).sum(axis=(1, 2))
    return max(1.0, variance / curvature) if curvature > 0 else 1.0


def _minimize(
    scores: Scores, prior: Floats, kept: Bools, recalibrates: bool
) -> tuple[Floats, Floats]:
    count, scale, weight = len(prior), scores.likelihood.link_scale, scores.weight
    shifts = recalibrates and not scores.is_curved  # a mean must stay in its range
    center = shifts * np.average(_mix(prior, scores.parts), 0, weight[:, 0])
    parts, size = scores.parts - center, weight.sum() + SCALE_FIRMNESS

    def split(point: Floats) -> tuple[Floats, Floats, float]:
        total = 1.0 if recalibrates else max(point[:count].sum(), 1e-9)
        return point[:count] / total, point[count:], total

    def objective(point: Floats) -> tuple[float, Floats]:
        (shares, shift, total), excess = split(point), point[:count].sum() - 1
        blend = center + scale * shift + np.tensordot(shares, parts, 1)
        gradient = weight * scores.gradient(blend)
        value = scores.loss(blend) + SCALE_FIRMNESS * excess**2 / 2
        value += FIRMNESS * ((shares - prior) @ (shares - prior) + shift @ shift) / 2
        in_shares = np.tensordot(parts, gradient, 2) + FIRMNESS * (shares - prior)
        in_shares = in_shares if recalibrates else (in_shares - shares @ in_shares) / total
        in_shift = scale * gradient.sum(axis=0) + FIRMNESS * shift
        return value / size, np.append(in_shares + SCALE_FIRMNESS * excess, in_shift) / size

    start = (prior + 1e-9) * kept
    start = np.append(start / start.sum(), np.zeros(len(center)))
    box = [(0.0, 2.0 * own) for own in kept] + [(-10.0 * shifts, 10.0 * shifts)] * len(center)
    found, status = minimize_in_box(
        objective, start, box, gtol=1e-6, ftol=1e-13, max_iter=1000,
        method="the search for the blend's shares",
    )  # fmt: skip
    status.note()
    shares, shift, _ = split(found)
    return shares, scale * shift + (1 - shares.sum()) * center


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
