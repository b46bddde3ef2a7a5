"""What a model of a table with roles answers: predictions, intervals, effects and explanations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyfit._checks import check_share
from manyfit._model.model import Model
from manyfit._model.predictive import Predictive
from manyfit._model.records import storable
from manyfit._model.sampling import Sampling
from manyfit._model.terms.base import Inputs
from manyfit._predictors import contrasts, distribution, effects, explanation, forecast
from manyfit._predictors.base import Column, Predictor, Role
from manyfit._predictors.outlook import Outlook
from manyfit._predictors.results import frame
from manyfit._predictors.summary import Summary
from manyfit._predictors.weights import shared_columns
from manyfit._table.blocks import text_columns
from manyfit._table.roles import Key, Roles
from manyfit._table.table import Table, as_table
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Array, Floats, Ints, RandomState, UserTable


@storable("role_predictor")
@dataclass(frozen=True)
class RolePredictor(Predictor):
    roles: Roles
    model: Model
    labels: Array | None  # of the classes
    sizes: list[Ints]  # for each grouping, the rows of each level
    weight_unit: float  # the sample weight of one independent row
    covariance: Floats | None  # of the shared weights and the likelihood's parameters, if linear
    is_plain: bool
    summary: Summary
    outlook: Outlook | None = None
    sampling: Sampling | None = None  # of a linear shared part; only a plain one has tests

    @property
    def columns(self) -> list[Column]:
        roles = self.roles
        kinds: dict[int, tuple[Role, object]] = {}
        kinds |= dict.fromkeys(text_columns(roles.blocks), ("text", None))
        kinds |= {f.column: ("category", f.levels) for f in roles.features if f.levels is not None}
        kinds |= dict.fromkeys(roles.time_columns, ("time", None))
        if roles.exposure is not None:
            kinds[roles.exposure] = "exposure", None
        if roles.trials is not None:
            kinds[roles.trials] = "trials", None
        for ids in reversed(roles.groupings):
            kinds |= {
                j: (ids.role, own) for j, own in zip(ids.columns, ids.index.levels, strict=True)
            }
        pairs = [kinds.get(j, ("number", None)) for j in range(roles.schema.n_columns)]
        return [
            Column(roles.schema.name(j), role, levels, role in ("factor", "number", "category"))  # type: ignore[arg-type]
            for j, (role, levels) in enumerate(pairs)
        ]

    @property
    def has_names(self) -> bool:
        return self.roles.schema.names is not None

    @property
    def tasks(self) -> TaskIndex:
        if self.roles.has_task:
            return self.roles.groupings[0].index
        return TaskIndex.find([np.zeros(1, int)])[0]

    @property
    def classes(self) -> Array | None:
        return self.labels

    @property
    def has_log_link(self) -> bool:
        return self.labels is None and self.model.likelihood.link == "log"

    @property
    def methods(self) -> frozenset[str]:
        own = (
            ["predict_interval", "predict_quantiles", "sample", "predict_total"]
            if self.labels is None
            else ["predict_proba", "decision_function"]
        )
        own += [] if self.roles.time is None else ["forecast", "future_rows"]
        return frozenset([*own, "explain", "effects", "contrast", "test"])

    def read(self, table: Table) -> Inputs:
        return self.roles.read(table, self.roles.schema.align(table, self.estimator), self.unseen)

    def predict(self, X: UserTable) -> Array:
        mean = self.model.mean(self.read(as_table(X)))
        return mean[:, 0] if self.labels is None else self.labels[mean.argmax(axis=1)]

    def predict_interval(self, X: UserTable, coverage: float = 0.9) -> Floats:
        if self.labels is not None:
            return super().predict_interval(X)
        check_share("coverage", coverage)
        return Predictive(self.model, self.read(as_table(X))).interval(coverage)

    def predict_quantiles(self, X: UserTable, quantiles: Sequence[float]) -> Floats:
        return distribution.predict_quantiles(self, X, quantiles)

    def sample(self, X: UserTable, n: int = 1000, random_state: RandomState = None) -> Floats:
        return distribution.sample(self, X, n, random_state)

    def predict_total(self, X: UserTable, by: UserTable = None, coverage: float = 0.9) -> UserTable:
        return distribution.predict_total(self, X, by, coverage)

    def forecast(self, horizon: int, future: UserTable = None, coverage: float = 0.9) -> UserTable:
        return forecast.forecast(self, horizon, future, coverage)

    def future_rows(self, horizon: int, future: UserTable = None) -> UserTable:
        return forecast.future_rows(self, horizon, future)

    def predict_proba(self, X: UserTable) -> Floats:
        if self.labels is None:
            raise self._lacks("probabilities")
        return self.model.mean(self.read(as_table(X)))

    def decision_function(self, X: UserTable) -> Floats:
        logs = np.log(self.predict_proba(X).clip(min=1e-300))
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    def explain(self, X: UserTable, label: object = None, words: bool = False) -> UserTable:
        return explanation.explain(self, X, label, words)

    def effects(
        self, of: Key | None = None, coverage: float = 0.9, centered: bool = True,
        at: UserTable | None = None,
    ) -> UserTable:  # fmt: skip
        """With rows `at`, a level has one effect, its intercept at the mean of its own rows."""
        return effects.effects(self, of, coverage, centered, at)

    def variances(self) -> dict[Key, Floats]:
        return effects.variances(self)

    def shared_effects(self, coverage: float = 0.9) -> UserTable:
        return frame(shared_columns(self, coverage).items(), self.roles.schema.library)

    def contrast(self, column: Key, by: UserTable = None, coverage: float = 0.9) -> UserTable:
        return frame(contrasts.contrast(self, column, by, coverage), self.roles.schema.library)

    def test(self) -> UserTable:
        return frame(contrasts.joint_tests(self).items(), self.roles.schema.library)
