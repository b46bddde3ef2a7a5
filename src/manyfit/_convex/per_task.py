"""Every task's own fit when the shared model and the prior are held fixed."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from manyfit._convex.tall_tasks import TallTasks, is_tall
from manyfit._likelihoods import ConvexLoss
from manyfit._rows.design import DenseDesign, Design, SparseDesign
from manyfit._rows.kernels import per_row
from manyfit._rows.problem import Prior, intercept_penalty
from manyfit._rows.ridge import solve_tasks
from manyfit._rows.sparse_rows import SparseRows
from manyfit._rows.tasks import Block
from manyfit._rows.weights import Weights
from manyfit._typing import Array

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


def fit_block(
    block: Block,
    loss: ConvexLoss,
    prior: Prior,
    precision: float,
    shared: Array,
    previous: BlockFit | None = None,
) -> BlockFit:
    """For the losses that have a Newton solve. `previous` only makes it faster."""
    if is_tall(block.design, prior):
        return _fit_tall(block, loss, TallTasks(block, prior, precision), shared, previous)
    features = prior_features(block.design, prior, shared[block.group])
    offset = features[:, -1] + (0.0 if block.offset is None else block.offset)
    ridge = prior.task_ridge(block)
    coef, fitted = solve_tasks(
        features, features.shape[1] - 1, block.design.ones, offset, block.y, block.weight,
        block.starts, ridge, float(precision), loss.is_margin,
        offset if previous is None else previous.fitted,
    )  # fmt: skip
    codes, intercepts = coef[:, :-1], coef[:, -1]
    value = block.weight @ loss.value(block.y, fitted)
    value += ridge @ np.einsum("ij,ij->i", codes, codes) / 2
    value += intercept_penalty(precision, intercepts)
    return BlockFit(codes, intercepts, fitted, loss.gradient(block.y, fitted), float(value))


def _fit_tall(
    block: Block, loss: ConvexLoss, tasks: TallTasks, shared: Array, previous: BlockFit | None
) -> BlockFit:
    offset = block.design.project(shared[[block.group]])[:, 0]
    offset += 0.0 if block.offset is None else block.offset
    guess = None if previous is None else previous.duals
    duals, intercepts, fitted, value = tasks.fit(loss, offset, guess)
    slopes = loss.gradient(block.y, fitted)
    return BlockFit(tasks.codes(duals), intercepts, fitted, slopes, value, duals)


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
    """The same rows with their coordinates in `basis` as features, and `shared` as the offset."""
    projected = prior_features(block.design, Prior(basis), shared[block.group])
    offset = projected[:, -1].copy()
    projected[:, -1] = block.design.ones
    return replace(block, design=DenseDesign(projected, block.starts), offset=offset)


def with_offset(block: Block, shared: Array) -> Block:
    """The same rows with `shared` as the offset."""
    return replace(block, offset=block.design.project(shared[[block.group]])[:, 0])
