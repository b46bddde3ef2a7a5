"""Boosted trees whose splits are chosen for all targets at once. Each target stops by itself."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from manyfit._default.contest import Contest, Proposer
from manyfit._default.member import Member
from manyfit._default.targets.scores import scored_member
from manyfit._default.targets.table import Targets, splits_of
from manyfit._methods.trees.symmetric import DEPTH, grow_symmetric
from manyfit._model.terms.base import Term
from manyfit._model.terms.symmetric_trees import SymmetricTrees
from manyfit._threads import parallel_map
from manyfit._typing import Array, Floats

NAME = "boosted trees for all targets"
MOST_BINS = 24
STRIDE, MOST_ROUNDS, FEWEST_ROUNDS = 10, 600, 100
WORK = 4e8  # rows times columns times targets times rounds, in a fold
SEEN_SHARE, SAMPLED_SHARE = 0.5, 0.7  # of the columns at a level, and of the rows for a tree
LEAST_GAIN = 1e-3  # in the held-out squared error


@dataclass
class Run:
    """The trees of one fold, a stride at a time."""

    weight: Floats  # (n, n_targets), 0 outside the training cells
    rng: np.random.Generator
    fitted: Floats
    strides: list[tuple[Array, Array, Array]] = field(default_factory=list)


def for_targets(table: Targets) -> Callable[[int], Proposer] | None:
    study, (row, target, values) = table.study, table.cells
    edges = [_edges(column) for column in study.inputs.values.T]
    usable = np.flatnonzero([len(own) for own in edges])
    rounds = min(MOST_ROUNDS, WORK / max(len(study) * len(usable) * len(table), 1))
    if rounds < FEWEST_ROUNDS or not len(usable):
        return None
    columns = np.fmax(study.inputs.values.T, -np.inf)
    bins = np.array([np.searchsorted(*pair) for pair in zip(edges, columns, strict=True)], np.uint8)
    n_bins = np.array([len(own) + 1 for own in edges])
    z, weight = np.zeros((2, len(study), len(table)))
    z[row, target], weight[row, target] = values, study.weight[row]
    is_forward = table.splits[0].is_forward
    trains = [split.train for split in table.splits] + [np.ones(len(study), bool)] * is_forward
    runs = [
        Run(weight * train[:, None], np.random.default_rng([study.seed, k]), np.zeros(z.shape))
        for k, train in enumerate(trains)
    ]

    def advance(active: Array, run: Run) -> None:
        seen = run.rng.permuted(np.tile(usable, (STRIDE, DEPTH, 1)), axis=2)
        seen = np.ascontiguousarray(seen[..., : int(np.ceil(SEEN_SHARE * len(usable)))])
        sampled = run.rng.random((STRIDE, len(z))) < SAMPLED_SHARE
        own, weights, fitted = (
            np.ascontiguousarray(a[:, active]) for a in (z, run.weight, run.fitted)
        )
        splits, found, mass = grow_symmetric(bins, n_bins, own, weights, fitted, seen, sampled)
        run.fitted[:, active], leaves = fitted, np.zeros((*mass.shape, len(table)), np.float32)
        leaves[..., active] = found
        run.strides.append((splits, leaves, mass / len(active)))

    def losses() -> Floats:
        pairs = zip(table.splits, runs, strict=False)
        return np.vstack([(weight * (z - run.fitted) ** 2)[s.test] for s, run in pairs]).sum(0)

    least, best = losses(), np.zeros(len(table), int)
    scores = np.zeros((len(runs), *z.shape))
    for count in range(1, int(rounds) // STRIDE + 1):
        if not len(active := np.flatnonzero(count <= 1.5 * best + 2)):
            break
        parallel_map(partial(advance, active), runs)
        is_better = (now := losses()) < (1 - LEAST_GAIN) * least
        least[is_better], best[is_better] = now[is_better], count
        scores[..., is_better] = [run.fitted[:, is_better] for run in runs]
    kept = slice(-1, None) if is_forward else slice(None)

    def terms(j: int, factor: float) -> list[Term]:
        strides = [own for run in runs[kept] for own in run.strides[: best[j]]]
        splits, mass = (np.concatenate([own[k] for own in strides]) for k in (0, 2))
        value = np.concatenate([own[1][..., j] for own in strides]) * (factor / len(runs[kept]))
        column, first = splits[..., 0].copy(), np.cumsum(n_bins - 1) - (n_bins - 1)
        threshold = np.concatenate(edges)[first[column] + splits[..., 1]]
        shares = (mass / mass.sum(axis=1, keepdims=True)).astype(np.float16)
        return [SymmetricTrees(column, threshold, value, shares)]

    def propose(j: int, contest: Contest) -> Iterator[Member]:
        if best[j]:
            own = scores[:, table.rows[j], j]
            own = np.vstack([own[: len(table.splits)], own[kept].mean(axis=0)]).T
            numbers = list(splits_of(table.splits, table.rows[j]))
            yield scored_member(
                contest,
                NAME,
                own,
                numbers,
                partial(terms, j),
                is_nonlinear=True,
                likelihood=table.likelihoods[j],
            )

    return lambda j: partial(propose, j)


def _edges(column: Floats) -> Floats:
    """Midway between distinct values, at about even ranks. Empty cells lie below the first."""
    filled = column[~np.isnan(column)]
    distinct = np.unique(filled)
    places = np.arange(len(distinct) - 1)
    if len(distinct) > MOST_BINS:
        ranks = np.quantile(filled, np.arange(1, MOST_BINS) / MOST_BINS, method="lower")
        places = np.unique(np.searchsorted(distinct, ranks).clip(max=len(distinct) - 2))
    edges = distinct[places] / 2 + distinct[places + 1] / 2
    return np.append([-np.finfo(float).max] * (0 < len(filled) < len(column)), edges)
