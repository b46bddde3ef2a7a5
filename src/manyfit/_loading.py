"""Opening a model file, whole or only to predict."""

import os
from dataclasses import replace
from functools import partial
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from manyfit._model.archive import read_model
from manyfit._model.records import Decoder, Json
from manyfit._predictors import LinearPredictor, Predictor, predictor_of

QUICK_TO_OPEN = {
    "regressor": "MultiTaskRegressor",
    "classifier": "MultiTaskClassifier",
    "manyfit_regressor": "ManyfitRegressor",
    "manyfit_classifier": "ManyfitClassifier",
}
"""By their tags, the estimators whose predictors are made of their files' contents alone."""

KNOWN_NAMES = frozenset({
    "blend_", "categorical", "cv", "cv_results_", "exposure", "factors", "fit_intercept",
    "fit_shared", "gap_", "huber_delta", "intercept_alpha", "kernel", "loss", "max_iter", "missing",
    "n_iter_", "n_jobs", "noise", "objective_", "random_state", "shared", "shared_alpha", "sharing",
    "slopes", "standardize", "task", "task_weight", "time", "tol", "unseen", "verbose", "weights",
    "correlated", "trials", "interactions", "text", "encoder", "typos", "gaps",
    "_fitted_rows", "_intervals", "_kernel_map", "_layout", "_model", "_origin", "_predictor",
})  # fmt: skip
"""Their arguments and attributes. Only the class itself can judge a file that has another."""


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. No code in the file is ever run.

    Raises
    ------
    ModelFileError
        If the file is damaged, or was written by a newer release.
    """
    return read_model(path, _estimator)


def open_predictor(path: str | os.PathLike[str], unseen: str | None = None) -> Predictor:
    """The predictor of a saved estimator, if possible without scikit-learn, SciPy and Numba.

    `unseen` replaces the estimator's own rule.
    """
    return read_model(path, partial(_predictor, unseen))


def _estimator(node: Json, decoder: Decoder) -> Any:
    _register("_model", "_predictors", "_estimators", "sharing", "model_selection")
    estimator = decoder.decode(node)
    if not hasattr(estimator, "predict"):
        raise ValueError("it holds no estimator")
    return estimator


def _predictor(unseen: str | None, node: Json, decoder: Decoder) -> Predictor:
    if unseen is not None:
        node["fields"]["unseen"] = unseen
    name = QUICK_TO_OPEN.get(node["tag"])
    if name is None or not KNOWN_NAMES.issuperset([*node["fields"], *node["state"]]):
        return predictor_of(_estimator(node, decoder))
    _register("_model", "_predictors")
    attributes = vars(replace(decoder, only_to_predict=True).decode(node))
    if "_predictor" in attributes:
        return attributes["_predictor"].serving(name, attributes)
    return LinearPredictor.of(name, attributes)


def _register(*packages: str) -> None:
    """Importing a class registers its tag."""
    for package in packages:
        for module in iter_modules(import_module(f"manyfit.{package}").__path__):
            name = f"{package}.{module.name}"
            if not module.ispkg:
                import_module(f"manyfit.{name}")
            elif name != "_estimators.cluster":  # it stores nothing, and needs Dask
                _register(name)
