"""A compiled active-set method for one small quadratic over a ball of block norms.

    minimise  q(code) + price * size(code)   subject to   size(code) <= radius

`size` sums the Euclidean norms of consecutive blocks of `width` entries. The price is at least
`faint`, which picks the smallest code where many fit equally well, as they do for a task with fewer
rows than atoms.

A Frank-Wolfe step brings one block in; Newton steps move the blocks in use and drop those that
reach zero. On the l1 ball that ends at the exact answer. Projected gradients were not used because
their speed depends on the conditioning, which is poor just when rows are few.
"""

import numpy as np

from manyfit._methods.numerics.compiled import jit
from manyfit._methods.rows.ridge import cholesky, cholesky_solve
from manyfit._typing import Array

# The rows of the scratch array. The first three are indexed by position among the entries in use.
STEP, YIELD, NORMAL, TRIAL, NORMS = range(5)
SCRATCH_ROWS = 5
STUCK, MOVED, DROPPED = range(3)


@jit
def block_norm(vector: Array, first: int, width: int) -> float:
    if width == 1:
        return abs(vector[first])
    total = 0.0
    for j in range(first, first + width):
        total += vector[j] ** 2
    return np.sqrt(total)


@jit
def code_size(code: Array, width: int) -> float:
    total = 0.0
    for first in range(0, len(code), width):
        total += block_norm(code, first, width)
    return total


@jit
def minimise_in_ball(
    gram: Array,
    gradient: Array,
    code: Array,
    width: int,
    radius: float,
    price: float,
    faint: float,
    factor: Array,
    scratch: Array,
    used: Array,
) -> None:
    """Move a feasible `code` to the minimum, keeping q's `gradient` at it up to date.

    `gram` is q's Hessian. The last three arguments are work space.
    """
    outcome = MOVED
    for iteration in range(100 + 20 * len(code)):
        size, pull = code_size(code, width), 0.0
        for j in range(len(code)):
            pull -= gradient[j] * code[j]
        multiplier = max(price, pull / size) if size >= radius * (1 - 1e-10) else price
        # How far the blocks in use, and the worst of the others, are from optimality.
        inside, outside, newcomer = 0.0, 0.0, 0
        for first in range(0, len(code), width):
            norm = block_norm(code, first, width)
            if norm > 0:
                for j in range(first, first + width):
                    inside = max(inside, abs(gradient[j] + multiplier * code[j] / norm))
            elif block_norm(gradient, first, width) - multiplier > outside:
                outside, newcomer = block_norm(gradient, first, width) - multiplier, first
        if outcome == STUCK:
            inside = 0.0
        if max(inside, outside) <= 1e-2 * faint + 1e-7 * multiplier:
            return
        settled = size == 0 or (iteration > 0 and outcome != DROPPED)
        if inside == 0 or (settled and outside > 2 * inside):
            entered = _enter(gram, gradient, code, width, radius, price, newcomer, scratch[TRIAL])
            if not entered:
                return
        outcome = _newton_step(gram, gradient, code, width, radius, price, factor, scratch, used)


@jit
def _enter(
    gram: Array,
    gradient: Array,
    code: Array,
    width: int,
    radius: float,
    price: float,
    first: int,
    move: Array,
) -> bool:
    """Go as far as pays towards the ball's best point in the unused block at `first`."""
    for j in range(len(code)):
        move[j] = -code[j]
    reach = radius / block_norm(gradient, first, width)
    for j in range(first, first + width):
        move[j] = -reach * gradient[j]
    slope, curvature = _along(gram, gradient, move)
    slope += price * (radius - code_size(code, width))
    if not slope < 0:
        return False
    length = -slope / max(curvature, -slope)
    for j in range(len(code)):
        move[j] *= length
    _apply(gram, gradient, code, move)
    return True


@jit
def _along(gram: Array, gradient: Array, move: Array) -> tuple[float, float]:
    """The first and second derivatives of q along `move`."""
    slope, curvature = 0.0, 0.0
    for j in range(len(move)):
        if move[j] != 0:
            total = 0.0
            for k in range(len(move)):
                total += gram[j, k] * move[k]
            slope += gradient[j] * move[j]
            curvature += total * move[j]
    return slope, curvature


@jit
def _apply(gram: Array, gradient: Array, code: Array, move: Array) -> None:
    for j in range(len(move)):
        if move[j] != 0:
            code[j] += move[j]
            for k in range(len(move)):
                gradient[k] += gram[j, k] * move[j]


@jit
def _face_system(
    gram: Array,
    gradient: Array,
    code: Array,
    width: int,
    price: float,
    factor: Array,
    scratch: Array,
    used: Array,
) -> int:
    """Solve the Lagrangian's Hessian on the entries in use for -gradient and for the normal."""
    count = 0
    for first in range(0, len(code), width):
        norm = block_norm(code, first, width)
        if norm == 0:
            continue
        bend = max(block_norm(gradient, first, width), price) / norm if width > 1 else 0.0
        for j in range(first, first + width):
            used[count] = j
            scratch[STEP, count], scratch[NORMS, count] = -gradient[j], norm
            scratch[NORMAL, count] = scratch[YIELD, count] = code[j] / norm
            for k in range(count + 1):
                factor[count, k] = gram[j, used[k]]
            for k in range(count - (j - first), count + 1):
                factor[count, k] -= bend * scratch[NORMAL, count] * scratch[NORMAL, k]
            # Where there is no curvature the step is then long, and ends by dropping a block.
            factor[count, count] += bend + 1e-13 * (gram[j, j] + bend) + 1e-6 * price / norm
            count += 1
    cholesky(factor, count)
    cholesky_solve(factor, count, scratch, STEP)
    cholesky_solve(factor, count, scratch, YIELD)
    return count


@jit
def _newton_step(
    gram: Array,
    gradient: Array,
    code: Array,
    width: int,
    radius: float,
    price: float,
    factor: Array,
    scratch: Array,
    used: Array,
) -> int:
    count = _face_system(gram, gradient, code, width, price, factor, scratch, used)
    size = code_size(code, width)
    growth, give = 0.0, 0.0
    for k in range(count):
        growth += scratch[NORMAL, k] * scratch[STEP, k]
        give += scratch[NORMAL, k] * scratch[YIELD, k]
    if not give > 0:
        return STUCK
    multiplier = max(price, (size + growth - radius) / give)
    length, leaving = 1.0, -1
    for first in range(0, count, width):
        shrink = 0.0
        for k in range(first, first + width):
            scratch[STEP, k] -= multiplier * scratch[YIELD, k]
            shrink -= scratch[NORMAL, k] * scratch[STEP, k]
        if shrink * length > scratch[NORMS, first]:
            length, leaving = scratch[NORMS, first] / shrink, first
    trial = scratch[TRIAL]
    for _ in range(30):
        for j in range(len(code)):
            trial[j] = 0.0
        for k in range(count):
            if leaving < 0 or not leaving <= k < leaving + width:
                trial[used[k]] = code[used[k]] + length * scratch[STEP, k]
        # A straight step leaves a curved boundary. Coming back by the cheapest way, rather than
        # by scaling alone, keeps steps long when q is badly conditioned.
        excess = code_size(trial, width) - radius
        if excess > 0 and width > 1:
            for k in range(count):
                if trial[used[k]] != 0:
                    trial[used[k]] -= excess / give * scratch[YIELD, k]
        reached = code_size(trial, width)
        scale = radius / max(reached, radius)
        for j in range(len(code)):
            trial[j] = scale * trial[j] - code[j]
        slope, curvature = _along(gram, gradient, trial)
        change = slope + curvature / 2 + price * (scale * reached - size)
        rounding = 1e-14 * multiplier * size
        if change <= rounding:
            _apply(gram, gradient, code, trial)
            return DROPPED if leaving >= 0 else MOVED if change < -rounding else STUCK
        length, leaving = length / 2, -1
    return STUCK
