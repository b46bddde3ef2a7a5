"""Add the saved models that are missing from this folder. One that exists is never made again."""

from pathlib import Path

import numpy as np
import polars as pl

import manyfit
from manyfit import MultiTaskClassifier, MultiTaskRegressor, sharing

FOLDER = Path(__file__).parent
FIXED = {"shared_alpha": 0.1, "intercept_alpha": 1.0}


def regressor(kind, task="site", **params):
    return MultiTaskRegressor(task, kind, **FIXED, **params), "value"


MODELS = {  # of format version 1, which only the first release can write
    "auto": (MultiTaskRegressor("site", missing="impute"), "value"),
    "classifier": (MultiTaskClassifier("site", sharing.RandomEffects()), "label"),
    "wide": (MultiTaskRegressor(sharing=sharing.JointSparse(0.1), **FIXED), ["value", "other"]),
    "independent": regressor(sharing.Independent(radius=1.0)),
    "pooled": regressor(sharing.Pooled(), loss="huber"),
    "mean": regressor(sharing.Mean(1.0), task_weight="equal"),
    "graph": regressor(sharing.Graph([("s0", "s1", 2.0), ("s1", "s9")], 1.0, 0.1)),
    "trace_norm": regressor(sharing.TraceNorm(0.1, refit=True)),
    "random_effects": regressor(sharing.RandomEffects("full", shrinkage=2.0)),
    "dictionary": regressor(sharing.Dictionary(2, radius=1.0)),
    "multilinear": regressor(sharing.Multilinear(alpha=0.01), ["site", "year"]),
    "kernel": regressor(sharing.TraceNorm(0.01), kernel=manyfit.Kernel("rbf", n_components=8)),
    "network": (manyfit.SharedNetworkRegressor("site", hidden=(4,)), "value"),
    "network_classifier": (manyfit.SharedNetworkClassifier("site", hidden=(4,)), "label"),
    "subcategories": (manyfit.LatentSubcategoryClassifier("site", 2, 0.1, 1.0), "label"),
    "matrix": (manyfit.MatrixCompletion(), "value"),
    "tensor": (manyfit.TensorCompletion(), "value"),
}
LATER_MODELS = {  # of format version 2
    "default": (manyfit.ManyfitRegressor("site", factors=["colour"], cv=2), "value"),
    "plain": (
        manyfit.ManyfitRegressor("site", loss="student_t", shared="linear", slopes=["a"]), "value",
    ),
    "forecast": (manyfit.ManyfitRegressor("site", time="year", cv=2), "value"),
    "classes": (manyfit.ManyfitClassifier("site", cv=2), "label"),
    "ordinal": (manyfit.ManyfitClassifier("site", loss="ordinal", shared="linear"), "label"),
    "sum": regressor(sharing.Sum([sharing.Sparse(0.1), sharing.OutlierTasks(0.1)])),
    "ordered": regressor(sharing.Ordered(alpha=0.1, jumps=True)),
    "exact_kernel": (MultiTaskRegressor("site", kernel="rbf", cv=2), "value"),
}  # fmt: skip
COLUMNS = ["site", "year", "colour", "a", "b"]
IDS = {"matrix": ["site", "year"], "tensor": ["site", "year", "colour"]}


def make_rows():
    rng = np.random.default_rng(0)
    site, year, colour = rng.integers([6, 3, 2], size=(120, 3)).T
    a, b = rng.normal(size=(2, 120)).round(2)
    value = (
        a * (site - 2) / 2 + b + site * (year - 1) * (colour + 1) / 3 + rng.normal(0, 0.3, 120)
    ).round(2)
    return pl.DataFrame({
        "site": [f"s{number}" for number in site], "year": 2020 + year,
        "colour": np.array(["red", "blue"])[colour], "a": a, "b": b, "value": value,
        "other": (a - b).round(2),
        "label": np.array(["low", "mid", "top"])[np.digitize(value, [-1, 1])],
    })  # fmt: skip


def answers(model, X):
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return np.column_stack([model.predict(X), model.predict_interval(X)])


if __name__ == "__main__":
    if not (FOLDER / "rows.csv").exists():
        make_rows().write_csv(FOLDER / "rows.csv")
    rows = pl.read_csv(FOLDER / "rows.csv")
    for name, (model, target) in LATER_MODELS.items():
        path = FOLDER / f"v2_{name}.manyfit"
        if not path.exists():
            model.fit(rows[COLUMNS], rows[target]).save(path)
            np.save(path.with_suffix(".npy"), answers(model, rows[COLUMNS]))
