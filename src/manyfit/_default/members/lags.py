"""Trees that learn, from many past origins of all series, what follows the latest values."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from manyfit._default.contest import Contest
from manyfit._default.member import Member
from manyfit._default.own_scale import validated
from manyfit._methods.time.grid import Grid
from manyfit._methods.time.panel import follows_time
from manyfit._methods.trees.export import compact, read_forest
from manyfit._methods.trees.grow import load_lightgbm
from manyfit._model.seasons import ratio
from manyfit._model.terms.lags import Lags, lag_features
from manyfit._model.terms.series import Asked
from manyfit._typing import Ints

PAIRS, FOLD_PAIRS = 36_000, 12_000  # of an origin and a later row, to learn from
MOST_ORIGINS, MOST_CELLS = 6000, 1_200_000  # the latter of their windows together
LEAST_REACH, MOST_REACH = 24, 400  # in periods
LEAST_PAIRS = 100
FARTHEST = 8.0  # in a series' own scale
ROUNDS = 80
OPTIONS = {
    "objective": "huber", "alpha": 1.5, "learning_rate": 0.08, "num_leaves": 24,
    "min_data_in_leaf": 40, "feature_fraction": 0.7, "max_bin": 63, "force_col_wise": True,
    "deterministic": True, "num_threads": 1, "verbosity": -1, "boost_from_average": False,
}  # fmt: skip


def propose(contest: Contest) -> Iterator[Member]:
    def learn(grid: Grid) -> Lags | None:
        count = PAIRS if grid is contest.grids[-1] else FOLD_PAIRS
        return _grow(grid, contest.study.n_categories, count, contest.study.seed)

    if contest.may_grow_trees and contest.grids:
        contest.report("Growing trees on lags", 0.0)
        yield from validated(contest, "boosted trees on lags", learn, is_nonlinear=True)


def _grow(grid: Grid, n_categories: Ints, n_pairs: int, seed: int) -> Lags | None:
    """None if the table has too few rows to learn from."""
    history, width = grid.history, min(grid.width, grid.history.width)
    series, origin, which, rows, lead = _pairs(grid, n_pairs, np.random.default_rng(seed))
    if len(rows) < LEAST_PAIRS:
        return None
    padded = np.pad(history.values, [(0, 0), (width - 1, 0)], constant_values=np.nan)
    windows = grid.seasons.read(
        sliding_window_view(padded, width, 1)[series, origin],
        history.last[series] + origin + 1 - history.width,
    )
    inputs, shift = grid.inputs.take(rows), grid.seasons.shift
    matrix, base, scale = lag_features(Asked(inputs, windows, which, lead), shift)
    target = ratio(grid.y[rows] / np.exp(inputs.offset) + shift - base, scale)
    assert inputs.time is not None
    columns = np.flatnonzero(~follows_time(inputs.values, inputs.time))
    lightgbm, options = load_lightgbm(), OPTIONS | {"seed": seed}
    data = lightgbm.Dataset(
        np.hstack([inputs.values[:, columns], matrix]), target.clip(-FARTHEST, FARTHEST),
        weight=(scale > 0) * grid.weight[rows] / grid.weight.mean(), params=options,
        categorical_feature=np.flatnonzero(n_categories[columns]).tolist(),
    )  # fmt: skip
    forest = compact(read_forest([lightgbm.train(options, data, ROUNDS).model_to_string()], 1))
    return Lags(grid.recent, grid.seasons, grid.overall, grid.closures, forest, columns)


def _pairs(grid: Grid, count: int, rng: np.random.Generator) -> tuple[Ints, ...]:
    """The origins' series and columns; and for each pair, its origin, its row and its lead."""
    history, lengths = grid.history, grid.seasons.lengths
    series, lead = history.locate(grid.inputs)
    row_at, kept = np.full(history.values.shape, -1), (series >= 0) & (lead > -history.width)
    row_at[series[kept], lead[kept] - 1] = np.flatnonzero(kept)
    seen = (row_at >= 0).cumsum(axis=1)
    least = np.minimum(2 * min(lengths, default=3), seen[:, -1:] // 2).clip(min=2)
    origins = np.argwhere((row_at >= 0) & (seen >= least) & (seen < seen[:, -1:]))
    most = min(MOST_ORIGINS, MOST_CELLS // min(grid.width, history.width), count // 4)
    series, origin = rng.permutation(origins)[:most].T
    reach = min(max([LEAST_REACH, *lengths]), MOST_REACH, history.width // 2)
    which = np.arange(2 * count if len(origin) else 0) % max(len(origin), 1)
    lead = np.ceil(reach * (1 - rng.random(len(which))) ** 1.5).astype(int)
    first = np.sort(np.unique(which * (MOST_REACH + 1) + lead, return_index=True)[1])
    which, lead = which[first], lead[first]
    column = origin[which] + lead
    rows = np.where(column < history.width, row_at[series[which], column % history.width], -1)
    taken = np.flatnonzero(rows >= 0)[:count]
    return series, origin, which[taken], rows[taken], lead[taken]
