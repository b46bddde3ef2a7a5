"""What every estimator here has in common: saving, and turning scores into classes."""

import copy
import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from manyfit._estimators.splitters import storable_splitter
from manyfit._model.archive import write_model
from manyfit._predictors import Predictor
from manyfit._predictors.tasks import TaskPredictor
from manyfit._table.cells import is_empty
from manyfit._table.frames import read_frame
from manyfit._table.layout import Layout
from manyfit._table.table import is_dask
from manyfit._table.targets import numeric_target, read_sample_weight, read_target
from manyfit._typing import Array, UserTable


class SavedEstimator(BaseEstimator):
    _saved: ClassVar[tuple[str, ...]] = ()
    """The fitted attributes that go into a model file. The first one marks a fitted estimator."""

    _origin: dict[str, Any]
    """What the command remembers of the file that it fitted. Every `fit` must empty it."""

    @classmethod
    def __manyfit_state__(cls) -> tuple[str, ...]:
        return (*cls._saved, "_origin", "_fitted_rows")

    def __manyfit_predictor__(self) -> Predictor:
        """What `predictor_of` returns: unless this is overridden, the attribute `_predictor`."""
        self._check_fitted()
        return vars(self)["_predictor"].serving(type(self).__name__, vars(self))

    def _check_fitted(self) -> None:
        """The error is an AttributeError, so `hasattr` works on fitted properties."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store the constructor's arguments, given as its `locals()`."""
        for name, value in arguments.items():
            if name not in ("self", "__class__"):
                setattr(self, name, value)

    def _with(self, **attributes: object) -> Self:
        """A copy that has these fitted attributes, and shares all others with this one."""
        changed = copy.copy(self)
        changed.__dict__.update(attributes)
        return changed

    def __sklearn_is_fitted__(self) -> bool:
        return self._saved[0] in vars(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `manyfit.load` reads.

        The file holds no pickle, and it appears whole or not at all.
        """
        self._check_fitted()
        write_model(self, path, _simplify)


def set_origin(estimator: SavedEstimator, origin: dict[str, Any]) -> None:
    """Record where the training rows came from. It is `Predictor.origin` until the next fit."""
    estimator._origin = origin  # noqa: SLF001  (this module's own)


def _simplify(argument: object) -> object:
    """A frame, such as a graph's edges, as its rows; a splitter as its settings."""
    table = read_frame(argument)
    return storable_splitter(argument) if table is None else table.source.rows()


class TaskEstimator(SavedEstimator):
    """An estimator whose X has a task column and features."""

    _layout: Layout

    def _fitted_layout(self) -> Layout:
        self._check_fitted()
        return self._layout

    def __manyfit_predictor__(self) -> TaskPredictor:
        raise NotImplementedError

    @property
    def tasks_(self) -> Array:
        """The tasks' labels, sorted; tuples for several task columns; a wide y's columns."""
        return self._fitted_layout().index.labels

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X, the task's included."""
        return self._fitted_layout().schema.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns of X, if it had any."""
        names = self._fitted_layout().schema.names
        if names is None:
            raise AttributeError("X had no column names, so there is no feature_names_in_.")
        return np.array(names, object)

    def _lazily(
        self, method: str, X: UserTable, columns: Any, dtype: Any = float, *arguments: Any
    ) -> Any:
        """A method's result for a Dask frame: a lazy Series, or a frame with these columns."""
        from manyfit._estimators.cluster.predict import predict_lazily

        if self._fitted_layout().wide:
            raise ValueError("A model of a wide y cannot predict a Dask frame; pass X.compute().")
        return predict_lazily(self, method, X, columns, dtype, *arguments)

    def _measured(
        self, X: UserTable, y: UserTable, sample_weight: UserTable
    ) -> list[tuple[Array, Array, Array]]:
        """Truth, prediction and weight, for y or for each column of a wide y, without its holes."""
        predicted = np.asarray(self.predict(X))
        truth = read_target(y, len(predicted), wide=True)[0].reshape(predicted.shape)
        count = read_sample_weight(sample_weight, len(predicted))
        columns = zip(np.atleast_2d(truth.T), np.atleast_2d(predicted.T), strict=True)
        kept = [(true, guess, ~is_empty(true)) for true, guess in columns]
        return [(true[rows], guess[rows], count[rows]) for true, guess, rows in kept if rows.any()]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = getattr(self, "missing", None) == "impute"
        return tags


class TaskRegressor(RegressorMixin, TaskEstimator):
    def predict(self, X: UserTable) -> Array:
        """Each row's prediction by its task: (n_rows,), or (n_rows, n_tasks) after a wide y."""
        if is_dask(X):
            return self._lazily("predict", X, None)
        return self.__manyfit_predictor__().predict(X)

    def score(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> float:
        """R² over all rows; after a wide y, its mean over the columns' measured cells."""
        parts = self._measured(X, y, sample_weight)
        return float(
            np.mean([r2_score(numeric_target(t), p, sample_weight=w) for t, p, w in parts])
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class TaskClassifier(ClassifierMixin, TaskEstimator):
    @property
    def classes_(self) -> Array:
        """The class labels, sorted."""
        classes = self._fitted_layout().classes
        assert classes is not None
        return classes

    def decision_function(self, X: UserTable) -> Array:
        """Scores: one a row for two classes, positive for ``classes_[1]``; else one a class.

        After a wide y there is an axis of tasks after that of the rows.
        """
        if is_dask(X):
            return self._lazily(
                "decision_function", X, self.classes_ if len(self.classes_) > 2 else None
            )
        return self.__manyfit_predictor__().decision_function(X)

    def predict(self, X: UserTable) -> Array:
        """The class with the highest score."""
        if is_dask(X):
            return self._lazily("predict", X, None, self.classes_.dtype)
        return self.__manyfit_predictor__().predict(X)

    def _probabilities(self, X: UserTable) -> Any:
        if is_dask(X):
            return self._lazily("predict_proba", X, self.classes_)
        return self.__manyfit_predictor__().predict_proba(X)

    def score(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> float:
        """Accuracy over all rows; after a wide y, its mean over the columns' measured cells."""
        parts = self._measured(X, y, sample_weight)
        return float(
            np.mean([accuracy_score(t.tolist(), p.tolist(), sample_weight=w) for t, p, w in parts])
        )
