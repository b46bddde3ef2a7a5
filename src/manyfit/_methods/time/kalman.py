"""The compiled Kalman filter and smoother that fitting uses, with the likelihood's gradient.

The backward pass is de Jong's: it needs only each row's gain, so it stores no covariances.
`_model/terms/states.py` has the same recursions in NumPy, for predictions.
"""

from dataclasses import dataclass

import numpy as np

from manyfit._methods.numerics.compiled import jit
from manyfit._model.terms.states import States
from manyfit._typing import Floats, Ints


@dataclass(frozen=True)
class Series:
    """Rows sorted by level and then by time."""

    starts: Ints  # (n_levels + 1,)
    time: Floats
    loadings: Floats  # (n, n_states)


@dataclass(frozen=True)
class Smoothed:
    """S is the rows' covariance. What has no axis for the columns is of the last column."""

    solved: Floats  # (n, n_columns): S^-1 times each column
    signal: Floats  # (n, n_columns): the posterior mean of the chosen part of the states' sum
    diagonal: Floats  # (n,): of S^-1
    # The log likelihood's derivative in a state's log variance is half of `seen - expected`.
    seen: Floats  # (n_levels, n_states)
    expected: Floats
    mean: Floats  # (n_levels, n_states): the states at each level's last row
    covariance: Floats
    deviance: float


def smooth(
    states: States,
    series: Series,
    variances: Floats,
    noise: Floats,
    columns: Floats,
    part: Floats | None = None,
) -> Smoothed:
    """`variances` and `part` are (n_levels, n_states); `part` is each state's share of `signal`."""
    part = np.ones(variances.shape) if part is None else part
    arrays = (series.time, series.loadings, states.rates, states.shape, variances, part, noise)
    dense = (np.ascontiguousarray(array, float) for array in (*arrays, columns))
    return Smoothed(*_smooth(series.starts, *dense))


@jit
def _smooth(
    starts: Ints,
    time: Floats,
    Z: Floats,
    rates: Floats,
    shape: Floats,
    variances: Floats,
    part: Floats,
    noise: Floats,
    columns: Floats,
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats, Floats, float]:
    (n, width), (n_levels, d) = columns.shape, variances.shape
    solved, signal, diagonal = np.zeros((n, width)), np.zeros((n, width)), np.zeros(n)
    seen, expected, mean = np.zeros((n_levels, d)), np.zeros((n_levels, d)), np.zeros((n_levels, d))
    covariance, deviance = np.zeros((n_levels, d, d)), 0.0
    for level in range(n_levels):
        first, length = starts[level], starts[level + 1] - starts[level]
        P, prior, share = covariance[level], variances[level], part[level]
        decay, gain, reach = np.zeros((length, d)), np.zeros((length, d)), np.zeros((length, d))
        a, r, N, pull = np.zeros((width, d)), np.zeros((width, d)), np.zeros((d, d)), np.zeros(d)
        last_gap = -1.0
        for step in range(length):
            row = first + step
            z, f, g, h = Z[row], decay[step], gain[step], reach[step]
            if step:
                gap = time[row] - time[row - 1]
                for i in range(d):
                    same = abs(gap - last_gap) < 1e-9 * gap
                    f[i] = decay[step - 1, i] if same else np.exp(-rates[i] * gap)
                last_gap = gap
            total = noise[row]
            for i in range(d):
                whole = chosen = 0.0
                for j in range(d):
                    kept = f[i] * f[j]
                    entry = kept * P[i, j] + (1 - kept) * prior[i] * shape[i, j]
                    P[i, j] = entry
                    whole += entry * z[j]
                    chosen += entry * z[j] * share[j]
                pull[i], h[i] = whole, chosen
                total += whole * z[i]
            diagonal[row] = 1 / total
            for i in range(d):
                g[i] = pull[i] / total
                for j in range(d):
                    P[i, j] -= g[i] * pull[j]
            error = 0.0
            for c in range(width):
                error, chosen = columns[row, c], 0.0
                for i in range(d):
                    error -= a[c, i] * f[i] * z[i]
                    chosen += a[c, i] * f[i] * z[i] * share[i]
                for i in range(d):
                    a[c, i] = a[c, i] * f[i] + g[i] * error
                solved[row, c], signal[row, c] = error / total, chosen
            deviance += np.log(total) + error * error / total
        for i in range(d):
            mean[level, i] = a[width - 1, i]
        for step in range(length - 1, -1, -1):
            row = first + step
            z, f, g, h = Z[row], decay[step], gain[step], reach[step]
            for c in range(width):
                error, chosen = solved[row, c], 0.0
                for i in range(d):
                    error -= g[i] * r[c, i]
                for i in range(d):
                    r[c, i] += z[i] * error
                    chosen += h[i] * r[c, i]
                solved[row, c] = error
                signal[row, c] += chosen
            total = diagonal[row]
            for i in range(d):
                whole = 0.0
                for j in range(d):
                    whole += N[i, j] * g[j]
                pull[i] = whole
                total += whole * g[i]
            diagonal[row] = total
            for i in range(d):
                for j in range(max(i - 1, 0), min(i + 2, d)):  # `shape` is tridiagonal
                    fresh = (1 - f[i] * f[j]) * prior[i] * shape[i, j]
                    entry = N[i, j] + z[i] * (total * z[j] - pull[j]) - pull[i] * z[j]
                    seen[level, i] += fresh * r[width - 1, i] * r[width - 1, j]
                    expected[level, i] += fresh * entry
                for j in range(d):
                    entry = N[i, j] + z[i] * (total * z[j] - pull[j]) - pull[i] * z[j]
                    N[i, j] = f[i] * f[j] * entry
            for c in range(width):
                for i in range(d):
                    r[c, i] *= f[i]
    return solved, signal, diagonal, seen, expected, mean, covariance, deviance
