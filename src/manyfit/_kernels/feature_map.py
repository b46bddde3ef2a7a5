"""Features whose inner products are a kernel's values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from manyfit._kernels.formulas import Pairs
from manyfit._kernels.kernel import Kernel, as_kernel
from manyfit._kernels.landmarks import count_landmarks, distinct_positions
from manyfit._model.records import storable
from manyfit._rows.hashes import row_chunks
from manyfit._rows.scaling import Scaling, moments
from manyfit._threads import parallel_map
from manyfit._typing import Array

NULL = 1e-12  # an eigenvalue below this share of the largest is rounding
# An approximate map also drops what is this far below the second largest eigenvalue (the largest is
# mostly a constant). On few inputs that halves the features and leaves predictions as they were.
FAINT = 1e-6
BANDWIDTH_ROWS = 500
INDEFINITE = 1e-5  # more than a kernel computed in single precision can be off by
DENSE_FEATURES = 2048  # up to this width, BLAS on dense chunks beats sparse products


@storable("identity_map")
@dataclass(frozen=True)
class IdentityMap:
    """The linear kernel. Factoring it would turn the axes, which some kinds of sharing notice."""

    kernel: Kernel
    is_exact: bool = True

    def transform(self, X: Any) -> Any:
        return X

    def feature_names(self, inputs: list[str]) -> list[str]:
        return inputs

    def scaling(self, standard: Scaling) -> Scaling:
        return standard


@storable("landmark_map")
@dataclass(frozen=True)
class LandmarkMap:
    """x becomes k(x, landmarks) @ projection, with the strongest direction first."""

    kernel: Kernel  # with gamma chosen
    inputs: Scaling
    landmarks: Any  # as `_prepare` leaves them
    projection: Array
    is_exact: bool  # every distinct training row is a landmark

    def transform(self, X: Any) -> Array:
        """Map encoded rows, a chunk at a time, so that no kernel matrix of all rows exists."""
        features = np.empty((X.shape[0], self.projection.shape[1]))
        keep_sparse = sparse.issparse(self.landmarks)

        def fill(rows: slice) -> None:
            prepared = _prepare(X[rows], self.inputs, keep_sparse)
            values = _values(self.kernel, prepared, self.landmarks, self.inputs)
            features[rows] = values @ self.projection

        width = len(self.projection) if keep_sparse else max(self.landmarks.shape)
        parallel_map(fill, row_chunks(X.shape[0], width))
        return features

    def feature_names(self, inputs: list[str]) -> list[str]:
        return [f"kernel_{j}" for j in range(self.projection.shape[1])]

    def scaling(self, standard: Scaling) -> Scaling:
        """Keep the centring alone: rescaling the features one by one would change the kernel."""
        return replace(standard, factor=(standard.factor > 0).astype(float))


KernelMap = IdentityMap | LandmarkMap


def learn_map(
    kernel: Any, X: Any, count: Array, *, standardize: bool, center: bool, seed: int
) -> KernelMap:
    """Fit the map of an estimator's `kernel` argument to encoded rows that count `count` times."""
    kernel, n_features = as_kernel(kernel), X.shape[1]
    if not n_features or (
        kernel.name == "linear" and (kernel.n_components or n_features) >= n_features
    ):
        return IdentityMap(kernel)
    formula = kernel._formula
    mean, variance = moments(X, count)
    inputs = Scaling.identity(n_features)
    if standardize and not formula.takes_raw_inputs:
        inputs = Scaling.standard(mean, variance, center=center or formula.of_distances)
    elif formula.of_distances:
        inputs = replace(inputs, center=mean)  # distances between large numbers would cancel
    distinct = distinct_positions(X, count, seed)
    keep_sparse = sparse.issparse(X) and n_features > DENSE_FEATURES
    if kernel.gamma is None and formula.scale is not None:
        sample = _prepare(X[distinct[:BANDWIDTH_ROWS]], inputs, keep_sparse)
        kernel.gamma = 1 / formula.scale(_pairs(sample, sample, inputs))
    n_landmarks = count_landmarks(len(distinct), kernel.n_components)
    landmarks = _prepare(X[distinct[:n_landmarks]], inputs, keep_sparse)
    is_exact = n_landmarks == len(distinct)
    faint = FAINT if formula.of_distances and not is_exact else 0.0
    projection = _inverse_root(_values(kernel, landmarks, landmarks, inputs), faint)
    return LandmarkMap(kernel, inputs, landmarks, projection, is_exact)


def check_saveable(kernel_map: KernelMap | None) -> None:
    if kernel_map is not None and callable(kernel_map.kernel.name):
        raise ValueError(
            "This model cannot be saved: its kernel is a callable, and a model file stores only "
            "data, never code. Use a kernel by name, such as 'rbf', or use pickle."
        )


def _prepare(X: Any, inputs: Scaling, keep_sparse: bool) -> Any:
    """Scale rows, and centre them unless they are to stay sparse."""
    if keep_sparse:
        return sparse.csr_array(X) @ sparse.diags_array(inputs.factor, format="csr")
    return ((X.toarray() if sparse.issparse(X) else X) - inputs.center) * inputs.factor


def _pairs(left: Any, right: Any, inputs: Scaling) -> Pairs:
    return Pairs(left, right, inputs.center * inputs.factor * sparse.issparse(right))


def _values(kernel: Kernel, left: Any, right: Any, inputs: Scaling) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        values = kernel._formula.values(_pairs(left, right, inputs), kernel)
    if not np.isfinite(values).all():
        raise ValueError(
            f"The kernel {kernel.name!r} gave a value that is not finite (NaN or inf); look for "
            "extreme values in X, set standardize=True, or change the kernel's settings."
        )
    return values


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
