"""Linear mixed models under the losses that came close to the chosen one."""

from collections.abc import Iterator
from dataclasses import replace

from manyfit._default.contest import Contest
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed
from manyfit._model.likelihoods.numeric import NumericLikelihood


def propose(contest: Contest) -> Iterator[Member]:
    study = contest.study
    for rival in study.rivals:
        assert isinstance(rival, NumericLikelihood)
        y = rival.nearest(study.y)
        likelihood = rival.start(y, study.weight, study.inputs.offset)[0]
        mixed = Mixed.learn(replace(study, y=y, likelihood=likelihood), contest.splits)
        # Its effects are on another link than the model's, for which it therefore cannot speak.
        yield replace(mixed.member(f"linear, with the {rival.name} loss"), has_posterior=False)
