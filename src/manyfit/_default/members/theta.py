"""Each series smoothed by itself, with seasons in proportion to its level."""

from collections.abc import Iterator

from manyfit._default.contest import Contest
from manyfit._default.member import Member
from manyfit._default.own_scale import validated
from manyfit._methods.time.grid import Grid
from manyfit._model.terms.theta import Theta


def propose(contest: Contest) -> Iterator[Member]:
    if contest.grids:
        yield from validated(contest, "Theta method", _theta, clues=Theta.clues)


def _theta(grid: Grid) -> Theta:
    return Theta(grid.recent, grid.seasons, grid.overall, grid.closures)
