"""What a member of a blend is. The pipeline knows nothing else of one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manyfit._default.study import Split
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.terms.base import Term
from manyfit._typing import Bools, Floats


@dataclass(frozen=True)
class Fitted:
    """A member, fitted on all rows."""

    terms: list[Term]
    likelihood: Likelihood
    covariance: Floats | None = None  # as in `MixedFit`, if the shared part is linear
    noise_ratios: Floats | None = None  # each task's, if it learned them itself


@dataclass(frozen=True, eq=False)
class Member:
    """A model that may get a share of a blend, known so far by its held-out predictions."""

    name: str
    links: Floats  # (n, n_outputs), with the offset; NaN where no fold held the row out
    variance: Floats  # (n, n_outputs): what the fold left unknown of each link
    likelihood: Likelihood  # a regression's members may differ in it
    finish: Callable[[Floats], Fitted]  # fits it on all rows, with these weights
    baseline: str | None = None  # its key among the plain models that the summary lists
    is_nonlinear: bool = False  # it has trees or curves
    has_posterior: bool = False  # of each grouping's effects, so that it can speak for the model
    borrows: bool = False  # it has learned from the table's other targets too
    knows_tasks: bool = False  # it holds something about tasks that `update` cannot change
    only_forecasts: bool = False  # it has nothing to say of times that the fit has seen
    prior: float = 1.0  # its claim to a share before validation, relative to the others'
    family: str | None = None  # in a forecast, the members of one share alike
    clues: Floats | None = None  # to each held-out forecast's error, as its first term gives them
    noise_ratios: Floats | None = None  # (n,): each row's noise over the likelihood's, in its fold
    has_noise: bool = False  # it learns each task's noise itself
    reweighted: "Callable[[Floats], Member] | None" = None  # validates it with other weights
    # Validates it on folds of a grouping's whole levels. Without this it serves no new level.
    on_levels: "Callable[[int, list[Split]], Member | None] | None" = None

    @property
    def is_floor(self) -> bool:
        """Whether a blend must not lose to it. Each task's own trend is too rash for that."""
        return self.baseline not in (None, "separate")

    @property
    def is_held_out(self) -> Bools:
        return ~np.isnan(self.links[:, 0])

    @cached_property
    def means(self) -> Floats:
        """E y, or the classes' probabilities."""
        return means(self.likelihood, self.averaged, self.variance)

    @cached_property
    def averaged(self) -> Floats:
        """The links at which the loss scores the member's predictions of y."""
        return self.likelihood.averaged(self.links, self.variance)[0]

    @property
    def blended(self) -> Floats:
        """What a blend averages: a regression's means, or a classifier's links."""
        return self.means if isinstance(self.likelihood, NumericLikelihood) else self.averaged


def means(likelihood: Likelihood, averaged: Floats, variance: Floats) -> Floats:
    """E y or the classes' probabilities, from links that are averaged over their variance."""
    return likelihood.mean(averaged, likelihood.averaged(averaged, variance)[1])
