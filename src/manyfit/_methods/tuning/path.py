"""The one way in which a value is tuned: follow a path of settings until it stops paying."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Trial = TypeVar("Trial")
Step = TypeVar("Step")


def follow(
    start: Trial,
    steps: Iterable[Step],
    attempt: Callable[[Trial, Step], Trial],
    gains: Callable[[Trial, Trial], bool],
    gives_up: Callable[[list[Trial], Trial], bool] = lambda misses, best: True,
) -> Trial:
    """Return the best trial. `attempt` gets the trial before, from which it may start warm.

    A trial becomes the best if it `gains` on it. After any other, `gives_up` sees all the misses
    since the best; by default the first is enough.
    """
    best, misses = start, list[Trial]()
    for step in steps:
        trial = attempt(misses[-1] if misses else best, step)
        if gains(trial, best):
            best, misses = trial, []
            continue
        misses.append(trial)
        if gives_up(misses, best):
            break
    return best
