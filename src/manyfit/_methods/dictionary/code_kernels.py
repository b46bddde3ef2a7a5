"""The compiled code step: each task's best code in a ball, and its intercept, for any loss.

Task t minimises  sum_i weight_i loss(y_i, offset_i + <code, z_i> + b ones_i) + precision/2 b^2
+ strength size(code)  by Newton steps, each an exact quadratic problem over the ball. The squared
loss needs only one.
"""

from typing import NamedTuple

import numpy as np

from manyfit._methods.dictionary.ball_quadratic import SCRATCH_ROWS, code_size, minimise_in_ball
from manyfit._methods.numerics.compiled import jit
from manyfit._model.likelihoods.numeric import LARGEST_LOG
from manyfit._typing import Array

FAINT = 1e-8  # the penalty that breaks ties between codes, relative to a typical gradient
MOST_STEPS = 300
IDENTITY, LOGIT, LOG = range(3)
LINKS = {"identity": IDENTITY, "logit": LOGIT, "log": LOG}


class SmoothLoss(NamedTuple):
    """A loss for compiled code, which cannot call its methods: the slope is the mean less y.

    Under the identity link it is (f - y) / band, cut off at +-limit. That is the squared or Huber
    loss if band is 1, and tends to the absolute loss or, with `one_sided`, the hinge as band tends
    to 0.
    """

    link: int
    is_quadratic: bool
    one_sided: bool
    band: float
    limit: float
    typical_slope: float
    typical_residual: float


@jit
def _terms(loss: SmoothLoss, y: float, fitted: float) -> tuple[float, float, float]:
    """The value, slope and curvature."""
    if loss.link == LOG:
        mean = np.exp(min(fitted, LARGEST_LOG))
        return mean - y - y * (fitted - np.log(y + (y == 0))), mean - y, mean
    if loss.link == LOGIT:
        margin = y * fitted
        small = np.exp(-abs(margin))
        wrong = (small if margin > 0 else 1.0) / (1 + small)
        return max(-margin, 0.0) + np.log1p(small), -y * wrong, small / (1 + small) ** 2
    low = 0.0 if loss.one_sided and y < 0 else -loss.limit
    high = 0.0 if loss.one_sided and y > 0 else loss.limit
    free = (fitted - y) / loss.band
    slope = min(max(free, low), high)
    return slope * (fitted - y - loss.band * slope / 2), slope, (slope == free) / loss.band


@jit
def _line(
    loss: SmoothLoss, y: Array, weight: Array, fitted: Array, change: Array, length: float
) -> tuple[float, float]:
    """One task's loss at fitted + length * change, and its derivative in `length`."""
    total, derivative = 0.0, 0.0
    for i in range(len(y)):
        if weight[i] > 0:
            value, slope, _ = _terms(loss, y[i], fitted[i] + length * change[i])
            total += weight[i] * value
            derivative += weight[i] * slope * change[i]
    return total, derivative


@jit
def _step_length(
    loss: SmoothLoss,
    y: Array,
    weight: Array,
    fitted: Array,
    change: Array,
    linear: float,
    quadratic: float,
    negligible: float,
) -> float:
    """1 if that descends well, else close to the best length; 0 if there is nothing to gain.

    The penalties add linear * length + quadratic * length^2 / 2 to the loss.
    """
    start, slope = _line(loss, y, weight, fitted, change, 0.0)
    slope += linear
    if -slope <= negligible + 1e-12 * start:
        return 0.0
    low, high, length = 0.0, 1.0, 1.0
    for _ in range(60):
        value, derivative = _line(loss, y, weight, fitted, change, length)
        value += length * (linear + length * quadratic / 2)
        derivative += linear + length * quadratic
        if value - start <= 0.1 * length * slope and (length == 1 or derivative >= 0.1 * slope):
            return length
        if derivative < 0:
            low = length
        else:
            high = length
        length = (low + high) / 2
    return low


@jit
def _quadratic_model(
    loss: SmoothLoss,
    features: Array,
    ones: Array,
    y: Array,
    weight: Array,
    fitted: Array,
    intercept: float,
    precision: float,
    work: Array,
    gram: Array,
    gradient: Array,
    coupling: Array,
) -> float:
    """Fill in one task's Hessian and gradient in its code, with the intercept solved for.

    The intercept's Newton step is the value returned, less <coupling, the code's step>.
    """
    n_atoms, n = len(gradient), 0
    has_intercept = precision < np.inf
    mass, pull = (precision, precision * intercept) if has_intercept else (0.0, 0.0)
    # Flat pieces must give finite steps.
    least = 1e-9 * loss.typical_slope / loss.typical_residual if loss.link == IDENTITY else 1e-16
    for j in range(n_atoms):
        gradient[j] = coupling[j] = 0.0
    for i in range(len(y)):
        if weight[i] > 0:
            _, slope, curvature = _terms(loss, y[i], fitted[i])
            slope, curvature = weight[i] * slope, weight[i] * max(curvature, least)
            root = np.sqrt(curvature)
            mass += curvature * ones[i] ** 2
            pull += slope * ones[i]
            for j in range(n_atoms):
                gradient[j] += slope * features[i, j]
                coupling[j] += curvature * ones[i] * features[i, j]
                work[n, j] = root * features[i, j]
            work[n, n_atoms] = root * ones[i]
            n += 1
    inverse = 1 / mass if has_intercept and mass > 0 else 0.0
    for j in range(n_atoms):
        coupling[j] *= inverse
        gradient[j] -= coupling[j] * pull
        work[n, j] = np.sqrt(precision) * coupling[j] if has_intercept else 0.0
        for k in range(n_atoms):
            gram[j, k] = 0.0
    # Centring the rows, unlike subtracting from the Hessian, cannot make it indefinite.
    for i in range(n + 1):
        if i < n:
            for j in range(n_atoms):
                work[i, j] -= work[i, n_atoms] * coupling[j]
        for j in range(n_atoms):
            value = work[i, j]
            for k in range(n_atoms):
                gram[j, k] += value * work[i, k]
    return -pull * inverse


@jit
def solve_codes(
    loss: SmoothLoss,
    features: Array,
    ones: Array,
    offset: Array,
    y: Array,
    weight: Array,
    starts: Array,
    precision: float,
    width: int,
    radius: float,
    strength: float,
    codes: Array,
    intercepts: Array,
) -> tuple[Array, Array, Array, int]:
    """Improve feasible `codes` and `intercepts` in place. There may be no features at all.

    Returns each row's prediction and slope, each task's objective, and how many did not finish.
    """
    n_atoms, largest = codes.shape[1], 0
    for t in range(len(codes)):
        largest = max(largest, starts[t + 1] - starts[t])
    fitted, change, slopes = np.empty(len(y)), np.empty(len(y)), np.empty(len(y))
    values, work = np.zeros(len(codes)), np.empty((largest + 1, n_atoms + 1))
    gram, factor = np.empty((n_atoms, n_atoms)), np.empty((n_atoms, n_atoms))
    gradient, coupling, target = np.empty(n_atoms), np.empty(n_atoms), np.empty(n_atoms)
    scratch, used = np.empty((SCRATCH_ROWS, n_atoms)), np.empty(n_atoms, np.int64)
    ridge = precision if precision < np.inf else 0.0
    unfinished = 0
    for t in range(len(codes)):
        first, last = starts[t], starts[t + 1]
        mass, squares = 0.0, 0.0
        for i in range(first, last):
            total, square = offset[i] + intercepts[t] * ones[i], 0.0
            for j in range(n_atoms):
                total += features[i, j] * codes[t, j]
                square += features[i, j] ** 2
            fitted[i] = total
            mass += weight[i] * ones[i] ** 2
            squares += weight[i] * square
        faint = FAINT * loss.typical_slope * np.sqrt(mass * squares / max(n_atoms, 1))
        price = max(faint, strength)
        negligible = 1e-14 * mass * loss.typical_slope * loss.typical_residual
        for step in range(MOST_STEPS):
            shift = _quadratic_model(
                loss, features[first:last], ones[first:last], y[first:last], weight[first:last],
                fitted[first:last], intercepts[t], precision, work, gram, gradient, coupling,
            )  # fmt: skip
            for j in range(n_atoms):
                target[j] = codes[t, j] if faint > 0 else 0.0
            if faint > 0:
                minimise_in_ball(
                    gram, gradient, target, width, radius, price, faint, factor, scratch, used
                )
            for j in range(n_atoms):
                shift -= coupling[j] * (target[j] - codes[t, j])
            for i in range(first, last):
                total = shift * ones[i]
                for j in range(n_atoms):
                    total += features[i, j] * (target[j] - codes[t, j])
                change[i] = total
            length = 1.0
            if not loss.is_quadratic:
                linear = price * (code_size(target, width) - code_size(codes[t], width))
                length = _step_length(
                    loss, y[first:last], weight[first:last], fitted[first:last], change[first:last],
                    linear + ridge * intercepts[t] * shift, ridge * shift**2, negligible,
                )  # fmt: skip
            for j in range(n_atoms):
                codes[t, j] += length * (target[j] - codes[t, j])
            intercepts[t] += length * shift
            for i in range(first, last):
                fitted[i] += length * change[i]
            if loss.is_quadratic or length == 0:
                break
            unfinished += step == MOST_STEPS - 1
        values[t] = ridge / 2 * intercepts[t] ** 2 + strength * code_size(codes[t], width)
        for i in range(first, last):
            value, slopes[i], _ = _terms(loss, y[i], fitted[i])
            values[t] += weight[i] * value
    return fitted, slopes, values, unfinished
