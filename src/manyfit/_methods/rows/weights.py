"""What fitting asks of the tasks' weights."""

import numpy as np

from manyfit._methods.numerics.linalg import thin_svd
from manyfit._methods.rows.kernels import per_row
from manyfit._methods.rows.tasks import Block
from manyfit._model.per_task.weights import Weights
from manyfit._typing import Array


def predict_block(block: Block, weights: Weights) -> Array:
    """Predict a block's rows from the weights of its own tasks."""
    design = block.design
    out = design.project(weights.shared[[block.group]])[:, 0]
    out += design.ones * per_row(weights.intercepts, block.starts)
    if weights.basis is None:
        out += design.predict(weights.codes)
    else:
        codes = per_row(weights.codes, block.starts)
        out += np.einsum("ij,ij->i", design.project(weights.basis), codes)
    return block.shifted(out)


def main_directions(weights: Weights) -> Array:
    """The right singular vectors of V, strongest first, each with its largest entry positive."""
    basis = weights.basis
    small = weights.deviations() if basis is None else np.linalg.qr(weights.codes, "r") @ basis
    _, values, vectors = thin_svd(small)
    vectors = vectors[values > 1e-13 * values.max(initial=0.0)]
    return vectors * np.sign([vector[np.abs(vector).argmax()] for vector in vectors])[:, None]
