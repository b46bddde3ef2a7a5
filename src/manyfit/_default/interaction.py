"""A low-rank interaction between the task and a crossed factor, by matrix completion.

The matrix has a row for each task and a column for each of the factor's levels and outputs. It
holds what a mixed model leaves unexplained. Its completion is cross-fitted, so later members take
it as a part of the offset, and learn their shared part and effects around it.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from manyfit._default.effects import Mixed
from manyfit._default.study import Given, Split, Study
from manyfit._methods.matrix.entries import Entries
from manyfit._methods.matrix.model import Model
from manyfit._methods.matrix.offsets import fit_offsets
from manyfit._methods.matrix.problem import raw_weights
from manyfit._methods.matrix.rows import Observed, solve_rows
from manyfit._methods.matrix.spectrum import excess_over_noise
from manyfit._methods.matrix.tuning import ENOUGH_HELD_OUT, Fold, Search
from manyfit._model.likelihoods import Likelihood
from manyfit._model.terms.base import Inputs, Term
from manyfit._model.terms.interaction import Interaction, Traits
from manyfit._progress import silent
from manyfit._threads import parallel_map
from manyfit._typing import Bools, Floats, Ints

# The residuals' top singular value must pass that of noise by this over the root of the rows.
LEAST_EXCESS = 2.0
LEAST_GAIN = 3e-3  # the share of the held-out squared error that an interaction must save
MAX_RANK = 48
MORE_FOLDS = 3  # for the rows that the model's own folds never hold out


def find_interaction(intercepts: Mixed, mixed: Mixed) -> Given | None:
    """In what `mixed` leaves, with the factor that shows most structure, if that validates.

    Structure is sought in what `intercepts` leaves. Slopes on an item's columns take its strongest
    directions, and the many weak ones that remain do not stand out from noise one by one.
    """
    study = mixed.study
    excess = [_Table.of(intercepts, g).excess() for g in range(1, len(study.n_levels))]
    if max(excess, default=0.0) < 1 + LEAST_EXCESS / np.sqrt(len(study)):
        return None
    study.report("Trying a low-rank interaction", 0.1)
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

    splits, links = _covering(mixed.splits, len(study)), np.zeros(study.offset.shape)
    for split, term in zip(splits, parallel_map(lambda s: fit(s.train), splits), strict=True):
        links[split.test] = term.predict(study.inputs.take(split.test))

    @cache
    def whole() -> Term:
        term = fit(np.ones(len(study), bool))
        return replace(term, usual_variance=float(term.variance(study.inputs).mean()))

    return Given(links, whole)


def around(given: Given, intercepts: Mixed, best: Mixed) -> tuple[Mixed, Mixed]:
    """The same two linear models, learned again with the interaction in their offsets."""
    study = replace(intercepts.study, given=given)
    first = Mixed.learn(study, intercepts.splits, start=intercepts)
    if best.slopes is None:
        return first, first
    start = best if best.slopes.prior is None else first
    return first, Mixed.learn(study, best.splits, best.slopes, start=start)


def learn_traits(
    prior: Interaction, term: Interaction, likelihood: Likelihood, inputs: Inputs, y: Floats,
    weight: Floats, rest: Floats, free: dict[int, Bools],
) -> Interaction:  # fmt: skip
    """Move `term` a step towards the posterior given more rows, one side after the other."""
    for place, own in enumerate(prior.sides):
        other, links = term.sides[1 - place], term.predict(inputs)
        residual, precision = _working(likelihood, y, weight, rest + links)
        rows = np.append(free[own.grouping], False)[inputs.levels[:, own.grouping]]
        rows &= inputs.levels[:, other.grouping] >= 0
        if not rows.any():
            continue
        sides = [own, other] if place == 0 else [other, own]
        target = residual + links - replace(term, sides=sides).predict(inputs)
        cells = np.column_stack([_places(side, inputs, links.shape[1]) for side in (own, other)])
        variance, design = (np.concatenate(part) for part in (own.variance, other.mean))
        entries = Entries(cells, target.ravel(), precision.ravel(), (len(variance), len(design)))
        observed = Observed.gather(entries.subset(rows.repeat(links.shape[1])))
        move = solve_rows(observed, design, np.zeros(len(design)), 1 / variance)[0]
        variance = 1 / (1 / variance + observed.counts @ design**2)
        shape = own.mean.shape
        sides[place] = replace(
            own, mean=own.mean + move.reshape(shape), variance=variance.reshape(shape)
        )
        term = replace(term, sides=sides)
    return term


@dataclass(frozen=True)
class _Table:
    """The rows as entries of a matrix. Its longer side comes first, as the solver prefers."""

    study: Study
    grouping: int
    y: Floats  # (n, n_outputs)
    weight: Floats  # the same shape

    @classmethod
    def of(cls, mixed: Mixed, grouping: int) -> "_Table":
        study = mixed.study
        residual, weight = _working(mixed.fit.likelihood, study.y, study.weight, mixed.fit.fitted)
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


def _working(
    likelihood: Likelihood, y: Floats, weight: Floats, links: Floats
) -> tuple[Floats, Floats]:
    """Normal residuals and their precisions that stand for the loss near these links."""
    information = np.broadcast_to(likelihood.information(y[:, None], links), links.shape)
    information = information.clip(min=0.05 * information.mean())
    return -likelihood.gradient(y[:, None], links) / information, weight[:, None] * information


def _intercepts(mixed: Mixed, grouping: int) -> Floats:
    return mixed.fit.posteriors[grouping].mean[mixed.study.inputs.levels[:, grouping], :, 0]


def _places(side: Traits, inputs: Inputs, n_outputs: int) -> Ints:
    """For each row and output, where its traits are once the side's levels are stacked."""
    count = side.mean.shape[1]
    return (inputs.levels[:, [side.grouping]] * count + np.arange(n_outputs) % count).ravel()


def _covering(splits: list[Split], n_rows: int) -> list[Split]:
    """With more folds if some rows are in none, since a row must not see itself in its offset."""
    left = np.setdiff1d(np.arange(n_rows), np.concatenate([split.test for split in splits]))
    more = [left[k::MORE_FOLDS] for k in range(min(MORE_FOLDS, len(left)))]
    return splits + [Split(~np.isin(np.arange(n_rows), test), test) for test in more]
