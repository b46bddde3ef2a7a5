"""Choosing strengths by cross-validation, one at a time, along warm-started paths."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._methods.rows.tasks import Block, PerBlock, TaskData
from manyfit._methods.tuning.folds import TEST, Folds
from manyfit._methods.tuning.path import follow
from manyfit._model.likelihoods import ConvexLoss
from manyfit._progress import Report, silent
from manyfit._threads import parallel_map
from manyfit._typing import Floats

SHARED_STRENGTHS = ("shared_alpha", "intercept_alpha")
FLAT = 1e-4  # a relative change in the held-out loss that is no change
FOLD_TOL, FOLD_ITERATIONS = 1e-3, 200
FOLD_CELLS = 2**20  # a path ends where a learned basis would outgrow this, which bounds its memory
THREADED_CELLS = 2**16  # a smaller fit holds the GIL most of the time, and threads slow it down


@dataclass(frozen=True)
class Axis:
    """The values of one parameter, from the simplest model to the most flexible."""

    name: str
    values: Sequence[float]
    start: int = 0

    def from_value(self, value: float | None) -> "Axis":
        """Starting at the nearest one, if a value is given."""
        if value is None:
            return self
        return replace(self, start=int(np.abs(np.subtract(self.values, value)).argmin()))


@dataclass(frozen=True)
class Search:
    make_folds: Callable[[], Folds]
    control: Control
    report: Report = silent
    deal_folds: Callable[[TaskData], Folds] | None = None  # for other rows, unless `cv` fixed them

    @classmethod
    def dealt(cls, data: TaskData, n_folds: int, stratify: bool, control: Control) -> Self:
        """On folds inside each task, which are not made until some are used."""
        deal = partial(Folds.within_tasks, n_folds=n_folds, seed=control.seed, stratify=stratify)
        return cls(cache(partial(deal, data)), control, deal_folds=deal)

    @property
    def folds(self) -> Folds:
        return self.make_folds()

    def first(self, n_folds: int) -> "Search":
        """On only so many of the folds."""
        return replace(self, make_folds=cache(lambda: replace(self.folds, n_folds=n_folds)))

    @property
    def fold_control(self) -> Control:
        return replace(rough(self.control), max_cells=FOLD_CELLS)


def rough(control: Control) -> Control:
    """For a fold: ranking settings needs less precision than the last fit."""
    tol, most = max(control.tol, FOLD_TOL), min(control.max_iter, FOLD_ITERATIONS)
    return replace(control, tol=tol, max_iter=most)


class Kind(Protocol):
    """What tuning asks of a kind of sharing."""

    def label(self) -> str: ...
    def settings(self) -> Mapping[str, object]: ...
    def set_params(self, **params: object) -> Self: ...
    def with_values(self, values: dict[str, float]) -> Self: ...
    def axes(self, problem: Problem, control: Control) -> list[Axis]: ...
    def shared_axes(self, problem: Problem) -> list[Axis]: ...
    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution: ...


@dataclass(frozen=True)
class Trial:
    """One setting's held-out loss."""

    sharing: Kind
    shared_alpha: float | None
    intercept_alpha: float | None
    loss: float
    error: float  # the standard error of `loss`, over folds
    too_large: bool = False  # some fold gave up for lack of room


@dataclass(frozen=True)
class HeldOut:
    """Each row's prediction from a fold that did not train on it; NaN if none tested it."""

    data: TaskData
    predictions: PerBlock


@dataclass(frozen=True)
class Candidate:
    """A kind with its values chosen, ready for the fit on all rows."""

    sharing: Kind
    problem: Problem
    best: Trial | None = None
    trials: list[Trial] = field(default_factory=list)
    held_out: PerBlock | None = None  # each row's prediction from a fold that did not train on it
    start: Solution | None = None
    solve: Callable[[Control], Solution] | None = None  # in place of the kind's own solver
    sample: TaskData | None = None  # the rows of `held_out`, if not the problem's

    @property
    def loss(self) -> float:
        return np.inf if self.best is None else self.best.loss

    def fit(self, control: Control) -> Solution:
        if self.solve is not None:
            return self.solve(control)
        return self.sharing.solve(self.problem, control, self.start)


def ridge_axis(name: str, problem: Problem, sizes: Floats, guess: float) -> Axis:
    """Ridge strengths a factor of 10^0.5 apart, for features with these mean squares."""
    sizes = sizes[sizes > 0] if sizes.any() else np.ones(1)
    middle = float(np.exp(np.log(sizes).mean()))
    above, below = (
        round(2 * np.log10(ratio)) for ratio in (sizes.max() / middle, middle / sizes.min())
    )
    steps = np.arange(-above - 12, below + 14)
    values = problem.loss_curvature * middle * guess * 10.0 ** (-steps / 2)
    return Axis(name, values.tolist(), above + 12)


def task_ridge_axis(name: str, problem: Problem) -> Axis:
    """For alpha/(2T) times a sum of squares: first guess that features explain as much as noise."""
    data = problem.data
    return ridge_axis(
        name, problem, data.mean_squares, max(data.n_features, 1) * data.n_tasks / data.n_counted
    )


def norm_axis(name: str, largest: float) -> Axis:
    """Strengths of a norm, down from the least at which the tasks do not differ."""
    return Axis(name, ((largest or 1.0) * 0.65 ** np.arange(-2, 44)).tolist(), 2)


def shared_axes(problem: Problem) -> list[Axis]:
    data, axes = problem.data, []
    if problem.fit_intercept and problem.intercept_alpha is None:
        axes.append(
            ridge_axis("intercept_alpha", problem, np.ones(1), data.n_tasks / data.n_counted)
        )
    if problem.fit_shared and problem.shared_alpha is None:
        guess = max(data.n_features, 1) * data.n_groups / data.n_counted
        axes.append(ridge_axis("shared_alpha", problem, data.mean_squares, guess))
    return axes


def _with_strengths(problem: Problem, given: dict[str, float]) -> Problem:
    shared, own = (given.get(name, getattr(problem, name)) for name in SHARED_STRENGTHS)
    return replace(problem, shared_alpha=shared, intercept_alpha=own)


def tune(
    sharing: Kind, problem: Problem, search: Search, validate: bool, near: Candidate | None = None
) -> Candidate:
    """The search sets out from the solution of `near`, and from its values on the same axes."""
    known: dict[str, Any] = (
        {} if near is None else vars(near.problem) | dict(near.sharing.settings())
    )
    axes = [axis.from_value(known.get(axis.name)) for axis in sharing.shared_axes(problem)]
    first = _with_strengths(problem, {axis.name: axis.values[axis.start] for axis in axes})
    known = known if near is not None and type(near.sharing) is type(sharing) else {}
    axes += [a.from_value(known.get(a.name)) for a in sharing.axes(first, search.fold_control)]
    if not axes and not validate:
        return Candidate(copy(sharing), problem)
    path = _Path(sharing, problem, search, axes, None if near is None else near.start)
    for sweep in range(3):
        before = path.position
        for number, axis in enumerate(axes):
            done = 1 - 0.5**sweep * (1 - 0.5 * number / len(axes))
            search.report(f"{type(sharing).__name__}: {axis.name}", done)
            thorough = sweep == 0 and axis.name not in (*SHARED_STRENGTHS, *known)
            path.walk(number, patience=2 if thorough else 1, is_hasty=near is not None)
        if path.position == before or len(axes) == 1:
            break
    return path.candidate()


def cross_validate(
    sharing: Kind, problem: Problem, search: Search, starts: Sequence[Solution | None]
) -> tuple[Trial, list[Solution], PerBlock]:
    """Fit every fold; return the trial, the folds' solutions and the held-out predictions."""
    folds, data = search.folds, problem.data
    training = folds.training

    def fit(fold: int) -> tuple[Solution, PerBlock]:
        own = replace(problem, data=training[fold])
        solution = sharing.solve(own, search.fold_control, starts[fold])
        return solution, solution.predictions()

    is_small = len(data.blocks) == 1 and data.n_rows * (data.n_features + 1) < THREADED_CELLS
    fitted = (map if is_small else parallel_map)(fit, range(folds.n_folds))
    solutions, predictions = zip(*fitted, strict=True)
    held_out, (losses, masses) = data.map_and_total(_score, problem.loss, folds.roles, *predictions)
    loss, error = fold_mean(losses, masses)
    too_large = any(solution.too_large for solution in solutions)
    trial = Trial(sharing, problem.shared_alpha, problem.intercept_alpha, loss, error, too_large)
    return trial, list(solutions), held_out


def fold_mean(losses: Floats, masses: Floats) -> tuple[float, float]:
    """The mean loss over all held-out rows, and its standard error from the folds' own means."""
    means = losses[masses > 0] / masses[masses > 0]
    error = means.std(ddof=1) / np.sqrt(len(means)) if len(means) > 1 else np.nan
    return float(losses.sum() / masses.sum()), float(error)


def _score(
    block: Block, loss: ConvexLoss, roles: NDArray[np.int8], *predictions: Floats
) -> tuple[Floats, tuple[Floats, Floats]]:
    held_out = np.full(len(block.y), np.nan)
    losses, masses = np.zeros((2, len(roles)))
    for fold, fitted in enumerate(predictions):
        test = np.flatnonzero(roles[fold] == TEST)
        held_out[test] = fitted[test]
        losses[fold] = block.weight[test] @ loss.value(block.y[test], fitted[test])
        masses[fold] = block.weight[test].sum()
    return held_out, (losses, masses)


def _gains(trial: Trial, best: Trial, margin: float = FLAT) -> bool:
    return trial.loss < best.loss * (1 - margin) and trial.too_large <= best.too_large


class _Path:
    """The best point so far on a grid of parameters, and the trials that led to it."""

    def __init__(
        self,
        sharing: Kind,
        problem: Problem,
        search: Search,
        axes: list[Axis],
        start: Solution | None,
    ) -> None:
        self.sharing, self.problem, self.search, self.axes = sharing, problem, search, axes
        self.position = tuple(axis.start for axis in axes)
        starts = [start] * search.folds.n_folds
        self.best, self.solutions, self.held_out = self._try(self.position, starts)
        self.trials = {self.position: self.best}

    def walk(self, number: int, patience: int, is_hasty: bool) -> None:
        """Go along one axis, each way, until `patience` steps in a row are worse.

        If it `is_hasty`, one is enough once any step has gained.
        """
        starts = self.solutions

        def attempt(last: Trial, place: int) -> Trial:
            nonlocal starts
            key = (*origin[:number], place, *origin[number + 1 :])
            if key not in self.trials:
                trial, starts, held_out = self._try(key, starts)
                self.trials[key] = trial
                if _gains(trial, self.best, 1e-9):
                    self.position, self.best = key, trial
                    self.solutions, self.held_out = starts, held_out
            return self.trials[key]

        def gives_up(misses: list[Trial], best: Trial) -> bool:
            worse = sum(trial.loss > best.loss * (1 + FLAT) for trial in misses)
            is_stuck = misses[-1].too_large and not best.too_large
            most = 1 if is_hasty and self.position != origin else patience
            return is_stuck or worse >= most or len(misses) - worse >= 2 * patience

        origin, size = self.position, len(self.axes[number].values)
        for places in (range(origin[number] + 1, size), range(origin[number] - 1, -1, -1)):
            starts = self.solutions
            if self.position == origin:
                follow(self.best, places, attempt, _gains, gives_up)

    def candidate(self) -> Candidate:
        sharing, problem = self._setting(self.position)
        trials = list(self.trials.values())
        return Candidate(sharing, problem, self.best, trials, self.held_out, self.solutions[0])

    def _setting(self, position: tuple[int, ...]) -> tuple[Kind, Problem]:
        values = {axis.name: axis.values[i] for axis, i in zip(self.axes, position, strict=True)}
        shared = {name: values.pop(name) for name in SHARED_STRENGTHS if name in values}
        return self.sharing.with_values(values), _with_strengths(self.problem, shared)

    def _try(
        self, position: tuple[int, ...], starts: Sequence[Solution | None]
    ) -> tuple[Trial, list[Solution], PerBlock]:
        return cross_validate(*self._setting(position), self.search, starts)
