"""Every task's own fit when the shared model and the prior are held fixed."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from manyfit._methods.convex.tall_tasks import TallRegressions, is_tall
from manyfit._methods.rows.design import DenseDesign, Design, SparseDesign
from manyfit._methods.rows.kernels import per_row
from manyfit._methods.rows.ridge import DirectRegressions, TaskRegressions
from manyfit._methods.rows.tasks import Block
from manyfit._model.likelihoods import ConvexLoss
from manyfit._model.per_task.sparse_rows import SparseRows
from manyfit._model.per_task.task_linear import Prior
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Array, Floats

SPARSE_WEIGHTS_FROM = 10_000  # features; with more sparse ones, V is never formed


@dataclass(frozen=True)
class BlockFit:
    codes: Array  # the weights of `prior_features`
    intercepts: Array
    fitted: Array
    slopes: Array
    value: float  # the loss, plus the cost of the codes and intercepts
    duals: Array | None = None  # of tall tasks, whose codes are those of the prior's basis alone


def _is_compressed(design: Design, prior: Prior) -> bool:
    return prior.scale is not None and design.is_wide(int(np.count_nonzero(prior.scale)))


def prior_features(design: Design, prior: Prior, shared: Array) -> Array:
    """Features on which the prior is a plain ridge; a last column is the shared prediction."""
    vectors = np.empty((len(prior.basis) + 1, design.width))
    vectors[:-1, :-1], vectors[:-1, -1], vectors[-1] = prior.basis, 0.0, shared
    projected = design.project(vectors)
    if prior.scale is None:
        return np.ascontiguousarray(projected)
    if not _is_compressed(design, prior):
        active = np.flatnonzero(prior.scale)
        own = design.columns(active) * prior.scale[active]
    elif (prior.scale == prior.scale[0]).all():
        own = design.plain_factor * prior.scale[0]
    else:
        own = design.row_factor(prior.scale)
    return np.ascontiguousarray(np.hstack([projected[:, :-1], own, projected[:, -1:]]))


def task_regressions(
    block: Block, prior: Prior, precision: float, shared: Floats
) -> tuple[TaskRegressions, Floats]:
    """The tasks' own regressions in this prior, and the shared model's predictions."""
    design = block.design
    if is_tall(design, prior):
        return TallRegressions.of(block, prior, precision), design.project(shared[None])[:, 0]
    features, ridge = prior_features(design, prior, shared), prior.task_ridge(block)
    r = features.shape[1] - 1
    return DirectRegressions(design.ones, block.starts, ridge, precision, features, r), features[
        :, r
    ]


def fit_block(
    block: Block,
    loss: ConvexLoss,
    prior: Prior,
    precision: float,
    shared: Floats,
    previous: BlockFit | None = None,
) -> BlockFit:
    """For the losses that have a Newton solve. `previous` only makes it faster."""
    tasks, offset = task_regressions(block, prior, precision, shared[block.group])
    guess = (None, None) if previous is None else (previous.fitted, previous.duals)
    fits = tasks.fit(loss, block.y, block.weight, block.shifted(offset), *guess)
    fitted = block.shifted(offset) + fits.own
    value = float(block.weight @ loss.value(block.y, fitted) + tasks.cost(fits).sum())
    slopes = loss.gradient(block.y, fitted)
    return BlockFit(fits.coef[:, :-1], fits.coef[:, -1], fitted, slopes, value, fits.duals)


def block_weights(block: Block, fit: BlockFit, prior: Prior, shared: Array) -> Weights:
    if prior.scale is None:
        return Weights(shared, fit.codes, prior.basis, fit.intercepts)
    design, rank = block.design, len(prior.basis)
    sums = None
    if fit.duals is not None or _is_compressed(design, prior):
        # The optimality condition makes a task's weights a combination of its rows.
        duals = -block.weight * fit.slopes if fit.duals is None else fit.duals
        sums = design.collapse(duals / per_row(prior.task_ridge(block), block.starts))
    if isinstance(design, SparseDesign) and design.width > SPARSE_WEIGHTS_FROM:
        return Weights(shared, _sparse_weights(design, fit, prior, sums), None, fit.intercepts)
    coef = fit.codes[:, :rank] @ prior.basis
    if sums is not None:
        coef += sums.dense()[:, :-1] * prior.scale**2
    else:
        active = np.flatnonzero(prior.scale)
        coef[:, active] += fit.codes[:, rank:] * prior.scale[active]
    return Weights(shared, coef, None, fit.intercepts)


def _sparse_weights(
    design: SparseDesign, fit: BlockFit, prior: Prior, sums: Design | None
) -> SparseRows:
    assert prior.scale is not None
    rank, variances = len(prior.basis), prior.scale**2
    if sums is None:
        own, totals = sparse.csr_array(fit.codes[:, rank:]), np.zeros(design.n_tasks)
        entries = own @ sparse.diags_array(prior.scale, format="csr")[np.flatnonzero(prior.scale)]
    else:
        entries, totals = sums.matrix[:, :-1] @ sparse.diags_array(variances), sums.ones
    entries.sum_duplicates()  # sorts each row, for looking entries up
    right = np.vstack([prior.basis, -variances * design.center[:-1]])
    return SparseRows(entries, np.column_stack([fit.codes[:, :rank], totals]), right)


def in_basis(block: Block, basis: Array, shared: Array) -> Block:
    """The same rows with their coordinates in `basis` as features, and `shared` in the offset."""
    projected = prior_features(block.design, Prior(basis), shared[block.group])
    offset = block.shifted(projected[:, -1].copy())
    projected[:, -1] = block.design.ones
    return replace(block, design=DenseDesign(projected, block.starts), offset=offset)


def with_offset(block: Block, shared: Array) -> Block:
    """The same rows with `shared` in the offset."""
    return replace(block, offset=block.shifted(block.design.project(shared[[block.group]])[:, 0]))
