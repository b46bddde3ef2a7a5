"""Trees that learn from all series what follows a series' latest values."""

from collections.abc import Iterator

from manyfit._default.contest import Contest
from manyfit._default.member import Member
from manyfit._default.own_scale import validated
from manyfit._methods.time.grid import Grid
from manyfit._methods.time.lags import grow_lags
from manyfit._model.terms.lags import Lags

PAIRS, FOLD_PAIRS = 36_000, 12_000  # of an origin and a later row, to learn from


def propose(contest: Contest) -> Iterator[Member]:
    def learn(grid: Grid) -> Lags | None:
        count = PAIRS if grid is contest.grids[-1] else FOLD_PAIRS
        return grow_lags(grid, contest.study.n_categories, count, contest.study.seed)

    if contest.may_grow_trees and contest.grids:
        contest.report("Growing trees on lags", 0.0)
        yield from validated(contest, "boosted trees on lags", learn, has_trees=True)
