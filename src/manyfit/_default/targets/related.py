"""The correlation of a row's errors across its targets, from held-out rows."""

import numpy as np

from manyfit._default.calibrate import HeldOut
from manyfit._model.related import Readings, label_scores
from manyfit._typing import Floats, Ints

STRENGTHS = (0.0, 0.25, 0.5, 0.7, 0.85, 0.95, 1.0)  # by which all correlations may be multiplied
N_FOLDS = 4
WORK = 2e7  # products, for one strength on the rows of one fold
LEAST_EIGENVALUE = 1e-3


def add_readings(readings: Readings, target: int, rows: Ints, y: Floats, held_out: HeldOut) -> None:
    """`rows` places the target's own rows, which have this y, among those of `readings`."""
    errors, ratios = held_out.errors, held_out.noise_ratios
    if errors is None:
        low, high = label_scores(y[held_out.rows] > 0, held_out.predictions["model"][:, 1])
    else:
        likelihood = (
            errors.likelihood if ratios is None else errors.likelihood.scaled(ratios[:, None])
        )
        low, high = (
            likelihood.score(errors.y, errors.link, errors.variance, np.full(errors.y.shape, end))[
                :, 0
            ]
            for end in (1.0, 0.0)
        )
    readings.add(rows[held_out.rows], target, low, high)


def find_correlation(readings: Readings) -> Floats:
    """It is as strong as best predicts each reading from the rest of its row, in other rows."""
    counts = (readings.variance < 1).sum(axis=1)
    readings, counts = readings.take(np.flatnonzero(counts > 1)), counts[counts > 1]
    identity = np.eye(readings.mean.shape[1])
    fold, losses = np.arange(len(counts)) % N_FOLDS, np.zeros(len(STRENGTHS))
    for number in np.unique(fold):
        rows = np.flatnonzero(fold == number)
        rows = rows[:: 1 + int((counts[rows] ** 2.0).sum() * len(identity) / WORK)]
        found, tested = (
            pairwise_correlation(readings.take(np.flatnonzero(fold != number))),
            readings.take(rows),
        )
        losses += [_loss(tested, identity + own * (found - identity)) for own in STRENGTHS]
    return identity + STRENGTHS[losses.argmin()] * (pairwise_correlation(readings) - identity)


def pairwise_correlation(readings: Readings) -> Floats:
    """Each pair's, from the rows that have both, and shrunk by its own standard error."""
    certainty = 1 - readings.variance
    spread = (readings.mean**2).sum(axis=0) / certainty.sum(axis=0).clip(min=1e-9)
    scores = readings.mean / np.sqrt(spread.clip(min=1e-9))
    information = certainty.T @ certainty * (1 - np.eye(len(spread)))
    found = (scores.T @ scores / information.clip(min=1e-9)).clip(-1, 1) * (information > 0)
    excess = (information * found**2 - (information > 0)).sum()
    prior = max(excess, 0.0) / max(information.sum(), 1e-9)
    error = (1 - found**2) ** 2 + 1 / information.clip(min=1e-9)  # a strong one is known better
    found = found * prior * information / (prior * information + error)
    return _possible(found + np.eye(len(found)))


def extended_correlation(earlier: Floats, readings: Readings) -> Floats:
    """With more targets, which come last in `readings`."""
    found = find_correlation(readings)
    found[: len(earlier), : len(earlier)] = earlier
    return _possible(found)


def _possible(correlation: Floats) -> Floats:
    """Pairs that were measured on different rows may contradict each other."""
    values, vectors = np.linalg.eigh(correlation)
    found = vectors * values.clip(min=LEAST_EIGENVALUE) @ vectors.T
    return found / np.sqrt(np.outer(found.diagonal(), found.diagonal()))


def _loss(readings: Readings, correlation: Floats) -> float:
    mean, variance = readings.given_others(correlation)
    known = readings.variance < 1
    certainty = 1 - readings.variance[known]
    total = variance[known] + readings.variance[known] / certainty
    return float(
        np.sum((readings.mean[known] / certainty - mean[known]) ** 2 / total + np.log(total))
    )
