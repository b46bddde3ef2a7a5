"""Telling slips and codes from true large values, for every estimator alike.

A value is far if it stands beyond a gap that no tail would leave, in its column or in what a rough
model of its task misses. It is real if anything else in the table explains it. Otherwise it is a
typo if it is far on the log scale too, and a true large amount if it is not.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from manyfit._model.matrices import Matrix, as_dense, is_sparse
from manyfit._table.explanations import Circumstances
from manyfit._table.fences import Fences, is_code
from manyfit._table.tails import (
    FAR,
    LEAST_RATIO,
    LEAST_TAIL,
    RoughModel,
    beyond_the_tail,
    column_ends,
    in_column,
)
from manyfit._typing import Bools, Floats, Ints

# The chance of a false alarm, among the features and in the target, if each has a power's tail.
FALSE_ALARMS, IN_TARGET = 1e-3, 1e-2
FEW, FEW_SHARE = 3, 0.001  # more different far values are slips only if they are off by a digit
A_DIGIT = 8.0  # as a factor
FOLLOWS = 6.0  # deviations of y in its task, for a far feature to have moved it
SCREENED_ROWS, MOST_SPARSE_COLUMNS = 256, 200
QUICK_ROWS = 200_000  # in a longer table only a value that is far for its column spoils a line
MOST_FEATURES, MOST_CELLS, QUICK_CELLS = 200, 2**20, 2**14  # that the rough model reads


def _none() -> Ints:
    return np.empty(0, int)


@dataclass(frozen=True)
class FarTargets:
    typos: Ints = field(default_factory=_none)
    large: Ints = field(default_factory=_none)  # true amounts that say little of their own task
    caps: Floats = field(default_factory=lambda: np.empty(0))  # what those would be in the tail


@dataclass(frozen=True)
class FarValues:
    rows: Ints  # of the mistyped features
    columns: Ints
    fences: Fences
    targets: FarTargets


def find_far_values(
    known: Circumstances, y: Floats | None, size: Floats | None = None, *, is_linear: bool = True,
    is_quick: bool = False,
) -> FarValues:  # fmt: skip
    """In the features and in a numeric `y`, whose expected value is in proportion to `size`.

    If it `is_quick`, as beside a linear fit, it looks only for what could spoil one.
    """
    X = known.features
    suspects, low, middle, high = _sparse_suspects(X) if is_sparse(X) else _suspects(X)
    columns = {j: as_dense(X[:, [j]])[:, 0].astype(float) for j in suspects}
    chance = FALSE_ALARMS / max(X.shape[1], 10)
    by_levels = replace(known, features=np.empty((X.shape[0], 0)), more=None)
    found = {j: _mistyped(column, by_levels, chance) for j, column in columns.items()}
    numbers = (rows[~is_code(columns[j][rows])] for j, rows in found.items())
    n_far = np.bincount(np.concatenate([_none(), *numbers]), minlength=X.shape[0])
    is_real, targets = n_far > 1, FarTargets()  # all of a large customer's figures are large
    if y is not None:
        if any(map(len, found.values())):
            alone = RoughModel.fit(y, known.task, by_levels.features).alone
            rows = np.concatenate(list(found.values()))
            is_real[rows] |= (np.abs(alone[rows]) > FOLLOWS) & ~is_code(y[rows])
        is_cheap = _is_cheap(X, QUICK_CELLS if is_quick else MOST_CELLS)
        features = np.array(X, float) if is_cheap else by_levels.features
        for j, rows in found.items() if is_cheap else ():
            features[rows, j] = np.nan
        targets, blamed = _far_targets(y, size, known, features, is_real, is_quick)
        for row, j in blamed:
            columns.setdefault(j, X[:, j].astype(float))
            found[j] = np.append(found.get(j, _none()), row)
    for j, rows in found.items():
        found[j] = rows[~is_real[rows] | _is_sure_code(columns[j][rows])]
    # A fence must not cut off what is kept, so a value that lies between those stays too.
    kept = {j: np.delete(columns[j], rows) for j, rows in found.items() if len(rows)}
    for j, values in kept.items():
        low[j], middle[j], high[j] = np.nanquantile(values, [0, 0.5, 1])
        far = columns[j][found[j]]
        found[j] = found[j][(far < low[j]) | (far > high[j])]
    fences = Fences.around(low, middle, high, is_linear)
    for j, values in kept.items():
        fences = fences.tightened(j, values, columns[j][found[j]])
    places = np.repeat(np.array(list(found), int), [len(rows) for rows in found.values()])
    return FarValues(np.concatenate([_none(), *found.values()]), places, fences, targets)


def far_in_column(values: Floats, known: Circumstances) -> Ints:
    """The rows of typos in one column, such as the time."""
    is_suspect = len(_suspects(values[:, None])[0])
    return _mistyped(values, known, FALSE_ALARMS) if is_suspect else _none()


def far_targets(y: Floats, known: Circumstances, size: Floats | None = None) -> FarTargets:
    """Where the features have been screened already."""
    X = known.features
    features = X if _is_cheap(X, MOST_CELLS) else np.empty((len(y), 0))
    return _far_targets(y, size, known, features, np.zeros(len(y), bool))[0]


def _mistyped(values: Floats, known: Circumstances, chance: float) -> Ints:
    """By a whole column, whatever the tasks."""
    codes = _negative_codes(values)
    values = np.where(codes, np.nan, values)
    deviation = in_column(values)
    if np.count_nonzero(values == 0) > FEW:
        deviation[values == 0] = 0.0
    far = beyond_the_tail(deviation, values, chance)
    if len(far):
        is_slip = _is_slip(values, far, np.nanmedian(values), in_column(_logs(values)))
        far = far[(is_slip & ~known.explain(far, deviation, values)) | _is_sure_code(values[far])]
    return np.union1d(far, np.flatnonzero(codes))


def _far_targets(
    y: Floats, size: Floats | None, known: Circumstances, features: Floats, is_real: Bools,
    is_quick: bool = False,
) -> tuple[FarTargets, list[tuple[int, int]]]:  # fmt: skip
    """Also the row and the column of each feature that y shows to be mistyped."""
    typos = far_in_column(y, known)
    if size is not None:  # a large exposure explains a large count
        is_code_too = _is_sure_code(y[typos])
        typos = typos[np.isin(typos, far_in_column(y / size, known)) | is_code_too]
    is_real = is_real | _stands_out(features, typos)
    typos = typos[~is_real[typos] | _is_sure_code(y[typos])]
    is_judged = y != 0 if np.count_nonzero(y == 0) > FEW else np.ones(len(y), bool)
    is_judged[typos] = False
    rows = np.flatnonzero(is_judged)
    if len(rows) <= 2 * LEAST_TAIL or (is_quick and len(rows) > QUICK_ROWS):
        return FarTargets(typos), []

    every = slice(None) if len(rows) == len(y) else rows
    y, features, task = y[every], features[every], known.task[every]
    if is_quick and not features.shape[1] and size is None and _is_compact(y, task):
        return FarTargets(typos), []
    models = [RoughModel.fit(y, task, features)]
    if size is not None:
        models.append(RoughModel.fit(y / size[rows], task, features))
    deviation, model = _nearest([model.deviation for model in models]), models[0]
    blamed = [(rows[i], j) for i, j in _not_followed(model, features) if size is None]
    is_tiny = (y > 0) & (A_DIGIT * y < model.center) & (not is_quick)  # far only on the log scale
    if np.abs(deviation).max() <= FAR and not is_tiny.any():
        return FarTargets(typos), blamed

    known, is_real = known.take(rows), is_real[rows]

    def unexplained(far: Ints) -> Ints:
        far = far[~known.explain(far, deviation, y)]
        return far[~(is_real | _stands_out(features, far))[far]]

    far = unexplained(beyond_the_tail(deviation, y, IN_TARGET))
    logs, on_logs = _logs(y if size is None else y / size[rows]), np.zeros(len(y))
    if (len(far) or is_tiny.any()) and (has := ~np.isnan(logs)).any():
        on_logs[has] = RoughModel.fit(logs[has], task[has], features[has]).deviation
    slips = far[_is_slip(y, far, model.center[far], on_logs)]
    tiny = beyond_the_tail(on_logs.clip(max=0), y, IN_TARGET)
    tiny = tiny[is_tiny[tiny]]
    slips = np.union1d(slips, tiny[~known.explain(tiny, on_logs, y)])
    deviation[slips] = 0.0
    typos = np.union1d(typos, rows[slips])
    if np.mean(y > 0) < 0.9:
        return FarTargets(typos), blamed
    apart = beyond_the_tail(deviation.clip(min=0), rows, FALSE_ALARMS, together=True)
    large = unexplained(apart)
    share = np.delete(deviation, apart).max() / deviation[large]
    caps = model.center[large] + share * (y[large] - model.center[large])
    caps = caps if (y % 1).any() else caps.round()
    is_capped = (caps > 0) & (caps < y[large]) & (y[large] > 2 * model.center[large])
    return FarTargets(typos, rows[large[is_capped]], caps[is_capped]), blamed


def _is_cheap(X: Matrix, most_cells: int) -> bool:
    return not is_sparse(X) and X.size <= most_cells and X.shape[1] <= MOST_FEATURES


def _is_compact(y: Floats, task: Ints) -> bool:
    """A quick proof that no row is far from its task's mean. Most tables end here."""
    distance = np.abs(y - (np.bincount(task, y) / np.bincount(task).clip(min=1))[task])
    return bool(distance.max() <= FAR / 2 * distance.mean())


def _not_followed(model: RoughModel, features: Floats) -> Iterator[tuple[int, int]]:
    """The cells that lie alone outside a short-tailed column, and that y does not follow."""
    far = beyond_the_tail(model.overshoot, np.arange(len(features)), IN_TARGET)
    for row in far[np.abs(model.deviation[far]) < FOLLOWS]:
        column = int(np.abs(model.pull[row]).argmax())
        distance = np.abs(in_column(features[:, column]))
        if np.delete(distance, far).max() < FOLLOWS < distance[row] / 2:
            yield row, column


def _is_slip(values: Floats, far: Ints, center: Floats | float, on_logs: Floats) -> Bools:
    """Whether far values are so on the scale of their logarithms too, or cannot be meant."""
    if not len(far):
        return np.zeros(0, bool)
    given, sizes = values[far], np.abs(np.nan_to_num(values))
    _, place, counts = np.unique(given, return_inverse=True, return_counts=True)
    is_slip = np.isnan(_logs(values)[far]) | (np.abs(on_logs[far]) > FAR)
    is_slip |= sizes[far] > np.delete(sizes, far).sum()  # it outweighs the whole table
    rest = np.delete(values, far)
    is_tied = (counts[place] > 2) & ~np.isin(given, rest)  # as a code is
    if np.count_nonzero(~is_tied) > max(FEW, FEW_SHARE * len(values)):
        small, large = np.sort(np.abs(np.broadcast_arrays(given, center)), axis=0)
        is_slip &= (large >= A_DIGIT * small) | (given * center < 0) | is_tied
    is_up = ~is_tied & (on_logs[far] > 0) & (np.abs(given) > A_DIGIT * np.abs(center))
    if is_up.sum() > FEW and _are_amounts(
        (given / np.where(center, center, 1.0))[is_up], on_logs[far][is_up]
    ):
        is_slip &= ~is_up
    others = np.unique(np.abs(rest))
    if len(others) < 10:  # a dose of 1,000 beside 1 and 10 is no code
        is_slip &= counts[place] <= max(FEW, FEW_SHARE * len(values))
    are_prices = np.mean(others % 10 == 9) > 0.4
    return is_slip | (is_code(given) & ~are_prices)


def _are_amounts(ratios: Floats, on_logs: Floats) -> bool:
    """Whether values are not very far on the log scale, nor usual ones times a power of ten."""
    digits = np.log10(ratios.clip(min=2))
    left = on_logs * (1 - digits.round() / digits)
    return bool(np.median(on_logs) < 3 * FAR and np.mean(left**2) > 2.5)


def _logs(values: Floats) -> Floats:
    """Of the sizes, where nearly all values have one sign; NaN for the others, or else for all."""
    above, below = values > 0, values < 0
    usual = above if above.sum() >= below.sum() else below
    usual &= usual.sum() >= 0.9 * (above | below).sum()
    return np.log(np.abs(values), out=np.full(len(values), np.nan), where=usual)


def _is_sure_code(values: Floats) -> Bools:
    """Nothing explains a far -999."""
    return is_code(values) & (values < 0)


def _negative_codes(values: Floats) -> Bools:
    """Codes such as -99 need not be far, if they are a column's only negative values."""
    is_negative = values < 0
    negative = values[is_negative]
    is_sure = (
        len(negative) and is_code(negative).all() and (len(negative) > 2 or max(negative) < -9)
    )
    return is_negative & bool(is_sure and len(np.unique(values[values >= 0])) > 2)


def _stands_out(features: Floats, far: Ints) -> Bools:
    """Which of the `far` rows have a feature well outside the range of all other rows."""
    found = np.zeros(len(features), bool)
    if 0 < len(far) < len(features) and features.shape[1]:
        others = np.delete(features, far, axis=0)
        low, high = np.fmin.reduce(others), np.fmax.reduce(others)
        found[far] = (np.abs(features[far] - (low + high) / 2) > high - low).any(axis=1)
    return found


def _nearest(deviations: list[Floats]) -> Floats:
    first, last = deviations[0], deviations[-1]
    return np.where(np.abs(first) <= np.abs(last), first, last)


def _suspects(values: Floats) -> tuple[Ints, Floats, Floats, Floats]:
    """The columns whose extremes lie far from a sample of their cells; all ends and middles."""
    low, high = column_ends(values)
    sample = np.sort(values[:: len(values) // SCREENED_ROWS + 1], axis=0)  # NaN goes last
    last = np.maximum((sample == sample).sum(axis=0) - 1, 0)
    places = np.outer([0.25, 0.5, 0.75], last).round().astype(int)
    lower, middle, upper = np.take_along_axis(sample, places, axis=0).astype(float)
    middle = np.where(np.isnan(middle), (low + high) / 2, middle)
    near, wide = np.sort([upper - middle, middle - lower], axis=0)
    is_far = ~(np.maximum(high - middle, middle - low) <= FAR * (near + wide * (near == 0)))
    is_far = (is_far & (high > low) & ((low != 0) | (high != 1))) | is_code(low) | is_code(high)
    return np.flatnonzero(is_far), low, middle, high


def _sparse_suspects(values: Matrix) -> tuple[Ints, Floats, Floats, Floats]:
    """The columns in which the largest stored value most outweighs the others. None has ends."""
    sizes = abs(values)
    largest = as_dense(sizes.max(axis=0)).ravel()
    stored = np.bincount(sizes.nonzero()[1], minlength=values.shape[1])
    ratios = largest * stored / np.maximum(sizes.sum(axis=0) - largest, 1e-300)
    suspects = np.flatnonzero((stored > 2 * LEAST_TAIL) & (ratios > 2 * LEAST_RATIO))
    suspects = np.sort(suspects[np.argsort(-ratios[suspects])[:MOST_SPARSE_COLUMNS]])
    low, middle, high = np.zeros((3, values.shape[1]))
    return suspects, low, middle, high
