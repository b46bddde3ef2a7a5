"""Trees on the dense features and on those columns of the sparse block that matter most."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from manyfit._default.boosting import boost
from manyfit._default.contest import Contest
from manyfit._default.folds import affordable
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed, Shared
from manyfit._default.study import Split
from manyfit._methods.trees.grow import Growth
from manyfit._model.terms.mapped import OnSparseColumns, with_sparse_columns
from manyfit._progress import Report, silent
from manyfit._typing import Ints

MOST_COLUMNS, FEWEST_COLUMNS, DENSE_CELLS = 150, 20, 2**24  # for each fold
MOST_ROUNDS, ROUNDS_A_ROW, HASTE = 300, 0.2, 2.5
GROWTH = Growth(0.15, 16, MOST_ROUNDS, {"feature_fraction": 0.3, "min_data_in_leaf": 5})


def propose(contest: Contest) -> Iterator[Member]:
    base = contest.foundations[0].intercepts
    study, splits = base.study, affordable(base.splits)
    if study.inputs.sparse is None or not contest.may_grow_trees:
        return

    def grown(splits: list[Split], growth: Growth, report: Report) -> Shared:
        columns = _strongest(base, splits)
        wider = replace(
            study, inputs=with_sparse_columns(study.inputs, columns),
            n_categories=np.pad(study.n_categories, (0, len(columns))),
        )  # fmt: skip
        shared = boost(wider, splits, growth, base.fit.likelihood, report, beside=base)
        return replace(shared, terms=lambda: [OnSparseColumns(t, columns) for t in shared.terms()])

    growth = replace(GROWTH, rounds=int(min(MOST_ROUNDS, 20 + ROUNDS_A_ROW * len(study))))
    shared = grown(splits, growth, contest.report)
    model = Mixed.learn(study, splits, None, shared, base)

    def on_levels(grouping: int, splits: list[Split]) -> Member:
        again = grown(affordable(splits), growth.hurried(shared.rounds, HASTE), silent)
        return model.moved(grouping, affordable(splits), again).validated

    yield replace(model.validated, name="trees on many features", on_levels=on_levels)


def _strongest(base: Mixed, splits: list[Split]) -> Ints:
    """By a score test on each fold's own rows, so that no fold's best are chosen by its test."""
    study, X = base.study, base.study.inputs.sparse
    assert X is not None
    gradient = base.fit.likelihood.gradient(study.y[:, None], base.fit.fitted)
    count, found = np.clip(DENSE_CELLS // len(study), FEWEST_COLUMNS, MOST_COLUMNS), []
    squared = X * X
    for split in splits:
        weight = study.weight * split.train
        centred = gradient - np.average(gradient, 0, weight)
        spread = weight @ squared - (weight @ X) ** 2 / weight.sum()
        scores = ((X.T @ (weight[:, None] * centred)) ** 2).sum(axis=1) / spread.clip(min=1e-12)
        found.append(np.argsort(-scores.round(9), kind="stable")[:count])
    return np.unique(found)
