"""manyfit fits many small related models together."""

from typing import TYPE_CHECKING

from manyfit._lazy import lazy_names

if TYPE_CHECKING:
    from manyfit import datasets, metrics, model_selection, sharing
    from manyfit._estimators.multitask import MultiTaskClassifier, MultiTaskRegressor
    from manyfit._inputs.task_index import UnseenWarning
    from manyfit._loading import load
    from manyfit._storage.archive import ModelFileError

__version__ = "0.1.0"

__all__ = [
    "ModelFileError",
    "MultiTaskClassifier",
    "MultiTaskRegressor",
    "UnseenWarning",
    "datasets",
    "load",
    "metrics",
    "model_selection",
    "sharing",
]

__getattr__ = lazy_names(
    __name__,
    {
        "ModelFileError": "_storage.archive",
        "MultiTaskClassifier": "_estimators.multitask",
        "MultiTaskRegressor": "_estimators.multitask",
        "UnseenWarning": "_inputs.task_index",
        "datasets": "datasets",
        "load": "_loading",
        "metrics": "metrics",
        "model_selection": "model_selection",
        "sharing": "sharing",
    },
)


def __dir__() -> list[str]:
    return __all__
