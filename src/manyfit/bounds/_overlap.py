"""Whether rows that are said to be held out include training rows.

Fresh rows of discrete data match training rows too, but no more often than the rows of either table
match each other. Each test here asks whether chance explains the matches.
"""

import numpy as np
from scipy.special import bdtr, bdtrc

from manyfit._predictors.row_sample import KEPT, TARGET_BITS, RowSample
from manyfit._typing import Array, Ints

UNLIKELY = 1e-5
FEWEST_MATCHES = 10  # among rows that never repeat otherwise


def overlaps(sample: RowSample, hashes: Array) -> bool:
    share = len(hashes) / (len(hashes) + sample.n_rows)
    if len(sample.hashes) == KEPT:
        hashes = hashes[hashes <= sample.hashes[-1]]
    distinct, place = np.unique(np.append(sample.hashes, hashes), return_inverse=True)
    known, given = np.split(place, [len(sample.hashes)])
    old = np.bincount(known, sample.counts, len(distinct)).astype(int)
    new = np.bincount(given, minlength=len(distinct))
    inputs = np.unique(distinct >> TARGET_BITS, return_inverse=True)[1]
    if _repeat_a_design(old, new, inputs):
        return False
    return _too_many_pairs(old, new, share) or _never_exceed(old, new, inputs, share)


def _pairs(old: Ints, new: Ints) -> tuple[int, int]:
    """Of the values that occur twice in all, how many are in both tables and how many in one."""
    twice = old + new == 2
    return int(np.sum(twice & (old == 1))), int(np.sum(twice & (old != 1)))


def _repeat_a_design(old: Ints, new: Ints, inputs: Ints) -> bool:
    """Whether the same inputs were measured again: they recur with other targets, beyond chance."""
    old_inputs, new_inputs = (np.bincount(inputs, counts).astype(int) for counts in (old, new))
    differing = (old_inputs == 1) & (new_inputs == 1) & (np.bincount(inputs) == 2)
    return bool(differing.sum() > 2 * _pairs(old_inputs, new_inputs)[1])


def _too_many_pairs(old: Ints, new: Ints, share: float) -> bool:
    """Two fresh rows that are equal lie in different tables with the chance 2 share (1 - share).

    It is tripled, since the tasks' own shares may differ, up to the most that a split can give.
    """
    across, within = _pairs(old, new)
    if max(old.max(), new.max()) == 1:
        return across >= FEWEST_MATCHES
    chance = min(6 * share * (1 - share), 2 / 3)
    return bool(across and bdtrc(across - 1, across + within, chance) < UNLIKELY)


def _never_exceed(old: Ints, new: Ints, inputs: Ints, share: float) -> bool:
    """Whether no row is here more often than in training, though fresh ones would be."""
    # Inputs that always have the same target recur alike in any balanced design.
    telling = (np.bincount(inputs)[inputs] > 1) | (old <= 2)
    total = (old + new)[telling & (new > 0)]
    chance = np.log(bdtr(total // 2, total, share)).sum() if (new <= old).all() else 0.0
    return bool(chance < np.log(UNLIKELY))
