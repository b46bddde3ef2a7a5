"""A low-rank interaction between the task and a crossed factor, by matrix completion.

The matrix has a row for each task and a column for each of the factor's levels and outputs. It
holds what a mixed model leaves unexplained. Its completion is cross-fitted, so later members take
it as a part of the offset, and learn their shared part and effects around it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from manyfit._default.contest import Contest, Foundation
from manyfit._default.folds import covering
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed
from manyfit._default.study import Given, Split, Study
from manyfit._methods.matrix.entries import Entries
from manyfit._methods.matrix.model import Model
from manyfit._methods.matrix.offsets import fit_offsets
from manyfit._methods.matrix.problem import raw_weights
from manyfit._methods.matrix.rows import Observed
from manyfit._methods.matrix.spectrum import excess_over_noise
from manyfit._methods.matrix.tuning import ENOUGH_HELD_OUT, Fold, Search
from manyfit._model.terms.base import Term
from manyfit._model.terms.interaction import Interaction, Traits
from manyfit._progress import silent
from manyfit._threads import parallel_map
from manyfit._typing import Bools, Floats

# The residuals' top singular value must pass that of noise by this over the root of the rows.
LEAST_EXCESS = 2.0
LEAST_GAIN = 3e-3  # the share of the held-out squared error that an interaction must save
MAX_RANK = 48


def propose(contest: Contest) -> Iterator[Member]:
    """The two linear models are learned again, with the interaction in their offsets."""
    intercepts, best = contest.foundations[-1].intercepts, contest.foundations[-1].slopes
    given = _find(intercepts, best)
    if given is None:
        return
    study = replace(intercepts.study, given=given)
    first = model = Mixed.learn(study, intercepts.splits, start=intercepts)
    if best.slopes is not None:
        start = best if best.slopes.prior is None else first
        model = Mixed.learn(study, best.splits, best.slopes, start=start)
    if model.gain_over(best) > 0:
        contest.foundations.append(Foundation(first, model))
        yield model.member("linear, with a low-rank interaction")


def _find(intercepts: Mixed, mixed: Mixed) -> Given | None:
    """In what `mixed` leaves, with the factor that shows most structure, if that validates.

    Structure is sought in what `intercepts` leaves. Slopes on an item's columns take its strongest
    directions, and the many weak ones that remain do not stand out from noise one by one.
    """
    study = mixed.study
    excess = [_Table.of(intercepts, g).excess() for g in range(1, len(study.n_levels))]
    if max(excess, default=0.0) < 1 + LEAST_EXCESS / np.sqrt(len(study)):
        return None
    table = _Table.of(mixed, 1 + int(np.argmax(excess)))
    # The completion has offsets of its own, which it fits together with the traits.
    task, factor = (_intercepts(mixed, g) for g in (0, table.grouping))
    table = replace(table, y=table.y + task.mean(axis=1, keepdims=True) + factor)
    search = table.tune(mixed.splits)
    if search is None:
        return None

    def fit(rows: Bools) -> Interaction:
        observed = Observed.gather(table.entries(rows))
        assert search.best is not None
        return table.term(search.fit(observed), observed, search.best.error)

    splits, links = covering(mixed.splits), np.zeros(study.offset.shape)
    for split, term in zip(splits, parallel_map(lambda s: fit(s.train), splits), strict=True):
        links[split.test] = term.predict(study.inputs.take(split.test))

    @cache
    def whole() -> Term:
        term = fit(np.ones(len(study), bool))
        return replace(term, usual_variance=float(term.variance(study.inputs).mean()))

    return Given(links, whole, (0, table.grouping))


@dataclass(frozen=True)
class _Table:
    """The rows as entries of a matrix. Its longer side comes first, as the solver prefers."""

    study: Study
    grouping: int
    y: Floats  # (n, n_outputs)
    weight: Floats  # the same shape

    @classmethod
    def of(cls, mixed: Mixed, grouping: int) -> "_Table":
        study, links = mixed.study, mixed.fit.fitted
        value, precision = mixed.fit.likelihood.working(study.y[:, None], links, least=0.05)
        residual, weight = value - links, study.weight[:, None] * precision
        return cls(study, grouping, residual, weight * study.weight.mean() / weight.mean())

    @property
    def shape(self) -> tuple[int, int]:
        return self.study.n_levels[0], self.study.n_levels[self.grouping] * self.study.n_outputs

    @property
    def order(self) -> slice:
        return slice(None, None, 1 if self.shape[0] >= self.shape[1] else -1)

    def entries(self, rows: Bools) -> Entries:
        levels, count = self.study.inputs.levels[:, [0, self.grouping]], self.study.n_outputs
        rows = rows & (levels >= 0).all(axis=1)
        cells = (levels[rows, None] * [1, count] + np.outer(range(count), [0, 1])).reshape(-1, 2)
        y, weight = self.y[rows].ravel(), self.weight[rows].ravel()
        shape = self.shape if self.order.step == 1 else self.shape[::-1]
        return Entries(cells[:, self.order], y, weight, shape)

    def excess(self) -> float:
        """A test that costs a few passes over the rows. A nested factor never passes it."""
        entries = self.entries(np.ones(len(self.study), bool))
        observed, count = Observed.gather(entries), self.study.n_outputs
        if (
            len(observed) < 2 * sum(self.shape)
            or min(self.study.n_levels[self.grouping], *self.shape) < 3
        ):
            return 0.0
        # Outputs of one row err together, which would pass for structure.
        parts = (
            [Observed.gather(entries.subset(slice(k, None, count))) for k in range(count)]
            if count > 1
            else [observed]
        )
        return max(excess_over_noise(part.counts, part.y, self.study.seed) for part in parts)

    def tune(self, splits: list[Split]) -> Search | None:
        rows = np.arange(len(self.study))
        observed = Observed.gather(self.entries(rows >= 0))
        offsets, folds = fit_offsets(observed.entries(), None, 1e-3), list[Fold]()
        for split in splits:
            training, held_out = self.entries(split.train), self.entries(np.isin(rows, split.test))
            is_needed = sum(len(fold.held_out) for fold in folds) < ENOUGH_HELD_OUT
            if is_needed and len(training) and len(held_out):
                folds.append(Fold.of(Observed.gather(training), held_out, offsets))
        if not folds:
            return None
        search = Search(observed, folds, MAX_RANK, self.study.seed)
        best = search.run([0.5], [False, True], silent)
        return (
            search if best.rank and best.error < (1 - LEAST_GAIN) * search.trials[0].error else None
        )

    def term(self, model: Model, observed: Observed, noise: float) -> Interaction:
        """The traits' variances are those that their ridges imply."""
        sides = []
        for mode, counts in enumerate([observed.counts, observed.counts.T]):
            own, other = (model.sides[m].values[:, :-1] for m in (mode, 1 - mode))
            ridge = (
                model.sides[mode].ridge[:-1]
                * raw_weights(observed.totals[mode], model.power).mean()
            )
            grouping = [0, self.grouping][self.order][mode]
            size = self.study.n_levels[grouping]
            shape = size, len(own) // size, own.shape[1]
            variance = noise / (ridge + counts @ other**2)
            sides.append(
                Traits(grouping, noise / ridge, own.reshape(shape), variance.reshape(shape))
            )
        return Interaction(sides[self.order])


def _intercepts(mixed: Mixed, grouping: int) -> Floats:
    return mixed.fit.posteriors[grouping].mean[mixed.study.inputs.levels[:, grouping], :, 0]
