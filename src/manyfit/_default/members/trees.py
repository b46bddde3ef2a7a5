"""The members that have trees, and how much work a table's shape allows each.

They err in different ways, which is what a blend gains from: greedy or random splits, and ids that
are left to the effects, taken as categories, or described by their effects and sizes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from manyfit._default.boosting import boost
from manyfit._default.contest import HOPELESS, Contest, Foundation
from manyfit._default.covariates import id_covariates
from manyfit._default.folds import ALL_FOLDS_ROWS, LARGE_ROWS, affordable, has_many_small_tasks
from manyfit._default.member import Member
from manyfit._default.members.directions import with_directions
from manyfit._default.mixed import Mixed, Shared
from manyfit._default.slopes import MOST_SLOPES
from manyfit._default.study import Split, Study
from manyfit._methods.trees.grow import Growth
from manyfit._progress import Report, part, silent
from manyfit._typing import Bools

MOST_ROUNDS = 350
ROUNDS_A_ROW = 0.25  # a small table has nothing for more rounds to find
FEW_CLASSES = 4
FEW_ROWS = 150  # below this, validation cannot tell four members apart
MANY_CELLS = 3_000_000  # rows times columns times outputs, past which two members must do
MANY_COLUMNS = 100  # past this, each tree sees a falling share of them
FEW_COLUMNS = 15  # with fewer, random splits find the ones that matter soon enough
STANDS_OUT = 4.0  # times the median column's gain
HASTE = 2.5  # validation on whole tasks takes steps this much longer, and as many times fewer
CLEAR_GAIN = 0.05  # in log likelihood a row, for trees to be worth a second look


def propose(contest: Contest) -> Iterator[Member]:
    if not contest.may_grow_trees:
        return
    last = contest.foundations[-1]
    ground = Ground(last.intercepts, last.slopes)
    chosen = recipes(ground.slopes.study)
    for k, recipe in enumerate(chosen):
        model = recipe.fit(ground, part(contest.report, k, len(chosen)))
        if k == 0:
            chosen[1:] = _worth_growing(contest, ground, model, chosen[1:])
        if k == 0 and chosen[1:] and model.gain_over(ground.slopes) > CLEAR_GAIN:
            ground, model = _with_directions_again(ground, recipe, model)
            chosen[1:] = recipe.followed_by(model, chosen[1:])
        on_levels = partial(recipe.on_levels, ground, model)
        yield replace(
            model.validated, name=recipe.name, knows_tasks=recipe.knows_tasks,
            has_posterior=not recipe.knows_tasks,
            on_levels=on_levels if recipe.serves_new_levels else None,
        )  # fmt: skip


def _worth_growing(
    contest: Contest, ground: "Ground", first: Mixed, others: list["Recipe"]
) -> list["Recipe"]:
    """Where the first trees are clearly beaten, only those that know the ids have more to offer."""
    study, behind = first.study, contest.behind(first.validated)
    if study.n_outputs > FEW_CLASSES:  # a round grows a tree for each
        others = others[: int(first.gain_over(ground.slopes) > CLEAR_GAIN)]
    if behind < CLEAR_GAIN or contest.shared == "trees":
        return others
    if study.has_time and behind > HOPELESS:
        return []
    is_crossed = len(study.n_levels) > 1
    return [own for own in others if own.knows_tasks and (is_crossed or own.serves_new_levels)]


def _with_directions_again(
    ground: "Ground", recipe: "Recipe", model: Mixed
) -> tuple["Ground", Mixed]:
    """A curve hides the slopes' directions as noise would, so learn them from what trees leave."""
    if not ground.has_directions or model.shared is None:
        return ground, model
    links = model.shared.links.copy()
    for split, own in zip(model.splits, model.shared.by_fold or [], strict=False):
        links[split.test] = own[split.test]  # or the directions would be validated on seen rows
    shared = replace(model.shared, links=links)
    rest = Mixed.learn(model.study, model.splits, None, shared, ground.intercepts)
    relearned = with_directions(rest, model.gain_over(rest))
    if relearned is None or relearned.gain_over(model) <= 0:
        return ground, model
    ground = replace(ground, relearned=relearned)
    again = recipe.fit(ground, silent)
    is_better = again.gain_over(relearned) > 0 or shared.by_fold is not None
    return ground, again if is_better else relearned


@dataclass(frozen=True)
class Ground(Foundation):
    """The linear models that trees build on."""

    relearned: Mixed | None = None  # with slopes whose prior was learned beside earlier trees

    @property
    def effects(self) -> Mixed:
        return self.relearned or self.slopes

    @property
    def has_directions(self) -> bool:
        slopes = self.effects.slopes
        return slopes is not None and slopes.prior is not None

    @property
    def has_few_slopes(self) -> bool:
        return self.effects.slopes is None or len(self.effects.slopes.basis) <= MOST_SLOPES + 1


@dataclass(frozen=True)
class Recipe:
    name: str
    growth: Growth
    ids: Literal["effects", "categories", "covariates"] = "effects"
    corrects: bool = False  # the trees begin at the linear model's shared weights
    serves_new_levels: bool = True
    columns: Bools | None = None  # the only features to split on

    @property
    def knows_tasks(self) -> bool:
        return self.ids != "effects"

    def fit(self, ground: Ground, report: Report) -> Mixed:
        """The trees, and then effects on what they leave of rows that they have not seen."""
        # The trees have seen every row outside their own folds, so only those can validate them.
        study, splits = ground.slopes.study, affordable(ground.slopes.splits)
        shared = self._boost(ground, splits, self.growth, report)
        start = ground.intercepts if self.knows_tasks else ground.effects
        return Mixed.learn(study, splits, start.slopes, shared, start)

    def on_levels(self, ground: Ground, model: Mixed, grouping: int, splits: list[Split]) -> Member:
        """What trees grown as far as `model`'s predict for levels that they have not seen.

        They are not stopped on those levels: a few dozen of them are too noisy to stop on.
        """
        assert model.shared is not None
        if splits[0].train is model.splits[0].train:
            return model.moved(grouping, splits, model.shared).validated
        growth, folds = self.growth.hurried(model.shared.rounds, HASTE), affordable(splits)
        return model.moved(grouping, folds, self._boost(ground, folds, growth, silent)).validated

    def _boost(self, ground: Ground, folds: list[Split], growth: Growth, report: Report) -> Shared:
        study, effects = ground.slopes.study, ground.effects
        grown = partial(boost, study, folds, growth, columns=self.columns)
        if self.ids == "categories":
            ids = range(len(study.n_levels))
            return grown(study.likelihood, report, ids=ids)
        if self.ids == "covariates":
            covariates = id_covariates(ground.intercepts)
            return grown(study.likelihood, report, covariates=covariates)
        # A few slopes can soak up a curve that tasks share, so one member fits them afterwards.
        waits = self.corrects != ground.has_directions and ground.has_few_slopes
        beside = ground.intercepts if waits else effects
        start = replace(ground.slopes, splits=folds) if self.corrects else None
        return grown(effects.fit.likelihood, report, beside=beside, start=start)

    def followed_by(self, model: Mixed, others: list["Recipe"]) -> list["Recipe"]:
        """Also random trees on the few features that carry most of what `model`'s trees found.

        On a wide table the others keep to those features as well.
        """
        assert model.shared is not None and model.shared.gains is not None
        gains = model.shared.gains
        strong = gains > STANDS_OUT * np.median(gains)
        is_worth = len(gains) >= FEW_COLUMNS and gains[strong].sum() > gains.sum() / 3
        if not is_worth or len(model.study) > LARGE_ROWS:
            return others

        def focused(recipe: Recipe) -> Recipe:
            options = recipe.growth.options | {"feature_fraction": 1.0}
            return replace(recipe, growth=replace(recipe.growth, options=options), columns=strong)

        growth = replace(self.growth, rate=1.5 * self.growth.rate, options={"extra_trees": True})
        own = focused(replace(self, name="random trees on a few features", growth=growth))
        return [*(map(focused, others) if len(gains) > 3 * MANY_COLUMNS else others), own]


def recipes(study: Study) -> list[Recipe]:
    """The first leaves the ids to the effects, so that it can learn from later rows."""
    n_rows, n_columns = study.inputs.values.shape
    rounds = int(min(MOST_ROUNDS, 20 + ROUNDS_A_ROW * n_rows))
    # A large table bears larger trees and longer steps, which need fewer rounds.
    size = float(np.clip(np.sqrt(n_rows / ALL_FOLDS_ROWS), 1.0, 2.0))
    seen = min(1.0, np.sqrt(MANY_COLUMNS / max(n_columns, 1)))

    def growth(rate: float, leaves: int, random: bool) -> Growth:
        options = {"extra_trees": random, "feature_fraction": seen * (1.0 if random else 0.6)}
        return Growth(rate * size, int(leaves * size), rounds, options)

    correcting = Recipe("trees on the linear model", growth(0.08, 16, False), corrects=True)
    beside = Recipe("random trees beside the effects", growth(0.1, 24, True))
    by_id = Recipe("random trees that know the ids", growth(0.08, 31, True), "categories")
    described = Recipe(
        "trees on the ids' effects", growth(0.08, 16, False), "covariates", serves_new_levels=False
    )
    if n_rows > LARGE_ROWS:
        has_large_tasks = study.n_levels and not has_many_small_tasks(study)
        return [correcting, by_id] if has_large_tasks else [correcting]
    if n_rows < FEW_ROWS or not study.n_levels:
        return [correcting, beside]
    if n_rows * n_columns * study.n_outputs > MANY_CELLS:
        return [correcting, by_id]
    return [correcting, beside, by_id, described]
