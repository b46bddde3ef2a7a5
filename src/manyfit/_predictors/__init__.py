"""A fitted model as its users see it: tables in, predictions out. It imports only NumPy.

The command, the report, the plots and the bounds read a model through `Predictor` alone.
`predictor_of` gets one from an estimator, and `manyfit._loading.open_predictor` from a file.
"""

from manyfit._predictors.base import Column, Predictor, predictor_of
from manyfit._predictors.cells import CellPredictor
from manyfit._predictors.linear import LinearPredictor
from manyfit._predictors.tasks import TaskPredictor

__all__ = [
    "CellPredictor", "Column", "LinearPredictor", "Predictor", "TaskPredictor", "predictor_of",
]  # fmt: skip
