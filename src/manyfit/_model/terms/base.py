"""What a model asks of each of its summands, and the rows that it hands them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from manyfit._model.matrices import Sparse
from manyfit._model.terms.learning import Learner, News
from manyfit._typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from manyfit._model.terms.effects import Effects

Source = str | tuple[int, ...]
"""What a share of the variance is owed to: "features", "time", or some groupings together."""


@dataclass(frozen=True)
class Inputs:
    """Rows in the model's own units."""

    values: Floats  # (n, n_features): numbers and categories' codes, NaN if empty or unseen
    design: Floats  # (n, width): a column of ones, then the features as linear terms take them
    levels: Ints  # (n, n_groupings), the task first: each row's level, -1 if empty or unseen
    offset: Floats  # (n,): the logarithm of the exposure, or 0
    time: Floats | None = None  # (n,)
    sparse: "Sparse | None" = None  # features too many for `values`: scaled, and never empty
    trials: Floats | None = None  # (n,): the members then predict the share that succeed

    def __len__(self) -> int:
        return len(self.offset)

    def as_new(self, grouping: int = 0) -> Self:
        """The same rows, as if their levels of this grouping had never been seen."""
        is_other = np.arange(self.levels.shape[1]) != grouping
        return replace(self, levels=np.where(is_other, self.levels, -1))

    def take(self, rows: Ints | Bools | slice) -> Self:
        parts = ((field.name, getattr(self, field.name)) for field in fields(self))
        return replace(self, **{name: part[rows] for name, part in parts if part is not None})


@dataclass
class Parts:
    """A link split by where it comes from. Every array starts with the axes (n, n_outputs)."""

    baseline: Floats
    values: Floats  # a part for each column of `Inputs.values`
    design: Floats  # and of `Inputs.design`
    levels: Floats  # and of `Inputs.levels`
    time: Floats
    sparse: Floats  # a part for each column of `Inputs.sparse`

    @classmethod
    def zeros(cls, inputs: Inputs, n_outputs: int) -> Self:
        shape = (len(inputs), n_outputs)
        wide = (inputs.values, inputs.design, inputs.levels)
        values, design, levels = (np.zeros((*shape, part.shape[1])) for part in wide)
        sparse = np.zeros((*shape, 0 if inputs.sparse is None else inputs.sparse.shape[1]))
        return cls(np.zeros(shape), values, design, levels, np.zeros(shape), sparse)


class Term(ABC):
    """One summand of the link, stored as arrays. What fitted it is never needed again."""

    @abstractmethod
    def predict(self, inputs: Inputs) -> Floats:
        """The posterior mean of the summand: (n, n_outputs)."""

    def variance(self, inputs: Inputs) -> Floats:
        """Its posterior variance, in a shape that broadcasts to that of `predict`."""
        return np.zeros((len(inputs), 1))

    def temper(
        self, inputs: Inputs, log_mean: Floats, is_normal: bool, only_if_wild: bool
    ) -> Floats:
        """Correct the log of a mean that takes its posterior to be normal: see `_model.means`."""
        return log_mean

    @abstractmethod
    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """Add to `parts` amounts that sum to `predict`."""

    def by_source(self, inputs: Inputs) -> dict[Source, Floats]:
        """Amounts that sum to `predict`, for the summary's shares of the variance."""
        return {"features": self.predict(inputs)}

    def effects(self, grouping: int, width: int) -> "Effects | None":
        """The posterior of this grouping's levels on a design of this width, if it holds one."""
        return None

    def shared_weights(self) -> Floats | float:
        """What it adds to all rows' weights on the design: (n_outputs, width)."""
        return 0.0

    def learner(self, news: News) -> Learner:
        """What takes in these rows. Unless this is overridden, the term stays as it is."""
        return Learner(self, news)

    def renumbered(self, sources: list[Ints]) -> Self:
        """The term for new lists of levels, given each one's old number or -1 if it had none."""
        return self


def predict_sum(terms: Sequence[Term], inputs: Inputs) -> Floats:
    return sum((term.predict(inputs) for term in terms), np.zeros((len(inputs), 1)))


def variance_sum(terms: Sequence[Term], inputs: Inputs) -> Floats:
    """The terms' errors are taken to be independent."""
    return sum((term.variance(inputs) for term in terms), np.zeros((len(inputs), 1)))
