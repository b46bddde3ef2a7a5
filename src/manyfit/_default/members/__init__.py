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
    curves,
    dictionary,
    directions,
    drift,
    interaction,
    kernel,
    lags,
    linear,
    other_losses,
    sparse_trees,
    tensor,
    theta,
    trees,
)


def _timeless(propose: Proposer) -> Proposer:
    """For members that know no drift, and so cannot catch up where a series' own past decides."""

    @wraps(propose)
    def unless_hopeless(contest: Contest) -> Iterator[Member]:
        linear = contest.foundations[-1].slopes.validated
        is_lost = contest.grids and (contest.is_bare_history or contest.is_hopeless(linear))
        if not is_lost or contest.shared == "trees":
            yield from propose(contest)

    return unless_hopeless


PROPOSERS: list[Proposer] = [
    baselines.propose,
    linear.propose,
    other_losses.propose,
    theta.propose,
    lags.propose,
    _timeless(directions.propose),
    _timeless(dictionary.propose),
    interaction.propose,
    drift.propose,
    _timeless(tensor.propose),
    _timeless(kernel.propose),
    curves.propose,
    _timeless(trees.propose),
    sparse_trees.propose,
]
