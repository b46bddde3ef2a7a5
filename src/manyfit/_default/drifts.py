"""Members that drift with time: linear ones, and trees beside the drift."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from manyfit._default.study import Fitted, Member, Split, Study
from manyfit._methods.mixed.backfit import Backfit
from manyfit._methods.time.block import DriftBlock
from manyfit._methods.time.fit import DriftFit, Style, rough_links
from manyfit._methods.time.panel import Panel
from manyfit._methods.trees.grow import Fold, Growth, grow
from manyfit._model.terms.base import Term, predict_sum, variance_sum
from manyfit._model.terms.trees import Trees
from manyfit._progress import Report
from manyfit._threads import parallel_map
from manyfit._typing import Bools, Floats


def panel_of(study: Study, train: Bools) -> Panel:
    rough = rough_links(study.likelihood, study.y, study.weight, study.offset)
    rows = np.flatnonzero(train)
    return Panel.build(study.inputs, rows, study.n_levels, rough[:, -1], study.slopes)


@dataclass(frozen=True)
class Setting:
    """The whole table, and the sample of it that is validated."""

    study: Study
    sample: Study  # the study itself, unless that is large
    splits: list[Split]  # of the sample

    @cached_property
    def panel(self) -> Panel:
        return panel_of(self.study, np.ones(len(self.study), bool))

    @cached_property
    def fold_panels(self) -> list[Panel]:
        return [panel_of(self.sample, split.train) for split in self.splits]


@dataclass(frozen=True)
class Boosted:
    folds: Sequence[Floats]  # each fold's trees, at each row of the sample
    whole: Callable[[], tuple[Trees, Floats]]  # those of all periods, and their links in the study


@dataclass(frozen=True)
class Drifting:
    """A model that each fold fitted anew, seasons and variances included."""

    setting: Setting
    style: Style
    folds: list[DriftFit]
    fold_trees: Sequence[Floats]  # at each row of the sample; 0 with no trees
    whole: Callable[[], tuple[DriftFit, list[Term]]]  # the fit on all rows, and its trees

    @classmethod
    def learn(cls, setting: Setting, style: Style) -> Self:
        folds = parallel_map(lambda panel: _fit(setting.sample, panel, style), setting.fold_panels)
        zeros = [np.zeros(setting.sample.offset.shape)] * len(folds)
        return cls(
            setting, style, folds, zeros, lambda: (_fit(setting.study, setting.panel, style), [])
        )

    @cached_property
    def final(self) -> tuple[DriftFit, list[Term]]:
        return self.whole()

    @cached_property
    def fold_terms(self) -> list[list[Term]]:
        return [fit.terms() for fit in self.folds]

    def member(self, name: str) -> Member:
        sample = self.setting.sample
        links, variance = np.full((2, *sample.offset.shape), np.nan)
        each = zip(self.setting.splits, self.fold_terms, self.fold_trees, strict=True)
        for split, terms, trees in each:
            rows = sample.inputs.take(split.test)
            links[split.test] = (sample.offset + trees)[split.test] + predict_sum(terms, rows)
            variance[split.test] = variance_sum(terms, rows)
        likelihood = self.folds[-1].fitted_likelihood
        return Member(name, links, variance, likelihood, self._finish)

    def grow_trees(self, growth: Growth, ids: Sequence[int], report: Report) -> Boosted | None:
        """Trees on the features and the groupings in `ids`, if any lower the forward loss."""
        setting, style = self.setting, self.style
        study, sample, inputs = setting.study, setting.sample, setting.sample.inputs
        everything = Split(np.ones(len(sample), bool), np.empty(0, int))
        last = (
            self.final[0]
            if sample is study
            else _fit(sample, panel_of(sample, everything.train), style)
        )
        folds = []
        each = zip(
            [*setting.splits, everything], [*self.folds, last], [*self.fold_terms, []], strict=True
        )
        for split, fit, terms in each:
            start = sample.offset.copy()
            start[fit.panel.rows] = fit.link
            start[split.test] += predict_sum(terms, inputs.take(split.test))
            weight = sample.weight / fit.noise_ratios[sample.task]
            block = DriftBlock(fit, inputs, split.test)
            backfit = Backfit(fit.fitted_likelihood, sample.y, weight * split.train, [block])
            folds.append(Fold(backfit, start, split.test, weight[split.test], split is everything))
        levels = np.where(inputs.levels < 0, np.nan, inputs.levels)[:, list(ids)]
        categorical = np.flatnonzero(np.append(sample.n_categories, np.ones(len(ids))))
        matrix = np.hstack([inputs.values, levels])
        grown = grow(matrix, categorical.tolist(), folds, growth, sample.seed, report)

        @cache
        def whole() -> tuple[Trees, Floats]:
            codes = {g: np.arange(study.n_levels[g], dtype=float) for g in ids}
            trees = Trees(grown.forest(), study.n_outputs, codes, [], [])
            return trees, grown.trees[-1] if sample is study else trees.predict(study.inputs)

        return Boosted(grown.trees[:-1], whole) if grown.rounds else None

    def beside(self, boosted: Boosted) -> Self:
        """The same model of what the trees leave."""

        def whole() -> tuple[DriftFit, list[Term]]:
            trees, links = boosted.whole()
            if "final" in vars(self):  # it is fitted already, and so is a good start
                return self.final[0].beside(links), [trees]
            return _fit(self.setting.study, self.setting.panel, self.style, links), [trees]

        pairs = zip(self.folds, boosted.folds, strict=True)
        fits = parallel_map(lambda pair: pair[0].beside(pair[1]), pairs)
        return replace(self, folds=fits, fold_trees=boosted.folds, whole=whole)

    def _finish(self, _: Floats) -> Fitted:
        fit, trees = self.final
        for status in fit.statuses:
            status.note()
        covariance = None if trees else fit.covariance()
        return Fitted([*trees, *fit.terms()], fit.fitted_likelihood, covariance)


def _fit(study: Study, panel: Panel, style: Style, links: Floats | float = 0.0) -> DriftFit:
    offset = study.offset + links
    return DriftFit(panel, study.likelihood, study.y, study.weight, offset, style).learn()
