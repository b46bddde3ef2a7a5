"""Cross-fitted trees, as the shared part of a member."""

from collections.abc import Sequence

import numpy as np

from manyfit._default.covariates import Covariate
from manyfit._default.mixed import Mixed, Shared
from manyfit._default.study import Split, Study
from manyfit._methods.mixed.backfit import Backfit, Block
from manyfit._methods.trees.grow import Fold, Growth, grow
from manyfit._model.likelihoods import Likelihood
from manyfit._model.terms.base import Term
from manyfit._model.terms.linear import Linear
from manyfit._model.terms.trees import Trees
from manyfit._progress import Report
from manyfit._typing import Bools, Floats


def boost(
    study: Study, splits: list[Split], growth: Growth, likelihood: Likelihood, report: Report, *,
    ids: Sequence[int] = (), covariates: Sequence[Covariate] = (), beside: Mixed | None = None,
    start: Mixed | None = None, columns: Bools | None = None,
) -> Shared:  # fmt: skip
    """Trees on the features, the groupings in `ids` as categories, and the covariates.

    They are fitted together with effects that have the variances of `beside`, and begin at the
    shared weights of `start`. `columns` marks the features that they may split on.
    """
    inputs, width = study.inputs, study.inputs.design.shape[1]
    more = [np.where(inputs.levels[:, [g]] < 0, np.nan, inputs.levels[:, [g]]) for g in ids]
    more += [covariate.held_out for covariate in covariates]
    values = inputs.values if columns is None else np.where(columns, inputs.values, 0.0)
    matrix = np.hstack([values, *more]) if more else values
    categorical = np.flatnonzero(np.append(study.n_categories, np.ones(len(ids))))
    tested, is_forward = splits, splits[0].is_forward
    adds_whole = (
        is_forward and growth.stops
    )  # forward folds lack the latest rows, which matter most
    if adds_whole:
        splits = [*splits, Split(np.ones(len(study), bool), np.empty(0, int))]
    if start is None:
        starts = [
            study.likelihood.start(study.y, study.weight * split.train, inputs.offset)[1][:, None]
            * np.eye(1, width)
            for split in splits
        ]
    else:
        starts = [fit.coef for fit in start.folds] + [start.fit.coef] * adds_whole
    folds = [
        Fold(
            Backfit(likelihood, study.y, study.weight * split.train, _blocks(study, beside)),
            study.offset + inputs.design @ coef.T, split.test, study.weight[split.test],
            is_kept=split is splits[-1] or not adds_whole,
        )
        for split, coef in zip(splits, starts, strict=True)
    ]  # fmt: skip
    grown = grow(matrix, categorical.tolist(), folds, growth, study.seed, report)
    if beside is not None and beside.slopes is not None and beside.slopes.centers is None:
        # Trees are slow to take over what all tasks' slopes have in common, and new tasks need it.
        common = [_mean_effects(fold.backfit) @ beside.slopes.basis for fold in folds]
        starts = [coef + own for coef, own in zip(starts, common, strict=True)]
    each = [inputs.design @ coef.T + own for coef, own in zip(starts, grown.trees, strict=True)]
    kept = slice(-1, None) if adds_whole else slice(None)
    links = np.mean(each[kept], axis=0)  # stays only where no fold held the row out
    for split, own in zip([] if is_forward else splits, each, strict=False):
        links[split.test] = own[split.test]
    forest, codes = grown.forest, {g: np.arange(study.n_levels[g], dtype=float) for g in ids}

    def terms() -> list[Term]:
        stacked, owners = [c.term for c in covariates], [c.grouping for c in covariates]
        trees = Trees(forest(), study.n_outputs, codes, stacked, owners)
        return [Linear(np.mean(starts[kept], axis=0)), trees]

    return Shared(
        links, terms, grown.rounds, grown.gains, each[: len(tested)] if is_forward else None
    )


def _mean_effects(backfit: Backfit) -> Floats:
    """Over the tasks that have training rows: (n_outputs, q)."""
    block = backfit.blocks[0]
    return block.effects[np.unique(block.codes[backfit.weight[:, 0] > 0])].mean(axis=0)


def _blocks(study: Study, mixed: Mixed | None) -> list[Block]:
    if mixed is None:
        return []
    ones = np.ones((len(study), 1))
    return [
        Block(own.codes, own.n_levels, ones if own.Z is None else own.Z, posterior.prior[None])
        for own, posterior in zip(mixed.problem.groupings, mixed.fit.posteriors, strict=True)
    ]
