"""The curvature that is left for anything shared, once each task has fitted what it can."""

from collections.abc import Callable

import numpy as np

from manyfit._methods.convex.per_task import BlockFit, task_regressions
from manyfit._methods.numerics.linalg import pseudo_inverse, thin_svd
from manyfit._methods.rows.kernels import per_row
from manyfit._methods.rows.problem import Prior, Problem
from manyfit._methods.rows.tasks import Block, PerBlock, TaskData, in_group, take_tasks
from manyfit._model.likelihoods import ConvexLoss
from manyfit._typing import Array

LEAST_TASKS = 50  # in a sample


class Curvature:
    """The Hessian in [w0, b0], with the tasks' own weights eliminated.

    It is exact inside `frame`, orthonormal rows of which the last is the intercept: all directions
    if `full`, else the prior's basis. Outside, the loss's own diagonal stands in. With a `stride`
    it is estimated from one task in that many.
    """

    def __init__(
        self, problem: Problem, prior: Prior, fits: PerBlock, full: bool, stride: int = 1
    ) -> None:
        self.problem = problem
        self.full = full
        d = problem.data.n_features
        self.frame = np.eye(d) if full else thin_svd(prior.basis)[2]
        probes = np.zeros((len(self.frame) + 1, d + 1))
        probes[:-1, :-1], probes[-1, -1] = self.frame, 1.0
        self._probes = probes
        self._inside, self._diagonal = problem.data.total(
            _block_curvature, fits, problem.loss, prior, problem.intercept_precision,
            None if full else probes, problem.data.n_groups, stride,
        )  # fmt: skip
        if stride > 1:
            self._add_rare_features()
        # The mean task's, in the features alone.
        self.inside = self._inside.sum(axis=0)[:-1, :-1] / problem.data.n_tasks
        self.diagonal = self._diagonal.sum(axis=0)[:-1] / problem.data.n_tasks

    def _add_rare_features(self) -> None:
        """A feature that the sample has missed must not look flat."""
        mean_squares = np.append(self.problem.data.mean_squares, 0.0)
        missed = np.maximum(self._diagonal[:, -1:] * mean_squares - 2 * self._diagonal, 0.0)
        self._diagonal = self._diagonal + missed
        self._inside = self._inside + (self._probes * missed[:, None, :]) @ self._probes.T

    def along(self, directions: Array) -> Array:
        """The mean task's curvature along each unit row."""
        inside = directions @ self.frame.T
        outside = directions - inside @ self.frame
        exact = ((inside @ self.inside) * inside).sum(axis=1)
        return np.maximum(exact + outside**2 @ self.diagonal, 1e-14 * directions**2 @ self.diagonal)

    def shared_solver(self) -> Callable[[Array], Array]:
        """Newton's step for the shared models, from their gradient."""
        if not self.problem.shared_mask.any():
            return np.zeros_like
        mask, ridge, probes = self.problem.shared_mask, self.problem.shared_ridge, self._probes
        used = probes**2 @ mask > 0.5
        probes, sizes = probes[used], self._diagonal + ridge
        inverses = np.array(
            [
                pseudo_inverse(
                    inside[np.ix_(used, used)] + (probes * ridge) @ probes.T, probes**2 @ size
                )
                for inside, size in zip(self._inside, sizes, strict=True)
            ]
        )
        reciprocal = mask / np.where(sizes > 0, sizes, np.inf)

        def solve(gradient: Array) -> Array:
            inside = gradient @ probes.T
            step = np.einsum("gij,gj->gi", inverses, inside) @ probes
            if self.full:
                return step
            outside = (gradient - inside @ probes) * reciprocal
            return step + outside - (outside @ probes.T) @ probes

        return solve


def _block_curvature(
    block: Block,
    fit: BlockFit,
    loss: ConvexLoss,
    prior: Prior,
    precision: float,
    probes: Array | None,
    n_groups: int,
    stride: int,
) -> tuple[Array, Array]:
    fitted, factor = fit.fitted, 1.0
    if stride > 1:
        chosen = np.arange(block.design.n_tasks) % stride == 0
        mass, fitted = block.weight.sum(), fitted[per_row(chosen, block.starts)]
        block = take_tasks(block, chosen)
        factor = mass / (block.weight.sum() or 1.0)
    design = block.design
    weight = block.weight * loss.curvature(block.y, fitted)
    if probes is None and precision == np.inf and prior.scale is None and not len(prior.basis):
        inside = design.gram(weight)  # the tasks have nothing of their own
    else:
        tasks = task_regressions(block, prior, precision, np.zeros(design.width))[0]
        targets = design.dense() if probes is None else design.project(probes)
        inside = targets.T @ tasks.unexplained(weight, targets)
    sums = ((inside + inside.T) / 2, design.squares(weight))
    return in_group(block, n_groups, factor * sums[0]), in_group(block, n_groups, factor * sums[1])


def sampling_stride(data: TaskData, width: int) -> int:
    """One task in how many still gives the curvature in so many directions to about a quarter."""
    per_group = min(data.n_rows // (60 * (width + 1)), data.n_tasks // LEAST_TASKS)
    return int(np.clip(per_group // data.n_groups, 1, 32))
