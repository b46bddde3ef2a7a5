"""Linear mixed models: an intercept for each level, and a few slopes that vary by level."""

from collections.abc import Iterator

from manyfit._default.contest import Contest, Foundation
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed
from manyfit._default.slopes import weigh_slopes, with_factor_slopes, with_slopes


def propose(contest: Contest) -> Iterator[Member]:
    study = contest.study
    contest.report("Fitting mixed models", 0.0)
    simplest = best = intercepts = Mixed.learn(study, contest.splits)
    # Slopes on the calendar alone are seasons, which the members for series have already.
    finds_slopes = study.slopes is None and not contest.is_bare_history
    if study.n_levels and (finds_slopes or (study.slopes is not None and len(study.slopes))):
        best = with_slopes(intercepts, weigh_slopes(intercepts))
    if finds_slopes and (richer := with_factor_slopes(best)) is not None:
        found = Mixed.learn(richer, contest.splits, best.slopes)
        if found.gain_over(best) > 0:  # every later mixed model then has these slopes
            contest.study, best = richer, found
            intercepts = Mixed.learn(richer, contest.splits) if best.slopes else best
    contest.foundations.append(Foundation(intercepts, best))
    yield best.member("linear mixed model")
    if study.slopes is None and best is not simplest:
        yield simplest.member("linear, with intercepts only")
