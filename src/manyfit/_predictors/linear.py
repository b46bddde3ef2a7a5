"""The model of `MultiTaskRegressor` and `MultiTaskClassifier`, with or without a kernel."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from manyfit._checks import check_share
from manyfit._model.kernel_map import KernelMap, LandmarkMap
from manyfit._model.likelihoods import ConvexLoss, Likelihood, make_loss
from manyfit._model.likelihoods.logistic import mean_sigmoid
from manyfit._model.likelihoods.numeric import LogLink
from manyfit._model.matrices import Matrix
from manyfit._model.per_task.intervals import CountIntervals, Intervals
from manyfit._model.per_task.task_linear import LinearModel
from manyfit._predictors.tasks import TaskPredictor
from manyfit._typing import Array, Floats, UserTable


@dataclass(frozen=True)
class LinearPredictor(TaskPredictor):
    model: LinearModel  # the weights, their scaling, and the kinds of sharing that were blended
    loss: ConvexLoss
    kernel_map: KernelMap | None
    intervals: Intervals | CountIntervals | None

    @classmethod
    def of(cls, estimator: str, attributes: Mapping[str, Any]) -> Self:
        """From an estimator's arguments and fitted attributes, which are those of its file."""
        return cls(
            attributes["_layout"], attributes["_model"],
            make_loss(attributes["loss"], attributes.get("huber_delta", 1.0)),
            attributes["_kernel_map"], attributes["_intervals"],
            estimator=estimator, unseen=attributes["unseen"], origin=attributes.get("_origin", {}),
        )  # fmt: skip

    @property
    def has_log_link(self) -> bool:
        return isinstance(self.loss, LogLink)

    @property
    def methods(self) -> frozenset[str]:
        if self.classes is None:
            return frozenset({"predict_interval"})
        odds = {"predict_proba"} if isinstance(self.loss, Likelihood) else set()
        return frozenset({"decision_function", *odds})

    @property
    def by_task_weights(self) -> Self:
        return self

    @property
    def landmarks(self) -> LandmarkMap | None:
        """The kernel's map, if it rests on training rows."""
        return self.kernel_map if isinstance(self.kernel_map, LandmarkMap) else None

    @property
    def feature_names(self) -> list[str]:
        """Of what the weights multiply."""
        names = self.layout.schema.feature_names()
        return names if self.kernel_map is None else self.kernel_map.feature_names(names)

    def features(self, encoded: Matrix) -> Matrix:
        """What the weights multiply: the encoded features, through the kernel's map if any."""
        return encoded if self.kernel_map is None else self.kernel_map.transform(encoded)

    def links(self, encoded: Matrix, task: Array | None) -> tuple[Matrix, Floats]:
        """The features of encoded rows, and their raw scores, shaped as in `LinearModel.scores`."""
        features = self.features(encoded)
        scores = self.model.scores(features, task)
        if self.model.exact is not None and self.landmarks is not None:
            scores += self.model.exact.scores(self.landmarks, encoded, features, task)
        return features, scores

    def queries(self, X: UserTable) -> tuple[Matrix, Floats, Array | None]:
        """The `links` of a table, and each row's task as in `Layout.queries`."""
        encoded, task = self.layout.queries(X, self.estimator, self.unseen)
        return *self.links(encoded, task), task

    def scores(self, X: UserTable) -> Floats:
        """A regressor's are on the scale of y."""
        scores = self.queries(X)[1]
        if isinstance(self.loss, LogLink):
            return self.loss.from_link((scores.T + self.layout.offsets(X, self.estimator)).T)
        return scores

    def log_odds(self, X: UserTable) -> Floats:
        """An unseen task has the mean probability over tasks, not that of the median task."""
        features, scores, task = self.queries(X)
        spread = self.model.unseen_spread
        if task is not None and spread is not None and len(unseen := np.flatnonzero(task < 0)):
            variance = spread.at(features[unseen], self.model.scaling)[:, None]
            yes, no = (mean_sigmoid(sign * scores[unseen], variance) for sign in (1, -1))
            scores[unseen] = np.log(yes) - np.log(no)
        return scores

    def predict_interval(self, X: UserTable, coverage: float = 0.9) -> Floats:
        if self.intervals is None:
            raise self._lacks("intervals")
        check_share("coverage", coverage)
        features, center, task = self.queries(X)
        size = self.intervals.size.at(features, self.model.scaling)
        if task is None:
            size, task = size[:, None], np.arange(center.shape[1])
        if isinstance(self.intervals, CountIntervals):
            link = (center[..., 0].T + self.layout.offsets(X, self.estimator)).T
            return self.intervals.ends(link, size, task, coverage)
        return center + self.intervals.half_widths(size, task, coverage)[..., None] * [-1, 1]
