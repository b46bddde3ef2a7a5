"""The families of members, one file each. A new one joins `PROPOSERS`, and so inherits its tests.

Their order matters. A later one may build on `Contest.foundations`, and may spare itself
work if what came before is far ahead.
"""

from manyfit._default.contest import Proposer
from manyfit._default.members import (
    baselines,
    directions,
    drift,
    interaction,
    kernel,
    linear,
    other_losses,
    sparse_trees,
    tensor,
    trees,
)

PROPOSERS: list[Proposer] = [
    baselines.propose,
    linear.propose,
    other_losses.propose,
    directions.propose,
    interaction.propose,
    drift.propose,
    tensor.propose,
    kernel.propose,
    trees.propose,
    sparse_trees.propose,
]
