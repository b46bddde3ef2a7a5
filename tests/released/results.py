"""What the kept models report. Run it at a release to record the models that have no record yet."""

import warnings
from pathlib import Path

import numpy as np
import polars as pl
from released.model_files.make import FOLDER, IDS, MODELS

import manyfit

RECORD = Path(__file__).with_name("results.npz")
ATTRIBUTES = ("coef_", "intercept_", "shared_coef_", "shared_intercept_", "objective_")


def table(name):
    rows = pl.read_csv(FOLDER / "rows.csv")
    return rows[IDS.get(name, ["site", "year", "colour", "a", "b"])], rows[MODELS[name][1]]


def readings(name, model):
    """Its weights, and its answers for the training rows and for some rows of a new task."""
    X, _ = table(name)
    X = pl.concat([X, X.head(3).with_columns(site=pl.lit("new"))])
    found = {key: getattr(model, key) for key in ATTRIBUTES if hasattr(model, key)}
    with warnings.catch_warnings(action="ignore", category=manyfit.UnseenWarning):
        found["scores"] = getattr(model, "decision_function", model.predict)(X)
        for method in ("predict_interval", "predict_proba"):
            if hasattr(model, method):
                found[method] = getattr(model, method)(X)
    return {f"{name}.{key}": np.asarray(value, float) for key, value in found.items()}


if __name__ == "__main__":
    record = {}
    for name in MODELS:
        record |= readings(name, manyfit.load(FOLDER / f"v1_{name}.manyfit"))
    np.savez_compressed(RECORD, **(record | (dict(np.load(RECORD)) if RECORD.exists() else {})))
