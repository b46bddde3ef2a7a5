"""For members that fit a method of least squares, and leave the effects to a mixed model."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from manyfit._default.member import Member
from manyfit._default.mixed import Mixed, Shared
from manyfit._default.study import Split
from manyfit._model.terms.base import Term, predict_sum
from manyfit._threads import parallel_map
from manyfit._typing import Bools, Floats, Ints

FEW_LEVELS, FINER = 100, 4


def readings(mixed: Mixed) -> tuple[Floats, Floats]:
    """A normal target, less the offset, and its precisions, that stand for a loss of one output.

    They are taken at the held-out links, which have not seen the row's own y.
    """
    study, links = mixed.study, mixed.validated.links
    links = np.where(np.isnan(links), mixed.fit.fitted, links)
    target, information = mixed.fit.likelihood.working(study.y[:, None], links, least=0.05)
    return (target - mixed.problem.offset)[:, 0], study.weight * information[:, 0]


def cross_fitted(
    base: Mixed, name: str, fit: Callable[[Bools], list[Term]], serves: Collection[int]
) -> Member:
    """The terms that `fit` gives for some rows, in place of the shared weights of `base`.

    It `serves` the new levels of some groupings.
    """
    study = base.study
    terms = fit(np.ones(len(study), bool))
    whole = predict_sum(terms, study.inputs)

    def shared(splits: list[Split]) -> Shared:
        each = parallel_map(lambda split: predict_sum(fit(split.train), study.inputs), splits)
        if splits[0].is_forward:
            return Shared(whole, lambda: terms, by_fold=each)
        links = whole.copy()
        for split, found in zip(splits, each, strict=True):
            links[split.test] = found[split.test]
        return Shared(links, lambda: terms)

    model = Mixed.learn(study, base.splits, base.slopes, shared(base.splits), base)

    def on_levels(grouping: int, splits: list[Split]) -> Member | None:
        if grouping not in serves:
            return None
        codes, folds = study.inputs.levels[:, grouping], splits
        if study.n_levels[grouping] < FEW_LEVELS and not splits[0].is_forward:
            folds = [part for split in splits for part in _finer(split, codes)]
        return model.moved(grouping, splits, shared(folds)).validated

    return replace(model.validated, name=name, on_levels=on_levels)


def _finer(split: Split, codes: Ints) -> list[Split]:
    """A third of a few dozen levels may be more than a pattern across them can do without."""
    part = np.unique(codes[split.test], return_inverse=True)[1] % FINER
    tests = [split.test[part == number] for number in np.unique(part)]
    return [Split(~np.isin(np.arange(len(codes)), test), test) for test in tests]
