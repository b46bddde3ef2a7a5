"""What is known of a row's ids, as features for trees: their effects, and how common they are."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice

import numpy as np

from manyfit._default.folds import covering
from manyfit._default.mixed import Mixed
from manyfit._model.terms.base import Term
from manyfit._model.terms.effects import Effects
from manyfit._model.terms.pairs import Pairs, pair_keys
from manyfit._typing import Floats, Ints

MOST_PAIRS = 10
NEW_PAIRS = 1.1  # times the levels of either; with fewer pairs, one grouping is nested in the other
ROWS_A_PAIR = 1.1  # on average; with fewer, a pair seldom comes again
PRIOR_ROWS = 2.0  # a pair's mean is shrunk as if it had this many more rows, with no error


@dataclass(frozen=True)
class Covariate:
    held_out: Floats  # (n, n_outputs), each row's from other rows
    term: Term  # from all rows
    grouping: int  # which `explain` credits


def id_covariates(mixed: Mixed) -> list[Covariate]:
    """For each grouping, and for each pair of them that are crossed and whose pairs recur."""
    covariates: list[Covariate] = []
    if len(splits := covering(mixed.splits)) > len(mixed.splits):
        mixed = replace(mixed, splits=splits)
    for g in range(len(mixed.study.n_levels)):
        covariates += _of_levels(mixed, g)
    for first, second in islice(_crossed(mixed.study.inputs.levels), MOST_PAIRS):
        covariates += _of_pairs(mixed, first, second)
    return covariates


def _of_levels(mixed: Mixed, g: int) -> Iterator[Covariate]:
    study, term = mixed.study, mixed.effects(mixed.fit)[g]
    yield Covariate(mixed.held_out(lambda fit: [mixed.effects(fit)[g]]), term, g)
    sizes = np.bincount(study.inputs.levels[:, g] + 1, minlength=study.n_levels[g] + 1)[1:]
    if np.ptp(sizes) > 0:
        counts = np.tile(sizes[:, None, None], (1, study.n_outputs, 1)).astype(float)
        nothing = 0 * term.prior[:, :1, :1]
        yield _counting(
            mixed, Effects(g, term.basis[:1], nothing, counts, 0 * counts[..., None]), g
        )


def _of_pairs(mixed: Mixed, first: int, second: int) -> Iterator[Covariate]:
    study, likelihood, y = mixed.study, mixed.fit.likelihood, mixed.study.y[:, None]
    keys, place = np.unique(pair_keys(*study.inputs.levels.T[[first, second]]), return_inverse=True)
    known = keys >= 0

    def means(weight: Floats, coef: Floats) -> Floats:
        """One Newton step from the shared weights alone."""
        links = mixed.problem.offset + mixed.problem.X @ coef.T
        pull = -weight[:, None] * likelihood.gradient(y, links)
        mass = weight[:, None] * np.broadcast_to(likelihood.information(y, links), links.shape)
        sums, masses = (np.array([np.bincount(place, own) for own in a.T]).T for a in (pull, mass))
        return known[:, None] * sums / (masses + PRIOR_ROWS * mass[weight > 0].mean())

    held_out = np.full(study.offset.shape, np.nan)
    for split, fit in zip(mixed.splits, mixed.folds, strict=True):
        held_out[split.test] = means(study.weight * split.train, fit.coef)[place[split.test]]
    term = Pairs(first, second, keys[known], means(study.weight, mixed.fit.coef)[known])
    yield Covariate(held_out, term, first)
    counts = np.tile(np.bincount(place)[known, None], study.n_outputs).astype(float)
    yield _counting(mixed, Pairs(first, second, keys[known], counts), first)


def _counting(mixed: Mixed, counter: Term, g: int) -> Covariate:
    """A training row does not count itself, since a new row could not."""
    return Covariate((counter.predict(mixed.study.inputs) - 1).clip(min=0), counter, g)


def _crossed(levels: Ints) -> Iterator[tuple[int, int]]:
    for first, second in combinations(range(levels.shape[1]), 2):
        both = levels[(levels[:, [first, second]] >= 0).all(axis=1)].T[[first, second]]
        count, most = len(np.unique(pair_keys(*both))), max(len(np.unique(own)) for own in both)
        if NEW_PAIRS * most < count < both.shape[1] / ROWS_A_PAIR:
            yield first, second
