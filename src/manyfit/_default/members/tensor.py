"""Products of latent traits: of three or more crossed ids, or of a task's ids and the features.

The first is tensor completion. In the second, multilinear tasks, the tasks' slopes are a tensor of
low rank, so that a combination of ids with no rows has slopes all the same.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from manyfit._default.contest import Contest
from manyfit._default.crossfit import cross_fitted, readings
from manyfit._default.folds import is_nested
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed
from manyfit._default.slopes import weigh_slopes
from manyfit._default.study import Study
from manyfit._methods.matrix.entries import Entries
from manyfit._methods.matrix.offsets import fit_offsets
from manyfit._methods.rows.problem import Control
from manyfit._methods.tensor.fit import TensorModel, fit_tensor
from manyfit._methods.tensor.search import Search
from manyfit._methods.tensor.slopes import FeatureCells
from manyfit._methods.tensor.terms import Cells
from manyfit._model.terms.base import Term
from manyfit._model.terms.interaction import Interaction, Traits
from manyfit._model.terms.linear import Linear
from manyfit._typing import Bools, Floats, Ints

MOST_MODES, MOST_FEATURES, MOST_ROWS = 4, 200, 200_000
ROWS_A_LEVEL = 5  # at least, over the levels of all modes
LEAST_EVIDENCE = 2.0  # that slopes vary by task
LEAST_GAIN = 0.03  # the share of the held-out squared error that a tensor must save
HELD_OUT_ROWS = 200  # on which its rank and strength are chosen


def propose(contest: Contest) -> Iterator[Member]:
    base = contest.foundations[0].intercepts
    study = base.study
    if len(study.n_levels) < 3 or study.n_outputs > 1 or len(study) > MOST_ROWS:
        return
    contest.report("Fitting tensors", 0.0)
    if len(modes := _crossed(study, range(len(study.n_levels)))) > 2:
        yield from _member(base, modes, np.empty(0, int), "linear, with a tensor of the ids")
    levels = study.inputs.levels
    modes = _crossed(
        study, [g for g in range(1, levels.shape[1]) if is_nested(study.task, levels[:, g])]
    )
    if len(modes) > 1 and study.slopes is None:
        evidence = weigh_slopes(base)
        if evidence.overall > LEAST_EVIDENCE and len(evidence.varying) <= MOST_FEATURES:
            yield from _member(base, modes, np.append(0, evidence.varying), "multilinear tasks")


def _crossed(study: Study, groupings: range | list[int]) -> list[int]:
    """From the coarsest on, those that are nested in none before them, while rows suffice."""
    levels, found = study.inputs.levels, list[int]()
    for g in sorted(groupings, key=study.n_levels.__getitem__):
        pairs = combinations([*found, g], 2)
        is_crossed = not any(is_nested(levels[:, b], levels[:, a]) for a, b in pairs if b == g)
        n_levels = sum(study.n_levels[h] for h in [*found, g])
        if is_crossed and study.n_levels[g] > 1 and ROWS_A_LEVEL * n_levels <= len(study):
            found.append(g)
    return found[-MOST_MODES:]


def _member(base: Mixed, modes: list[int], columns: Ints, name: str) -> Iterator[Member]:
    """`columns` are those of the design that the tensor has a mode for, if any."""
    study, (target, precision) = base.study, readings(base)
    others = [term for term in base.effects(base.fit) if term.grouping not in modes]
    others = [term for term in others if not _lies_inside(study, term.grouping, modes)]
    coef = base.fit.coef
    target = (
        target - study.inputs.design @ coef[0] - sum(t.predict(study.inputs)[:, 0] for t in others)
    )
    rows = np.flatnonzero((study.inputs.levels[:, modes] >= 0).all(axis=1))
    if ROWS_A_LEVEL * sum(study.n_levels[g] for g in modes) > len(rows):
        return
    cells = _cells(study, rows, modes, columns, target[rows], precision[rows])
    search = Search(cells, 5, Control(seed=study.seed), HELD_OUT_ROWS)
    if (best := search.simplest(LEAST_GAIN)) is None:
        return

    def fit(train: Bools) -> list[Term]:
        some = cells.subset(train[rows])
        found = fit_tensor(some, best.setting, search.control)
        return _terms(found.model, some, modes, columns, coef, 2 * best.loss)

    serves = [g for g in range(len(study.n_levels)) if g not in modes]
    yield replace(cross_fitted(base, name, fit, serves), is_nonlinear=False)


def _lies_inside(study: Study, grouping: int, modes: list[int]) -> bool:
    """Whether its effects would hold some of the tensor, as those of a combination do."""
    levels = study.inputs.levels
    return any(is_nested(levels[:, grouping], levels[:, g]) for g in modes)


def _cells(
    study: Study, rows: Ints, modes: list[int], columns: Ints, y: Floats, precision: Floats
) -> Cells:
    levels, shape = (
        study.inputs.levels[rows][:, modes],
        tuple(study.n_levels[g] for g in modes),
    )
    offsets = fit_offsets(Entries(levels, y, precision / precision.mean(), shape))
    ridge = np.repeat([0.0, *offsets.shrinkage], [1, *shape]) / len(y)
    y, weight = y - offsets.mean, precision / precision.sum()
    if not len(columns):
        return Cells(np.ascontiguousarray(levels), y, weight, shape, offsets, ridge)
    width = len(columns)
    return FeatureCells(
        np.pad(levels, [(0, 0), (0, 1)]), y, weight, (*shape, width),
        replace(offsets, effects=[*offsets.effects, np.zeros(width)]),
        np.append(ridge, np.full(width, 1 / (width * len(y)))),
        study.inputs.design[np.ix_(rows, columns)] / np.sqrt(width),
    )  # fmt: skip


def _terms(
    model: TensorModel, cells: Cells, modes: list[int], columns: Ints, coef: Floats, noise: float
) -> list[Term]:
    """The ids' own offsets are left to the effects. A trait's prior is the spread of its kind."""
    factors, coef, loadings = model.tensor.outer_products(), coef.copy(), None
    at_rows = [factor[codes] for factor, codes in zip(factors, cells.cells.T, strict=True)]
    if isinstance(cells, FeatureCells):
        at_rows[-1], loadings = (
            cells.features @ factors[-1],
            np.zeros((coef.shape[1], factors[0].shape[1])),
        )
        loadings[columns] = factors[-1] / np.sqrt(len(columns))
        coef[0, columns] += model.offsets.effects[-1] / np.sqrt(len(columns))
    sides, precision = [], cells.weight[:, None] / (cells.weight.mean() * max(noise, 1e-100))
    for mode, (g, factor) in enumerate(zip(modes, factors, strict=False)):
        told, prior = np.zeros(factor.shape), np.mean(factor**2, axis=0)
        rest = np.prod(at_rows[:mode] + at_rows[mode + 1 :], axis=0)
        np.add.at(told, cells.cells[:, mode], precision * rest**2)
        sides.append(Traits(g, prior, factor[:, None], (prior / (1 + prior * told))[:, None]))
    return [Linear(coef), Interaction(sides, loadings=loadings)]
