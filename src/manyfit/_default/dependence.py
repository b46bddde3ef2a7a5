"""Learning which forecasts err together, from pairs of rows that one fold held out."""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from manyfit._default.shares import fold_numbers
from manyfit._default.study import Split, Study
from manyfit._model.dependence import Surprise
from manyfit._model.terms.drift import track_levels
from manyfit._model.terms.learning import EVERYONE
from manyfit._typing import Floats, Ints

PAIRS = 10_000  # that are drawn for each kind of surprise
LEAST_SHARE = 1e-4


def find_surprises(
    study: Study, splits: list[Split], rows: Ints, scores: Floats
) -> tuple[Surprise, ...]:
    """The products of two rows' normal scores are regressed on each surprise's correlation."""
    time, rng = study.inputs.time, np.random.default_rng(study.seed)
    assert time is not None
    fold, inputs = fold_numbers(splits)[rows], study.inputs.take(rows)
    lead = time[rows] - np.array([time[split.train].max() for split in splits])[fold]
    lead = lead if lead.min() > 0 else time[rows] - time.min() + 1  # the user's folds look back too
    groupings = [EVERYONE, *range(len(study.n_levels))]
    kinds = [Surprise(g, lasts) for g in groupings for lasts in (True, False)]
    levels = {g: track_levels(inputs, g) for g in groupings}
    pairs = np.hstack(
        [_pairs([fold, levels[k.grouping], lead * (not k.lasts)], rng) for k in kinds]
    )
    a, b = pairs[:, pairs[0] != pairs[1]]
    if not len(a):
        return ()
    is_same = {g: 1.0 * (level[a] == level[b]) * (level[a] >= 0) for g, level in levels.items()}
    design = np.column_stack([k.correlation(is_same[k.grouping], lead[a], lead[b]) for k in kinds])
    scores = scores.clip(-4, 4)
    shares = nnls(design, scores[a] * scores[b] / (np.mean(scores**2) or 1.0))[0]
    shares /= max(1.0, shares.sum())
    found = [replace(kind, share=float(share)) for kind, share in zip(kinds, shares, strict=True)]
    return tuple(kind for kind in found if kind.share > LEAST_SHARE)


def _pairs(keys: list[np.ndarray], rng: np.random.Generator) -> Ints:
    """(2, PAIRS): random rows, each with a random one that has the same keys."""
    order = np.lexsort(keys)
    group = np.append(0, np.any([np.diff(key[order]) != 0 for key in keys], axis=0).cumsum())
    first = rng.integers(len(order), size=PAIRS)
    start, end = (np.searchsorted(group, group[first], side) for side in ("left", "right"))
    return order[np.array([first, rng.integers(start, end)])]
