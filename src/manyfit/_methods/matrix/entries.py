"""The observed cells of a matrix or a tensor."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from manyfit._typing import Array


@dataclass(frozen=True)
class Entries:
    """Observations; a cell may have several."""

    cells: Array  # (n_entries, n_modes): positions along each mode
    y: Array  # (n_entries,)
    count: Array  # (n_entries,): how many observations each stands for, above 0
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.y)

    def subset(self, rows: Any) -> "Entries":
        """Some of the entries, in an array of the same shape."""
        return replace(self, cells=self.cells[rows], y=self.y[rows], count=self.count[rows])

    def totals(self, mode: int) -> Array:
        """The number of observations at each position along a mode."""
        return np.bincount(self.cells[:, mode], self.count, self.shape[mode])
