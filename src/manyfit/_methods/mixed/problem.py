"""What the fit of a mixed model is given, and what it returns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from manyfit._methods.numerics.status import Status
from manyfit._model.likelihoods import Likelihood
from manyfit._model.sampling import Sampling
from manyfit._typing import Floats, Ints


@dataclass(frozen=True)
class Grouping:
    """Each level has normal effects, which multiply the columns of `Z`."""

    codes: Ints  # (n,): each row's level, or -1 for a row that has no effect
    n_levels: int
    Z: Floats | None = None  # (n, q); None for an intercept alone
    structure: Literal["full", "diagonal"] = "full"  # of the effects' covariance


@dataclass(frozen=True)
class MixedProblem:
    """link = offset + X coef + the effects of each grouping."""

    likelihood: Likelihood
    y: Floats  # (n,)
    X: Floats  # (n, p): a column of ones, then centred and scaled features
    groupings: list[Grouping]
    weight: Floats  # (n,): how many rows each stands for; may be 0
    offset: Floats  # (n, n_outputs)
    shrink: bool = False  # whether coef[1:] have a normal prior, whose variance is learned too
    is_noise_known: bool = False  # a quadratic likelihood's own, which is then not learned


@dataclass(frozen=True)
class Posterior:
    """Of one grouping's effects, on the link's scale. Outputs are independent."""

    prior: Floats  # (n_outputs, q, q)
    mean: Floats  # (n_levels, n_outputs, q): the conditional modes
    covariance: Floats  # (n_levels, n_outputs, q, q), given coef


@dataclass(frozen=True)
class Unidentified:
    """What the data do not determine. The estimates are finite all the same."""

    collinear: tuple[int, ...] = ()  # columns of X that others can stand in for
    separated: tuple[int, ...] = ()  # columns whose weights would grow without bound
    variances: tuple[int, ...] = ()  # groupings that cannot be told from another term, or the noise
    unbounded: tuple[int, ...] = ()  # groupings whose levels alone separate the targets


@dataclass(frozen=True)
class MixedFit:
    likelihood: Likelihood  # with its own parameters learned
    coef: Floats  # (n_outputs, p)
    covariance: Floats  # (n_outputs, p + m, p + m): of coef, then the likelihood's m parameters
    ridge: Floats  # (p,): the prior precision of coef
    posteriors: list[Posterior]
    fitted: Floats  # (n, n_outputs): the links at the mode
    objective: float  # the negative log marginal likelihood; restricted if the loss is quadratic
    status: Status
    unidentified: Unidentified = Unidentified()
    sampling: Sampling | None = None  # of a full fit of one output, if nothing is shrunk


def links_of(problem: MixedProblem, coef: Floats, posteriors: list[Posterior]) -> Floats:
    links = problem.offset + problem.X @ coef.T
    for grouping, posterior in zip(problem.groupings, posteriors, strict=True):
        none = np.zeros((1, *posterior.mean.shape[1:]))  # for the code -1
        own = np.concatenate([posterior.mean, none]).take(grouping.codes, axis=0)
        links += own[:, :, 0] if grouping.Z is None else np.einsum("ikq,iq->ik", own, grouping.Z)
    return links
