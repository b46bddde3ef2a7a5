"""A classifier that has met new classes since it was fitted."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._model.records import storable
from manyfit._predictors.roles import RolePredictor
from manyfit._typing import Array, Floats, UserTable

FITTED = -1  # the gate's class for all those of the fit


@storable("added_classes")
@dataclass(frozen=True, kw_only=True)
class AddedClasses(RolePredictor):
    """The gate tells the added classes from the rest, which the model itself tells apart."""

    added: Array
    gate: RolePredictor  # whose other classes are positions in `added`

    @property
    def classes(self) -> Array:
        return np.sort(self._unsorted)

    def predict(self, X: UserTable) -> Array:
        return self.classes[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X: UserTable) -> Floats:
        fitted, gate = super().predict_proba(X), self._quiet_gate.predict_proba(X)
        return np.hstack([fitted * gate[:, :1], gate[:, 1:]])[:, np.argsort(self._unsorted)]

    def explain(self, X: UserTable, label: object = None, words: bool = False) -> UserTable:
        """An added class is explained only by name, and the others as if there were no such."""
        if label in (added := self.added.tolist()):
            return self._quiet_gate.explain(X, added.index(label), words)
        return super().explain(X, label, words)

    @property
    def _unsorted(self) -> Array:
        assert self.labels is not None
        return np.append(self.labels, self.added)

    @property
    def _quiet_gate(self) -> RolePredictor:
        return replace(self.gate, estimator=self.estimator, unseen="ignore")
