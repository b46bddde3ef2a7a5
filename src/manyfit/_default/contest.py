"""What a proposer of members is given: the rows, the folds, and what has been tried so far."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from manyfit._default.certain import find_closures
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed
from manyfit._default.shares import Scores
from manyfit._default.study import Split, Study
from manyfit._methods.time.grid import Grid
from manyfit._methods.time.panel import Panel, follows
from manyfit._model.certain import Closures
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.similarity import Similarity
from manyfit._progress import Report, silent

HOPELESS = 0.25  # in log likelihood a row behind the best, which is 28% more error for a normal y


@dataclass(frozen=True)
class Foundation:
    """The linear models that later members build on."""

    intercepts: Mixed
    slopes: Mixed  # the best of them


@dataclass
class Contest:
    study: Study
    splits: list[Split]  # common to all members
    shared: str = "auto"  # the estimator's options
    noise: str = "auto"
    report: Report = silent  # for the proposer whose turn it is
    members: list[Member] = field(default_factory=list)
    foundations: list[Foundation] = field(default_factory=list)  # each adds to the one before
    task_kernel: Similarity | None = None  # if the tasks were found to have curves of their own

    @property
    def may_grow_trees(self) -> bool:
        return self.shared != "linear"

    @cached_property
    def panel(self) -> Panel | None:
        """The rows as series, if they have more than one time."""
        return self.study.panel() if self.study.has_time else None

    @cached_property
    def closures(self) -> Closures:
        return find_closures(self.study)

    @cached_property
    def grids(self) -> list[Grid]:
        """Each fold's rows on the table's calendar, and then all; none unless y is a series."""
        study = self.study
        if not study.has_time or not isinstance(study.likelihood, NumericLikelihood):
            return []
        rows = ~self.closures.hold(study.inputs)
        whole = Grid.of(study.inputs.take(rows), study.y[rows], study.weight[rows], self.closures)
        if whole is None or not all(own.train[rows].any() for own in self.splits):
            return []
        return [*(whole.of_rows(own.train[rows]) for own in self.splits), whole]

    @cached_property
    def is_bare_history(self) -> bool:
        """Whether the rows are series, and their features say nothing but the time."""
        inputs = self.study.inputs
        if inputs.time is None or not self.grids or inputs.sparse is not None:
            return False
        return bool(follows(inputs.values, inputs.time).all())

    def behind(self, member: Member) -> float:
        """How far its held-out log likelihood a row falls short of the best so far."""
        return float(Scores.of(self.study, [member, *self.members]).behind[0])

    def is_hopeless(self, member: Member) -> bool:
        """Whether it is so far behind the best that more like it are not worth their time."""
        return self.behind(member) > HOPELESS


Proposer = Callable[[Contest], Iterator[Member]]
"""Yields the members of one family that suit the table, each validated on the contest's folds."""
