"""What a model says about rows, as named columns: for predict, forecast and inspect."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from manyfit._app.cli import saved, tables
from manyfit._predictors import Predictor
from manyfit._typing import Array, Floats, UserTable

_SCOPES = {
    "predict_interval": "regression by manyfit auto or a linear model",
    "predict_quantiles": "regression by manyfit auto",
    "predict_total": "regression by manyfit auto",
    "forecast": "the models of manyfit auto --time",
}
_MEDIAN = 1e-9  # the coverage of an interval whose ends are the median


def method(model: Predictor, name: str, flag: str) -> Callable[..., Any]:
    """The model's method that `flag` needs."""
    if name not in model.methods:
        scope = _SCOPES.get(name, "the models of manyfit auto")
        raise ValueError(f"{flag} is for {scope}, and this {model.estimator} is not one.")
    return getattr(model, name)


def predictions(
    model: Predictor, X: pl.DataFrame, coverage: float | None, quantiles: Sequence[float],
    known: pl.DataFrame | None = None,
) -> list[pl.Series]:  # fmt: skip
    """After a fit on several targets, each name ends in that of its target."""
    given = {} if known is None else {"known": known}
    parts = {}
    if coverage is not None:
        ends = method(model, "predict_interval", "--interval")(X, coverage, **given)
        parts["lower"], parts["upper"] = np.moveaxis(ends, -1, 0)
    if quantiles:
        values = method(model, "predict_quantiles", "--quantile")(X, quantiles, **given)
        parts |= zip(map(quantile_name, quantiles), np.moveaxis(values, -1, 0), strict=True)
    parts = {"prediction": model.predict(X, **given)} | parts
    classes = [] if model.classes is None else model.classes.tolist()
    if "predict_proba" in model.methods:
        shares = _by_class(model.predict_proba(X, **given), model.is_wide)
        parts |= {f"probability_{c}": share for c, share in zip(classes, shares, strict=True)}
    elif len(classes) == 2:
        parts["decision"] = model.decision_function(X)
    if "predict_subcategory" in model.methods and len(classes) == 2:
        parts["subcategory"] = model.predict_subcategory(X)
    if not model.is_wide:
        return [_series(name, values) for name, values in parts.items()]
    return [
        _series(f"{name}_{target}", values[:, place])
        for place, target in enumerate(saved.target_names(model))
        for name, values in parts.items()
    ]


def totals(
    model: Predictor, X: pl.DataFrame, by: Sequence[str], coverage: float,
    quantiles: Sequence[float],
) -> pl.DataFrame:  # fmt: skip
    """A total's quantile is an end of one of its intervals."""
    total = method(model, "predict_total", "--total-by")
    names = [column.name for column in model.columns]
    is_grand = list(by) == ["none"] and "none" not in names
    keys = [] if is_grand else saved.model_columns(model, by, "--total-by")
    table = as_polars(total(X, keys or None, coverage))
    for level in quantiles:
        ends = as_polars(total(X, keys or None, max(abs(2 * level - 1), _MEDIAN)))
        table = table.with_columns(ends[:, -1 if level > 0.5 else -2].alias(quantile_name(level)))
    return table


def each_target(model: Predictor) -> dict[str, Predictor]:
    """The model of each target by its name, or the model itself under no name."""
    if "for_target" not in model.methods:
        return {"": model}
    return {str(name): method(model, "for_target", "")(name) for name in model.targets}


def by_target(model: Predictor, table_of: Callable[[Predictor], UserTable]) -> pl.DataFrame:
    """The model's table or, one below the other, those of its targets."""
    parts = []
    for target, single in each_target(model).items():
        table = as_polars(table_of(single))
        if target:
            table = tables.beside(table, [pl.Series("target", [target] * table.height)])
            table = table.select("target", pl.exclude("target"))
        parts.append(table)
    return pl.concat(parts, how="diagonal_relaxed")


def quantile_name(level: float) -> str:
    return f"quantile_{level:.12g}"


def as_polars(table: UserTable) -> pl.DataFrame:
    """A model that was fitted in Python gives frames of the library that it was fitted with."""
    if isinstance(table, pl.DataFrame):
        return table
    return pl.DataFrame({name: table[name].tolist() for name in table.columns}, strict=False)


def _by_class(probabilities: Floats | list[Floats], is_wide: bool) -> Floats:
    """With the classes on the first axis, then the rows, then any targets."""
    if is_wide and not isinstance(probabilities, list):
        return np.array([1 - probabilities, probabilities])
    return np.transpose(probabilities)


def _series(name: str, values: Array) -> pl.Series:
    return pl.Series(name, values.tolist() if values.dtype == object else values)
