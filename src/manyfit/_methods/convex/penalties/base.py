"""What a solver may ask of a penalty."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from manyfit._methods.rows.gradients import Gradients
from manyfit._model.per_task.task_linear import Prior
from manyfit._typing import Bools, Floats, Ints


class Conjugate(NamedTuple):
    """At -s times the gradients: s * linear + s^2 * quadratic up to s = limit, then infinite."""

    limit: float = np.inf
    linear: float = 0.0
    quadratic: float = 0.0


class Penalty(ABC):
    uses_task_scale: ClassVar[bool] = False
    """If true, the methods get SV in place of V, and the gradients with respect to that."""

    uses_spectrum: ClassVar[bool] = False
    """If true, `conjugate` needs only the singular values of the gradients."""

    @abstractmethod
    def value(self, coef: Floats) -> float:
        """The penalty at a point that `prox` returned, so 0 for a constraint."""

    @abstractmethod
    def prox(self, coef: Floats, step: float) -> Floats:
        """The minimiser of step * penalty + |V - coef|^2 / 2."""

    @abstractmethod
    def conjugate(self, gradients: Gradients) -> Conjugate: ...

    @property
    def free_sets(self) -> Ints | None:
        """A label a task, if adding one vector to all tasks with the same label costs nothing."""
        return None

    def fill(self, coef: Floats, empty: Bools) -> Floats:
        """Give the marked tasks, which have no rows, the weights that are best beside the rest."""
        return coef

    def prior(self, coef: Floats, gradients: Gradients) -> Prior | None:
        """The ridge that the penalty amounts to for one more task, at this optimum, if any."""
        return None


def norm_conjugate(strength: float, dual_norm: float) -> Conjugate:
    """The conjugate of a multiple of a norm."""
    return Conjugate(limit=strength / dual_norm if dual_norm > 0 else np.inf)
