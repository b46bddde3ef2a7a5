"""A fitted model, written in a space of functions that does not depend on its training rows.

Standardising and a kernel's bandwidth are learned from the rows, so the bounds cannot use them.
They are rounded onto grids that are fixed in advance, and the choice of grid point is paid for.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.extmath import row_norms

from manyfit._methods.kernels.kernel import Kernel
from manyfit._methods.rows.scaling import moments
from manyfit._model.kernel_formulas import Pairs, formula_of
from manyfit._model.kernel_map import LandmarkMap
from manyfit._model.matrices import Matrix, as_dense
from manyfit._table.schema import Schema
from manyfit._typing import Array
from manyfit.bounds._complexity import SignNorms, feature_sign_norms, kernel_sign_norms
from manyfit.bounds._linear import LinearFit, refusal
from manyfit.bounds._uniform import integer_cost, round_up

KERNEL_ROWS, KERNEL_TASKS = 50_000, 4096  # time goes with rows squared, memory with tasks squared


@dataclass(frozen=True)
class Space:
    coef: Array  # (n_tasks, n_features), whose norms are at least those in the space
    intercept: Array
    signs: SignNorms
    squared_lengths: Array  # of each row's input
    log_choices: float


def linear_spaces(fit: LinearFit, rng: np.random.Generator) -> list[Space]:
    """In the user's units and, if that differs, roughly standardised."""
    X, coef, intercept, sizes = fit.X, fit.coef, fit.intercept, fit.sizes

    def space(X: Matrix, coef: Array, intercept: Array, cost: float) -> Space:
        signs = feature_sign_norms(X, sizes, rng)
        return Space(coef, intercept, signs, row_norms(X, squared=True), np.log(2) + cost)

    spaces = [space(X, coef, intercept, 0.0)]
    # Which indicator columns exist depends on the rows, so those stay as they are.
    numeric = _is_numeric(fit.predictor.layout.schema)
    if not numeric.any():
        return spaces
    mean, variance = moments(X, sizes.weight)
    exponents = np.round(np.log2(np.where(numeric & (variance > 0), variance, 1.0)) / 2)
    unit = 2**exponents
    shifts = np.round(2 * mean / unit) * numeric * (not sparse.issparse(X))
    if np.ptp(exponents) > 1 or shifts.any():
        center = shifts * unit / 2
        scaled = X @ sparse.diags_array(1 / unit) if sparse.issparse(X) else (X - center) / unit
        cost = (integer_cost(exponents) + integer_cost(shifts))[numeric].sum()
        spaces.append(space(scaled, coef * unit, intercept + coef @ center, cost))
    return spaces


def _is_numeric(schema: Schema) -> Array:
    columns = schema.feature_columns
    widths = [len(schema.categories[j]) if j in schema.categories else 1 for j in columns]
    return np.repeat(np.isin(columns, schema.numeric_columns), np.array(widths, int))


def kernel_space(fit: LinearFit, kernel_map: LandmarkMap, rng: np.random.Generator) -> Space:
    """The whole space of a kernel near the model's: the landmarks' span depends on the rows."""
    X, coef = fit.X, fit.coef
    if X.shape[0] > KERNEL_ROWS or len(coef) > KERNEL_TASKS:
        raise refusal(
            f"with a kernel it compares every pair of them, and is limited to {KERNEL_ROWS:,} rows "
            f"and {KERNEL_TASKS:,} tasks; these are {X.shape[0]:,} and {len(coef):,}"
        )
    kernel, inputs, growth, cost = fixed_kernel(kernel_map, as_dense(X))
    no_offset = np.zeros(X.shape[1])

    def gram(rows: slice) -> Array:
        return formula_of(kernel).values(Pairs(inputs, inputs[rows], no_offset), kernel)

    if (exact := fit.predictor.model.exact) is not None and (fit.known >= 0).any():
        coef = np.hstack([coef, exact.coordinates(kernel_map, fit.known)])
    return Space(growth * coef, fit.intercept, *kernel_sign_norms(gram, fit.sizes, rng), cost)


def fixed_kernel(kernel_map: LandmarkMap, X: Array) -> tuple[Kernel, Array, float, float]:
    """A kernel from the grid, its inputs, how much it can raise norms, and its cost."""
    kernel, scaling = clone(kernel_map.kernel), kernel_map.inputs
    if kernel.name == "tanimoto" or callable(kernel.name):
        if scaling.center.any() or (scaling.factor != 1).any():
            raise refusal(
                "a callable kernel on standardised inputs depends on them (standardize=False does "
                "not)"
            )
        return kernel, X, 1.0, 0.0
    if kernel.name == "linear":
        kernel.set_params(name="poly", gamma=1.0, degree=1, coef0=0.0)
    scale = scaling.factor * (kernel.gamma if kernel.name == "laplacian" else kernel.gamma**0.5)
    kernel.gamma = 1.0
    rounded, costs = round_up(scale, steps=4 * len(scale))
    cost = float(np.log(2) + (costs.sum() if np.ptp(rounded) else costs[0]))
    if kernel.name != "poly":  # these ignore shifts, and a narrower kernel's space holds a wider's
        growth = np.prod(rounded[scale > 0] / scale[scale > 0]) ** 0.5
        return kernel, (X - scaling.center) * rounded, float(growth), cost
    if not scaling.center.any():
        return kernel, X * rounded, 1.0, cost + np.log(2)
    kernel.coef0 = kernel.coef0 or 1.0
    step = np.sqrt(kernel.coef0 / len(scale)) / (8 * kernel.degree)
    shifts = np.round(scaling.center * rounded / step)
    growth = 1 + np.linalg.norm(shifts * step - scaling.center * rounded) / np.sqrt(kernel.coef0)
    cost += np.log(2) + integer_cost(shifts).sum()
    return kernel, X * rounded - shifts * step, float(growth**kernel.degree), cost
