"""The default: which members to try, and in which order. `recipes` budgets the trees."""

from dataclasses import replace

import numpy as np

from manyfit._default.assembly import Outcome, assemble
from manyfit._default.baselines import baselines, blended_means
from manyfit._default.effects import Mixed
from manyfit._default.folds import has_many_small_tasks, on_one_fold, task_splits
from manyfit._default.interaction import around, find_interaction
from manyfit._default.kinds import with_kinds
from manyfit._default.recipes import Foundation, Recipe, recipes
from manyfit._default.slopes import weigh_slopes, with_slopes
from manyfit._default.study import Member, Split, Study
from manyfit._progress import part

LEAST_TASKS = 6  # for validation on whole tasks
TASK_FOLDS = 3
CLEAR_GAIN = 0.05  # in log likelihood a row, for trees to be worth a second look


def fit_default(study: Study, splits: list[Split], shared: str, noise: str) -> Outcome:
    if not splits:  # a single row
        splits = [Split(np.ones(len(study), bool), np.arange(len(study)))]
    by_task = task_splits(study, TASK_FOLDS) if (study.task_sizes > 0).sum() >= LEAST_TASKS else []
    if len(splits) == 1 and has_many_small_tasks(study):
        splits, by_task = on_one_fold(study, splits[0])
    study.report("Fitting mixed models", 0.0)
    linear, foundation = _linear_models(study, splits)
    members = [model.member(name) for name, model in linear.items()]
    compared = baselines(study, splits)
    for_new_tasks = [
        replace(model, splits=by_task).member(name)
        for name, model in linear.items()
        if by_task and (model is foundation.slopes or model is foundation.intercepts)
    ]
    if shared != "linear":
        compared["linear"] = blended_means(study, members)
    interacting = _with_interaction(foundation)
    if interacting is not None:
        members.append(interacting.slopes.member("linear, with a low-rank interaction"))
    if shared != "linear":
        if shared == "trees":
            members, for_new_tasks = [], []
        trees, on_tasks = _tree_members(interacting or foundation, foundation, by_task)
        members, for_new_tasks = members + trees, for_new_tasks + on_tasks
    study.report("Blending", 0.95)
    return assemble(study, members, for_new_tasks, noise, compared)


def _linear_models(study: Study, splits: list[Split]) -> tuple[dict[str, Mixed], Foundation]:
    intercepts = Mixed.learn(study, splits)
    if not study.n_levels or (study.slopes is not None and not len(study.slopes)):
        return {"linear mixed model": intercepts}, Foundation(intercepts, intercepts)
    evidence = weigh_slopes(intercepts)
    best = with_slopes(intercepts, evidence)
    models = {"linear mixed model": best}
    if study.slopes is None:
        if best is not intercepts:
            models["linear, with intercepts only"] = intercepts
        if kinds := with_kinds(intercepts, evidence, best.gain_over(intercepts)):
            models["linear, with shared directions"] = kinds
            best = kinds if kinds.gain_over(best) > 0 else best
    return models, Foundation(intercepts, best)


def _with_interaction(plain: Foundation) -> Foundation | None:
    """The same models around a low-rank interaction with a crossed factor, if they gain by it."""
    given = find_interaction(plain.intercepts, plain.slopes)
    if given is None:
        return None
    foundation = Foundation(*around(given, plain.intercepts, plain.slopes))
    return foundation if foundation.slopes.gain_over(plain.slopes) > 0 else None


def _tree_members(
    foundation: Foundation, plain: Foundation, by_task: list[Split]
) -> tuple[list[Member], list[Member]]:
    """The members as validated on rows, and some of the same as validated on whole tasks.

    A new task has no interaction, so the latter build on `plain` if `foundation` has one.
    """
    study = foundation.slopes.study
    chosen, members, for_new_tasks = recipes(study), [], []
    for k, recipe in enumerate(chosen):
        report = part(study.report, k + 1, len(chosen) + 2)
        model = recipe.fit(foundation, report)
        if k == 0 and model.gain_over(foundation.slopes) > CLEAR_GAIN:
            foundation, model = _with_kinds_again(foundation, recipe, model)
            chosen[1:] = recipe.followed_by(model, chosen[1:])
        members.append(model.member(recipe.name, knows_tasks=recipe.knows_tasks))
        if by_task and recipe.serves_new_tasks:
            base = foundation if study.given is None else plain
            for_new_tasks.append(
                recipe.on_tasks(base, replace(model, study=base.slopes.study), by_task)
            )
    return members, for_new_tasks


def _with_kinds_again(
    foundation: Foundation, recipe: Recipe, model: Mixed
) -> tuple[Foundation, Mixed]:
    """A curve hides the slopes' directions as noise would, so learn them from what trees leave."""
    study, intercepts = model.study, foundation.intercepts
    if study.slopes is not None or not study.n_levels or not foundation.has_kinds:
        return foundation, model
    rest = Mixed.learn(study, model.splits, None, model.shared, intercepts)
    kinds = with_kinds(rest, weigh_slopes(rest), model.gain_over(rest))
    if kinds is None or kinds.gain_over(model) <= 0:
        return foundation, model
    foundation = Foundation(intercepts, foundation.slopes, kinds)
    again = recipe.fit(foundation, study.report)
    return foundation, again if again.gain_over(kinds) > 0 else kinds
