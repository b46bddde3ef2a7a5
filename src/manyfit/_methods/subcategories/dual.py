"""Compiled steps of dual coordinate ascent for the convex step.

A row has up to two *terms*: 0 scores it with the shared weights, 1 with its task's. A term has one
dual variable a subcategory; they are at least 0 and sum to at most the term's cost. Those of a
positive row are 0 outside the subcategory that it is assigned to. `weights[0]` holds the shared
weights and `weights[1 + t]` the offsets of task t, packed as `Examples` describes. They are the
sums of ``sign * dual * row`` times `rates[0]` and `rates[1]`, the inverses of the two ridges.
"""

from typing import Any

import numpy as np

from manyfit._methods.numerics.compiled import jit
from manyfit._typing import Array


@jit
def _dot(rows: Any, i: int, weights: Array) -> float:
    values, columns, starts, shift, _ = rows
    row = values[starts[i] : starts[i + 1]]
    total = weights[-2] * shift[i] + weights[-1]
    if len(columns):
        places = columns[starts[i] : starts[i + 1]]
        for j in range(len(row)):
            total += row[j] * weights[places[j]]
    else:
        for j in range(len(row)):
            total += row[j] * weights[j]
    return total


@jit
def _add(rows: Any, i: int, step: float, weights: Array) -> None:
    values, columns, starts, shift, _ = rows
    row = values[starts[i] : starts[i + 1]]
    weights[-2] += step
    weights[-1] += step * shift[i]
    if len(columns):
        places = columns[starts[i] : starts[i + 1]]
        for j in range(len(row)):
            weights[places[j]] += step * row[j]
    else:
        for j in range(len(row)):
            weights[j] += step * row[j]


@jit
def _score(rows: Any, i: int, weights: Array, used: Array, out: Array) -> None:
    for k in range(len(used)):
        if used[k]:
            out[0, k] = out[1, k] = _dot(rows, i, weights[0, k])
            if len(weights) > 1:
                out[1, k] += _dot(rows, i, weights[1 + rows[4][i], k])
        else:
            out[0, k] = out[1, k] = -np.inf


@jit
def _apply(rows: Any, i: int, sign: float, change: Array, rates: Array, weights: Array) -> None:
    for k in range(change.shape[1]):
        both = change[0, k] + change[1, k]
        if both != 0 and rates[0] > 0:
            _add(rows, i, sign * both * rates[0], weights[0, k])
        if change[1, k] != 0:
            _add(rows, i, sign * change[1, k] * rates[1], weights[1 + rows[4][i], k])


@jit
def accumulate(rows: Any, sign: Array, change: Array, rates: Array, weights: Array) -> None:
    """Add to `weights` what a change of the dual variables adds."""
    for i in range(len(sign)):
        _apply(rows, i, sign[i], change[i], rates, weights)


@jit
def score_rows(rows: Any, chosen: Array, weights: Array, used: Array, scores: Array) -> None:
    """Fill `scores[chosen]`, (n, 2, n_subcategories), with -inf for unused subcategories."""
    for i in chosen:
        _score(rows, i, weights, used, scores[i])


@jit
def _slack(sign: float, assigned: int, scores: Array, dual: Array) -> tuple[float, float]:
    """One term's largest shortfall from the margin, and the shortfalls weighted by its duals."""
    if sign > 0:
        return 1 - scores[assigned], dual[assigned] * (1 - scores[assigned])
    largest, weighted = -np.inf, 0.0
    for k in range(len(scores)):
        largest = max(largest, 1 + scores[k])
        if dual[k] > 0:
            weighted += dual[k] * (1 + scores[k])
    return largest, weighted


@jit
def measure(terms: Any, scores: Array, dual: Array) -> tuple[float, float]:
    """The loss and the duality gap, which is a sum over terms."""
    sign, cost, assigned, _ = terms
    loss = gap = 0.0
    for i in range(len(sign)):
        for term in range(2):
            if cost[i, term] > 0:
                slack, weighted = _slack(sign[i], assigned[i, term], scores[i, term], dual[i, term])
                loss += cost[i, term] * max(slack, 0.0)
                gap += cost[i, term] * max(slack, 0.0) - weighted
    return loss, gap


@jit
def _project(values: Array, cap: float) -> None:
    """Onto {a >= 0, sum(a) <= cap}, by raising a threshold until it settles (Michelot, 1986)."""
    threshold = 0.0
    for _ in range(len(values) + 1):
        total, count = 0.0, 0
        for value in values:
            if value > threshold:
                total += value
                count += 1
        if count == 0 or (total - cap) / count <= threshold:
            break
        threshold = (total - cap) / count
    for k in range(len(values)):
        values[k] = max(values[k] - threshold, 0.0)


@jit
def ascend(
    rows: Any, terms: Any, active: Array, rates: Array, used: Array, dual: Array, weights: Array,
    target: float, budget: int, state: int,
) -> int:  # fmt: skip
    """Maximise over one term's duals at a time, in random order. Returns the rows visited.

    Stops after `budget` visits, or a sweep whose terms' gaps sum to `target` or less. A row at rest
    far from the margin leaves `active`, as in LIBLINEAR (Hsieh et al., 2008).
    """
    sign, cost, assigned, squares = terms
    scores, change = np.empty((2, len(used))), np.empty((2, len(used)))
    proposal = np.empty(len(used))
    size, visits, far = len(active), 0, 0.3
    while size and visits < budget:
        for place in range(size - 1):
            state = (state * 48271 + 1) % 2147483647
            other = place + state % (size - place)
            active[place], active[other] = active[other], active[place]
        gap, kept, largest_move = 0.0, 0, 0.0
        for place in range(size):
            i, stays = active[place], False
            _score(rows, i, weights, used, scores)
            for term in range(2):
                for k in range(len(used)):
                    change[term, k] = 0.0
                if cost[i, term] == 0:
                    continue
                slack, weighted = _slack(sign[i], assigned[i, term], scores[term], dual[i, term])
                gap += cost[i, term] * max(slack, 0.0) - weighted
                curvature = squares[i] * (rates[0] + term * rates[1])
                for k in range(len(used)):
                    proposal[k] = 0.0
                    if used[k] and (sign[i] < 0 or k == assigned[i, term]):
                        proposal[k] = dual[i, term, k] + (1 - sign[i] * scores[term, k]) / curvature
                _project(proposal, cost[i, term])
                move = 0.0
                for k in range(len(used)):
                    step = proposal[k] - dual[i, term, k]
                    if abs(step) * curvature > 1e-13:
                        change[term, k], dual[i, term, k] = step, proposal[k]
                        scores[1, k] += sign[i] * step * squares[i] * rates[0]
                        move = max(move, abs(step) * curvature)
                largest_move = max(largest_move, move)
                stays = stays or move > 0 or abs(slack) < far
            _apply(rows, i, sign[i], change, rates, weights)
            if stays:
                active[kept] = i
                kept += 1
        visits += size
        size, far = kept, min(largest_move, 0.3)
        if gap <= target:
            break
    return visits
