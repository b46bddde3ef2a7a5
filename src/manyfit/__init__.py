"""manyfit fits many small related models together."""

from typing import TYPE_CHECKING

from manyfit._lazy import lazy_names

if TYPE_CHECKING:
    from manyfit import bounds, datasets, metrics, model_selection, plot, sharing
    from manyfit._estimators.complete import complete
    from manyfit._estimators.default.estimators import ManyfitClassifier, ManyfitRegressor
    from manyfit._estimators.linear.estimators import MultiTaskClassifier, MultiTaskRegressor
    from manyfit._estimators.matrix_completion import MatrixCompletion
    from manyfit._estimators.network import SharedNetworkClassifier, SharedNetworkRegressor
    from manyfit._estimators.subcategories import LatentSubcategoryClassifier
    from manyfit._estimators.tensor_completion import TensorCompletion
    from manyfit._loading import load
    from manyfit._methods.kernels.kernel import Kernel
    from manyfit._model.archive import ModelFileError
    from manyfit._table.task_index import UnseenWarning
    from manyfit._table.typos import TypoWarning

__version__ = "0.3.0"

__all__ = [
    "Kernel",
    "LatentSubcategoryClassifier",
    "ManyfitClassifier",
    "ManyfitRegressor",
    "MatrixCompletion",
    "ModelFileError",
    "MultiTaskClassifier",
    "MultiTaskRegressor",
    "SharedNetworkClassifier",
    "SharedNetworkRegressor",
    "TensorCompletion",
    "TypoWarning",
    "UnseenWarning",
    "bounds",
    "complete",
    "datasets",
    "load",
    "metrics",
    "model_selection",
    "plot",
    "sharing",
]

__getattr__ = lazy_names(
    __name__,
    {
        "Kernel": "_methods.kernels.kernel",
        "LatentSubcategoryClassifier": "_estimators.subcategories",
        "ManyfitClassifier": "_estimators.default.estimators",
        "ManyfitRegressor": "_estimators.default.estimators",
        "MatrixCompletion": "_estimators.matrix_completion",
        "ModelFileError": "_model.archive",
        "MultiTaskClassifier": "_estimators.linear.estimators",
        "MultiTaskRegressor": "_estimators.linear.estimators",
        "SharedNetworkClassifier": "_estimators.network",
        "SharedNetworkRegressor": "_estimators.network",
        "TensorCompletion": "_estimators.tensor_completion",
        "TypoWarning": "_table.typos",
        "UnseenWarning": "_table.task_index",
        "bounds": "bounds",
        "complete": "_estimators.complete",
        "datasets": "datasets",
        "load": "_loading",
        "metrics": "metrics",
        "model_selection": "model_selection",
        "plot": "plot",
        "sharing": "sharing",
    },
)


def __dir__() -> list[str]:
    return __all__
