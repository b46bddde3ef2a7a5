"""What a table suggests that its user has not asked for."""

import re
import shlex
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import stats

from manyfit._app.cli.training import Training, holds_free_text, is_id_name, looks_like_ids
from manyfit._app.files.periods import holds_periods
from manyfit._predictors import Predictor
from manyfit._typing import Floats


def _named(words: str) -> re.Pattern[str]:
    return re.compile(rf"(^|[\W_])({words})($|[\W_])", re.IGNORECASE)


_TIME = _named("year|yr|week|quarter|period|time|wave|day|date|timestamp")
_CODE = _named(
    "month|mnth|weekday|dow|dayofweek|hour|hr|season|code|zip|postcode|region|type|category"
)
_MEMBER = _named(
    "subject|patient|person|pupil|student|user|customer|item|product|store|shop|school|site|"
    "location|district|county|firm|hospital|household|batch|plot"
)
_EXPOSURE = _named("exposure|population|pop|holders|years|hours|at.risk")
_CYCLES = {(1, 12), (0, 11), (0, 6), (1, 7), (0, 23), (1, 24)}  # months, weekdays and hours
_MANY_LEVELS = 20
_SAMPLE_ROWS, _MOST_CURVES, _N_BINS = 20_000, 100, 8
_CLEAR_SHARE, _CLEAR_CHANCE = 0.05, 1e-4  # of the residuals' variance; that luck gives as much


def unnamed_roles(rows: Training, has_log_link: bool) -> Iterator[str]:
    """For `auto`: the features that look like more than features, each with the flag to add."""
    is_count = not rows.classify and len(rows.targets) == 1 and _is_count(rows.y)
    wants_exposure = (has_log_link or is_count) and not (rows.exposure or rows.trials)
    for name in (name for name in rows.features if not holds_free_text(rows.X[name])):
        column, flag = rows.X[name].drop_nulls(), shlex.quote(name)
        n_levels = column.n_unique()
        is_whole = column.dtype.is_numeric() and bool((column == column.floor()).all())
        is_positive = column.dtype.is_numeric() and bool((column > 0).all())
        is_id = is_id_name(name) and (is_whole or column.dtype == pl.String)
        is_id |= is_whole and n_levels > 2 and bool(_MEMBER.fullmatch(name))
        is_id |= is_whole and not _TIME.search(name) and looks_like_ids(column)
        if column.dtype == pl.Datetime:
            if rows.time is None:
                yield f"{name!r} holds dates; to forecast later ones, add --time {flag}."
        elif rows.time is None and holds_periods(rows.sheet, name, may_be_numbers=False):
            yield f"{name!r} holds periods; to forecast later ones, add --time {flag}."
        elif is_id and 2 * n_levels > len(column):
            yield f"{name!r} looks like an id of the rows; to leave it out, add --drop {flag}."
        elif is_id or (column.dtype == pl.String and _MANY_LEVELS < n_levels <= len(column) / 2):
            role = "--factor" if rows.tasks else "--task"
            yield f"{name!r} looks like an id; to give each its own effect, add {role} {flag}."
        elif is_whole and n_levels > 2 and (_CODE.search(name) or _is_cycle(column)):
            yield f"{name!r} looks like codes, not amounts; if so, add --categorical {flag}."
        elif is_whole and n_levels > 2 and rows.time is None and _TIME.search(name):
            yield f"{name!r} looks like a time; to forecast later ones, add --time {flag}."
        elif wants_exposure and _EXPOSURE.search(name) and is_positive:
            yield f"If the target is proportional to {name!r}, add --exposure {flag}."


def reasons_for_auto(model: Predictor, rows: Training, is_squared: bool) -> Iterator[str]:
    """For `fit`: what its linear model cannot follow."""
    if is_squared and _is_count(rows.y):
        yield "the target is a count"
    if (name := _most_curved(model, rows)) is not None:
        yield f"the residuals curve with {name}"
    if dates := [name for name in rows.features if rows.X[name].dtype == pl.Datetime]:
        yield f"the rows have dates (give it --time {shlex.quote(dates[0])} to forecast)"


def _is_cycle(column: pl.Series) -> bool:
    """Whether the values are those of a calendar, all about equally common."""
    counts = column.unique_counts().to_numpy()
    span = column.min(), column.max()
    return span in _CYCLES and len(counts) == np.ptp(span) + 1 and counts.max() < 3 * counts.min()


def _is_count(y: Floats) -> bool:
    """Whole numbers with a long upper tail, which marks or ratings do not have."""
    is_whole = y.min() >= 0 and (y == y.round()).all() and len(np.unique(y)) > 2
    return bool(
        is_whole and stats.skew(y) > (0.3 if y.min() == 0 and y.var() > 0.8 * y.mean() else 1)
    )


def _most_curved(model: Predictor, rows: Training) -> str | None:
    """An F test of steps against a line, for the residuals along each feature or else the fit."""
    if model.classes is not None and "predict_proba" not in model.methods:
        return None
    some = np.random.default_rng(0).permutation(rows.X.height)[:_SAMPLE_ROWS]
    X, y = rows.X[some], rows.y[some]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the fit has given them already
        model = replace(model, unseen="ignore")
        guess = (
            model.predict(X) if model.classes is None else np.asarray(model.predict_proba(X))[:, -1]
        )
    residual = (y if model.classes is None else y == model.classes[-1]) - guess
    numbers = [name for name in rows.features if X[name].dtype.is_float()][:_MOST_CURVES]
    tests = {repr(name): _curvature(X[name].to_numpy(), residual) for name in numbers}
    tests = {name: share for name, share in tests.items() if share} or {
        "the prediction": _curvature(guess, residual)
    }
    best = max(tests, key=tests.__getitem__)
    return best if tests[best] else None


def _curvature(x: Floats, residual: Floats) -> float:
    """The share of the variance that steps in x explain beyond a line, if it is clear; else 0."""
    x, residual = x[~np.isnan(x)], residual[~np.isnan(x)]
    if len(x) < 4 * _N_BINS or not np.ptp(x) or not np.ptp(residual):
        return 0.0
    rest = residual - np.polynomial.Polynomial.fit(x, residual, 1)(x)
    edges = np.quantile(x, np.linspace(0, 1, _N_BINS + 1)[1:-1])
    step = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    n_steps = step.max() + 1
    share = np.sum(np.bincount(step, rest) ** 2 / np.bincount(step)) / (rest @ rest or 1.0)
    chance = stats.beta.sf(share, (n_steps - 1) / 2, (len(x) - n_steps) / 2) if n_steps > 2 else 1
    return float(share) if share > _CLEAR_SHARE and chance < _CLEAR_CHANCE else 0.0
