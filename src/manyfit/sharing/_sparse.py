"""Tasks that each differ in a few weights of their own."""

from manyfit._methods.convex.penalties.groups import EntryNorms
from manyfit._methods.rows.problem import Problem
from manyfit._model.records import storable
from manyfit.sharing._penalised import Penalised


@storable("sparse")
class Sparse(Penalised):
    """Let single weights depart from the shared ones: ``alpha / T * sum_tj |V_tj|``.

    Each task has exactly the shared weight for all but a few features, and which those are is its
    own affair. In a `Sum` it takes up the few weights that the other part's pattern does not fit.

    Parameters
    ----------
    alpha : float, optional
        The strength; tuned if None.
    """

    def __init__(self, alpha: float | None = None) -> None:
        self.alpha = alpha

    def penalty(self, problem: Problem, n_tasks: int) -> EntryNorms:
        return EntryNorms(self.strength / n_tasks)
