"""The default: which members to try, in which order, and how much work each may take."""

from dataclasses import replace

import numpy as np

from manyfit._blending.assembly import Outcome, assemble
from manyfit._blending.baselines import baselines
from manyfit._blending.effects import Mixed
from manyfit._blending.folds import affordable, task_splits
from manyfit._blending.slopes import about_own_means, slopes_of, weigh_slopes
from manyfit._blending.study import Member, Split, Study
from manyfit._blending.trees import boost
from manyfit._boosting.grow import Growth
from manyfit._progress import part


def fit_default(study: Study, splits: list[Split], shared: str, noise: str) -> Outcome:
    if not splits:  # a single row
        splits = [Split(np.ones(len(study), bool), np.arange(len(study)))]
    study.report("Fitting mixed models", 0.0)
    intercepts = Mixed.learn(study, splits)
    linear = with_slopes(intercepts)
    members = [linear.member("linear mixed model")]
    if linear is not intercepts and study.slopes is None:
        members.append(intercepts.member("linear, with intercepts only"))
    for_new_tasks: list[Member] = []
    by_task = task_splits(study, 3) if np.count_nonzero(study.task_sizes) >= 6 else []
    if by_task:
        for_new_tasks.append(replace(linear, splits=by_task).member("linear mixed model"))
    if shared != "linear":
        folds, report = affordable(splits), part(study.report, 1, 3)
        growth = Growth(0.08, 16, 1000, {"feature_fraction": 0.6})
        trees = boost(
            study,
            folds,
            growth,
            linear.fit.likelihood,
            report,
            beside=intercepts,
            start=replace(linear, splits=folds),
        )
        members.append(
            Mixed.learn(study, splits, linear.slopes, trees, linear).member(
                "trees beside the effects"
            )
        )
        growth = Growth(0.08, 31, 1000, {"extra_trees": True})
        trees = boost(
            study, folds, growth, study.likelihood, report, ids=range(len(study.n_levels))
        )
        members.append(
            Mixed.learn(study, splits, None, trees, intercepts).member(
                "trees that know the ids", knows_tasks=True
            )
        )
    return assemble(study, members, for_new_tasks, noise, baselines(study, splits))


def with_slopes(intercepts: Mixed) -> Mixed:
    """The same model with the slopes that the user named, or else those that the data show."""
    study = intercepts.study
    if not study.n_levels or (study.slopes is not None and not len(study.slopes)):
        return intercepts
    evidence = weigh_slopes(intercepts)
    columns = evidence.strongest() if study.slopes is None else study.slopes
    options = [slopes_of(study, columns), about_own_means(study, columns, evidence)]
    fits = [Mixed.learn(study, intercepts.splits, own, intercepts.shared) for own in options if own]
    return min(fits, key=lambda mixed: mixed.fit.objective, default=intercepts)
