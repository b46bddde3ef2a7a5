"""The default: propose members, validate them on common folds, blend them, and calibrate."""

from collections.abc import Sequence

import numpy as np

from manyfit._default.assemble import assemble
from manyfit._default.blend import Blend
from manyfit._default.calibrate import (
    Outcome,
)
from manyfit._default.contest import Contest, Proposer
from manyfit._default.folds import with_level_splits
from manyfit._default.members import PROPOSERS
from manyfit._default.overshoot import capped, find_cap
from manyfit._default.sizes import rescaled
from manyfit._default.study import Split, Study
from manyfit._progress import part


def fit_default(
    study: Study, splits: list[Split], shared: str, noise: str,
    proposers: Sequence[Proposer] = PROPOSERS,
) -> Outcome:  # fmt: skip
    if not splits:  # a single row
        splits = [Split(np.ones(len(study), bool), np.arange(len(study)))]
    study = rescaled(study, splits)
    splits, level_splits = with_level_splits(study, splits)
    contest = Contest(study, splits, shared, noise)
    for turn, propose in enumerate(proposers):
        contest.report = part(study.report, turn, len(proposers) + 1)
        for member in propose(contest):  # one by one, so that the proposer sees how they fare
            contest.members.append(member)
    study.report("Blending", len(proposers) / (len(proposers) + 1))
    cap = find_cap(study, contest.members) if contest.may_grow_trees else np.inf
    contest.members = [capped(member, study, cap) for member in contest.members]
    return assemble(contest, Blend.find(contest, level_splits), cap)
