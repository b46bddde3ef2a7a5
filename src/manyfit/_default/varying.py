"""The slopes of one grouping."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from manyfit._typing import Floats

if TYPE_CHECKING:
    from manyfit._default.study import Study


@dataclass(frozen=True)
class Slopes:
    """The directions of the design along which levels differ. The first is the intercept."""

    basis: Floats  # (q, width)
    structure: Literal["full", "diagonal"] = "diagonal"
    centers: Floats | None = None  # (n_tasks, q), if each task's slopes turn about its own mean
    prior: Floats | None = None  # (n_outputs, q, q), if it was learned elsewhere and is to stay
    optimism: Floats | None = None  # what a row's part in that prior adds to its held-out link
    degrees: float = 0.0  # of freedom, spent on all rows to pick the slopes and their variances

    def columns(self, study: "Study") -> Floats:
        columns = study.inputs.design @ self.basis.T
        return columns if self.centers is None else columns - self.centers[study.task]
