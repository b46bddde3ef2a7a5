"""Tasks that differ in the same few features."""

import numpy as np

from manyfit._methods.convex.penalties.groups import FeatureNorms
from manyfit._methods.rows.problem import Problem
from manyfit._model.records import storable
from manyfit.sharing._penalised import Penalised


@storable("joint_sparse")
class JointSparse(Penalised):
    """Select features for all tasks at once: ``alpha / sqrt(T) * sum_j |V[:, j]|``.

    A feature that is left out has exactly the shared weight in every task. So this selects the
    features whose effect varies by task or, with ``fit_shared=False``, those that matter at all.

    Parameters
    ----------
    alpha : float, optional
        The strength; tuned if None.
    """

    runs_on_cluster = True

    def __init__(self, alpha: float | None = None) -> None:
        self.alpha = alpha

    def penalty(self, problem: Problem, n_tasks: int) -> FeatureNorms:
        return FeatureNorms(self.strength / np.sqrt(n_tasks))
