"""Undo the trace norm's bias: refit its factors by variational Bayes.

The trace norm shrinks a strong direction by as much as a weak one. Here each coordinate of the
rows and of the columns has a normal prior of its own variance, learned with the noise's, and an
independent normal posterior (Raiko, Ilin and Karhunen, "Principal Component Analysis for Large
Scale Problems with Lots of Missing Values", 2007). A sweep is alternating ridge regression.
"""

from dataclasses import replace

import numpy as np

from manyfit._methods.matrix.factors import Factors
from manyfit._methods.matrix.model import Model, Side
from manyfit._methods.matrix.rows import Observed
from manyfit._typing import Array

# On sparse ratings the error is least after about ten sweeps; later ones prune weak directions
# that do predict. So sweeps go on past that only while they explain much more.
USUAL_SWEEPS = 10
MAX_SWEEPS = 200
LEAST_NOISE = 1e-14  # as a share of y's variance


def refit(observed: Observed, factors: Factors) -> Model:
    """`factors` are balanced and come from the trace norm on the same entries."""
    count = observed.count / observed.count.sum()
    least = max(LEAST_NOISE * count @ (observed.y - factors.offsets.mean) ** 2, 1e-300)
    residual = observed.y - factors.predict(observed.entries().cells)
    model = _start(observed, factors, max(count @ residual**2, least))
    for sweep in range(1, MAX_SWEEPS + 1):
        before, last_residual = model, residual
        model = _learn_prior(model, 1, model.solve(1, observed.transposed)[0])
        rows, residual, spread = model.solve(0, observed)
        noise = count @ residual**2 + (spread + observed.scatter) / observed.count.sum()
        is_settled = count @ (residual - last_residual) ** 2 < 2e-4 * noise or noise < least
        is_slow = sweep >= USUAL_SWEEPS and noise > 0.995 * before.noise
        if is_settled or is_slow or sweep == MAX_SWEEPS:
            break
        model = _with_noise(_learn_prior(model, 0, rows), noise)
        model = _pruned(model, _energy(before))
    return model.with_side(0, rows)


def _start(observed: Observed, factors: Factors, noise: float) -> Model:
    sides = []
    for mode, table in enumerate([factors.rows, factors.columns]):
        prior = observed.totals[mode] @ table**2 / observed.count.sum()
        ridge = np.append(
            noise / np.maximum(prior, 1e-30 * noise**0.5), factors.offsets.shrinkage[mode]
        )
        values = np.column_stack([table, factors.offsets.effects[mode]])
        sides.append(Side(values, np.zeros_like(values), ridge))
    return Model(factors.offsets.mean, sides, 0.0, float(noise))


def _learn_prior(model: Model, mode: int, side: Side) -> Model:
    """Put in a side that was just solved, with the prior under which it is likeliest."""
    assert side.variances is not None
    shift = side.values[:, -1].mean()
    side.values[:, -1] -= shift
    with np.errstate(divide="ignore"):  # without offsets, their variance is 0
        ridge = model.noise / (side.values**2 + side.variances).mean(axis=0)
    return replace(model, mean=float(model.mean + shift)).with_side(
        mode, replace(side, ridge=ridge)
    )


def _with_noise(model: Model, noise: float) -> Model:
    sides = [replace(side, ridge=side.ridge * (noise / model.noise)) for side in model.sides]
    return replace(model, sides=sides, noise=float(noise))


def _energy(model: Model) -> Array:
    """Each direction's mean square over the matrix."""
    rows, columns = ((side.values[:, :-1] ** 2).mean(axis=0) for side in model.sides)
    return rows * columns


def _pruned(model: Model, last_energy: Array) -> Model:
    """Without the directions that are negligible and still fading."""
    energy = _energy(model)
    kept = np.append((energy > 1e-5 * model.noise) | (energy > last_energy), True)
    if kept.all():
        return model
    sides = []
    for side in model.sides:
        assert side.variances is not None
        sides.append(Side(side.values[:, kept], side.variances[:, kept], side.ridge[kept]))
    return replace(model, sides=sides)
