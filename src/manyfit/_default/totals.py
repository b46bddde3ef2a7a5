"""Keeping a member's means under a log link in proportion to the targets that it has seen."""

from collections.abc import Sequence

from manyfit._default.study import Study
from manyfit._model.likelihoods import Likelihood
from manyfit._model.terms.base import Term
from manyfit._model.terms.smearing import Smearing
from manyfit._typing import Floats

HEADROOM = 2.0  # times the largest y. An unusual mix of usual features can ask for any multiple


def smearing_for(
    study: Study, terms: Sequence[Term], likelihood: Likelihood, rest: Floats
) -> list[Smearing]:
    """For terms that were fitted beside the links `rest`. A forecast has its own ceiling."""
    headroom = None if study.has_time else HEADROOM
    return Smearing.after(
        terms, study.inputs, study.y, study.weight, likelihood, rest, headroom=headroom
    )
