"""The term whose weights all rows share."""

from dataclasses import dataclass

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Term
from manyfit._typing import Floats


@storable("linear_term")
@dataclass(frozen=True)
class Linear(Term):
    coef: Floats  # (n_outputs, width)
    covariance: Floats | None = None  # (n_outputs, width, width), if it is to count in `variance`

    def predict(self, inputs: Inputs) -> Floats:
        return inputs.design @ self.coef.T

    def variance(self, inputs: Inputs) -> Floats:
        if self.covariance is None:
            return super().variance(inputs)
        return np.einsum("knd,nd->nk", inputs.design @ self.covariance, inputs.design).clip(min=0)

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        parts.design += inputs.design[:, None] * self.coef

    def shared_weights(self) -> Floats:
        return self.coef
