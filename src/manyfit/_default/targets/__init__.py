"""A y with several targets. Each has a contest of its own, on common folds of whole rows."""

from collections.abc import Callable

from manyfit._default.contest import Proposer
from manyfit._default.members import PROPOSERS
from manyfit._default.targets.table import Joint, Targets

JOINT: list[Joint] = []


def proposers(table: Targets, shared: str) -> Callable[[int], list[Proposer]]:
    """Learn what the targets share, and give each one's proposers."""
    joint = [learn(table) for learn in JOINT]
    return lambda j: [*PROPOSERS, *(own(j) for own in joint)]
