"""Figures of fitted models, comparisons and bounds.

Each function draws on the matplotlib axes `ax`, or on those of a new pyplot figure, and returns
them. Names of tasks and features are shown as they are, never read as mathtext.
"""

from manyfit.plot._bounds import bound_curves
from manyfit.plot._effects import ranked_effects
from manyfit.plot._forecast import forecast
from manyfit.plot._gains import task_gains
from manyfit.plot._residuals import residuals
from manyfit.plot._structure import coefficient_map, directions, spectrum, task_map
from manyfit.plot._targets import related_targets
from manyfit.plot._validation import validation_path

__all__ = [
    "bound_curves",
    "coefficient_map",
    "directions",
    "forecast",
    "ranked_effects",
    "related_targets",
    "residuals",
    "spectrum",
    "task_gains",
    "task_map",
    "validation_path",
]
