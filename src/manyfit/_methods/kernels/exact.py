"""Giving each task the whole kernel on its own rows, where the landmarks span too little.

The shared model stays in the landmarks' span. A task departs from it by a Gaussian process whose
covariance has three parts: what the kinds of sharing learned, an intercept, and the kernel itself.
Their sizes, and that of the shared weights, minimise the leave-one-out loss of a sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from manyfit._methods.kernels.process import Process, Targets
from manyfit._methods.rows.problem import Control, Problem
from manyfit._methods.tuning.path import follow
from manyfit._model.hashes import row_hashes
from manyfit._model.kernel_map import LandmarkMap
from manyfit._model.matrices import Matrix, as_dense, squared_norms
from manyfit._model.per_task.exact_parts import ExactPart, ExactParts
from manyfit._model.per_task.scaling import Scaling
from manyfit._model.per_task.spread import Spread
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Floats, Ints

MOST_ROWS = 100_000  # time goes with the rows times the square of a task's, and the model holds all
PIECE_ROWS = 4096  # a taller task is the mean of fits to pieces of it
SAMPLE_ROWS, SAMPLE_TASK_ROWS, SAMPLE_TASKS = 5000, 1000, 300
LEAST_MISSED = 0.01  # of the kernel's trace, by the landmarks
LEAST_GAIN, FLAT = 0.01, 5e-4  # relative changes in the loss: to keep the parts, and to go on
FREE = 1e4  # the variance of the shared intercept, over the noise's
KERNEL, LEARNED, SHARED, INTERCEPT = range(4)


@dataclass(frozen=True)
class KernelRows:
    """Observations sorted by task."""

    kernel_map: LandmarkMap
    scaling: Scaling
    encoded: Matrix
    features: Floats
    source: Ints  # each observation's row of those two
    task: Ints
    n_tasks: int
    targets: Sequence[Targets]  # for each group

    def take(self, kept: Ints) -> "KernelRows":
        targets = [Targets(t.y[kept], t.count[kept], t.offset[kept], t.loss) for t in self.targets]
        return replace(self, source=self.source[kept], task=self.task[kept], targets=targets)

    def shuffled(self, seed: int) -> tuple[Ints, Ints]:
        """An order inside each task that the rows' contents decide, and each place's number."""
        order = np.lexsort(
            (self.targets[0].y, row_hashes(self.encoded, seed)[self.source], self.task)
        )
        return order, np.arange(len(order)) - np.searchsorted(self.task, self.task)

    @cached_property
    def design(self) -> Floats:
        """In solvers' units, with a last column of ones."""
        scaled = (self.features[self.source] - self.scaling.center) * self.scaling.factor
        return np.column_stack([scaled, np.ones(len(scaled))])

    @cached_property
    def pieces(self) -> list[slice]:
        starts = np.unique([*np.searchsorted(self.task, range(self.n_tasks)), len(self.task)])
        cuts = (
            np.linspace(a, b, 1 - (a - b) // PIECE_ROWS, dtype=int) for a, b in pairwise(starts)
        )
        return [slice(*ends) for own in cuts for ends in pairwise(own)]

    def gram(self, rows: slice) -> Floats:
        own = self.encoded[self.source[rows]]
        return self.kernel_map.gram(own, own)

    def covariance(self, spread: Spread, rows: slice) -> Floats:
        features = self.design[rows, :-1]
        root = np.hstack([features * spread.scale, features @ spread.directions.T])
        return root @ root.T + spread.floor


@dataclass(frozen=True)
class ExactFit:
    weights: Weights
    parts: ExactParts
    rows: KernelRows
    left_out: Floats  # the first group's fits, each without its own row


def learn_exact_parts(
    rows: KernelRows, spread: Spread, problem: Problem, control: Control
) -> ExactFit | None:
    """None unless they validate better. `spread` is what the kinds of sharing learned."""
    if len(rows.task) > MOST_ROWS:
        return None
    sample = _sample(rows, control.seed)
    grams = [sample.gram(piece) for piece in sample.pieces]
    trace = sum(map(np.trace, grams))
    if squared_norms(rows.features[sample.source]).sum() >= (1 - LEAST_MISSED) * trace:
        return None
    learned = [sample.covariance(replace(spread, floor=0.0), piece) for piece in sample.pieces]

    def process(sizes: Floats) -> Process:
        def covariance(n: int) -> Floats:
            return sizes[KERNEL] * grams[n] + sizes[LEARNED] * learned[n] + sizes[INTERCEPT]

        deviations = _deviations(rows, sizes[SHARED], problem.fit_intercept)
        return Process(sample.design * deviations, sample.pieces, covariance)

    def tuned(sizes: Floats, factor: float) -> tuple[float, Floats]:
        """One sweep over the sizes, with the loss replaced by its least squares at the start."""
        modes = [process(sizes).mode(targets, 10 * control.tol) for targets in sample.targets]
        working = [t.working(mode.fitted) for t, mode in zip(sample.targets, modes, strict=True)]

        def attempt(last: tuple[float, Floats], step: Floats) -> tuple[float, Floats]:
            tried = process(last[1] * step)
            fits = (tried.regress(*own).left_out for own in working)
            return sum(map(Targets.total, sample.targets, fits)), last[1] * step

        best = sum(map(Targets.total, sample.targets, (mode.left_out for mode in modes))), sizes
        for axis in np.eye(len(sizes))[sizes > 0]:
            origin = best
            for sign in (1, -1):
                if best is origin:
                    steps = [factor ** (sign * axis)] * 5
                    best = follow(best, steps, attempt, lambda a, b: a[0] < b[0] - FLAT * abs(b[0]))
        return best

    unit = len(sample.task) / trace / problem.loss_curvature  # as much signal as noise
    start = [0.0, float(any(map(np.any, learned))), unit * problem.fit_shared, spread.floor]
    plain, sizes = tuned(np.array(start), 4)
    sizes[KERNEL] = unit
    loss, sizes = tuned(tuned(sizes, 4)[1], 2)
    if loss > plain - LEAST_GAIN * abs(plain):
        return None
    spread = replace(spread.times(sizes[LEARNED]), floor=float(sizes[INTERCEPT]))
    deviations = _deviations(rows, sizes[SHARED], problem.fit_intercept)
    return _fit(rows, ExactParts([], spread, float(sizes[KERNEL])), deviations, control)


def adapt_exact_parts(
    rows: KernelRows, prior: ExactParts, shared: Floats, control: Control
) -> ExactFit:
    """Fit new tasks around the shared models."""
    targets = [
        replace(own, offset=own.offset + rows.design @ model)
        for own, model in zip(rows.targets, shared, strict=True)
    ]
    fit = _fit(replace(rows, targets=targets), prior, np.zeros(shared.shape[1]), control)
    return replace(fit, weights=replace(fit.weights, shared=shared))


def _deviations(rows: KernelRows, variance: float, has_intercept: bool) -> Floats:
    return np.sqrt(np.append(np.full(rows.features.shape[1], variance), FREE * has_intercept))


def _sample(rows: KernelRows, seed: int) -> KernelRows:
    order, place = rows.shuffled(seed)
    rows = rows.take(order[place < SAMPLE_TASK_ROWS])
    keys = row_hashes(rows.encoded, seed + 1)[rows.source]
    first = np.argsort([keys[piece.start] for piece in rows.pieces], kind="stable")[:SAMPLE_TASKS]
    pieces = [rows.pieces[n] for n in first]
    ends = np.cumsum([piece.stop - piece.start for piece in pieces]) * len(rows.targets)
    return rows.take(np.sort(np.r_[*pieces[: np.searchsorted(ends, SAMPLE_ROWS) + 1]]))


def _fit(rows: KernelRows, prior: ExactParts, deviations: Floats, control: Control) -> ExactFit:
    rows, spread, scaling = rows.take(rows.shuffled(control.seed)[0]), prior.spread, rows.scaling
    tasks = rows.task[[piece.start for piece in rows.pieces]]
    # A piece stands for its whole task, so its prior is weakened to match.
    n_pieces = np.bincount(tasks)[rows.task]

    def covariance(number: int) -> Floats:
        piece = rows.pieces[number]
        own = prior.variance * rows.gram(piece) + rows.covariance(spread, piece)
        return own * n_pieces[piece.start]

    process = Process((rows.design * deviations)[:, deviations > 0], rows.pieces, covariance)
    modes = [process.mode(targets, control.tol) for targets in rows.targets]
    duals = np.column_stack([mode.duals for mode in modes])
    spans = [slice(*ends) for ends in pairwise(np.searchsorted(rows.task, range(rows.n_tasks + 1)))]
    sums = np.stack([duals[span].T @ rows.design[span] for span in spans], axis=1)
    slopes, totals = sums[..., :-1], sums[..., -1]  # by group and task
    spanned = prior.variance * (slopes + totals[..., None] * scaling.center * scaling.factor)
    codes = slopes * spread.scale**2 + slopes @ spread.directions.T @ spread.directions + spanned
    intercepts = totals * spread.floor + spanned @ scaling.center
    shared = sums.sum(axis=1) * deviations**2
    weights = Weights(shared, np.concatenate(codes), None, intercepts.ravel())
    parts = [
        ExactPart(_compact(rows.encoded[rows.source[span]]), prior.variance * duals[span], own.T)
        for span, own in zip(spans, spanned.swapaxes(0, 1), strict=True)
    ]
    return ExactFit(weights, replace(prior, parts=parts), rows, modes[0].left_out)


def _compact(rows: Matrix) -> Matrix:
    packed = sparse.csr_array(rows)
    return packed if 4 * packed.nnz < np.prod(rows.shape) else as_dense(rows)
