"""On any ordinary table the default adds up, stays in range, covers, and keeps up with baselines.

Each seed draws a kind of target, the numbers and sizes of the tasks, the shape of the signal, and
whether there is a time. MANYFIT_TABLES=200 runs that many, and "100:200" those seeds.
"""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from manyfit import ManyfitRegressor

SEEDS = range(*map(int, os.environ.get("MANYFIT_TABLES", "3").split(":")))


def _share(link, rng):
    return rng.beta(15 * expit(link - 1), 15 * expit(1 - link)).clip(1e-4, 1 - 1e-4).round(4)


def _counts(link, rng):
    return rng.poisson(8 * np.exp(link) * rng.gamma(5, 0.2, link.shape))


def _spending(link, rng):
    return ((rng.random(link.shape) < expit(link)) * rng.gamma(2, 40 * np.exp(link / 2))).round(2)


KINDS = {  # how y is drawn at a link, and its range
    "counts": (_counts, 0, np.inf),
    "spending": (_spending, 0, np.inf),
    "signed": (lambda link, rng: 10 * link + 5 * rng.standard_t(5, link.shape), -np.inf, np.inf),
    "shares": (_share, 0, 1),
    "amounts": (lambda link, rng: 1e4 * rng.lognormal(link, 0.4), 0, np.inf),
    "rare counts": (lambda link, rng: rng.poisson(0.3 * np.exp(link)), 0, np.inf),
    "ratings": (lambda link, rng: rng.normal(3.5 + link, 0.7).round().clip(1, 5), 1, 5),
    "waits": (lambda link, rng: rng.exponential(np.exp(link)), 0, np.inf),
    "whole amounts": (lambda link, rng: (500 * rng.lognormal(link, 0.1)).round(), 0, np.inf),
}  # fmt: skip


@dataclass
class Drawn:
    X: pd.DataFrame
    draws: np.ndarray  # (n_draws, n_rows): independent targets for the same rows
    is_old: np.ndarray
    limits: tuple[float, float]


def draw(seed):
    rng = np.random.default_rng(seed)
    target, *limits = KINDS[list(KINDS)[seed % len(KINDS)]]
    n_tasks, has_time = rng.choice([5, 15, 40, 100]), rng.random() < 0.3
    length = 12 + 400 // n_tasks if has_time else 4 + 500 // n_tasks
    task, period = np.divmod(np.arange(n_tasks * length), length)
    X = pd.DataFrame({"id": task, "a": rng.normal(size=len(task))})
    X["b"] = rng.lognormal(0, rng.choice([0.3, 1.2]), len(X))
    effects = rng.normal(size=n_tasks) if rng.random() < 0.5 else rng.uniform(-1.7, 1.7, n_tasks)
    link = rng.choice([0.3, 0.8, 1.5]) * effects[task] + rng.choice([0, 0.4]) * np.log(X["b"])
    link += rng.choice([0, 0.5]) * (X["a"] if rng.random() < 0.5 else np.sin(2 * X["a"]))
    if has_time:
        X["t"] = period
        link += rng.normal(0, 0.04, (n_tasks, length)).cumsum(axis=1).ravel()
    else:  # tasks of unlike lengths
        X = X[rng.random(len(X)) < rng.uniform(0.4, 1.6, n_tasks)[task]]
    link, period = link.to_numpy()[X.index], period[X.index]
    is_old = period < 0.85 * length if has_time else rng.random(len(X)) < 0.7
    return Drawn(X, 1.0 * target(np.tile(link, (60, 1)), rng), is_old, limits)


def baselines(X, y, new):
    by_task = pd.Series(y, X.index).groupby(X["id"])
    columns = [np.c_[np.ones(len(own)), own.drop(columns="id")] for own in (X, new)]
    yield np.full(len(new), y.mean())
    yield columns[1] @ np.linalg.lstsq(columns[0], y)[0]
    for known in [by_task.mean()] + [by_task.last()] * ("t" in X):
        yield new["id"].map(known).fillna(y.mean()).to_numpy()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_default_is_right(seed):
    table = draw(seed)
    X, y = table.X[table.is_old], table.draws[0, table.is_old]
    new, later = table.X[~table.is_old], table.draws[1:, ~table.is_old]
    model = ManyfitRegressor("id", time="t" if "t" in X else None, unseen="ignore", cv=3).fit(X, y)
    predicted, (low, high) = model.predict(new), model.predict_interval(new).T

    # The rows that were seen tell the total only so well, and a new task's is like theirs.
    noise = np.sqrt(later.var(axis=0).mean() / len(y))
    slack = 0.15 * np.abs(later).mean() + 3 * noise
    assert predicted.mean() == pytest.approx(later.mean(), abs=slack)
    unseen = model.predict((new if "t" in X else X).assign(id=-1))
    assert unseen.mean() == pytest.approx(later.mean() if "t" in X else y.mean(), abs=2 * slack)

    answers = np.concatenate([predicted, unseen, low, high])
    assert table.limits[0] <= answers.min() <= answers.max() <= table.limits[1]
    assert np.mean((low <= later) & (later <= high)) > 0.82
    assert np.mean((low < later) & (later < high)) < 0.96

    errors = [np.sqrt(np.mean((later - own) ** 2)) for own in (predicted, *baselines(X, y, new))]
    assert errors[0] < 1.1 * min(errors[1:])
