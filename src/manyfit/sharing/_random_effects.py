"""Tasks drawn from one normal distribution: a linear mixed model."""

import numpy as np

from manyfit._checks import check_choice, check_count, check_number
from manyfit._methods.random_effects.solve import (
    STRUCTURES,
    Structure,
    fit_new_tasks,
    learn_variances,
)
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._methods.rows.scaling import Scaling
from manyfit._methods.tuning.search import Axis
from manyfit._model.likelihoods import LOSSES
from manyfit._model.per_task.weights import Weights
from manyfit._model.records import storable
from manyfit._table.task_index import TaskIndex
from manyfit.sharing._base import Member, Sharing

MAX_FEATURES = 5000


@storable("random_effects")
class RandomEffects(Sharing):
    """Draw the tasks from a normal distribution, ``v_t ~ N(0, D)``, and learn D by likelihood.

    The weights are the posterior means or, for the other losses, the modes of Laplace's
    approximation. w0 and b0 are integrated out too, so ``shared_alpha=0`` gives REML. If
    ``shared_alpha`` or ``intercept_alpha`` is None it comes from the same likelihood, and no folds
    are needed. A variance may come out as 0, which pools that weight. For the squared, logistic and
    Poisson losses, and up to 5,000 features.

    The estimator gains ``variances_`` (n_features,), ``covariance_`` (n_features, n_features),
    ``intercept_variance_`` and, for the squared loss, ``noise_variance_``, in the units of X and y.
    Under ``standardize=True`` the intercept is a task's prediction at the mean row.

    Parameters
    ----------
    covariance : {"diagonal", "spherical", "low_rank", "full"}, default="diagonal"
        The form of D: a variance a feature; one for all; a few directions plus a diagonal; or any.
        The last two also let the intercept correlate with the weights.
    rank : int, optional
        The number of directions of "low_rank". None adds them while each raises the likelihood by
        clearly more than chance would.
    shrinkage : float, optional
        The number of imagined tasks that pull D towards a simpler form: "diagonal" towards equal
        variances, the last two towards no correlation. 0 is plain maximum likelihood. None is tuned
        for "full" and for "low_rank" with a given rank, and is 0 otherwise.
    """

    def __init__(
        self, covariance: str = "diagonal", rank: int | None = None, shrinkage: float | None = None
    ) -> None:
        self.covariance = covariance
        self.rank = rank
        self.shrinkage = shrinkage

    runs_on_cluster = True

    @property
    def losses(self) -> tuple[str, ...]:
        return tuple(name for name, loss in LOSSES.items() if loss.has_newton_solve)

    def label(self) -> str:
        return f"RandomEffects({self.covariance})"

    def check(self) -> None:
        check_choice("RandomEffects' covariance", self.covariance, STRUCTURES)
        check_count("RandomEffects' rank", self.rank, optional=True)
        check_number("RandomEffects' shrinkage", self.shrinkage, zero=True, optional=True)
        if self.rank is not None and self.covariance != "low_rank":
            raise ValueError(
                f"RandomEffects got rank={self.rank} with covariance={self.covariance!r}; a rank "
                "goes with covariance='low_rank' only."
            )

    def configure(self, problem: Problem) -> Problem:
        if problem.data.n_features > MAX_FEATURES:
            raise ValueError(
                f"RandomEffects takes up to {MAX_FEATURES:,} features, and X has "
                f"{problem.data.n_features:,}; use TraceNorm(), Mean() or sharing='auto'."
            )
        return problem

    def shared_axes(self, problem: Problem) -> list[Axis]:
        return []

    def axes(self, problem: Problem, control: Control) -> list[Axis]:
        if self.shrinkage is not None or (self.covariance != "full" and self.rank is None):
            return []
        width = problem.data.n_features + 1
        return [Axis("shrinkage", [*(width * 4.0 ** np.arange(2, -3, -1)).tolist(), 0.0], 1)]

    def _structure(self) -> Structure:
        shrinkage = self.shrinkage or 0.0
        if self.covariance in ("spherical", "diagonal"):
            return Structure(self.covariance, evenness=shrinkage)
        return Structure(self.covariance, self.rank, min(shrinkage, 1.0), shrinkage)

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        return learn_variances(problem, self._structure(), control, start)

    def adapt(
        self, problem: Problem, member: Member, control: Control, index: TaskIndex, fitted: Weights
    ) -> Solution:
        return fit_new_tasks(problem, member.details["covariance"], member.shared)

    def attributes(self, member: Member, fitted: Weights, scaling: Scaling) -> dict[str, object]:
        details = member.details
        covariance = details["covariance"].scaled(details["noise"] / details["repeats"])
        attributes = {
            "variances_": covariance.variances[:-1] * scaling.factor**2,
            "covariance_": covariance.dense[:-1, :-1] * np.outer(scaling.factor, scaling.factor),
            "intercept_variance_": float(covariance.variances[-1]),
        }
        return attributes | ({"noise_variance_": details["noise"]} if details["has_noise"] else {})
