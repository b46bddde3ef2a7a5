"""What a regression says of new targets beyond their means: quantiles, joint draws and totals."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from manyfit._checks import check_count, check_share, draw_seed
from manyfit._model.matrices import sparse
from manyfit._model.predictive import Predictive
from manyfit._table.levels import Levels
from manyfit._table.table import Table, as_table
from manyfit._typing import Floats, Ints, RandomState, UserTable

if TYPE_CHECKING:
    from manyfit._predictors.roles import RolePredictor

TOTAL_DRAWS = 2000
MOST_CELLS = 2**29  # of a sample, which is 4 GB


def predict_quantiles(
    predictor: "RolePredictor", X: UserTable, quantiles: Sequence[float]
) -> Floats:
    levels = np.ravel(quantiles).tolist()
    for level in levels or [levels]:
        check_share("quantiles", level)
    return _predictive(predictor, as_table(X)).quantiles(np.array(levels))


def sample(predictor: "RolePredictor", X: UserTable, n: int, random_state: RandomState) -> Floats:
    check_count("n", n)
    table = as_table(X)
    if n * table.n_rows > MOST_CELLS:
        raise ValueError(
            f"{n:,} draws of {table.n_rows:,} rows are over the limit of {MOST_CELLS:,} numbers; "
            "lower n, or call predict_total for sums."
        )
    draws = _draws(predictor, _predictive(predictor, table), table, n, draw_seed(random_state))
    return np.vstack([chunk.T for chunk in draws])


def predict_total(
    predictor: "RolePredictor", X: UserTable, by: UserTable = None, coverage: float = 0.9
) -> UserTable:
    from manyfit._table.frames import make_frame

    check_share("coverage", coverage)
    table = as_table(X)
    places, predictive = table.locate_all(by, "by"), _predictive(predictor, table)
    first, group = _groups(table, places)
    summing = sparse().csr_array((np.ones(len(group)), (group, np.arange(len(group)))))
    total = summing @ predictor.model.mean(predictive.inputs)[:, 0]
    draws = np.hstack([summing @ y for y in _draws(predictor, predictive, table, TOTAL_DRAWS, 0)])
    # The least bias in each row's distribution would add up, so the draws are centred.
    mean = draws.mean(axis=1)
    if draws.min() >= 0:
        draws = draws * np.divide(total, mean, np.ones(len(mean)), where=mean > 0)[:, None]
    else:
        draws = draws + (total - mean)[:, None]
    ends = np.quantile(draws, [(1 - coverage) / 2, (1 + coverage) / 2], axis=1)
    limits, count = predictor.model.range, np.bincount(group)
    names = [table.names[j] if table.names else f"x{j}" for j in places]
    keys = [np.asarray(table.column(j))[first] for j in places]
    keys = [key.tolist() if key.dtype == object else key for key in keys]
    columns = [*keys, total, *ends.clip(count * limits.low, count * limits.high)]
    return make_frame([*names, "prediction", "lower", "upper"], columns, table.own_library)


def _predictive(predictor: "RolePredictor", table: Table) -> Predictive:
    if predictor.classes is not None:
        raise ValueError(f"This {predictor.estimator} predicts classes, which have no quantiles.")
    return Predictive(predictor.model, predictor.read(table))


def _draws(
    predictor: "RolePredictor", predictive: Predictive, table: Table, n: int, seed: int
) -> Iterator[Floats]:
    places = predictor.roles.schema.align(table, predictor.estimator)
    ids = np.zeros(predictive.inputs.levels.shape, int)
    for g, grouping in enumerate(predictor.roles.groupings):
        ids[:, g] = _groups(table, [places[j] for j in grouping.columns])[1]
    return predictive.draws(ids, n, np.random.default_rng(seed))


def _groups(table: Table, places: Sequence[int]) -> tuple[Ints, Ints]:
    """A row of each combination of these columns' values, in their order, and each row's."""
    first, group = np.zeros(1, int), np.zeros(table.n_rows, int)
    for place in places:
        levels, codes = Levels.find(table.labels(place))
        keys = group * (len(levels) + 1) + codes % (len(levels) + 1)
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return first, group
