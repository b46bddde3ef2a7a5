"""The shared layers, written once for NumPy and for JAX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from manyfit._methods.rows.scaling import Scaling
from manyfit._model.matrices import row_chunks
from manyfit._model.records import storable
from manyfit._typing import Array, UserTable


def _sigmoid(values: Any, numpy: Any) -> Any:
    return (1 + numpy.tanh(values / 2)) / 2  # unlike exp, tanh cannot overflow


ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "tanh": lambda values, numpy: numpy.tanh(values),
    "relu": lambda values, numpy: numpy.maximum(values, 0.0),
    "sigmoid": _sigmoid,
    "silu": lambda values, numpy: values * _sigmoid(values, numpy),
}


def forward(
    inputs: Any, weights: Sequence[Any], biases: Sequence[Any], activation: str, numpy: Any = np
) -> Any:
    for weight, bias in zip(weights, biases, strict=True):
        inputs = ACTIVATIONS[activation](inputs @ weight + bias, numpy)
    return inputs


def standardised(X: UserTable, scaling: Scaling) -> Array:
    """A few encoded rows as the first layer sees them."""
    return ((X.toarray() if sparse.issparse(X) else X) - scaling.center) * scaling.factor


@storable("network_layers")
@dataclass(frozen=True)
class Layers:
    scaling: Scaling
    weights: list[Array]  # (n_inputs, n_units) a layer
    biases: list[Array]
    activation: str

    @property
    def n_units(self) -> int:
        return len(self.biases[-1])

    def transform(self, X: UserTable) -> Array:
        """The last layer's units for encoded rows."""
        units = np.empty((X.shape[0], self.n_units))
        for rows in row_chunks(X.shape[0], max(max(weight.shape) for weight in self.weights)):
            inputs = standardised(X[rows], self.scaling)
            units[rows] = forward(inputs, self.weights, self.biases, self.activation)
        return units
