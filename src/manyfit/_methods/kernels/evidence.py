"""The variances of a Gaussian process's parts, and Matérn's lengths, by marginal likelihood.

The likelihood is that of a few pieces of a few hundred rows each, which are taken as independent.
So its cost does not grow with the table.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from manyfit._methods.numerics.lbfgs import Lbfgs
from manyfit._model.similarity import matern, squared_distances
from manyfit._typing import Floats

VARIANCE_DOUBT, LENGTH_DOUBT, BEND_DOUBT = 2.5, 1.5, 2.0  # the deviations of their priors
FIRST_BEND = -0.8  # a logit
LONGEST_STEP = 0.6  # in those deviations
# The search ends once two steps together gain this little log likelihood, or this share of all.
ENOUGH, ENOUGH_SHARE = 0.5, 0.01
MOST_STEPS = 30


@dataclass(frozen=True)
class Piece:
    """Its covariance is a weighted sum of `fixed`, Matérn's kernel under each mask, and noise."""

    z: Floats  # (s, n_outputs)
    noise: Floats  # (s,)
    fixed: Floats  # (n_fixed, s, s)
    masks: Floats  # (n_masks, s, s)
    straight: Floats  # (s, d): Matérn's columns
    bent: Floats  # and their ranks, towards which each may bend
    group: int = 0  # each group of pieces has variances of its own


@dataclass(frozen=True)
class Estimate:
    variances: Floats  # (n_groups, n_fixed + n_masks + 1)
    stretch: Floats  # (d,): one over each length
    bend: Floats  # (d,): from 0 to 1
    loss: float  # the negative log marginal likelihood
    x: Floats  # the parameters, in deviations from their priors' means
    gradient: Floats  # of `value`, in those

    @property
    def value(self) -> float:
        return self.loss + float(self.x @ self.x) / 2


def maximize_evidence(pieces: list[Piece], variances: Floats, doubt: Floats) -> Estimate:
    """From these variances, whose logarithms have priors `doubt` times as wide as usual."""
    d, n_rows = pieces[0].straight.shape[1], sum(len(piece.z) for piece in pieces)
    apart = min(1.0, n_rows / (15 * max(d, 1)))  # few rows cannot tell many lengths apart
    # The variances, what all lengths have in common, each length, and each bend.
    sizes = [variances.size, 1, d, d]
    center = np.repeat([0.0, -np.log(max(d, 1)) / 2, 0.0, FIRST_BEND], sizes)
    spread = np.repeat(
        [VARIANCE_DOUBT, LENGTH_DOUBT, LENGTH_DOUBT * apart, BEND_DOUBT * apart], sizes
    )
    center[: variances.size] = np.log(variances.ravel())
    spread[: variances.size] *= np.tile(doubt, len(variances))

    def at(x: Floats, _: Estimate | None = None) -> Estimate:
        logs, common, lengths, logits = np.split(center + spread * x, np.cumsum(sizes[:-1]))
        weights = np.exp(logs).reshape(variances.shape)
        stretch, bend = np.exp(common + lengths), expit(logits)
        loss, in_weights, in_shape = 0.0, np.zeros(weights.shape), np.zeros((2, d))
        for piece in pieces:
            found = _loss(piece, weights[piece.group], stretch, bend)
            loss += found[0]
            in_weights[piece.group] += found[1]
            in_shape += found[2]
        in_shape[1] *= bend * (1 - bend)
        gradient = np.concatenate([in_weights.ravel(), [in_shape[0].sum()], *in_shape])
        return Estimate(weights, stretch, bend, loss, x, spread * gradient + x)

    # The noise, which is the last variance, is far better determined than the rest.
    ease = np.ones(len(center))
    ease[: variances.size].reshape(variances.shape)[:, -1] = 0.05
    search = Lbfgs(at, at(np.zeros(len(center))), lambda gradient: ease * gradient)
    values = [search.point.value]
    while len(values) <= MOST_STEPS and search.step(LONGEST_STEP):
        values.append(search.point.value)
        enough = max(ENOUGH, ENOUGH_SHARE * (values[0] - values[-1]))
        if len(values) > 3 and values[-3] - values[-1] < enough:
            break
    return search.point


def total_loss(pieces: list[Piece], variances: Floats, stretch: Floats, bend: Floats) -> float:
    return sum(_loss(piece, variances[piece.group], stretch, bend)[0] for piece in pieces)


def _loss(
    piece: Piece, variances: Floats, stretch: Floats, bend: Floats
) -> tuple[float, Floats, Floats]:
    """And its gradients: in the variances' logarithms, then the stretches' and the bends."""
    of_fixed, of_masks, of_noise = np.split(variances, [len(piece.fixed), -1])
    covariance, (size, n_outputs) = np.tensordot(of_fixed, piece.fixed, 1), piece.z.shape
    if len(of_masks):
        turn = stretch * (piece.bent - piece.straight)
        points = stretch * piece.straight + bend * turn
        alike, slope = matern(squared_distances(points, points))
        amplitude = np.tensordot(of_masks, piece.masks, 1)
        covariance += amplitude * alike
    covariance.flat[:: size + 1] += of_noise * piece.noise + 1e-9 * covariance.diagonal()
    root = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)[0]
    duals = lapack.dpotrs(root, piece.z, lower=True)[0]
    value = n_outputs * np.log(root.diagonal()).sum() + np.vdot(duals, piece.z) / 2
    half = lapack.dpotri(root, lower=True, overwrite_c=True)[0].T
    pull = half + half.T  # twice the gradient in the covariance
    pull.flat[:: size + 1] /= 2
    pull *= n_outputs
    pull -= duals @ duals.T
    in_masks, in_shape = np.empty(0), np.zeros((2, len(stretch)))
    if len(of_masks):
        in_masks = np.tensordot(piece.masks, pull * alike, 2)
        slope *= pull
        slope *= amplitude
        in_points = 2 * (slope.sum(axis=1)[:, None] * points - slope @ points)
        in_shape = np.array([(in_points * each).sum(axis=0) for each in (points, turn)])
    in_noise = pull.diagonal() @ piece.noise
    in_variances = np.concatenate([np.tensordot(piece.fixed, pull, 2), in_masks, [in_noise]])
    return value, variances * in_variances / 2, in_shape
