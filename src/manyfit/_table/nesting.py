"""How one column of ids stands to another."""

import numpy as np

from manyfit._typing import Floats, Ints

LEAST_PAIRS, LEAST_SCORE = 12, 5.0  # and deviations, for pairs to be seen to differ
LEAST_FILLED = 0.2  # of all pairs that could occur; ids that restart use the same numbers
BY_CHANCE = 3.5  # deviations of the variance of ids that by themselves mean nothing


def renames(codes: Ints, others: Ints) -> bool:
    """Whether each code goes with just one of the others, and the other way round."""
    partner = np.zeros((2, max(codes.max(), others.max()) + 2), int)
    partner[0, codes], partner[1, others] = others, codes
    return bool((partner[0, codes] == others).all() and (partner[1, others] == codes).all())


def restarts_in(ids: Ints, sites: Ints, y: Floats) -> bool:
    """Whether id 1 at one site has nothing to do with id 1 at another.

    The pairs then differ, and an id has no effect across the sites. This is an analysis of variance
    on the ranks of y.
    """
    if not len(y):
        return False
    _, first, pair, sizes = np.unique(ids * (sites.max() + 1) + sites, True, True, True)
    ids, sites = (np.unique(codes[first], return_inverse=True)[1] for codes in (ids, sites))
    n_pairs, n_ids, n_sites = len(first), ids.max() + 1, sites.max() + 1
    freedom = n_pairs - n_ids - n_sites + 1
    is_grid = n_pairs >= LEAST_FILLED * n_ids * n_sites and 2 * freedom >= n_ids
    if not is_grid or freedom < LEAST_PAIRS or np.mean(sizes > 1) < 0.5:
        return False
    ordered = np.sort(y)
    ranks = np.searchsorted(ordered, y) + np.searchsorted(ordered, y, "right")
    means = np.bincount(pair, ranks) / sizes
    noise = ((ranks - means[pair]) ** 2).sum() / (len(y) - n_pairs) * np.mean(1 / sizes)
    left = means = means - _means(means, sites)
    for codes in (ids, sites) * 3:
        left = left - _means(left, codes)
    between = left @ left / freedom
    of_ids = means @ means / (n_pairs - n_sites) - between
    error = noise * np.sqrt(2 / freedom + 2 / (len(y) - n_pairs))
    by_chance = between * np.sqrt(2 * n_ids / n_pairs / freedom)
    has_no_effect = of_ids < BY_CHANCE * by_chance
    return bool(has_no_effect and between - noise > max(LEAST_SCORE * error, noise))


def _means(values: Floats, codes: Ints) -> Floats:
    return (np.bincount(codes, values) / np.bincount(codes))[codes]
