"""The term whose weights all rows share."""

from dataclasses import dataclass

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Term
from manyfit._typing import Floats

LARGEST_VARIANCE = 0.3  # that counts in a mean under a log link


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

    def temper(
        self, inputs: Inputs, log_mean: Floats, is_normal: bool, only_if_wild: bool
    ) -> Floats:
        """A weight that the rows hardly fix is no reason to expect a far larger y."""
        return log_mean - (self.variance(inputs) - LARGEST_VARIANCE).clip(min=0) / 2

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        parts.design += inputs.design[:, None] * self.coef

    def shared_weights(self) -> Floats:
        return self.coef
