"""Members that drift with time: linear ones, and trees beside the drift."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from manyfit._default.contest import Contest
from manyfit._default.folds import FORECAST_ROWS
from manyfit._default.member import Fitted, Member
from manyfit._default.shares import Scores, find_shares
from manyfit._default.study import Split, Study
from manyfit._methods.mixed.backfit import Backfit
from manyfit._methods.time.block import DriftBlock
from manyfit._methods.time.fit import DriftFit, Style
from manyfit._methods.time.panel import Panel
from manyfit._methods.trees.grow import Fold, Growth, grow
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.means import tempered
from manyfit._model.terms.base import Term, predict_sum, variance_sum
from manyfit._model.terms.trees import Trees
from manyfit._progress import Report, part
from manyfit._threads import parallel_map
from manyfit._typing import Floats, Ints

TRENDS = ("turn", "trend", "line")
MOVES = ("shock", "swing", "level", *TRENDS)
STEADY = (*TRENDS, "slope")
STILL = Style((*MOVES, "slope"), TRENDS, straight=True)  # no task moves by itself
# One history cannot tell whether a trend will last, whether tasks will go on moving together, or
# how slowly a feature acts. So each answer is a member.
STYLES = {
    "local levels and damped trends": Style(own_scales=True),
    "local trends about a common line": Style((), TRENDS, straight=True),
    "local levels about a common line": Style(STEADY, MOVES, straight=True),
    "local levels with long-run effects": Style(STEADY, MOVES, long_run=STILL),
    "local trends, with no common one": Style((), MOVES),
}
FREE_CLAIM = 0.5  # of the first. The others lean on one assumption each, and are a family.
DECIDED = 0.75  # with this share for members on each series' own scale, one style is enough
CLEAR_GAIN = 0.01  # in log likelihood a row, for trees to join every member
DEAR = 1_500_000  # work, past which the folds do not learn their own variances
LONG_TASK = 100  # rows, for trees to gain from a task's id


def propose(contest: Contest) -> Iterator[Member]:
    if contest.panel is None:
        return
    setting, models = Setting.of(contest, contest.panel), {}
    for count, (name, style) in enumerate(STYLES.items()):
        contest.report("Fitting the drift", count / len(STYLES) / 2)
        style = replace(style, own_scales=style.own_scales and contest.noise != "shared")
        models[name] = Drifting.learn(setting, style)
        yield models[name].member(name)
        if not count and (is_decided := _is_decided(contest)):
            break
    is_idle = contest.is_bare_history and (setting.is_dear or is_decided)
    if contest.may_grow_trees and (not is_idle or contest.shared == "trees"):
        yield from _with_trees(contest, models)


def _is_decided(contest: Contest) -> bool:
    found = find_shares(contest.study, contest.members, contest.splits)
    is_own = [member.only_forecasts and not member.baseline for member in found.members]
    return bool(found.shares @ is_own > DECIDED)


def _with_trees(contest: Contest, models: dict[str, "Drifting"]) -> Iterator[Member]:
    """Trees are grown beside the first model. If they help it, the others take them too."""
    (name, first), *others = models.items()
    study, sample = first.setting.study, first.setting.sample
    knows_tasks = sample is study and len(study) >= LONG_TASK * len(study.task_sizes)
    ids = range(not knows_tasks, len(study.n_levels))
    growth = Growth(0.08, 16, 500, {"feature_fraction": 0.7})
    boosted = first.grow_trees(growth, ids, part(contest.report, 1, 2))
    if boosted is None:
        return
    member = first.beside(boosted).member(f"{name}, with trees")
    gain = Scores.of(study, [first.member(name), member]).behind[0]
    if gain > CLEAR_GAIN or contest.shared == "trees":
        yield member
        for name, model in others:
            yield model.beside(boosted).member(f"{name}, with trees")


@dataclass(frozen=True)
class Setting:
    """The whole table, and the sample of it that is validated."""

    study: Study
    panel: Panel
    rows: Ints  # of the sample: all, unless the table is large and the folds test only some tasks
    sample: Study
    splits: list[Split]  # of the sample

    @classmethod
    def of(cls, contest: Contest, panel: Panel) -> Self:
        study = sample = contest.foundations[-1].slopes.study
        rows, splits = np.arange(len(study)), contest.splits
        if len(study) > FORECAST_ROWS:
            tested = np.concatenate([study.task[split.test] for split in splits])
            rows = np.flatnonzero(np.isin(study.task, tested))
        if len(rows) < len(study):
            sample = study.take(rows)
            splits = [Split(own.train[rows], np.searchsorted(rows, own.test)) for own in splits]
        return cls(study, panel, rows, sample, splits)

    @property
    def is_dear(self) -> bool:
        return self.panel.work > DEAR

    @cached_property
    def fold_panels(self) -> list[Panel]:
        return [self.sample.panel(split.train, self.panel) for split in self.splits]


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
    is_nonlinear: bool = False

    @classmethod
    def learn(cls, setting: Setting, style: Style) -> Self:
        sample, splits = setting.sample, setting.splits

        @cache
        def whole() -> tuple[DriftFit, list[Term]]:
            return _fit(setting.study, setting.panel, style), []

        if setting.is_dear:  # a few variances owe little to the rows of any one fold
            fit = whole()[0] if sample is setting.study else _fit(sample, sample.panel(), style)
            folds = parallel_map(lambda split: fit.of_rows(split.train), splits)
        else:
            folds = parallel_map(lambda panel: _fit(sample, panel, style), setting.fold_panels)
        return cls(setting, style, folds, [np.zeros(sample.offset.shape)] * len(folds), whole)

    @property
    def has_noise(self) -> bool:
        study = self.setting.study
        return self.style.own_scales and study.likelihood.is_quadratic and len(study.task_sizes) > 1

    @cached_property
    def final(self) -> tuple[DriftFit, list[Term]]:
        return self.whole()

    @cached_property
    def fold_terms(self) -> list[list[Term]]:
        return [fit.terms() for fit in self.folds]

    def member(self, name: str) -> Member:
        def on_levels(grouping: int, splits: list[Split]) -> Member:
            """The folds are not fitted again: what all tasks share owes little to any one."""
            member, rows = self._validated(grouping), np.concatenate([own.test for own in splits])
            is_tested = np.isin(np.arange(len(member.links)), rows)[:, None]
            return replace(member, links=np.where(is_tested, member.links, np.nan))

        member = replace(self._validated(None), name=name, on_levels=on_levels)
        if self.style.shared_lack:
            return replace(member, family="drift, with trees" if self.is_nonlinear else "drift")
        return replace(member, prior=FREE_CLAIM)

    def _validated(self, new: int | None) -> Member:
        """As if the levels of the grouping `new` had not been seen."""
        setting, likelihood = self.setting, self.folds[-1].fitted_likelihood
        sample = setting.sample if new is None else setting.sample.for_new(new)
        links, variance = np.full((2, *setting.study.offset.shape), np.nan)
        ratios = np.ones(len(links))
        each = zip(setting.splits, self.folds, self.fold_terms, self.fold_trees, strict=True)
        for split, fit, terms, trees in each:
            rows, inputs = setting.rows[split.test], sample.inputs.take(split.test)
            inputs = inputs if new is None else inputs.as_new(new)
            links[rows] = (sample.offset + trees)[split.test] + predict_sum(terms, inputs)
            variance[rows] = variance_sum(terms, inputs)
            links[rows] = tempered(links[rows], terms, inputs, likelihood, variance[rows])
            size = _noise(fit.fitted_likelihood) / _noise(likelihood)
            ratios[rows] = size**2 * fit.noise_ratios[sample.task[split.test]]
        return Member(
            "", links, variance, likelihood, self._finish, is_nonlinear=self.is_nonlinear,
            has_posterior=True, noise_ratios=ratios, has_noise=self.has_noise,
        )  # fmt: skip

    def grow_trees(self, growth: Growth, ids: Sequence[int], report: Report) -> Boosted | None:
        """Trees on the features and the groupings in `ids`, if any lower the forward loss."""
        setting, style = self.setting, self.style
        study, sample, inputs = setting.study, setting.sample, setting.sample.inputs
        everything = Split(np.ones(len(sample), bool), np.empty(0, int))
        last = self.final[0] if sample is study else _fit(sample, sample.panel(), style)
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
        return replace(self, folds=fits, fold_trees=boosted.folds, whole=whole, is_nonlinear=True)

    def _finish(self, _: Floats) -> Fitted:
        fit, trees = self.final
        for status in fit.statuses:
            status.note()
        covariance = None if trees else fit.covariance()
        given = [] if self.setting.study.given is None else [self.setting.study.given.term()]
        ratios = fit.noise_ratios[:-1] if self.has_noise else None
        return Fitted([*trees, *given, *fit.terms()], fit.fitted_likelihood, covariance, ratios)


def _noise(likelihood: Likelihood) -> float:
    return (isinstance(likelihood, NumericLikelihood) and likelihood.noise) or 1.0


def _fit(study: Study, panel: Panel, style: Style, links: Floats | float = 0.0) -> DriftFit:
    offset = study.offset + links
    return DriftFit(panel, study.likelihood, study.y, study.weight, offset, style).learn()
