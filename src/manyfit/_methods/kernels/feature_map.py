"""Choosing the landmarks and the bandwidth of a kernel's features."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from manyfit._methods.kernels.kernel import as_kernel
from manyfit._methods.kernels.landmarks import count_landmarks, distinct_positions
from manyfit._methods.rows.scaling import Scaling, moments
from manyfit._model.kernel_formulas import formula_of
from manyfit._model.kernel_map import (
    IdentityMap,
    KernelMap,
    LandmarkMap,
    kernel_inputs,
    kernel_values,
    make_pairs,
)
from manyfit._typing import Array, UserTable

NULL = 1e-12  # an eigenvalue below this share of the largest is rounding
# An approximate map also drops what is this far below the second largest eigenvalue (the largest is
# mostly a constant). On few inputs that halves the features and leaves predictions as they were.
FAINT = 1e-6
BANDWIDTH_ROWS = 500
INDEFINITE = 1e-5  # more than a kernel computed in single precision can be off by
DENSE_FEATURES = 2048  # up to this width, BLAS on dense chunks beats sparse products


def learn_map(
    kernel: Any, X: UserTable, count: Array, *, standardize: bool, center: bool, seed: int
) -> KernelMap:
    """Fit the map of an estimator's `kernel` argument to encoded rows that count `count` times."""
    kernel, n_features = as_kernel(kernel), X.shape[1]
    if not n_features or (
        kernel.name == "linear" and (kernel.n_components or n_features) >= n_features
    ):
        return IdentityMap(kernel)
    formula = formula_of(kernel)
    mean, variance = moments(X, count)
    inputs = Scaling.identity(n_features)
    if standardize and not formula.takes_raw_inputs:
        inputs = Scaling.standard(mean, variance, center=center or formula.of_distances)
    elif formula.of_distances:
        inputs = replace(inputs, center=mean)  # distances between large numbers would cancel
    distinct = distinct_positions(X, count, seed)
    keep_sparse = sparse.issparse(X) and n_features > DENSE_FEATURES
    if kernel.gamma is None and formula.scale is not None:
        sample = kernel_inputs(X[distinct[:BANDWIDTH_ROWS]], inputs, keep_sparse)
        kernel.gamma = 1 / formula.scale(make_pairs(sample, sample, inputs))
    n_landmarks = count_landmarks(len(distinct), kernel.n_components)
    landmarks = kernel_inputs(X[distinct[:n_landmarks]], inputs, keep_sparse)
    is_exact = n_landmarks == len(distinct)
    faint = FAINT if formula.of_distances and not is_exact else 0.0
    projection = _inverse_root(kernel_values(kernel, landmarks, landmarks, inputs), faint)
    return LandmarkMap(kernel, inputs, landmarks, projection, is_exact)


def check_saveable(kernel_map: KernelMap | None) -> None:
    if kernel_map is not None and callable(kernel_map.kernel.name):
        raise ValueError(
            "This model cannot be saved: its kernel is a callable, and a model file stores only "
            "data, never code. Use a kernel by name, such as 'rbf', or use pickle."
        )


def _inverse_root(gram: Array, faint: float) -> Array:
    """U diag(e)^(-1/2) for the eigenvalues e that are not null, largest first."""
    if np.abs(gram - gram.T).max() > INDEFINITE * np.abs(gram).max():
        raise ValueError("The kernel is not symmetric; k(A, B) must be the transpose of k(B, A).")
    values, vectors = linalg.eigh(gram, overwrite_a=True, check_finite=False, driver="evd")
    if values[0] < -INDEFINITE * values[-1]:
        raise ValueError(
            f"The kernel is not positive semidefinite: its eigenvalues on the training rows run "
            f"from {values[0]:.3g} to {values[-1]:.3g}. Give a similarity that is an inner "
            "product, such as exp(-distance), and not a distance."
        )
    # A negative eigenvalue shows how far the rounding reaches.
    least = max(NULL * values[-1], -2 * values[0], faint * values[-2:][0])
    kept = np.flatnonzero(values > least)[::-1]
    return np.ascontiguousarray(vectors[:, kept] / np.sqrt(values[kept]))
