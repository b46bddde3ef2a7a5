"""Between a kernel estimator and its tasks' exact parts."""

from dataclasses import replace

import numpy as np

from manyfit._estimators.linear.intervals import prior_spread
from manyfit._estimators.linear.prepare import Mapped
from manyfit._methods.kernels.exact import (
    ExactFit,
    KernelRows,
    adapt_exact_parts,
    learn_exact_parts,
)
from manyfit._methods.kernels.process import Targets
from manyfit._methods.rows.problem import Control, Problem
from manyfit._model.kernel_map import LandmarkMap
from manyfit._model.likelihoods import ConvexLoss
from manyfit._model.per_task.spread import Spread
from manyfit._model.per_task.task_linear import LinearModel
from manyfit._typing import Ints
from manyfit.sharing._choice import Choice


def exact_fit(
    mapped: Mapped, problem: Problem, choice: Choice, control: Control
) -> ExactFit | None:
    """For "auto", where the user fixed neither the landmarks nor any part of the objective."""
    kernel_map, loss = mapped.kernel_map, problem.loss
    if not isinstance(kernel_map, LandmarkMap) or kernel_map.is_exact or not loss.has_newton_solve:
        return None
    if (kernel_map.kernel.n_components, problem.shared_alpha, problem.intercept_alpha) != (
        None,
    ) * 3:
        return None
    noise = 1 / problem.loss_curvature
    diagonal, directions = prior_spread(choice, np.zeros(problem.data.n_features + 1), noise)
    spread = Spread(np.sqrt(diagonal[:-1]), directions, float(diagonal[-1])).times(noise)
    if problem.fit_intercept and problem.data.n_tasks > problem.data.n_groups:
        spread = replace(spread, floor=max(spread.floor, 0.01 * noise))
    return learn_exact_parts(_kernel_rows(mapped, loss), spread, problem, control)


def adapted_exactly(
    model: LinearModel, mapped: Mapped, loss: ConvexLoss, source: Ints, control: Control
) -> LinearModel:
    """With the tasks of these rows fitted anew. `source` numbers the old tasks, then those."""
    assert model.exact is not None
    fit = adapt_exact_parts(_kernel_rows(mapped, loss), model.exact, model.weights.shared, control)
    count = len(model.members)
    merged = model.merged([fit.weights] * count, [None] * count, source)
    return replace(merged, exact=model.exact.merged(fit.parts, source))


def _kernel_rows(mapped: Mapped, loss: ConvexLoss) -> KernelRows:
    rows, data, order = mapped.rows, mapped.data, mapped.order
    assert isinstance(mapped.kernel_map, LandmarkMap)
    offset = np.concatenate([block.shifted(np.zeros(len(block.y))) for block in data.blocks])
    columns = (
        np.split(own, data.n_groups) for own in (data.joined("y"), data.joined("count"), offset)
    )
    return KernelRows(
        mapped.kernel_map, mapped.scaling, mapped.encoded, rows.X,
        order if rows.source is None else rows.source[order], rows.task[order], rows.n_tasks,
        [Targets(y, count, own, loss) for y, count, own in zip(*columns, strict=True)],
    )  # fmt: skip
