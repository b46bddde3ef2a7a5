"""What a user would try in turn. Each takes a table and its two parts, and predicts the second."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from real_tables import Table
from scipy.special import expit
from sklearn.model_selection import GroupKFold, KFold

LIKELIHOODS = {"value": "gaussian", "binary": "bernoulli_logit", "count": "negative_binomial"}
INVERSE_LINKS = {"value": lambda link: link, "binary": expit, "count": np.exp}
LEAVES = (7, 31)


class Problem:
    """The columns of all rows, with the training rows first."""

    def __init__(self, table: Table, train: pd.DataFrame, test: pd.DataFrame) -> None:
        data = pd.concat([train, test], ignore_index=True)
        self.kind, self.y, self.ids = table.kind, train["y"].to_numpy(), table.ids.split()
        self.old, self.new = slice(len(train)), slice(len(train), None)
        X = data[[*self.ids, *table.features.split()]]
        self.text = list(X.select_dtypes(exclude="number"))
        self.X = X.astype(dict.fromkeys(self.text, str)).astype(
            dict.fromkeys(self.text, "category")
        )
        self.groups = data[self.ids].to_numpy(str)
        self.offset = np.zeros(len(data))
        if table.kind == "count":
            size = data[table.exposure].to_numpy(float) if table.exposure else np.ones(len(data))
            self.offset = np.log(size * self.y.sum() / size[self.old].sum())
        folds = GroupKFold(4) if table.new_tasks else KFold(4, shuffle=True, random_state=0)
        tasks = self.groups[self.old, 0] if table.new_tasks else None
        self.folds = list(folds.split(self.y, groups=tasks))

    def numbers(self) -> np.ndarray:
        X = pd.get_dummies(self.X.drop(columns=self.ids), drop_first=True).to_numpy(float)
        spread = X[self.old].std(axis=0)
        return (X - X[self.old].mean(axis=0))[:, spread > 0] / spread[spread > 0]

    def mean(self, link: np.ndarray) -> np.ndarray:
        return INVERSE_LINKS[self.kind](link + self.offset[self.new])


def catboost(p: Problem) -> np.ndarray:
    import catboost

    loss = {"value": "RMSE", "binary": "Logloss", "count": "Poisson"}[p.kind]
    make = catboost.CatBoostClassifier if p.kind == "binary" else catboost.CatBoostRegressor
    baseline = p.offset[p.old] if p.kind == "count" else None
    model = make(loss_function=loss, thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(catboost.Pool(p.X[p.old], p.y, p.text, baseline=baseline))
    return p.mean(model.predict(p.X[p.new], prediction_type="RawFormulaVal"))


def lightgbm(p: Problem) -> np.ndarray:
    import lightgbm

    objective = {"value": "l2", "binary": "binary", "count": "poisson"}[p.kind]
    start, tried = p.offset[p.old] if p.kind == "count" else None, []
    for leaves in LEAVES:
        options = {"objective": objective, "learning_rate": 0.05, "num_leaves": leaves}
        options |= {"num_threads": 1, "verbosity": -1}
        data = lightgbm.Dataset(p.X[p.old], p.y, init_score=start, free_raw_data=False)
        stop = lightgbm.early_stopping(30, verbose=False)
        losses = next(iter(lightgbm.cv(options, data, 2000, p.folds, callbacks=[stop]).values()))
        tried.append((losses[-1], leaves, len(losses), options))
    *_, rounds, options = min(tried)
    return p.mean(lightgbm.train(options, data, rounds).predict(p.X[p.new], raw_score=True))


def gpboost_linear(p: Problem, slopes: bool) -> np.ndarray:
    import gpboost

    X = p.numbers()
    # Its shared weights have no penalty, so they need independent columns.
    _, values, vectors = np.linalg.svd(X[p.old], full_matrices=False)
    fixed = np.column_stack([np.ones(len(X)), X @ vectors[values > 1e-8 * values[0]].T])
    varies = pd.DataFrame(X[p.old]).groupby(p.groups[p.old, 0]).std().max().to_numpy() > 1e-9
    Z = X[:, varies & [len(np.unique(column)) > 2 for column in X.T]]
    fit, predict = {}, {}
    if slopes and Z.size:
        fit = {"group_rand_coef_data": Z[p.old], "ind_effect_group_rand_coef": [1] * Z.shape[1]}
        predict = {"group_rand_coef_data_pred": Z[p.new]}
    model = gpboost.GPModel(
        group_data=p.groups[p.old], likelihood=LIKELIHOODS[p.kind], num_parallel_threads=1, **fit
    )
    model.fit(p.y, X=fixed[p.old], offset=p.offset[p.old])
    return model.predict(
        group_data_pred=p.groups[p.new], X_pred=fixed[p.new], offset=p.offset[p.old],
        offset_pred=p.offset[p.new], **predict,
    )["mu"]  # fmt: skip


def gpboost_trees(p: Problem) -> np.ndarray:
    """It takes no offset here, so it is fair only on tables without an exposure."""
    import gpboost

    def effects() -> gpboost.GPModel:
        likelihood = LIKELIHOODS[p.kind]
        return gpboost.GPModel(
            group_data=p.groups[p.old], likelihood=likelihood, num_parallel_threads=1
        )

    X, tried = p.numbers(), []
    for leaves in LEAVES:
        options = {"learning_rate": 0.05, "num_leaves": leaves, "num_threads": 1, "verbose": -1}
        found = gpboost.cv(
            options, gpboost.Dataset(X[p.old], p.y), effects(), num_boost_round=1000,
            folds=p.folds, early_stopping_rounds=20,
        )  # fmt: skip
        losses = next(iter(found.values()))
        tried.append((min(losses), leaves, int(np.argmin(losses)) + 1, options))
    *_, rounds, options = min(tried)
    model = gpboost.train(options, gpboost.Dataset(X[p.old], p.y), rounds, effects())
    return model.predict(X[p.new], group_data_pred=p.groups[p.new])["response_mean"]


PEERS: dict[str, Callable[[Problem], np.ndarray]] = {
    "catboost": catboost,
    "lightgbm": lightgbm,
    "gpboost_intercepts": partial(gpboost_linear, slopes=False),
    "gpboost_slopes": partial(gpboost_linear, slopes=True),
    "gpboost_trees": gpboost_trees,
}
