"""For a target that is added later: a ridge regression on what the earlier ones' models predict."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.linear_model import RidgeCV

from manyfit._default.contest import Contest
from manyfit._default.member import Member
from manyfit._default.targets.scores import scored_member
from manyfit._default.targets.table import standardized
from manyfit._model.model import NEW, Model
from manyfit._model.terms.base import Term
from manyfit._model.terms.combination import Combination

NAME = "the earlier targets' models"
PENALTIES = np.geomspace(0.1, 1e4, 16)
FEWEST_ROWS = 5


def propose(contest: Contest, models: Sequence[Model]) -> Iterator[Member]:
    study, sources = contest.study, [_as_term(model) for model in models]
    trains = [split.train for split in contest.splits] + [np.ones(len(study), bool)]
    if min(map(np.count_nonzero, trains)) < FEWEST_ROWS:
        return
    links, z = np.hstack([source.predict(study.inputs) for source in sources]), standardized(study)
    scale = np.where(np.ptp(links, axis=0) > 0, links.std(axis=0), np.inf)
    fits = [RidgeCV(PENALTIES).fit(links[t] / scale, z[t], study.weight[t]) for t in trains]
    weights = np.array([fit.coef_ / scale for fit in fits]).T
    scores = (links - links.mean(axis=0)) @ weights
    scores += links.mean(axis=0) @ weights[:, -1]

    def terms(factor: float) -> list[Term]:
        return [Combination([*sources], factor * weights[:, -1])]

    yield scored_member(contest, NAME, scores, range(len(contest.splits)), terms, is_nonlinear=True)


def _as_term(model: Model) -> Combination:
    """Its link for a new task, from the members that have that link."""
    pairs = [
        (term, share)
        for member, share in zip(model.members, model.shares[NEW], strict=True)
        if share and (member.likelihood or model.likelihood).link == model.likelihood.link
        for term in member.terms
    ]
    return Combination([term for term, _ in pairs], np.array([share for _, share in pairs]))
