"""The members' shares: those with the least held-out loss, pulled towards an even split."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyfit._default.study import Member, Study
from manyfit._methods.numerics.lbfgs import minimize_in_box
from manyfit._model.likelihoods import Likelihood
from manyfit._typing import Floats, Ints

FIRMNESS = 20.0  # twice the log likelihood that it takes to move a whole share
SCALE_FIRMNESS = 200.0  # the same for the shares' sum, which may leave 1 to calibrate the blend
NEAR = 0.03  # a member that is worse by this much log likelihood a row starts with 1/e the share
LEAST_SHARE = 0.04  # anything less is not worth storing


@dataclass(frozen=True)
class Shares:
    shares: Floats
    intercept: Floats  # (n_outputs,)
    likelihood: Likelihood  # with the parameters that suit the blend's held-out errors
    losses: Floats  # each member's
    links: Floats  # (n, n_outputs): the blend's, NaN where no fold held the row out


def find_shares(
    study: Study, members: Sequence[Member], likelihood: Likelihood | None = None,
    unit: Ints | None = None,
) -> Shares:  # fmt: skip
    """The likelihood's parameters are learned too, unless one is given.

    Rows with the same `unit` err together, and count for less.
    """
    rows = np.flatnonzero(~np.isnan(sum(member.links[:, 0] for member in members)))
    y, weight, offset = study.y[rows, None], study.weight[rows, None], study.offset[rows]
    links = np.array([member.averaged[rows] - offset for member in members])
    center = np.average(links.mean(axis=0), 0, weight[:, 0])
    links -= center

    def losses(own: Likelihood) -> Floats:
        return np.array([np.vdot(weight, own.value(y, offset + center + link)) for link in links])

    if likelihood is None:
        best = members[int(losses(members[0].likelihood).argmin())]
        likelihood = refitted(best.likelihood, y, weight, best.averaged[rows])
    behind = losses(likelihood) - losses(likelihood).min()
    prior = np.exp(-behind / (NEAR * weight.sum() + 3)) * [member.prior for member in members]
    prior /= prior.sum()
    fitted = offset + center + np.tensordot(prior, links, 1)
    weight = weight / _overdispersion(likelihood, y, weight, fitted, links, prior, unit, rows)
    shares, shift = _minimize(likelihood, y, weight, offset + center, links, prior, prior >= 0)
    if ((shares > 0) & (shares < LEAST_SHARE)).any() or not shares.any():
        kept = shares >= min(LEAST_SHARE, shares.max())
        shares, shift = _minimize(likelihood, y, weight, offset + center, links, prior, kept)
    blend = np.full(study.offset.shape, np.nan)
    blend[rows] = offset + center + shift + np.tensordot(shares, links, 1)
    return Shares(shares, shift + (1 - shares.sum()) * center, likelihood, behind, blend)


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
    box = [(own - 5, own + 5) for own in start]
    found, status = minimize_in_box(
        both, start, box, gtol=1e-4, ftol=1e-9, max_iter=200, method="the noise's estimate"
    )
    status.note()
    return likelihood.with_parameters(found)


def _overdispersion(
    likelihood: Likelihood, y: Floats, weight: Floats, fitted: Floats, links: Floats,
    prior: Floats, unit: Ints | None, rows: Ints,
) -> float:  # fmt: skip
    """The variance of the loss's gradient in the shares, over its curvature.

    It is about 1 if the likelihood is right. It is far more if members differ on a few wild rows,
    or on whole tasks at once, which then must not count as strong evidence.
    """
    moves = links - np.tensordot(prior, links, 1)
    pulls = (moves * likelihood.gradient(y, fitted)).sum(axis=2) * np.sqrt(weight[:, 0])
    pulls -= pulls.mean(axis=1, keepdims=True)
    if unit is not None:
        pulls = np.array([np.bincount(unit[rows] + 1, own) for own in pulls])
    curvature = prior @ (moves**2 * weight * likelihood.information(y, fitted)).sum(axis=(1, 2))
    return max(1.0, prior @ (pulls**2).sum(axis=1) / curvature) if curvature > 0 else 1.0


def _minimize(
    likelihood: Likelihood, y: Floats, weight: Floats, base: Floats, links: Floats, prior: Floats,
    kept: np.ndarray,
) -> tuple[Floats, Floats]:  # fmt: skip
    count, scale = len(prior), likelihood.link_scale
    size = weight.sum() + SCALE_FIRMNESS

    def objective(point: Floats) -> tuple[float, Floats]:
        shares, shift = point[:count], point[count:]
        fitted = base + scale * shift + np.tensordot(shares, links, 1)
        gradient, excess = weight * likelihood.gradient(y, fitted), shares.sum() - 1
        value = np.vdot(weight, likelihood.value(y, fitted)) + SCALE_FIRMNESS * excess**2 / 2
        value += FIRMNESS * ((shares - prior) @ (shares - prior) + shift @ shift) / 2
        in_shares = np.tensordot(links, gradient, 2) + SCALE_FIRMNESS * excess
        pull = FIRMNESS * np.append(shares - prior, shift)
        return value / size, (np.append(in_shares, scale * gradient.sum(axis=0)) + pull) / size

    start = np.append(prior * kept / (prior[kept].sum() or 1.0), np.zeros(base.shape[1]))
    box = [(0.0, 2.0 * own) for own in kept] + [(-10.0, 10.0)] * base.shape[1]
    found, status = minimize_in_box(
        objective,
        start,
        box,
        gtol=1e-6,
        ftol=1e-13,
        max_iter=1000,
        method="the search for the blend's shares",
    )
    status.note()
    return found[:count], scale * found[count:]
