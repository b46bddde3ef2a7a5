"""Saved models whose terms need more rows than rows.csv has. None is ever made again."""

import warnings
from pathlib import Path

import numpy as np
import polars as pl

from manyfit import ManyfitClassifier, ManyfitRegressor

FOLDER = Path(__file__).with_name("wider")
SERIES, RATINGS = ["shop", "region", "month", "x"], ["shop", "item", "x"]
MODELS = {  # each with its columns and its target
    "v2_interaction": (
        ManyfitRegressor("shop", factors=["item"], shared="linear"),
        RATINGS,
        "stars",
    ),
    "v2_own_ranges": (ManyfitRegressor("shop", shared="linear"), ["shop", "dose"], "response"),
    "v2_counts": (
        ManyfitRegressor("shop", exposure="size", shared="linear"),
        ["shop", "x", "size"],
        "visits",
    ),
    "v2_amounts": (ManyfitRegressor("shop", loss="gamma", cv=2), ["shop", "x"], "sales"),
    "v2_binary": (ManyfitClassifier("shop", shared="linear"), ["shop", "x"], "sold_out"),
    "v2_seasons": (
        ManyfitRegressor("shop", factors=["region"], time="month", loss="lognormal"),
        SERIES,
        "sales",
    ),
}


def make_rows():
    rng = np.random.default_rng(0)
    shop, month = np.divmod(np.arange(20 * 30), 30)
    item, x, size = rng.integers(10, size=600), rng.normal(size=600), rng.uniform(1, 3, 600)
    level, within = rng.normal(0, 0.5, 20)[shop], rng.normal(size=600)
    link = 2 + level + 0.3 * np.sin(month * np.pi / 6) + 0.4 * np.cos(2 * x)
    taste = rng.normal(size=20)[shop] * rng.normal(size=10)[item]
    return pl.DataFrame({
        "shop": shop, "region": shop % 3, "month": month, "item": item, "x": x, "size": size,
        "dose": 6 * shop + within, "response": within + rng.normal(0, 0.3, 600),
        "stars": taste + rng.normal(0, 0.2, 600), "visits": rng.poisson(size * np.exp(link)),
        "sales": np.exp(link + rng.normal(0, 0.05, 600)), "sold_out": level + x > within,
    }).with_columns(pl.col(pl.Float64).round(2))  # fmt: skip


def answers(model, X):
    """For some training rows, for the same as a new task's, and for the same a year later."""
    X = X[::9]
    later = [X.with_columns(pl.col("month") + 12)] if "month" in X.columns else []
    X = pl.concat([X, X.with_columns(pl.col("shop") + 100), *later])
    with warnings.catch_warnings(action="ignore"):
        if hasattr(model, "predict_proba"):
            return model.predict_proba(X)
        return np.column_stack([model.predict(X), model.predict_interval(X)])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    if not (FOLDER / "rows.csv").exists():
        make_rows().write_csv(FOLDER / "rows.csv")
    rows = pl.read_csv(FOLDER / "rows.csv")
    for name, (model, columns, target) in MODELS.items():
        path = FOLDER / f"{name}.manyfit"
        if not path.exists():
            model.fit(rows[columns], rows[target]).save(path)
            np.save(path.with_suffix(".npy"), answers(model, rows[columns]))
