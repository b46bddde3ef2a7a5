"""Tasks that are combinations of a few learned atoms."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from manyfit._checks import check_choice, check_count, check_number
from manyfit._methods.convex.solve import pooled_gradients
from manyfit._methods.dictionary.code_sets import (
    CODE_SETS,
    DEFAULT_BLOCK_SIZE,
    CodeSet,
    make_code_set,
)
from manyfit._methods.dictionary.solve import code_tasks, convex_start, learn_dictionary
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._methods.rows.scaling import Scaling
from manyfit._methods.tuning.search import Axis, Candidate, Search
from manyfit._model.per_task.weights import Weights
from manyfit._model.records import storable
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Array
from manyfit.sharing._base import Member, Sharing

BLOCK_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64)
RADIUS_STEP = 2**0.25  # the held-out loss has a sharp minimum when the codes are alike in size


@storable("dictionary")
class Dictionary(Sharing):
    """Make each task a combination of a few atoms that all tasks learn together.

    ``V = codes @ atoms``. Every atom has a length of at most 1 and every task's code lies in one
    set. With ``standardize=True`` lengths are in standardised units. The problem is not convex:
    the fit starts from a ridge solution and ends at a local minimum, when three steps together
    lower the objective by less than `tol` of its value.

    Parameters
    ----------
    n_atoms : int, optional
        The number of atoms; tuned if None.
    codes : {"sparse", "subspace", "clusters", "union"}, default="sparse"
        The set in which a task's code c lies.

        - "sparse": ``|c|_1 <= radius``, so a task uses few atoms.
        - "subspace": ``|c|_2 <= radius``, so all tasks use all atoms.
        - "clusters": one entry is `radius` and the others are 0, so a task picks one atom.
        - "union": the Euclidean norms of c's blocks sum to at most `radius`, so a task uses few
          of several subspaces.

        Of codes that fit a task's rows equally well, it gets the one of the least norm.
    radius : float, optional
        The size of that set, and so the greatest length of a v_t; tuned if None.
    block_size : int, optional
        For "union", the number of consecutive atoms in a block. It must divide `n_atoms`. None
        means 2, or the least divisor above 1 of an odd `n_atoms`.
    n_init : int, default=1
        The number of starts, seeded by the estimator's `random_state`. The one that reaches the
        least objective is kept. Tuning uses one start for each setting.
    alpha : float, optional
        Adds `alpha` times the tasks' mean of the norm that `radius` bounds, which keeps the codes
        of small tasks sparse when the radius has to admit large ones. None means 0 if `radius` is
        given; otherwise it is tuned with the radius, and may come out as 0. "clusters" ignores it.

    Notes
    -----
    The fitted estimator gains these attributes. With more than two classes all classes share the
    atoms, and `codes_` and `labels_` have an axis of classes after that of tasks.

    components_ : array of shape (n_atoms, n_features)
        The atoms in the units of X, the most used atom or block first.
    codes_ : array of shape (n_tasks, n_atoms)
        In the order of ``tasks_``; ``coef_ = shared_coef_ + codes_ @ components_``.
    labels_ : array of shape (n_tasks,)
        For "clusters", each task's atom; for "union", the block that it uses most.
    objective_history_ : array
        The objective at the start and after each iteration. It never rises.

    References
    ----------
    Maurer, Pontil and Romera-Paredes, "Sparse coding for multitask and transfer learning" (2013).
    For their problem, pass ``alpha=0`` here, and ``fit_shared=False, fit_intercept=False,
    standardize=False, task_weight="equal"`` to the estimator.

    Examples
    --------
    >>> from manyfit import MultiTaskRegressor, datasets, sharing
    >>> X, y, coef, atoms = datasets.make_sparse_coded_tasks(n_tasks=200, n_atoms=4)
    >>> model = MultiTaskRegressor(task=0, sharing=sharing.Dictionary(4, radius=1.0)).fit(X, y)
    >>> model.components_.shape, model.codes_.shape
    ((4, 20), (200, 4))
    """

    def __init__(
        self,
        n_atoms: int | None = None,
        codes: str = "sparse",
        radius: float | None = None,
        block_size: int | None = None,
        n_init: int = 1,
        alpha: float | None = None,
    ) -> None:
        self.n_atoms = n_atoms
        self.codes = codes
        self.radius = radius
        self.block_size = block_size
        self.n_init = n_init
        self.alpha = alpha

    def check(self) -> None:
        check_count("Dictionary's n_atoms", self.n_atoms, optional=True)
        check_choice("Dictionary's codes", self.codes, CODE_SETS)
        check_number("Dictionary's radius", self.radius, optional=True)
        check_count("Dictionary's block_size", self.block_size, optional=True)
        check_count("Dictionary's n_init", self.n_init)
        check_number("Dictionary's alpha", self.alpha, zero=True, optional=True)
        if self.codes == "union" and (self.n_atoms or 0) % self._block_size:
            raise ValueError(
                f"Dictionary's n_atoms={self.n_atoms} cannot be cut into blocks of "
                f"block_size={self.block_size}; make n_atoms a multiple of block_size."
            )

    @property
    def _block_size(self) -> int:
        """Sets other than a union ignore `block_size`, so that one grid can search them all."""
        if self.codes != "union":
            return 1
        if self.block_size is not None or self.n_atoms is None:
            return int(self.block_size or DEFAULT_BLOCK_SIZE)
        sizes = range(DEFAULT_BLOCK_SIZE, self.n_atoms + 1)
        return next((size for size in sizes if self.n_atoms % size == 0), 1)

    def _code_set(self) -> CodeSet:
        assert self.radius is not None
        return make_code_set(self.codes, self.radius, self._block_size)

    def label(self) -> str:
        return "Dictionary" if self.codes == "sparse" else f"Dictionary({self.codes})"

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name != "n_init"}

    def configure(self, problem: Problem) -> Problem:
        if problem.data.n_features == 0:
            raise ValueError(
                "Dictionary needs at least one feature, but X has only the task column. Add "
                "features, or use Mean() for the tasks' intercepts alone."
            )
        return problem

    def axes(self, problem: Problem, control: Control) -> list[Axis]:
        axes = [] if self.radius is not None else [_radius_axis(problem, control)]
        if self.radius is None and self.alpha is None and self.codes != "clusters":
            axes.append(_alpha_axis(problem, control))
        return axes if self.n_atoms is not None else [*axes, self._atom_axis(problem)]

    def _atom_axis(self, problem: Problem) -> Axis:
        data, size = problem.data, self._block_size
        useful = {"subspace": data.n_features, "clusters": data.n_tasks}
        most = min(useful.get(self.codes, 4 * data.n_features), data.n_tasks, BLOCK_COUNTS[-1])
        values = [count * size for count in BLOCK_COUNTS if count * size <= most] or [size]
        first = min(8, data.n_features, data.n_tasks // 8)
        return Axis("n_atoms", values, max(sum(value <= first for value in values) - 1, 0))

    def tune(self, problem: Problem, search: Search, validate: bool) -> Candidate:
        single = clone(self).set_params(n_init=1)
        candidate = Sharing.tune(single, problem, search, validate)
        return replace(candidate, sharing=candidate.sharing.set_params(n_init=self.n_init))

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        assert self.n_atoms is not None
        code_set, strength = self._code_set(), (self.alpha or 0.0) / problem.data.n_tasks
        return learn_dictionary(
            problem, code_set, strength, int(self.n_atoms), self.n_init, control, start
        )

    def adapt(
        self, problem: Problem, member: Member, control: Control, index: TaskIndex, fitted: Weights
    ) -> Solution:
        strength, atoms = (self.alpha or 0.0) / member.n_tasks, member.details["atoms"]
        return code_tasks(problem, self._code_set(), strength, atoms, member.shared)

    def attributes(self, member: Member, fitted: Weights, scaling: Scaling) -> dict[str, Any]:
        if member.share < 1:  # in a blend the codes are mixed with the other kinds' weights
            return {}
        codes = _by_task(fitted.codes, len(fitted.shared)).copy()
        attributes = {
            "components_": member.details["atoms"] * scaling.factor,
            "codes_": codes,
            "objective_history_": member.details["history"].copy(),
        }
        if self.codes in ("clusters", "union"):
            blocks = codes.reshape(*codes.shape[:-1], -1, self._block_size)
            attributes["labels_"] = np.linalg.norm(blocks, axis=-1).argmax(axis=-1)
        return attributes


def _radius_axis(problem: Problem, control: Control) -> Axis:
    """Start low: a radius that no task reaches gives no hint of which way to go."""
    coef = convex_start(problem, control).deviations()
    guess = 1.5 * float(np.sqrt((coef**2).sum(axis=1).mean())) or 1.0
    return Axis("radius", (guess * RADIUS_STEP ** np.arange(-40, 41)).tolist(), 40)


def _alpha_axis(problem: Problem, control: Control) -> Axis:
    """Down from a typical task's pull along the direction in which tasks pull hardest."""
    norm = pooled_gradients(problem, control, scaled=False).operator_norm
    pull = float(norm * np.sqrt(problem.data.n_tasks)) or 1.0
    return Axis("alpha", [*(pull * 0.5 ** np.arange(-1, 10)).tolist(), 0.0], 6)


def _by_task(codes: Array, n_groups: int) -> Array:
    return codes if n_groups == 1 else codes.reshape(n_groups, -1, codes.shape[1]).swapaxes(0, 1)
