"""A sharper bound on the trace norm's optimum, from an iterate that is close to it.

At the optimum the gradients have the singular value `strength` along every direction in use. Near
it they are off by some e, and scaling them back costs the bound a share e of the penalty, while the
objective is within about e^2. So the usual bound needs twice the steps that the objective does.
Here the slopes are first moved, by the least that levels those singular values. The dual objective
is stationary in that move, and its error too falls to the order of e^2.
"""

import numpy as np

from manyfit._methods.convex.per_task import BlockFit
from manyfit._methods.numerics.compiled import jit
from manyfit._methods.rows.kernels import per_row
from manyfit._methods.rows.problem import Problem
from manyfit._methods.rows.tasks import Block, PerBlock
from manyfit._model.likelihoods import ConvexLoss
from manyfit._typing import Floats, Ints

MOST_DIRECTIONS = 24  # the system has their square as its size
LEAST_CELLS = 2**18  # on fewer, the steps that it saves cost little, and sharpen the weights


def is_worth_levelling(problem: Problem, rank: int) -> bool:
    return 0 < rank <= MOST_DIRECTIONS and problem.data.n_stored >= LEAST_CELLS


def levelled_slopes(problem: Problem, fits: PerBlock, span: Floats, strength: float) -> PerBlock:
    """With z a row and a its task's gradient in `span`, a slope gains z'M a times its curvature."""
    rank, upper = len(span), np.triu_indices(len(span))
    pulls, (gram, packed) = problem.data.map_and_total(_measure, fits, problem.loss, span)
    place = np.zeros((rank, rank), int)
    place[upper] = place[upper[::-1]] = np.arange(len(upper[0]))
    system = packed[place[:, None, :, None], place[None, :, None, :]].reshape(rank**2, -1)
    system += np.diag(1e-10 * system.diagonal() + 1e-300)
    move = np.linalg.solve(system, (strength**2 * np.eye(rank) - gram).ravel() / 2)
    return problem.data.map(_moved, fits, pulls, problem.loss, move.reshape(rank, rank).T @ span)


def _measure(
    block: Block, fit: BlockFit, loss: ConvexLoss, span: Floats
) -> tuple[Floats, tuple[Floats, Floats]]:
    """Each task's a; and the sums of a a', and of its products with the Hessians, as triangles."""
    rows = block.design.project(span) / per_row(block.task_scale, block.starts)[:, None]
    curvature = loss.curvature(block.y, fit.fitted)
    pulls, hessians = _task_moments(
        np.ascontiguousarray(rows), block.starts, block.weight * fit.slopes,
        block.weight * curvature,
    )  # fmt: skip
    left, right = np.triu_indices(len(span))
    return pulls, (pulls.T @ pulls, hessians.T @ (pulls[:, left] * pulls[:, right]))


def _moved(block: Block, fit: BlockFit, pulls: Floats, loss: ConvexLoss, move: Floats) -> Floats:
    along = block.design.predict(pulls @ move / block.task_scale[:, None])
    return fit.slopes + loss.curvature(block.y, fit.fitted) * along


@jit
def _task_moments(
    rows: Floats, starts: Ints, slopes: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    n_tasks, rank = len(starts) - 1, rows.shape[1]
    pulls, hessians = np.zeros((n_tasks, rank)), np.empty((n_tasks, rank * (rank + 1) // 2))
    for t in range(n_tasks):
        place = 0
        for j in range(rank):
            for i in range(starts[t], starts[t + 1]):
                pulls[t, j] += slopes[i] * rows[i, j]
            for k in range(j, rank):
                total = 0.0
                for i in range(starts[t], starts[t + 1]):
                    total += weight[i] * rows[i, j] * rows[i, k]
                hessians[t, place] = total
                place += 1
    return pulls, hessians
