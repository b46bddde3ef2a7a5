"""Slopes that each combine a few atoms of a dictionary, which all tasks learn together.

That beats a normal prior where many small tasks share directions and each uses only some of them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from manyfit._default.contest import Contest
from manyfit._default.crossfit import cross_fitted
from manyfit._default.kinds import SAMPLE_ROWS, TaskRows
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed
from manyfit._model.terms.base import Term
from manyfit._model.terms.effects import Effects
from manyfit._model.terms.linear import Linear
from manyfit._typing import Bools
from manyfit.sharing._dictionary import Dictionary

LEAST_GAIN = 0.15  # of the shared directions over intercepts alone, in log likelihood a row
STRONG = 0.05  # of the first direction's variance, for another to count
FEWEST_ATOMS, MOST_ATOMS = 3, 32
TASKS_AN_ATOM, ROWS_AN_ATOM = 15, 3  # at least so many tasks, with at most so many rows each


def propose(contest: Contest) -> Iterator[Member]:
    base, directions = contest.foundations[-1].intercepts, contest.foundations[-1].slopes
    study, n_atoms = base.study, _count_directions(directions)
    is_suited = (
        FEWEST_ATOMS <= n_atoms <= min(MOST_ATOMS, len(study.task_sizes) / TASKS_AN_ATOM)
        and np.median(study.task_sizes) <= ROWS_AN_ATOM * n_atoms
        and len(study) <= 2 * SAMPLE_ROWS
    )
    if not is_suited or directions.gain_over(base) < LEAST_GAIN:
        return
    contest.report("Learning a dictionary", 0.0)
    table, split = TaskRows.of(base, np.arange(len(study))), base.splits[-1]
    tuned = Dictionary(n_atoms).tune(table.built[0], table.search([split]), True)
    assert tuned.held_out is not None
    errors = np.zeros((2, len(study)))
    errors[0, table.built[1]] = np.concatenate(tuned.held_out)
    errors[1] = directions.validated.links[:, 0] - table.rest
    ours, theirs = ((errors - table.y) ** 2 * table.weight)[:, split.test].sum(axis=1)
    if ours > theirs:
        return

    def fit(train: Bools) -> list[Term]:
        some = replace(table, rows=np.flatnonzero(train))
        problem = replace(tuned.problem, data=some.built[0].data)
        weights = tuned.sharing.solve(problem, table.control, None).weights
        assert weights.basis is not None
        codes = np.zeros((len(study.task_sizes), 1, n_atoms))
        codes[some.tasks, 0] = weights.codes - weights.codes.mean(axis=0)
        atoms, none = np.pad(weights.basis, [(0, 0), (1, 0)]), np.zeros((1, n_atoms, n_atoms))
        sure = np.zeros((len(codes), *none.shape))
        return [Linear(np.roll(weights.mean_task(), 1)), Effects(0, atoms, none, codes, sure)]

    member = cross_fitted(base, "linear, with a dictionary", fit, serves=())
    yield replace(member, is_nonlinear=False, has_posterior=False, knows_tasks=True)


def _count_directions(model: Mixed) -> int:
    if model.slopes is None or len(model.slopes.basis) < 2:
        return 0
    variances = np.linalg.eigvalsh(model.fit.posteriors[0].prior[0, 1:, 1:])
    return int(np.count_nonzero(variances > STRONG * variances[-1]))
