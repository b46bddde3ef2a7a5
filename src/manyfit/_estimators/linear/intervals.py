"""Scaling a linear model's uncertainty to the errors that its fit made."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from manyfit._methods.kernels.exact import ExactFit
from manyfit._methods.rows.design import Design
from manyfit._methods.rows.kernels import per_row, task_sums
from manyfit._methods.rows.problem import Solution
from manyfit._methods.rows.tasks import Block, TaskData
from manyfit._methods.rows.weights import predict_block
from manyfit._model.calibration import Calibration
from manyfit._model.likelihoods import NegativeBinomial
from manyfit._model.likelihoods.logistic import mean_sigmoid
from manyfit._model.per_task.intervals import CountIntervals, Intervals, even_calibration
from manyfit._model.per_task.spread import Spread
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Array, Floats, Ints
from manyfit.sharing._choice import Choice

SAMPLE_ROWS, SAMPLE_CELLS = 8192, 2**20
TRAINED = 0.8  # the share of a task's rows on which a fold typically trains
LARGEST_VARIANCE = 100.0  # of log odds over tasks
LEVELS = np.append(np.linspace(0, 0.98, 99), [0.985, 0.99, 0.995, 0.998, 0.999])


class _Sample(NamedTuple):
    design: Design
    task: Ints
    counts: Floats  # of each row's task
    weight: Floats
    y: Floats
    fitted: Floats  # by the row's own task
    shared: Floats  # as for an unseen task


def learn_intervals(
    choice: Choice, fallback: Array, task_counts: Array, seed: int, is_wide: bool
) -> Intervals:
    """From held-out residuals if there were folds; else from the fit's own, enlarged to match."""
    design, task, counts, weight, y, fitted, shared = _sample(choice, fallback, seed)
    residual, unseen_residual = y - fitted, y - shared
    share, held_out = weight / weight.sum(), choice.held_out
    noise = share @ residual**2 + 1e-12 * share @ unseen_residual**2 + 1e-300
    shape, signals = _shape(choice, design, share, noise, share @ counts, task_counts)
    size, units = _sizes(shape.size, design), None
    if is_wide:
        units = tested = _units(choice.solutions[0].problem.data, _fitted(choice))
        if held_out is not None:
            tested = _units(held_out.data, np.concatenate(held_out.predictions))
            units = tested if len(tested) == len(units) else units * _growth(shape, task_counts)
        residual, unseen_residual = residual / tested[task], unseen_residual / tested[task]
    if held_out is None:
        variance = shape.posterior_variance(counts)
        residual = (
            residual * (1 + variance * size) * _optimism(choice, share @ (1 / (1 + variance)))
        )
    else:
        # The last fit has more rows than a fold. On real tables, which no model fits exactly, that
        # gains about half of what the model expects.
        counts = (counts + np.minimum(TRAINED * counts, counts - 1)) / 2
    # A badly set strength makes the prior too narrow or too wide. The errors of the shared model
    # alone say how far apart the tasks really are.
    for _ in range(2 if signals.any() and not is_wide else 0):
        noise = share @ (residual**2 / (1 + shape.posterior_variance(counts) * size)) + 1e-300
        wanted = max(min(share @ unseen_residual**2, 1e8 * noise) / noise - 1, 0.1 * signals.sum())
        shape = replace(shape, signals=_thinned(signals * wanted / signals.sum()))
    seen = residual / np.sqrt(1 + shape.posterior_variance(counts) * size)
    unseen = unseen_residual / np.sqrt(1 + shape.posterior_variance(np.zeros(1)) * size)
    seen, unseen = _calibration(seen, share), _calibration(unseen, share)
    return replace(shape, seen=seen, unseen=unseen, unit=1.0 if units is None else units)


def adapted_intervals(
    intervals: Intervals | CountIntervals, data: TaskData, counts: Floats, source: Ints,
    fitted: Callable[[], Floats],
) -> Intervals | CountIntervals:  # fmt: skip
    """With the tasks of `data`, of these `counts` of rows. `source` is as in `merged`."""
    if isinstance(intervals, CountIntervals):
        return intervals.merged(task_events(data), source)
    if np.ndim(intervals.unit):
        units = _units(data, fitted()) * _growth(intervals, counts)
        intervals = replace(intervals, unit=np.append(intervals.unit, units)[source])
    return intervals.merged(counts, source)


def _fitted(choice: Choice) -> Floats:
    pairs = zip(choice.members, choice.solutions, strict=True)
    return np.sum([m.share * np.concatenate(own.predictions()) for m, own in pairs], axis=0)


def _growth(shape: Intervals, counts: Floats) -> Floats:
    """From the size of a task's own residuals to that of its errors on new rows."""
    return 1 + shape.posterior_variance(counts)


def _units(data: TaskData, predicted: Floats) -> Floats:
    """The size of each task's errors, from a prediction for each row or NaN.

    The spread of a task's y counts as one more error, so that a few lucky ones do not decide.
    """
    sizes = np.concatenate([np.diff(block.starts) for block in data.blocks])
    starts, y = np.append(0, np.cumsum(sizes)), data.joined("y")
    weight = data.joined("count") * ~np.isnan(predicted)
    mass, rows = (task_sums(own, starts) for own in (weight, np.sign(weight)))

    def mean(values: Floats) -> Floats:
        return task_sums(weight * np.nan_to_num(values), starts) / np.where(mass > 0, mass, np.inf)

    errors, spread = mean((y - predicted) ** 2), mean((y - per_row(mean(y), starts)) ** 2)
    squares = errors ** (rows / (rows + 1)) * np.maximum(errors, spread) ** (1 / (rows + 1))
    is_known = (rows > 1) & (squares > 0)
    return np.sqrt(np.where(is_known, squares, squares.max() or 1.0))


def _shape(
    choice: Choice, design: Design, share: Array, noise: float, rows: float, task_counts: Array
) -> tuple[Intervals, Array]:
    """Uncalibrated intervals, and all their signals. A typical task has `rows` rows."""
    squares = design.squares(share)
    diagonal, directions = prior_spread(choice, squares, noise)
    projected = design.project(directions)
    values, rotation = np.linalg.eigh(projected.T @ (projected * share[:, None]))
    signals = np.append(diagonal * squares, np.maximum(values, 0.0))
    # What a task's rows leave unknown lies along the weak directions as much as the strong.
    left = 1 / (1 + signals * rows)
    left /= left @ signals or 1.0
    scale, width = np.sqrt(diagonal * left[: len(diagonal)]), len(diagonal)
    directions = np.sqrt(left[width:, None]) * (rotation.T @ directions)
    shape = Intervals(task_counts, _thinned(signals), scale[:-1], directions, float(scale[-1] ** 2))
    return shape, signals


def learn_count_intervals(
    choice: Choice, fallback: Array, seed: int
) -> tuple[CountIntervals, float]:
    """Also what an unseen task's intercept gains, for its prediction to be the mean over tasks."""
    design, _, counts, weight, y, fitted, shared = _sample(choice, fallback, seed)
    problem, share = choice.solutions[0].problem, weight / weight.sum()
    events, noise = task_events(problem.data), 1 / problem.loss_curvature
    shape, signals = _shape(choice, design, share, noise, share @ counts, events)
    size, total, expected = _sizes(shape.size, design), share @ y, share @ np.exp(shared)
    shift = 0.0
    if signals.any() and total > 0 and problem.data.n_tasks > 1:
        shift = float(np.log(total / expected))

    # The rows of a fit with no folds lie closer to it than new ones will, by its own variance.
    seen = TRAINED * counts * np.exp(fitted) if choice.held_out is not None else None
    dispersion = 0.0
    for _ in range(2):
        known = 0.0 if seen is None else shape.posterior_variance(seen) * size
        dispersion = _likeliest(y, share, fitted, known, 1.0)
        if signals.any():
            between = _likeliest(y, share, shared + shift, dispersion, size)
            shape = replace(shape, signals=_thinned(signals * between / signals.sum()))
    return CountIntervals(shape, dispersion), shift


def _likeliest(
    y: Array, share: Array, link: Array, known: Array | float, unit: Array | float
) -> float:
    """The multiple of `unit` that the variance lacks, by a distribution with its moments."""

    def loss(log_factor: float) -> float:
        variance = np.clip(known + np.exp(log_factor) * unit, 1e-7, 30.0)
        counts = NegativeBinomial(1.0).scaled(np.expm1(variance))
        return float(share @ (counts.value(y, link) + counts.normalizer(y)))

    return float(np.exp(minimize_scalar(loss, bounds=(-16, 3), options={"xatol": 0.02}).x))


def task_events(data: TaskData) -> Array:
    """The sum of each task's counts."""
    return np.concatenate(data.gather(data.map(_events)))


def _events(block: Block) -> Array:
    return task_sums(block.count * block.y, block.starts)


def with_errors(intervals: Intervals | CountIntervals, fit: ExactFit) -> Intervals | CountIntervals:
    """Scaled to the leave-one-out errors of a fit with exact parts."""
    rows, targets = fit.rows, fit.rows.targets[0]
    shape = intervals if isinstance(intervals, Intervals) else intervals.effects
    size = shape.size.at(rows.features, rows.scaling)[rows.source]
    variance = shape.posterior_variance(shape.task_counts)[rows.task] * size
    share, link = targets.count / targets.count.sum(), fit.left_out + targets.offset
    if isinstance(intervals, CountIntervals):
        return replace(intervals, dispersion=_likeliest(targets.y, share, link, variance, 1.0))
    unit = np.broadcast_to(intervals.unit, rows.n_tasks)[rows.task]
    scores = (targets.y - link) / unit / np.sqrt(1 + variance)
    return replace(intervals, seen=_calibration(scores, share))


def learn_unseen_spread(choice: Choice, fallback: Array, seed: int) -> Spread | None:
    """How a logistic model's scores vary over tasks, or None if they do not.

    The prior gives the shape. A strength that predicts well need not be a true variance, so the
    size is that under which the training rows are likeliest as rows of unseen tasks.
    """
    design, _, counts, weight, y, _, shared = _sample(choice, fallback, seed)
    problem = choice.solutions[0].problem
    noise = 1 / problem.loss_curvature
    diagonal, directions = prior_spread(choice, np.zeros(design.width), noise)
    spread = Spread(np.sqrt(diagonal[:-1]), directions, float(diagonal[-1])).times(noise)
    variance, share = _sizes(spread, design), weight / counts  # every task weighs the same
    if not variance.any() or problem.data.n_tasks == problem.data.n_groups:
        return None

    def loss(log_factor: float) -> float:
        right = mean_sigmoid(y * shared, np.exp(log_factor) * variance)
        prior = log_factor**2 / (2 * len(y))  # decides only where the rows cannot
        return prior - np.average(np.log(right + 1e-300), weights=share)

    most = np.log(LARGEST_VARIANCE / variance.mean())
    found = minimize_scalar(loss, bounds=(min(most, 0) - 10, most), options={"xatol": 1e-3})
    return spread.times(float(np.exp(found.x)))


def _sizes(shape: Spread, design: Design) -> Array:
    """As `Spread.at`, for rows in solvers' units."""
    size = shape.floor + (design.project(shape.directions) ** 2).sum(axis=1)
    if not shape.scale.any():
        return size
    alone = design.take(slice(None), np.arange(design.n_rows + 1))
    return size + np.maximum(alone.task_grams(shape.scale)[:, 0], 0.0)


def _sample(choice: Choice, fallback: Array, seed: int) -> _Sample:
    held_out, solutions = choice.held_out, choice.solutions
    data = solutions[0].problem.data if held_out is None else held_out.data
    most = max(min(SAMPLE_ROWS, SAMPLE_CELLS // (data.n_features + 1)), SAMPLE_ROWS // 8)
    if held_out is None:  # a fit with no folds is quick, and its residuals are less exact anyway
        most //= 3
    shares = [member.share for member in choice.members]
    known = (None, *(s.parts for s in solutions)) if held_out is None else (held_out.predictions,)
    tasks = data.split_tasks(np.arange(data.n_tasks))
    parts = data.total(_sample_block, tasks, most / data.n_rows, seed, fallback, shares, *known)
    designs, *columns = zip(*parts, strict=True)
    return _Sample(designs[0].stack(designs), *map(np.concatenate, columns))


def _sample_block(
    block: Block,
    tasks: Ints,
    share: float,
    seed: int,
    fallback: Array,
    shares: list[float],
    held_out: Array | None,
    *parts: Weights,
) -> list[tuple[Any, ...]]:
    usable = np.arange(len(block.y)) if held_out is None else np.flatnonzero(~np.isnan(held_out))
    count = int(np.ceil(min(share, 1.0) * len(usable)))
    rows = np.sort(np.random.default_rng(seed).choice(usable, count, replace=False))
    design = block.design.take(rows, np.searchsorted(rows, block.starts))
    few = replace(block, design=design, offset=None if block.offset is None else block.offset[rows])
    if held_out is None:
        fitted = np.array(shares) @ np.array([predict_block(few, part) for part in parts])
    else:
        fitted = held_out[rows]
    task = per_row(tasks, design.starts)
    counts = per_row(task_sums(block.count, block.starts), design.starts)
    shared = few.shifted(design.project(fallback[[block.group]])[:, 0])
    design = design.stack([design])  # as one task, so that nothing grows with the tasks
    return [(design, task, counts, block.count[rows], block.y[rows], fitted, shared)]


def prior_spread(choice: Choice, squares: Array, noise: float) -> tuple[Array, Array]:
    """The covariance of a task's weights over the noise's variance: a diagonal, and loadings."""
    diagonal, directions = np.zeros(len(squares)), []
    for member, solution in zip(choice.members, choice.solutions, strict=True):
        problem, prior = solution.problem, member.prior
        factor = problem.loss_curvature / problem.data.n_counted
        if prior is None:
            own, basis = _fitted_spread(solution)
            factor = 1 / noise
        else:
            own, basis = 0.0 if prior.scale is None else prior.scale**2, prior.basis
        diagonal[:-1] += member.share * factor * own
        directions.append(np.sqrt(member.share * factor) * basis)
        precision = problem.intercept_precision * problem.data.n_counted / problem.loss_curvature
        diagonal[-1] += member.share / (precision or 1e-2)
    return diagonal, np.vstack(directions)


def _fitted_spread(solution: Solution) -> tuple[Any, Array]:
    weights = solution.weights
    squares = (weights.codes**2).mean(axis=0)
    if weights.basis is None:
        return squares, np.empty((0, len(squares)))
    return 0.0, np.sqrt(squares)[:, None] * weights.basis


def _optimism(choice: Choice, unspent: float) -> float:
    """How much the shared parameters shrink the residuals that the tasks' own leave."""
    problem, weights = choice.solutions[0].problem, choice.solutions[0].weights
    data = problem.data
    spent = float(problem.fit_intercept)
    if problem.fit_shared:
        squares = data.mean_squares * problem.loss_curvature * unspent
        spent += (squares / (squares + (problem.shared_alpha or 0.0) + 1e-300)).sum()
    if weights.basis is not None:
        spent += len(weights.basis) * max(data.n_features - len(weights.basis), 0) / 2
    return 1 / max(1 - spent / (max(data.n_counted, data.n_rows) * unspent), 0.25)


def _thinned(signals: Array) -> Array:
    """Rows of values and how many signals each stands for, so that predicting stays cheap."""
    signals = signals[signals > 0]
    _, bins, repeats = np.unique(np.round(2 * np.log(signals)), False, True, True)
    return np.array([np.bincount(bins, signals) / repeats, repeats])


def _calibration(residuals: Floats, share: Floats) -> Calibration:
    """From quantiles of the absolute value, at the levels that this many residuals can tell."""
    order = np.argsort(np.abs(residuals))
    rows = 1 / (share @ share)
    reached = np.cumsum(share[order]) * rows / (rows + 1)  # as in conformal prediction
    levels = LEVELS[: max(np.searchsorted(LEVELS, reached[-1], "right"), 2)]
    values = np.interp(levels, np.append(0.0, reached), np.append(0.0, np.abs(residuals)[order]))
    return even_calibration(levels, values)
