"""Where atoms come from: the first ones from a convex fit, and later ones by splitting others."""

import numpy as np
from sklearn.cluster import kmeans_plusplus
from sklearn.utils.extmath import randomized_svd

from manyfit._methods.dictionary.atoms import Point
from manyfit._methods.dictionary.code_sets import BlockBall, CodeSet
from manyfit._methods.dictionary.codes import CodeFit
from manyfit._methods.rows.design import Design
from manyfit._methods.rows.kernels import per_row
from manyfit._methods.rows.tasks import Block, TaskData
from manyfit._typing import Array

MOST_TASKS = 5000  # more add nothing to a start
GROUPINGS, GROUPING_STEPS = 5, 15
POWER_STEPS = 8


def first_atoms(
    coef: Array, n_atoms: int, code_set: CodeSet, varying: Array, rng: np.random.Generator
) -> Array:
    """Atoms that describe the rows of `coef` well. `varying` marks the features that matter."""
    # In an order that their contents decide, the tasks' names have no effect on the start.
    coef = coef[np.argsort(coef @ rng.standard_normal(coef.shape[1]))]
    coef = coef[:: -(-len(coef) // MOST_TASKS)]
    # Weights from few rows are mostly noise outside their leading directions.
    _, values, basis = randomized_svd(coef, min(n_atoms, *coef.shape), random_state=_seed(rng))
    points = coef @ basis.T
    # A little noise separates atoms that would be equal, as they are when tasks are few.
    noise = 1e-2 * _unit(rng.standard_normal((n_atoms, coef.shape[1])) * (varying | ~varying.any()))
    if not isinstance(code_set, BlockBall):
        centres = _best([_centres(points, n_atoms, rng) for _ in range(GROUPINGS)])
        atoms = centres @ basis / code_set.radius
        return into_ball(atoms + noise * np.linalg.norm(atoms, axis=1).mean())
    width = code_set.block_width(n_atoms)
    if width == n_atoms:  # the singular vectors themselves would be a saddle point
        rotation = np.linalg.qr(rng.standard_normal((n_atoms, len(values))))[0]
        return _unit(_unit(rotation * np.sqrt(values) @ basis) + noise)
    tries = [_subspaces(points, n_atoms // width, width, rng) for _ in range(GROUPINGS)]
    return _unit(_best(tries) @ basis + noise)


def _centres(points: Array, count: int, rng: np.random.Generator) -> tuple[float, Array]:
    """k-means. scikit-learn's own warns of duplicate points, which are no fault here."""
    seeds = kmeans_plusplus(points, min(count, len(points)), random_state=_seed(rng))[0]
    centres = np.resize(seeds, (count, points.shape[1]))
    for _ in range(GROUPING_STEPS):
        gains = 2 * points @ centres.T - (centres**2).sum(axis=1)
        members = gains.argmax(axis=1) == np.arange(count)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members.astype(float) @ points / sizes.clip(1), centres)
    return float(gains.max(axis=1).sum()), centres


def _subspaces(
    points: Array, count: int, width: int, rng: np.random.Generator
) -> tuple[float, Array]:
    """As k-means, with subspaces for centres: each takes a power step on its nearest points."""
    bases = rng.standard_normal((count, width, points.shape[1]))
    bases[:, 0] = points[rng.choice(len(points), count, replace=count > len(points))]
    bases[:, 1:] *= 1e-3 * np.abs(points).mean()
    for _ in range(GROUPING_STEPS):
        left, _, right = np.linalg.svd(bases, full_matrices=False)
        atoms = (left @ right).reshape(count * width, -1)
        codes = (atoms @ points.T).reshape(count, width, -1)
        gains = (codes**2).sum(axis=1)
        members = gains.argmax(axis=0) == np.arange(count)[:, None]
        bases = (codes * (members + 1e-6)[:, None, :]) @ points
    return float(gains.max(axis=0).sum()), atoms


def block_usage(point: Point, code_set: CodeSet) -> Array:
    """How much the tasks use each block of atoms; outside a union or subspace, each atom.

    Clusters of one size tie, and the last digits of their sums must not rank them.
    """
    usage = point.usage.reshape(-1, _width(code_set, len(point.atoms))).sum(axis=1)
    return (usage / (usage.max() or 1.0)).astype(np.float32)


def renew(
    data: TaskData,
    point: Point,
    code_set: CodeSet,
    blocks: Array,
    rng: np.random.Generator,
    any_parent: bool = False,
) -> Array:
    """The atoms, with each of `blocks` replaced by a variant of a block whose tasks fit badly.

    The variant leans in the direction in which those tasks disagree most. With `any_parent` the
    block is drawn at random, since the worst may have but one task and nothing to split.
    """
    width = _width(code_set, len(point.atoms))
    atoms = point.atoms.reshape(-1, width, data.n_features).copy()
    shares, blame = data.map_and_total(_blame, point.fits, width)
    blame = rng.random(len(blame)) if any_parent else blame
    blame[blocks] = -np.inf
    parents = np.argsort(-blame)[: max(len(atoms) - len(blocks), 1)]
    for block, parent in zip(blocks, np.resize(parents, len(blocks)), strict=True):
        gradients = data.map(_gradients, point.fits, shares, parent)
        direction = rng.standard_normal(data.n_features)
        for _ in range(POWER_STEPS):
            direction = _unit(data.total(_power_step, gradients, direction))
        lean = np.outer(_unit(rng.standard_normal(width)), direction)
        if isinstance(code_set, BlockBall):
            atoms[block] = _unit(atoms[parent] + 0.9 * lean)
        else:  # a centre so close takes over about half of its parent's tasks
            length = np.linalg.norm(point.atoms, axis=1).mean()
            atoms[block] = into_ball(atoms[parent] + 0.05 * length * lean)
    return atoms.reshape(point.atoms.shape)


def _blame(block: Block, fit: CodeFit, width: int) -> tuple[Array, Array]:
    """Each block's share of each task's code, and the loss summed with those shares."""
    squares = (fit.codes**2).reshape(len(fit.codes), -1, width).sum(axis=2)
    shares = squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
    return shares, fit.task_values @ shares


def _gradients(block: Block, fit: CodeFit, shares: Array, parent: int) -> Design:
    root = per_row(np.sqrt(shares[:, parent]), block.starts)
    return block.design.collapse(root * block.weight * fit.slopes)


def _power_step(block: Block, gradients: Design, direction: Array) -> Array:
    return gradients.back_project(gradients.project(direction[None]))[0, :-1]


def _width(code_set: CodeSet, n_atoms: int) -> int:
    return code_set.block_width(n_atoms) if isinstance(code_set, BlockBall) else 1


def _unit(rows: Array) -> Array:
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1.0)


def into_ball(rows: Array) -> Array:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1.0)


def _best(tries: list[tuple[float, Array]]) -> Array:
    """The first of the greatest gain. Tries often agree; rounding must not pick among them."""
    most = max(gain for gain, _ in tries)
    return next(atoms for gain, atoms in tries if gain >= most - 1e-9 * abs(most))


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
