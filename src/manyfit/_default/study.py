"""The rows that a model is fitted on, their folds, and what a member of a blend is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyfit._model.likelihoods import Likelihood
from manyfit._model.terms.base import Inputs, Term
from manyfit._progress import Report, silent
from manyfit._typing import Bools, Floats, Ints


@dataclass(frozen=True)
class Split:
    train: Bools
    test: Ints


@dataclass(frozen=True)
class Given:
    """A cross-fitted term that members take as a part of the offset, and then keep."""

    links: Floats  # (n, n_outputs), each row's from other rows
    term: Callable[[], Term]  # from all rows


@dataclass(frozen=True)
class Study:
    inputs: Inputs
    y: Floats
    weight: Floats  # how many independent rows each stands for; all positive
    likelihood: Likelihood  # with rough parameters
    n_levels: list[int]  # of each grouping
    n_categories: Ints  # of each column of `inputs.values`; 0 for a number
    source: Ints  # for each column of `inputs.design` but the first, its column of values
    slopes: Ints | None  # the columns of the design that vary by task; None to find them
    seed: int = 0
    report: Report = silent
    given: Given | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_outputs(self) -> int:
        return self.likelihood.n_outputs

    @property
    def offset(self) -> Floats:
        """(n, n_outputs)"""
        offset = np.broadcast_to(self.inputs.offset[:, None], (len(self), self.n_outputs))
        return offset if self.given is None else offset + self.given.links

    @cached_property
    def task(self) -> Ints:
        return self.inputs.levels[:, 0] if self.n_levels else np.zeros(len(self), int)

    @cached_property
    def task_sizes(self) -> Ints:
        return np.bincount(self.task[self.task >= 0], minlength=(self.n_levels or [1])[0])

    def take(self, rows: Ints) -> "Study":
        inputs = self.inputs.take(rows)
        given = self.given and replace(self.given, links=self.given.links[rows])
        return replace(self, inputs=inputs, y=self.y[rows], weight=self.weight[rows], given=given)


@dataclass(frozen=True)
class Fitted:
    """A member, fitted on all rows."""

    terms: list[Term]
    likelihood: Likelihood
    covariance: Floats | None = None  # as in `MixedFit`, if the shared part is linear


@dataclass(frozen=True, eq=False)
class Member:
    """A model that may get a share of a blend, known so far by its held-out predictions."""

    name: str
    links: Floats  # (n, n_outputs), with the offset; NaN where no fold held the row out
    variance: Floats  # (n, n_outputs): what the fold left unknown of each link
    likelihood: Likelihood
    finish: Callable[[Floats], Fitted]  # fits it on all rows, with these weights
    has_trees: bool = False
    knows_tasks: bool = False  # it holds something about tasks that `update` cannot change
    prior: float = 1.0  # its claim to a share before validation, relative to the others'
    reweighted: "Callable[[Floats], Member] | None" = None  # validates it with other weights

    @cached_property
    def averaged(self) -> Floats:
        """The links at which the loss scores the member's predictions of y."""
        return self.likelihood.averaged(self.links, self.variance)[0]
