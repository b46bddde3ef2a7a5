"""A y with several targets. Each has a contest of its own, on common folds of whole rows.

Some members are learned from all targets at once, before the contests. The more work the table's
shape promises, the fewer other members each target tries.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from manyfit._default.contest import Contest, Proposer
from manyfit._default.member import Member
from manyfit._default.members import (
    PROPOSERS,
    baselines,
    drift,
    kernel,
    lags,
    linear,
    other_losses,
    theta,
    trees,
)
from manyfit._default.targets import boosted, forest, together
from manyfit._default.targets.table import Targets
from manyfit._methods.kernels.covariance import Basis
from manyfit._model.similarity import Dot

FEW_TARGETS = 8  # up to this many, each has all that it would have alone
OVERHEAD_ROWS = 200  # a contest costs as much as this many more rows
MANY_CELLS = 40_000  # with that overhead; past it, each target has one kind of trees at most
KERNEL_WORK = 3e7  # measured cells times a kernel's features, for those to be learned together


def proposers(table: Targets, shared: str) -> Callable[[int], list[Proposer]]:
    """Learn what the targets share, and give each one's proposers."""
    study, n_cells = table.study, len(table.cells[0])
    is_large = len(table) > FEW_TARGETS and n_cells + OVERHEAD_ROWS * len(table) > MANY_CELLS
    is_sparse = study.inputs.sparse is not None
    study.report("Learning what the targets share", 0.0)
    if shared == "auto":
        shapes = kernel.learn_shapes(study, list(zip(table.rows, table.z, strict=True)))
    else:
        shapes = [Basis(Dot(own.start, own.stop), np.zeros((0, 0)), None) for own in study.blocks]
    own = PROPOSERS
    if is_large:
        cheap = (baselines, linear, other_losses, theta, lags, drift)
        own = [*(family.propose for family in cheap), *[_first_trees] * (not is_sparse)]

    lines = [basis for basis in shapes if basis.projection is None]
    curves = [basis.projection for basis in shapes if basis.projection is not None]
    alone = "linear, on many features" if is_large and is_sparse else None
    joint = [together.for_targets(table, lines, "linear, with related targets", alone)]
    if 0 < n_cells * sum(map(len, curves)) <= KERNEL_WORK:
        joint.append(together.for_targets(table, shapes, "kernel, with related targets"))
    if shared != "linear":
        joint += filter(None, [forest.for_targets(table), boosted.for_targets(table)])
    return lambda j: [*own, *(learned(j) for learned in joint)]


def _first_trees(contest: Contest) -> Iterator[Member]:
    return islice(trees.propose(contest), 1)
