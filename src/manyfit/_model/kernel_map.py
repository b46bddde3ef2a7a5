"""Features whose inner products are a kernel's values."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._model.kernel_formulas import KernelSettings, Pairs, formula_of
from manyfit._model.matrices import Matrix, as_dense, is_sparse, row_chunks, sparse
from manyfit._model.per_task.scaling import Scaling
from manyfit._model.records import storable
from manyfit._threads import parallel_map
from manyfit._typing import Array


@storable("identity_map")
@dataclass(frozen=True)
class IdentityMap:
    """The linear kernel. Factoring it would turn the axes, which some kinds of sharing notice."""

    kernel: KernelSettings
    is_exact: bool = True

    def transform(self, X: Matrix) -> Matrix:
        return X

    def feature_names(self, inputs: list[str]) -> list[str]:
        return inputs

    def scaling(self, standard: Scaling) -> Scaling:
        return standard


@storable("landmark_map")
@dataclass(frozen=True)
class LandmarkMap:
    """x becomes k(x, landmarks) @ projection, with the strongest direction first."""

    kernel: KernelSettings  # with gamma chosen
    inputs: Scaling
    landmarks: Matrix  # as `kernel_inputs` leaves them
    projection: Array
    is_exact: bool  # every distinct training row is a landmark

    def transform(self, X: Matrix) -> Array:
        """Map encoded rows, a chunk at a time, so that no kernel matrix of all rows exists."""
        features = np.empty((X.shape[0], self.projection.shape[1]))
        keep_sparse = is_sparse(self.landmarks)

        def fill(rows: slice) -> None:
            prepared = kernel_inputs(X[rows], self.inputs, keep_sparse)
            values = kernel_values(self.kernel, prepared, self.landmarks, self.inputs)
            features[rows] = values @ self.projection

        width = len(self.projection) if keep_sparse else max(self.landmarks.shape)
        parallel_map(fill, row_chunks(X.shape[0], width))
        return features

    def gram(self, left: Matrix, right: Matrix) -> Array:
        """The kernel itself, between two sets of encoded rows."""
        keep_sparse = is_sparse(self.landmarks)
        first = kernel_inputs(left, self.inputs, keep_sparse)
        second = first if right is left else kernel_inputs(right, self.inputs, keep_sparse)
        return kernel_values(self.kernel, first, second, self.inputs)

    def feature_names(self, inputs: list[str]) -> list[str]:
        return [f"kernel_{j}" for j in range(self.projection.shape[1])]

    def scaling(self, standard: Scaling) -> Scaling:
        """Keep the centring alone: rescaling the features one by one would change the kernel."""
        return replace(standard, factor=(standard.factor > 0).astype(float))


KernelMap = IdentityMap | LandmarkMap


def kernel_inputs(X: Matrix, inputs: Scaling, keep_sparse: bool) -> Matrix:
    """Scale rows, and centre them unless they are to stay sparse."""
    if keep_sparse:
        return sparse().csr_array(X) @ sparse().diags_array(inputs.factor, format="csr")
    return (as_dense(X) - inputs.center) * inputs.factor


def make_pairs(left: Matrix, right: Matrix, inputs: Scaling) -> Pairs:
    return Pairs(left, right, inputs.center * inputs.factor * is_sparse(right))


def kernel_values(kernel: KernelSettings, left: Matrix, right: Matrix, inputs: Scaling) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        values = formula_of(kernel).values(make_pairs(left, right, inputs), kernel)
    if not np.isfinite(values).all():
        raise ValueError(
            f"The kernel {kernel.name!r} gave a value that is not finite (NaN or inf); look for "
            "extreme values in X, set standardize=True, or change the kernel's settings."
        )
    return values
