"""Every task's own fit when the shared model and the prior are held fixed."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._data.design import DenseDesign, Design
from manyfit._data.ridge import solve_tasks
from manyfit._data.tasks import Block
from manyfit._data.weights import Weights
from manyfit._losses import Loss
from manyfit._solvers.problem import Prior, intercept_penalty
from manyfit._typing import Array


@dataclass(frozen=True)
class BlockFit:
    codes: Array  # the weights of `prior_features`
    intercepts: Array
    fitted: Array
    slopes: Array
    value: float  # the loss, plus the cost of the codes and intercepts


def _is_compressed(design: Design, prior: Prior) -> bool:
    return prior.scale is not None and design.is_wide(int(np.count_nonzero(prior.scale)))


def prior_features(design: Design, prior: Prior, shared: Array) -> Array:
    """Features on which the prior is a plain ridge; a last column is the shared prediction."""
    basis = np.column_stack([prior.basis, np.zeros(len(prior.basis))])
    projected = design.project(np.vstack([basis, shared]))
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
    loss: Loss,
    prior: Prior,
    precision: float,
    shared: Array,
    previous: BlockFit | None = None,
) -> BlockFit:
    """For the losses that have a Newton solve. `previous` only makes it faster."""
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
    return BlockFit(codes, intercepts, fitted, loss.slope(block.y, fitted), float(value))


def block_weights(block: Block, fit: BlockFit, prior: Prior, shared: Array) -> Weights:
    rank = len(prior.basis)
    if prior.scale is None:
        return Weights(shared, fit.codes, prior.basis, fit.intercepts)
    coef = fit.codes[:, :rank] @ prior.basis
    if _is_compressed(block.design, prior):  # read the weights off the optimality condition
        gradients = block.design.collapse(block.weight * fit.slopes).dense()[:, :-1]
        coef -= gradients * prior.scale**2 / prior.task_ridge(block)[:, None]
    else:
        active = np.flatnonzero(prior.scale)
        coef[:, active] += fit.codes[:, rank:] * prior.scale[active]
    return Weights(shared, coef, None, fit.intercepts)


def in_basis(block: Block, basis: Array, shared: Array) -> Block:
    """The same rows with their coordinates in `basis` as features, and `shared` as the offset."""
    projected = prior_features(block.design, Prior(basis), shared[block.group])
    offset = projected[:, -1].copy()
    projected[:, -1] = block.design.ones
    return replace(block, design=DenseDesign(projected, block.starts), offset=offset)


def with_offset(block: Block, shared: Array) -> Block:
    """The same rows with `shared` as the offset."""
    return replace(block, offset=block.design.project(shared[[block.group]])[:, 0])
