"""The term by which a target that was added later draws on those that were there."""

from dataclasses import dataclass, fields, replace

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Term
from manyfit._typing import Floats


@storable("combination")
@dataclass(frozen=True)
class Combination(Term):
    """A weighted sum of other models' terms. Their levels are not this model's, so all are new."""

    terms: list[Term]
    weights: Floats

    def predict(self, inputs: Inputs) -> Floats:
        inputs, pairs = _without_ids(inputs), zip(self.weights, self.terms, strict=True)
        return sum((w * term.predict(inputs) for w, term in pairs), np.zeros((len(inputs), 1)))

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        for weight, term in zip(self.weights, self.terms, strict=True):
            found = Parts.zeros(inputs, 1)
            term.explain(_without_ids(inputs), found)
            for field in fields(Parts):
                getattr(parts, field.name)[...] += weight * getattr(found, field.name)


def _without_ids(inputs: Inputs) -> Inputs:
    return replace(inputs, levels=np.full(inputs.levels.shape, -1))
