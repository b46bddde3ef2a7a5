"""The code step: every task's best code and intercept, for fixed atoms and a fixed shared model."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._methods.dictionary.code_kernels import LINKS, SmoothLoss, solve_codes
from manyfit._methods.dictionary.code_sets import BlockBall, CodeSet
from manyfit._methods.rows.kernels import task_products
from manyfit._methods.rows.problem import Problem, intercept_penalty
from manyfit._methods.rows.tasks import Block, PerBlock
from manyfit._model.likelihoods import ConvexLoss
from manyfit._typing import Array

# A kink is rounded off over a band of residuals, which narrows in turn to these shares of a typical
# one. Each solution starts the next, and the last is the kinked loss's own to about six digits.
BANDS = (3e-1, 3e-2, 3e-3, 3e-4, 3e-5, 3e-6)


@dataclass(frozen=True)
class CodeFit:
    """One block's tasks."""

    codes: Array
    intercepts: Array
    slopes: Array  # of the smooth loss, for each row
    task_values: Array  # each task's smooth loss and the cost of its intercept and code
    objective: float  # their total under the loss itself
    unfinished: int


@dataclass(frozen=True)
class Coder:
    """All that the code step needs to know besides the rows and what the tasks share."""

    code_set: CodeSet
    loss: ConvexLoss
    smooth: SmoothLoss
    precision: float  # the ridge on one task's intercept
    strength: float  # the penalty on the size of one task's code

    @classmethod
    def stages(cls, problem: Problem, code_set: CodeSet, strength: float) -> list["Coder"]:
        """One coder for a smooth loss; for a kinked one, a series that comes ever closer to it."""
        loss = problem.loss
        residual, limit = problem.target_size, float(loss.largest_gradient)
        smooth = SmoothLoss(
            LINKS[loss.link], loss.is_quadratic, loss.is_margin, 1.0, limit,
            1.0 if loss.has_kink else min(residual, limit), residual,
        )  # fmt: skip
        coder = cls(code_set, loss, smooth, float(problem.intercept_precision), float(strength))
        if not loss.has_kink:
            return [coder]
        return [replace(coder, smooth=smooth._replace(band=band * residual)) for band in BANDS]


def fit_codes(
    block: Block, coder: Coder, atoms: Array, shared: Array, previous: CodeFit | None
) -> CodeFit:
    """`previous`, whose codes must lie in the set, only makes it faster."""
    design, code_set = block.design, coder.code_set
    features = np.ascontiguousarray(design.project(atoms))
    offset = block.shifted(np.ascontiguousarray(design.project(shared[[block.group]])[:, 0]))
    intercepts = np.zeros(design.n_tasks) if previous is None else previous.intercepts.copy()
    if isinstance(code_set, BlockBall):
        codes = (
            np.zeros((design.n_tasks, len(atoms))) if previous is None else previous.codes.copy()
        )
        width = code_set.block_width(len(atoms))
        fitted, slopes, values, unfinished = _solve(
            block, coder, features, offset, width, codes, intercepts
        )
    else:
        codes = _best_vertices(block, coder, features, offset, intercepts)
        offset = offset + task_products(features, block.starts, codes)
        fitted, slopes, values, unfinished = _solve_intercepts(block, coder, offset, intercepts)
    objective = block.weight @ coder.loss.value(block.y, fitted)
    objective += intercept_penalty(coder.precision, intercepts)
    if isinstance(code_set, BlockBall) and coder.strength:
        objective += coder.strength * code_set.block_norms(codes).sum()
    return CodeFit(codes, intercepts, slopes, values, float(objective), unfinished)


def fit_in_stages(
    problem: Problem, coders: list[Coder], atoms: Array, shared: Array, fits: PerBlock | None = None
) -> PerBlock:
    """The code step under each coder in turn."""
    for coder in coders:
        fits = problem.data.map(fit_codes, coder, atoms, shared, fits)
    assert fits is not None
    return fits


def _best_vertices(
    block: Block, coder: Coder, features: Array, offset: Array, intercepts: Array
) -> Array:
    """Try each atom on all tasks, each time with the intercept that suits it."""
    radius = coder.code_set.radius
    values = [
        _solve_intercepts(block, coder, offset + radius * column, intercepts.copy())[2]
        for column in features.T
    ]
    return coder.code_set.project(-np.column_stack(values))


def _solve_intercepts(
    block: Block, coder: Coder, offset: Array, intercepts: Array
) -> tuple[Array, Array, Array, int]:
    features, codes = np.empty((len(offset), 0)), np.empty((len(intercepts), 0))
    return _solve(block, coder, features, offset, 1, codes, intercepts)


def _solve(
    block: Block,
    coder: Coder,
    features: Array,
    offset: Array,
    width: int,
    codes: Array,
    intercepts: Array,
) -> tuple[Array, Array, Array, int]:
    return solve_codes(
        coder.smooth, features, block.design.ones, offset, block.y, block.weight, block.starts,
        coder.precision, width, coder.code_set.radius, coder.strength, codes, intercepts,
    )  # fmt: skip
