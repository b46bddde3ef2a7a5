"""The rows that a model is fitted on, and a fold of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from manyfit._default.varying import Slopes
from manyfit._methods.time.fit import rough_links
from manyfit._methods.time.panel import Panel
from manyfit._model.changes import Changes
from manyfit._model.likelihoods import Likelihood
from manyfit._model.sizes import Sizes
from manyfit._model.terms.base import Inputs, Term
from manyfit._progress import Report, silent
from manyfit._typing import Bools, Floats, Ints


@dataclass(frozen=True)
class Split:
    train: Bools
    test: Ints
    is_forward: bool = False  # it tests later times than it trains on


@dataclass(frozen=True)
class Given:
    """A cross-fitted term that members take as a part of the offset, and then keep."""

    links: Floats  # (n, n_outputs), each row's from other rows
    term: Callable[[], Term]  # from all rows
    groupings: tuple[int, ...]  # whose new levels it knows nothing of


@dataclass(frozen=True)
class Study:
    inputs: Inputs
    y: Floats
    weight: Floats  # how many independent rows each stands for; all positive
    likelihood: Likelihood  # with rough parameters
    n_levels: list[int]  # of each grouping
    n_categories: Ints  # of each column of `inputs.values`; 0 for a number
    source: Ints  # for each column of `inputs.design` but the first, its column of values
    slopes: Ints | None = None  # the columns of the design that vary by task; None to find them
    blocks: tuple[slice, ...] = ()  # the columns of `inputs.sparse` that are of one kind
    seed: int = 0
    report: Report = silent
    given: Given | None = None
    sizes: Sizes | None = None  # by which the user's y was divided
    varying: dict[int, Slopes] = field(default_factory=dict)  # named or found, by grouping
    is_noise_known: bool = False  # the likelihood's, as in a meta-analysis
    rivals: tuple[Likelihood, ...] = ()  # losses that were not chosen, but would help in a blend
    excess: Floats | None = None  # what was cut off each row's y as a large amount, in its units
    changes: Changes | None = None  # which were taken out of y
    for_new_tasks: Callable[[list[Term]], Term] | None = None  # what they add to a member's terms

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

    @cached_property
    def units(self) -> Floats:
        """(n, 1): what takes each row's y back to the user's."""
        return np.ones((len(self), 1)) if self.sizes is None else self.sizes.of(self.task)

    @cached_property
    def given_y(self) -> Floats:
        """With its changes and its large amounts."""
        y = (
            self.y
            if self.changes is None
            else self.changes.applied(self.y[:, None], self.inputs)[:, 0]
        )
        return y if self.excess is None else y + self.excess

    @cached_property
    def has_time(self) -> bool:
        return self.inputs.time is not None and bool(np.ptp(self.inputs.time) > 0)

    def panel(self, train: Bools | None = None, whole: Panel | None = None) -> Panel:
        """These rows, or all, as series."""
        rough = rough_links(self.likelihood, self.y, self.weight, self.offset)
        rows = np.arange(len(self)) if train is None else np.flatnonzero(train)
        return Panel.build(self.inputs, rows, self.n_levels, rough[:, -1], self.slopes, whole)

    def for_new(self, grouping: int) -> "Study":
        """Without what is given, if new levels of this grouping would not have it."""
        is_lost = self.given is not None and grouping in self.given.groupings
        return replace(self, given=None) if is_lost else self

    def take(self, rows: Ints) -> "Study":
        inputs = self.inputs.take(rows)
        given = self.given and replace(self.given, links=self.given.links[rows])
        taken = replace(self, inputs=inputs, y=self.y[rows], weight=self.weight[rows], given=given)
        return taken if self.excess is None else replace(taken, excess=self.excess[rows])
