"""How an iteration ended, and how one that stopped short reaches the user.

Every iterative method returns a `Status`. A caller that cannot act on it calls `note`, and the
estimator's `warning_if_short` turns what was noted during a fit into one warning.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_noted: ContextVar[list["Status"] | None] = ContextVar("noted", default=None)


@dataclass(frozen=True)
class Status:
    method: str  # for messages, such as "the search for the effects' mode"
    converged: bool
    n_iter: int

    def note(self) -> None:
        noted = _noted.get()
        if noted is not None and not self.converged:
            noted.append(self)


@contextmanager
def noting() -> Iterator[list[Status]]:
    """Collect the statuses that are noted inside, also on manyfit's threads, and pass none on."""
    noted: list[Status] = []
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


@contextmanager
def warning_if_short(remedy: str) -> Iterator[None]:
    """Around a fit, in the public method."""
    from sklearn.exceptions import ConvergenceWarning

    with noting() as noted:
        yield
    if noted:
        steps = {status.method: status.n_iter for status in noted}
        listed = "; ".join(f"{method} after {n:,} steps" for method, n in sorted(steps.items()))
        message = f"The fit may be inexact. These stopped short: {listed}. {remedy}"
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
