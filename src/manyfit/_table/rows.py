"""Labelled rows as numbers, which is how every released method takes them."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._model.likelihoods import Loss
from manyfit._model.likelihoods.numeric import LogLink
from manyfit._model.matrices import Matrix
from manyfit._table.copies import Observations, find_observations
from manyfit._typing import Array


@dataclass(frozen=True)
class Rows:
    """Observations in the user's order. Several may use one row of X, as those of a wide y do."""

    X: Matrix
    task: Array  # 0 .. n_tasks - 1
    n_tasks: int
    y: Array  # a number, or a class's position among the sorted labels
    count: Array  # sample weights, all positive
    source: Array | None = None  # each observation's row of X, unless that is its own position
    n_classes: int = 0  # 0 for regression
    offset: Array | None = None  # a fixed part of each observation's link: the log of its exposure

    @property
    def n_groups(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    def task_counts(self) -> Array:
        return np.bincount(self.task, self.count, self.n_tasks)

    def row_counts(self) -> Array:
        """How often each row of X counts."""
        if self.source is None:
            return self.count
        return np.bincount(self.source, self.count, self.X.shape[0])

    def observations(self, meaning: str, is_discrete: bool | None = None) -> Observations:
        task = self.task
        if self.offset is not None and self.offset.any():  # it tells rows apart too
            task = task + self.n_tasks * np.unique(self.offset, return_inverse=True)[1]
        return find_observations(
            self.X, task, self.y, self.count, meaning, source=self.source,
            is_discrete=is_discrete,
        )  # fmt: skip

    def independent(self, found: Observations) -> "Rows":
        """With copies merged and counts spelled out. X stays whole."""
        kept, count = found.rows()
        return replace(self, count=count) if kept is None else self.take(kept, count)

    def take(self, kept: Array, count: Array) -> "Rows":
        """These observations, with these weights. X stays whole."""
        source = kept if self.source is None else self.source[kept]
        offset = None if self.offset is None else self.offset[kept]
        return replace(
            self, task=self.task[kept], y=self.y[kept], count=count, source=source, offset=offset
        )

    def under(self, loss: Loss, target: object = None) -> "Rows":
        """Refuse a y that the loss cannot take; `target` is its name. A log link has an offset."""
        if not isinstance(loss, LogLink):
            return self
        bad = np.flatnonzero(~loss.admits(self.y))
        if len(bad):
            places = bad if self.source is None else self.source[bad]
            name = repr(target) if isinstance(target, str) and target else "y"
            raise ValueError(
                f"In the target {name}, row {places.min()} has {self.y[bad[places.argmin()]]:g}, "
                f"but loss={loss.name!r} needs it to be {loss.requirement}. Correct or drop the "
                f"{len(bad):,} row(s) like it, or choose another loss."
            )
        return replace(self, offset=np.zeros(len(self.y))) if self.offset is None else self
