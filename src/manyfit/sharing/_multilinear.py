"""Tasks on a grid, whose weights form a tensor of low rank."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from manyfit._checks import check_choice, check_number
from manyfit._methods.convex.solve import solve_ridge
from manyfit._methods.rows.problem import Control, Problem, Solution, split_weights
from manyfit._methods.tensor.consensus import DENSE_LIMIT, Tie, agree
from manyfit._methods.tensor.factored import RANKS, Descent, descend, largest_strength
from manyfit._methods.tensor.multilinear import ConvexTasks, SmoothTasks, TensorRows, tensor_shape
from manyfit._methods.tensor.options import check_unused, listed_ranks
from manyfit._methods.tensor.overlapped import Overlapped
from manyfit._methods.tensor.tucker import Tucker
from manyfit._methods.tensor.unfolding import singular_values
from manyfit._methods.tuning.search import Axis, Candidate, Search
from manyfit._model.per_task.weights import Weights
from manyfit._model.records import storable
from manyfit._table.task_index import TaskIndex
from manyfit.sharing._base import Member, Sharing
from manyfit.sharing._multilinear_tasks import adapt_to_tensor, task_weights

METHODS = ("trace", "envelope", "tucker")
MOST_COMBINATIONS = 1_000_000
TUCKER_LIMIT = 50_000_000  # weights; no copies are kept, but coef_ has them all
RADIUS_MULTIPLES = (1.35, 1.1)  # of the norm of the tuned trace-norm fit
ROUNDINGS = (0.3, 0.03, 0.003)  # of a loss's corner, in units of a typical residual


@dataclass(frozen=True)
class _State:
    rows: TensorRows
    size: float  # the tensor's Frobenius norm
    copies: Tie | None = None
    fitted: Tie | None = None
    descent: Descent | None = None


@storable("multilinear")
class Multilinear(Sharing):
    """Arrange the tasks' weights as a tensor over the columns in `task`, and keep its ranks low.

    For tasks such as consumer x aspect or store x product. The tensor W has a mode for each task
    column and a last one for the features; past two classes, the class is a first mode. ``W_(m)``
    is the matrix with one row for each position along mode m.

    Every combination of the values seen in `fit` is a task, with or without rows: it is in
    `tasks_` and `coef_`, and is predicted with no warning.

    Without intercepts W is V. With them W has one more slice, of weights c_t on a constant feature,
    and a task's intercept is ``b0 + c_t + b_t``. The objective leaves b_t at 0 for a combination
    with no rows; afterwards it gets the value that one shrunk offset for each task column predicts
    from the other b_t.

    Parameters
    ----------
    method : {"trace", "envelope", "tucker"}, default="trace"
        - "trace": the penalty is ``alpha * sum_m |W_(m)|_tr``. Convex.
        - "envelope": ``alpha * sum_m omega(W_(m))``, where omega is the convex envelope of rank on
          the Frobenius ball of `radius`. Convex.
        - "tucker": W is a core G times a factor A_m along each mode, with the penalty
          ``alpha * (|G|^2 + sum_m |A_m|^2)``. Not convex, so `gap_` is NaN; the best when the ranks
          really are low. The corner of the absolute or hinge loss is slightly rounded.
    alpha : float, optional
        Tuned if not given.
    ranks : int or sequence of int, optional
        For "tucker": the largest rank along each task column and then the features, or one for
        all. The class's mode is not limited. If not given, one rank for all modes is tuned.
    radius : float, optional
        For "envelope". If not given, 1.35 or 1.1 times the norm of W in a tuned "trace" fit,
        whichever validates better.

    Notes
    -----
    W is held whole: at most 4 million weights for the convex methods, 50 million for "tucker", and
    a million combinations.

    References
    ----------
    Romera-Paredes, Aung, Bianchi-Berthouze and Pontil, "Multilinear multitask learning" (2013).
    Romera-Paredes and Pontil, "A new convex relaxation for tensor completion" (2013).

    Examples
    --------
    >>> from manyfit import MultiTaskRegressor, datasets, sharing
    >>> X, y, _ = datasets.make_multilinear_tasks((6, 5), n_features=4)
    >>> seen = (X[:, 0] != 0) | (X[:, 1] != 0)
    >>> model = MultiTaskRegressor([0, 1], sharing.Multilinear("tucker")).fit(X[seen], y[seen])
    >>> bool(abs(model.predict(X[~seen]) - y[~seen]).mean() < 0.2)
    True
    """

    def __init__(
        self,
        method: str = "trace",
        alpha: float | None = None,
        ranks: Any = None,
        radius: float | None = None,
    ) -> None:
        self.method = method
        self.alpha = alpha
        self.ranks = ranks
        self.radius = radius

    def check(self) -> None:
        check_choice("Multilinear's method", self.method, METHODS)
        check_number("Multilinear's alpha", self.alpha, optional=True)
        check_number("Multilinear's radius", self.radius, optional=True)
        check_unused("ranks", self.ranks, self.method, ("tucker",))
        check_unused("radius", self.radius, self.method, ("envelope",))

    def label(self) -> str:
        return f"Multilinear({self.method})"

    def extend(self, index: TaskIndex) -> TaskIndex:
        if len(index.shape) < 2:
            raise ValueError(
                "Multilinear needs two or more task columns, as in task=['store', 'product'], but "
                "the tasks here have a single index. Name more columns, or use TraceNorm()."
            )
        _check_size(index.shape, MOST_COMBINATIONS, "combinations of the task columns", "")
        return TaskIndex(index.levels, np.argwhere(np.ones(index.shape, bool)))

    def configure(self, problem: Problem) -> Problem:
        shape = tensor_shape(problem)
        if not shape[-1]:
            raise ValueError(
                "X has only task columns and the tasks have no intercepts of their own, so "
                "Multilinear has nothing to fit. Add features, or use TensorCompletion."
            )
        if self.method == "tucker":
            _check_size(shape, TUCKER_LIMIT, "weights", "")
            self._ranks(problem)
        else:
            _check_size(shape, DENSE_LIMIT, "weights", "method='tucker', ")
        return problem

    def _ranks(self, problem: Problem) -> tuple[int, ...]:
        shape, n_modes = tensor_shape(problem), len(problem.tasks.shape) + 1
        modes = "one for each task column and then the features"
        own = listed_ranks(1 if self.ranks is None else self.ranks, n_modes, modes)
        return Tucker.ranks_for((*shape[:-n_modes], *own), shape)

    def tune(self, problem: Problem, search: Search, validate: bool) -> Candidate:
        if self.method != "envelope" or self.radius is not None:
            return super().tune(problem, search, validate)
        pilot = Multilinear().tune(problem, search, True)
        assert pilot.start is not None and isinstance(pilot.sharing, Multilinear)
        rows = pilot.start.state.rows
        size = pilot.start.state.size or pilot.sharing.alpha / rows.curvature
        candidates = [
            clone(self).set_params(radius=multiple * size).tune(pilot.problem, search, True)
            for multiple in RADIUS_MULTIPLES
        ]
        best = min(candidates, key=lambda candidate: candidate.best.loss)
        return replace(best, trials=[trial for each in candidates for trial in each.trials])

    def axes(self, problem: Problem, control: Control) -> list[Axis]:
        axes = []
        if self.alpha is None:
            axes.append(self._alpha_axis(problem, control))
        if self.method == "tucker" and self.ranks is None:
            shape = tensor_shape(problem)
            useful = max(Tucker.ranks_for(shape, shape))
            # Downwards, since the search goes on in the first direction that is no worse.
            ranks = sorted({min(rank, useful) for rank in RANKS}, reverse=True)
            axes.append(Axis("ranks", ranks, max(len(ranks) - 3, 0)))
        return axes

    def _alpha_axis(self, problem: Problem, control: Control) -> Axis:
        """Down from a strength at which W is 0.

        The search begins well below that, so that the other strengths are tuned beside the tensor.
        """
        rows = TensorRows(problem)
        term = SmoothTasks(problem, rows)
        pooled = replace(term.problem, intercept_alpha=np.inf)
        weights = solve_ridge(pooled, np.inf, control).weights
        weights = replace(weights, codes=weights.deviations(), basis=None)
        gradient = term.loss_and_gradient(weights)[1][:, :-1].reshape(rows.shape)
        norms = [singular_values(gradient, mode)[0] or 1.0 for mode in range(gradient.ndim)]
        if self.method == "tucker":
            largest = largest_strength(min(norms) / rows.curvature, rows.curvature, len(norms) + 1)
            return Axis("alpha", (largest * 0.4 ** np.arange(-2, 22)).tolist(), 5)
        largest = (self.radius or 1.0) / sum(1 / norm for norm in norms)
        return Axis("alpha", (largest * 0.6 ** np.arange(-1, 32)).tolist(), 4)

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        state = start.state if start is not None and isinstance(start.state, _State) else None
        if state is None or state.rows.source is not problem.data:
            rows = TensorRows(problem)
            state = _State(rows, 0.0) if state is None else replace(state, rows=rows)
        solve = self._solve_tucker if self.method == "tucker" else self._solve_convex
        return solve(problem, control, state)

    def _solve_convex(self, problem: Problem, control: Control, state: _State) -> Solution:
        assert self.alpha is not None
        term = ConvexTasks(problem, state.rows, state.fitted)
        found = agree(term, Overlapped(self.alpha, self.radius), control, state.copies)
        state = _State(state.rows, float(np.linalg.norm(found.tensor)), found.tie, term.tie)
        pull = float(np.vdot(found.tie.slope, found.tie.value))
        weights, details = task_weights(problem, state.rows, found.others, pull)
        return Solution(
            problem, split_weights(problem.data, weights), None, found.objective, found.gap,
            found.n_iter, found.gap <= control.tol, state=state, details=details,
        )  # fmt: skip

    def _solve_tucker(self, problem: Problem, control: Control, state: _State) -> Solution:
        assert self.alpha is not None
        rows, n_iter = state.rows, 0
        exact = SmoothTasks(problem, rows)
        found = state.descent or Descent(
            Tucker.zero(rows.shape), np.zeros_like(exact.other_curvatures)
        )
        ranks = self._ranks(problem)
        unit = 1 / rows.loss_curvature
        for rounding in ROUNDINGS if problem.loss.has_kink else (0.0,):
            term = SmoothTasks(problem, rows, rounding * unit) if rounding else exact
            found = descend(term, ranks, self.alpha, control, found)
            ranks, n_iter = found.tensor.ranks, n_iter + found.n_iter
        tensor = found.tensor.dense()[0]
        penalty = self.alpha * sum(float(np.vdot(part, part)) for part in found.tensor.parts)
        objective = exact.evaluate(found.tensor, found.others)[0] + penalty
        pull = 2 * penalty / len(found.tensor.parts)
        weights, details = task_weights(problem, rows, exact.weights(tensor, found.others), pull)
        return Solution(
            problem, split_weights(problem.data, weights), None, objective, np.nan, n_iter,
            found.converged, state=_State(rows, float(np.linalg.norm(tensor)), descent=found),
            details=details,
        )  # fmt: skip

    def adapt(
        self, problem: Problem, member: Member, control: Control, index: TaskIndex, fitted: Weights
    ) -> Solution:
        return adapt_to_tensor(problem, member.shared, member.details, control)


def _check_size(shape: tuple[int, ...], limit: int, what: str, other: str) -> None:
    if math.prod(shape) > limit:
        raise ValueError(
            f"Multilinear would hold {' x '.join(map(str, shape))} = {math.prod(shape):,} {what}, "
            f"past its size limit of {limit:,}. Use {other}task columns with fewer values, or "
            "TraceNorm(), which holds only the combinations that have rows."
        )
