"""Opening a model file."""

import os
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from manyfit._model.archive import read_model


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. No code in the file is ever run.

    Raises
    ------
    ModelFileError
        If the file is damaged, or was written in a newer format.
    """
    for package in ("manyfit._estimators", "manyfit.sharing", "manyfit.model_selection"):
        for module in iter_modules(import_module(package).__path__):
            import_module(f"{package}.{module.name}")  # importing a class registers its tag
    return read_model(path)
