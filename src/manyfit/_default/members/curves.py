"""A few curves that all tasks combine, each in its own way: the kernel trace norm's model.

The curves are directions among a kernel's features, and are learned as those among slopes are. So
the tasks' covariance has a low rank by its evidence, in place of a penalty that would need tuning.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from manyfit._default.contest import Contest
from manyfit._default.member import Fitted, Member
from manyfit._default.members.directions import with_prior_learned
from manyfit._default.members.kernel import basis_for
from manyfit._default.mixed import Mixed
from manyfit._model.terms.kernel import SharedCurve
from manyfit._model.terms.mapped import OnCurves
from manyfit._typing import Floats

FEWEST_TASKS = 10
LEAST_GAIN = 0.1  # of the kernel over the linear model, in log likelihood a row
MOST_CURVES, LEFT_OUT = 40, 0.01  # features, and the share of the kernel that needs none
LEAST_HELD = 0.8  # of the kernel by those features; a rougher one has no few curves to find
SAMPLE_ROWS = 2000


def propose(contest: Contest) -> Iterator[Member]:
    study, similarity = contest.foundations[0].intercepts.study, contest.task_kernel
    if similarity is None or study.n_outputs > 1 or (study.task_sizes > 2).sum() < FEWEST_TASKS:
        return
    if contest.behind(contest.foundations[0].slopes.validated) < LEAST_GAIN:
        return
    basis = basis_for(study, similarity, LEFT_OUT / 10)
    sample = study.inputs.take(slice(None, None, len(study) // SAMPLE_ROWS + 1))
    features = basis.features(similarity.points(sample))
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(features.T)))
    held = np.cumsum(values[::-1]) / (1 - np.sum(features.mean(axis=0) ** 2))
    count = min(int(np.searchsorted(held, 1 - LEFT_OUT)) + 1, MOST_CURVES, len(held))
    if held[count - 1] < LEAST_HELD:
        return
    contest.report("Looking for shared curves", 0.0)
    weights = vectors[:, : -count - 1 : -1] / np.sqrt(values[-count:].mean())
    curves, design = SharedCurve(similarity, *basis.expansion(weights)), study.inputs.design
    inputs = replace(study.inputs, design=np.hstack([design, curves.predict(study.inputs)]))
    wider = Mixed.learn(replace(study, inputs=inputs, varying={}), contest.splits)
    columns = np.arange(1, inputs.design.shape[1])
    if (model := with_prior_learned(wider, columns, needs_direction=True)) is None:
        return
    member = model.member("curves that the tasks share")

    def finish(weight: Floats) -> Fitted:
        fitted = member.finish(weight)
        return Fitted([OnCurves(term, curves) for term in fitted.terms], fitted.likelihood)

    yield replace(member, finish=finish, is_nonlinear=True, has_posterior=False)
