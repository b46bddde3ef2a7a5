"""Tasks close to their mean."""

from manyfit._methods.convex.penalties.ridge import Ridge
from manyfit._methods.rows.problem import Problem
from manyfit._model.records import storable
from manyfit.sharing._penalised import Penalised


@storable("mean")
class Mean(Penalised):
    """Pull every task towards the mean task: ``alpha / (2 T) * sum_t |v_t - mean v|^2``.

    The mean itself costs nothing, so ``shared_alpha`` has no effect on predictions. The exceptions
    are where a free mean would fit the noise: with a kernel, or with ``shared_alpha=None`` and at
    most two rows a feature in all. There the mean is w0, if there is one, and has its ridge.

    Parameters
    ----------
    alpha : float, optional
        The strength; tuned if None.

    References
    ----------
    Evgeniou and Pontil, "Regularized multi-task learning" (2004).
    """

    ignores_mean = is_quadratic = runs_on_cluster = True

    def __init__(self, alpha: float | None = None) -> None:
        self.alpha = alpha

    def penalty(self, problem: Problem, n_tasks: int) -> Ridge:
        return Ridge(self.strength / n_tasks)
