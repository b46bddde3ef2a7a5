"""The default: which kinds to try, and how much of each to use."""

import numpy as np

from manyfit._solvers.problem import Problem
from manyfit._typing import Array
from manyfit.sharing._pooled import Pooled
from manyfit.sharing._trace_norm import TraceNorm
from manyfit.sharing._tuning import Candidate, Search


def choose_automatically(problem: Problem, search: Search) -> tuple[list[Candidate], Array]:
    """Return the kinds that were tried, and each one's share of the model."""
    data = problem.data
    if data.n_tasks == data.n_groups:
        return [Pooled()._tune(problem, search, False)], np.ones(1)
    return [TraceNorm()._tune(problem, search, False)], np.ones(1)
