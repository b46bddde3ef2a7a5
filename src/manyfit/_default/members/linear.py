"""Linear mixed models: an intercept for each level, and a few slopes that vary by task."""

from collections.abc import Iterator

from manyfit._default.contest import Contest, Foundation
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed
from manyfit._default.slopes import weigh_slopes, with_slopes


def propose(contest: Contest) -> Iterator[Member]:
    study = contest.study
    contest.report("Fitting mixed models", 0.0)
    best = intercepts = Mixed.learn(study, contest.splits)
    if study.n_levels and (study.slopes is None or len(study.slopes)):
        best = with_slopes(intercepts, weigh_slopes(intercepts))
    contest.foundations.append(Foundation(intercepts, best))
    yield best.member("linear mixed model")
    if study.slopes is None and best is not intercepts:
        yield intercepts.member("linear, with intercepts only")
