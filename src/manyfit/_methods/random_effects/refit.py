"""Keeping a solution's subspace, and learning the variances inside it by marginal likelihood."""

from dataclasses import replace

import numpy as np

from manyfit._methods.convex.per_task import in_basis
from manyfit._methods.numerics.linalg import thin_svd
from manyfit._methods.random_effects.solve import Structure, learn_variances
from manyfit._methods.rows.problem import Control, Prior, Solution
from manyfit._methods.rows.tasks import Block
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Floats


def refit_in_subspace(first: Solution, control: Control) -> Solution:
    """The gap, the gradients and the state for a warm start stay those of `first`."""
    assert first.prior is not None
    problem, directions = first.problem, thin_svd(first.prior.basis)[2]
    shared = first.problem.data.total(_shared, first.parts)[0]
    # Inside the subspace w0 is fitted afresh, since it made up for the tasks' shrinkage there.
    outside = shared - np.pad(shared[:, :-1] @ directions.T @ directions, ((0, 0), (0, 1)))
    data = replace(
        problem.data.transform(in_basis, directions, outside), n_features=len(directions)
    )
    inner = learn_variances(replace(problem, data=data), Structure("diagonal"), control)
    assert inner.prior is not None and inner.prior.scale is not None
    scale, correction = inner.prior.scale, data.total(_shared, inner.parts)[0]
    shared = outside + np.column_stack([correction[:, :-1] @ directions, correction[:, -1]])
    basis = (scale[:, None] * directions)[scale > 0]
    parts = problem.data.map(_as_factors, inner.parts, shared, basis, scale)
    return replace(
        first, parts=parts, prior=Prior(basis), objective=np.nan,
        n_iter=first.n_iter + inner.n_iter, converged=first.converged and inner.converged,
    )  # fmt: skip


def _shared(block: Block, part: Weights) -> list[Floats]:
    """Reads the shared models without gathering every task's weights."""
    return [part.shared]


def _as_factors(
    block: Block, part: Weights, shared: Floats, basis: Floats, scale: Floats
) -> Weights:
    return Weights(shared, part.codes[:, scale > 0] / scale[scale > 0], basis, part.intercepts)
