"""The estimators that `bounds.fit_certified` returns."""

import copy
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from manyfit._estimators.base import SavedEstimator
from manyfit._model.records import storable
from manyfit._predictors import Column, Predictor, predictor_of
from manyfit._predictors.mixture import MixturePredictor
from manyfit._table.table import Table
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Array, Floats, UserTable


@dataclass(frozen=True)
class ForeignPredictor(Predictor):
    """A pipeline, or an estimator of another library. It cannot go into a model file."""

    model: Any
    names: list[str] | None
    n_columns: int
    task_columns: list[int]
    index: TaskIndex

    @classmethod
    def of(
        cls, model: Any, table: Table, task_columns: list[int], index: TaskIndex
    ) -> "ForeignPredictor":
        return cls(model, table.names, table.n_columns, task_columns, index)

    @property
    def columns(self) -> list[Column]:
        names = self.names or [f"x{j}" for j in range(self.n_columns)]
        return [
            Column(name, "task" if j in self.task_columns else "number")
            for j, name in enumerate(names)
        ]

    @property
    def has_names(self) -> bool:
        return self.names is not None

    @property
    def tasks(self) -> TaskIndex:
        return self.index

    @property
    def classes(self) -> Array | None:
        return getattr(self.model, "classes_", None)

    @property
    def methods(self) -> frozenset[str]:
        return frozenset({"predict_proba"} if hasattr(self.model, "predict_proba") else ())

    def predict(self, X: UserTable) -> Array:
        return np.asarray(self.model.predict(X))

    def predict_proba(self, X: UserTable) -> Floats:
        return np.asarray(self.model.predict_proba(X))


def predictor_with_rule(model: SavedEstimator | Predictor, unseen: str) -> Predictor:
    """With another rule for unseen tasks than the estimator's own."""
    if isinstance(model, Predictor):
        return model
    model = copy.copy(model)
    model.unseen = unseen
    return predictor_of(model)


class CertifiedEstimator(SavedEstimator):
    _saved = ("estimators_", "shares_", "y_range_", "_index", "_task_columns", "_seed")

    def __init__(self, unseen: str = "warn") -> None:
        self.unseen = unseen

    def hold(
        self, estimators: list[SavedEstimator | Predictor], shares: Floats, index: TaskIndex,
        task_columns: list[int], y_range: tuple[float, float] | None, seed: int,
    ) -> None:  # fmt: skip
        """Take the fits that `fit_certified` made."""
        self.estimators_, self.shares_, self.y_range_ = estimators, shares, y_range
        self._index, self._task_columns, self._seed = index, task_columns, seed

    def fit(self, X: UserTable, y: UserTable) -> NoReturn:
        """Refused, since the certificate would not cover the new model."""
        raise ValueError(
            "A certificate covers this model as it is; to fit again, call bounds.fit_certified."
        )

    def __manyfit_predictor__(self) -> MixturePredictor:
        self._check_fitted()
        rules = ["ignore"] * (len(self.estimators_) - 1) + [self.unseen]
        members = list(map(predictor_with_rule, self.estimators_, rules))
        return MixturePredictor(
            members, self._index, self._task_columns, self.shares_, self.y_range_, self._seed
        ).serving(type(self).__name__, vars(self))

    @property
    def tasks_(self) -> Array:
        """The labels that go with the rows of `shares_`."""
        self._check_fitted()
        return self._index.labels

    def predict(self, X: UserTable) -> Array:
        """The predictions whose error the certificate bounds."""
        return self.__manyfit_predictor__().predict(X)


@storable("certified_regressor")
class CertifiedRegressor(RegressorMixin, CertifiedEstimator):
    """From `fit_certified`: a weighted mean of fits, each clipped to `y_range_`.

    Attributes
    ----------
    estimators_ : list
        Fitted on a growing share of the rows.
    shares_ : array of shape (n_tasks, n_estimators)
        Each task's weights.
    """


@storable("certified_classifier")
class CertifiedClassifier(ClassifierMixin, CertifiedEstimator):
    """From `fit_certified`: each row is answered by one of several fits, drawn at random.

    A row's cells seed its draw, so a table gets the same answers each time.

    Attributes
    ----------
    estimators_ : list
        Fitted on a growing share of the rows.
    shares_ : array of shape (n_tasks, n_estimators)
        Each task's chances.
    """

    @property
    def classes_(self) -> Array | None:
        """The class labels."""
        return self.__manyfit_predictor__().classes

    @available_if(lambda self: "predict_proba" in self.__manyfit_predictor__().methods)
    def predict_proba(self, X: UserTable) -> Floats:
        """The probabilities of the fit that `predict` draws."""
        return self.__manyfit_predictor__().predict_proba(X)
