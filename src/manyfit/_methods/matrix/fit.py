"""From entries and settings to a fitted matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from manyfit._methods.matrix.model import Model
from manyfit._methods.matrix.offsets import Offsets, fit_offsets
from manyfit._methods.matrix.problem import Problem
from manyfit._methods.matrix.refit import refit
from manyfit._methods.matrix.rows import Observed
from manyfit._methods.matrix.trace import Solver
from manyfit._methods.matrix.tuning import Search, make_folds
from manyfit._progress import Report, part
from manyfit._typing import Array

POWERS = (0.5, 0.0, 1.0)


@dataclass(frozen=True)
class Settings:
    """None leaves a value to be chosen."""

    alpha: float | None
    radius: float | None
    power: float | None
    offsets: bool
    shrinkage: Sequence[float] | None
    refit: bool | None
    max_rank: int | None
    tol: float
    max_iter: int
    n_folds: int
    seed: int


@dataclass(frozen=True)
class Fit:
    """All but `model` describes the trace-norm solution, before any refit."""

    model: Model
    alpha: float
    radius: float
    power: float
    refit: bool
    objective: float
    gap: float
    n_iter: int
    is_capped: bool
    trials: dict[str, Array]


def fit_matrix(observed: Observed, settings: Settings, report: Report) -> Fit:
    """Works with the longer side as the rows, which the solver eliminates."""
    if observed.shape[0] < observed.shape[1]:
        shrinkage = settings.shrinkage and settings.shrinkage[::-1]
        fit = fit_matrix(observed.transposed, replace(settings, shrinkage=shrinkage), report)
        model = replace(fit.model, sides=fit.model.sides[::-1])
        if fit.refit:  # it must end on the rows, so that folding a row in again gives the same row
            model = model.with_side(0, model.solve(0, observed)[0])
        return replace(fit, model=model)
    offsets = (
        fit_offsets(observed.entries(), settings.shrinkage, 1e-3) if settings.offsets else None
    )
    total, side = float(observed.count.sum()), float(np.sqrt(np.prod(observed.shape, dtype=float)))
    start, trials = None, {}
    if settings.alpha is None and settings.radius is None and len(observed) > 1:
        search = _search(observed, offsets, settings, part(report, 0, 2))
        best, start, report = search.best, search.start, part(report, 1, 2)
        assert best is not None
        alpha = best.strength * side / total
        settings = replace(settings, alpha=alpha, power=best.power, refit=best.refit)
        trials = _table(search, side / total)
    power = settings.power or 0.0
    problem = Problem(observed, offsets, power)
    solver = Solver(problem, settings.max_iter, settings.max_rank, settings.seed, start, report)
    if settings.radius is not None:
        solution = solver.constrained(settings.radius * side, settings.tol)
    else:
        solution = solver.penalised((settings.alpha or 1.0) * total / side, settings.tol)
    model = Model.of_trace_norm(solution.factors, observed, solution.strength, power)
    if settings.refit:
        report("Refitting", 1.0)
        model = refit(observed, solution.factors)
    return Fit(
        model, settings.alpha or solution.strength * side / total, solution.trace_norm / side,
        power, bool(settings.refit), solution.objective / total, solution.gap, solver.n_iter,
        solver.is_capped(), trials,
    )  # fmt: skip


def _search(
    observed: Observed, offsets: Offsets | None, settings: Settings, report: Report
) -> Search:
    powers: Sequence[float] = POWERS if settings.power is None else [settings.power]
    if all(totals.std() < 0.2 * totals.mean() for totals in observed.totals):
        powers = powers[:1]  # every power gives nearly the same weights
    refits = [False, True] if settings.refit is None else [settings.refit]
    folds = make_folds(observed, offsets, settings.n_folds, settings.seed)
    search = Search(observed, folds, settings.max_rank, settings.seed)
    search.run(powers, refits, report)
    return search


def _table(search: Search, to_alpha: float) -> dict[str, Array]:
    trials = search.trials
    return {
        "alpha": np.array([trial.strength * to_alpha for trial in trials]),
        "weight_power": np.array([trial.power for trial in trials]),
        "refit": np.array([trial.refit for trial in trials]),
        "rank": np.array([trial.rank for trial in trials]),
        "rmse": np.sqrt([trial.error for trial in trials]),
    }
