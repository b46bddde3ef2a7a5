"""The families of members, one file each. A new one joins `PROPOSERS`, and so inherits its tests.

Their order matters. A later one may build on `Contest.foundations`, and may spare itself
work if what came before is far ahead.
"""

from collections.abc import Iterator
from functools import wraps

from manyfit._default.contest import Contest, Proposer
from manyfit._default.member import Member
from manyfit._default.members import (
    baselines,
    directions,
    drift,
    interaction,
    kernel,
    lags,
    linear,
    other_losses,
    _timeless(tensor.propose),
    _timeless(kernel.propose),
    _timeless(trees.propose),
    sparse_trees.propose,
]
