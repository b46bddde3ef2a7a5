"""How a member that forecasts each series on its own scale is validated."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from manyfit._default.contest import Contest
from manyfit._default.member import Fitted, Member
from manyfit._methods.time.grid import Grid
from manyfit._model.likelihoods import Squared
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.series import SeriesTerm
from manyfit._threads import parallel_map
from manyfit._typing import Floats

Own = TypeVar("Own", bound=SeriesTerm)

# Their claims beside the drift's 1. It has one scale for all series, and uses features better.
ALIKE, UNLIKE, UNLIKE_AND_BARE = 0.5, 2.0, 15.0


def validated(
    contest: Contest, name: str, learn: Callable[[Grid], Own | None], is_nonlinear: bool = False,
    clues: Callable[[Own, Inputs], Floats] | None = None,
) -> Iterator[Member]:  # fmt: skip
    """The member, if every fold can learn it."""
    study, (*grids, whole) = contest.study, contest.grids
    links, variance = np.full((2, *study.offset.shape), np.nan)
    found = None
    for split, term in zip(contest.splits, parallel_map(learn, grids), strict=True):
        inputs = study.inputs.take(split.test)
        if term is None or np.median(term.recent.locate(inputs)[1]) < 1:
            return
        links[split.test] = inputs.offset[:, None] + term.predict(inputs)
        variance[split.test] = term.variance(inputs)
        if clues is not None:
            own = clues(term, inputs)
            found = np.full((len(study), own.shape[1]), np.nan) if found is None else found
            found[split.test] = own

    def finish(_: Floats) -> Fitted:
        term = learn(whole)
        assert term is not None
        return Fitted([term], Squared())

    prior = UNLIKE_AND_BARE if contest.is_bare_history else UNLIKE
    yield Member(
        name, links, variance, Squared(), finish, is_nonlinear=is_nonlinear, only_forecasts=True,
        prior=prior if study.sizes is not None or whole.has_unlike_sizes else ALIKE, clues=found,
    )  # fmt: skip
