"""How a term learns from more rows, with its posterior as their prior."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from manyfit._model.matrices import sparse
from manyfit._typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from manyfit._model.terms.base import Inputs, Term

EVERYONE = -1  # in place of a grouping: all rows are one level


@dataclass(frozen=True)
class News:
    """Rows that came after the fit."""

    inputs: "Inputs"
    y: Floats
    weight: Floats
    free: dict[int, Bools]  # for each grouping and for EVERYONE, the levels that may change

    def free_levels(self, grouping: int) -> Ints:
        """Each row's level, or -1 if that may not change."""
        levels = self.inputs.levels[:, grouping]
        return np.where(np.append(self.free[grouping], False)[levels], levels, -1)


class Learner:
    """A term while it learns. The terms of a member read in turn until none of them moves.

    This base class is for a term that needs no reading.
    """

    tolerance = 0.0  # the move of its links, in units of the noise, below which it has settled

    def __init__(self, term: "Term", news: News) -> None:
        self.term = term
        self.links = term.predict(news.inputs)
        self.variance = np.zeros((1, 1))  # of its links, if the loss is to be averaged over them

    def read(self, value: Floats, precision: Floats) -> None:
        """Take these as noisy readings of its links, in place of any that it was given before."""

    def result(self) -> "Term":
        return self.term


class Regressions:
    """A small Bayesian regression for each level and output, on some of the rows."""

    def __init__(self, levels: Ints, n_outputs: int, n_parts: int) -> None:
        """A level has `n_parts` sets of weights: one for each output, or one for them all."""
        self.rows = np.flatnonzero(levels >= 0)
        self.levels, level = np.unique(levels[self.rows], return_inverse=True)
        self.place = (level[:, None] * n_parts + np.arange(n_outputs) % n_parts).ravel()
        self.shape, size = (len(self.levels), n_parts), len(self.place)
        self.summing = sparse().csr_array(
            (np.ones(size), (self.place, np.arange(size))), (len(self.levels) * n_parts, size)
        )

    def prepare(self, columns: Floats, precision: Floats, prior: Floats) -> None:
        """`columns` is (n, n_outputs or 1, q), and `prior` (len(levels), n_parts, q, q).

        No covariance is inverted, so a variance of 0 is harmless.
        """
        q, precision = prior.shape[-1], precision[self.rows]
        self.columns = np.broadcast_to(columns[self.rows], (*precision.shape, q)).reshape(-1, q)
        self.weighted = self.columns * precision.reshape(-1, 1)
        products = [self.summing @ (self.weighted * column[:, None]) for column in self.columns.T]
        gram = np.stack(products, axis=1).reshape(prior.shape)
        self.covariance = np.linalg.solve(np.eye(q) + prior @ gram, prior)

    def solve(self, residual: Floats) -> tuple[Floats, Floats]:
        """How far the weights move from their prior mean, and the rows' links with them."""
        sums = self.summing @ (self.weighted * residual[self.rows].reshape(-1, 1))
        move = np.vecdot(self.covariance, sums.reshape(*self.shape, 1, sums.shape[1]))
        change, each = np.zeros(residual.shape), move.reshape(sums.shape)[self.place]
        change[self.rows] = np.vecdot(self.columns, each).reshape(-1, residual.shape[1])
        return move, change
