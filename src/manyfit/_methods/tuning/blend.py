"""Shares for an average of models, from their held-out predictions."""

import numpy as np
from scipy.optimize import minimize, nnls

from manyfit._methods.numerics.status import Status
from manyfit._methods.rows.problem import Problem
from manyfit._methods.rows.tasks import Block, PerBlock
from manyfit._model.likelihoods import ConvexLoss
from manyfit._typing import Floats

FIRMNESS = 60.0  # the log likelihood, times two, that it takes to move a whole share
LEAST_SHARE = 0.05  # anything less is not worth a fit
ITERATION_LIMIT = 9  # SLSQP's status; its others mean that rounding hid any further descent


def blend(problem: Problem, held_out: list[PerBlock], prior: Floats) -> Floats:
    """The shares with the least held-out loss, pulled towards `prior`.

    The loss is put on the scale of a log likelihood, so the pull decides when validation is noisy
    and fades as rows accumulate. An average also errs less than a choice when two models tie.
    """
    data, count = problem.data, len(held_out)

    def mean_loss(shares: Floats) -> tuple[float, Floats, float]:
        value, slope, mass, rows = data.total(_loss, problem.loss, shares, *held_out)
        return value / mass, slope / mass, rows

    least, _, rows = min((mean_loss(shares) for shares in np.eye(count)), key=lambda x: x[0])
    noise = 2 * least + 1e-300
    if problem.loss.has_newton_solve:
        noise = noise if problem.loss.is_quadratic else 1.0  # only a normal has a free scale
        noise = max(noise, _noise_where_models_differ(problem, held_out, prior))
    scale = rows / data.n_groups / noise

    def objective(shares: Floats) -> tuple[float, Floats]:
        value, slope, _ = mean_loss(shares)
        pull = FIRMNESS * (shares - prior)
        total = scale * (value - least) + pull @ (shares - prior) / 2
        return float(total / size), (scale * slope + pull) / size

    size = FIRMNESS + abs(scale * (mean_loss(prior)[0] - least))
    simplex = {"type": "eq", "fun": lambda shares: shares.sum() - 1, "jac": np.ones_like}
    found = minimize(
        objective, prior, jac=True, method="SLSQP", bounds=[(0, 1)] * count, constraints=simplex,
        options={"ftol": 1e-9},
    )  # fmt: skip
    Status("the search for the blend's shares", found.status != ITERATION_LIMIT, found.nit).note()
    # Rounded, so that the last digits of the folds' fits do not reach the model.
    shares = np.where(found.x >= LEAST_SHARE, np.round(found.x, 2), 0.0)
    return shares / shares.sum() if shares.any() else prior


def least_squares_shares(errors: Floats) -> Floats:
    """The shares with the least squared error, from a column of held-out errors for each model."""
    errors = errors / (np.linalg.norm(errors, axis=0).min() or 1.0)
    # The problem is homogeneous, so asking only softly for a sum of 1 gives the exact proportions.
    matrix = np.vstack([errors, np.ones(errors.shape[1])])
    shares = nnls(matrix, np.append(np.zeros(len(errors)), 1.0))[0]
    shares[shares < LEAST_SHARE * shares.sum()] = 0.0
    return shares / shares.sum()


def _noise_where_models_differ(problem: Problem, held_out: list[PerBlock], prior: Floats) -> float:
    """The variance of the loss's slope in the shares, over its curvature.

    That is the noise's variance if all rows are equally noisy. It is far more if the models differ
    on a few wild rows, which then must not count as strong evidence.
    """
    squares, sums, mass, curvature = problem.data.total(_spread, problem.loss, prior, *held_out)
    return float((squares - sums @ sums / mass) / curvature) if curvature > 0 else 0.0


def _spread(
    block: Block, loss: ConvexLoss, prior: Floats, *held_out: Floats
) -> tuple[float, Floats, float, float]:
    y, weight, predictions = _tested(block, held_out)
    fitted = prior @ predictions
    moves = predictions - fitted
    slopes = moves * loss.gradient(y, fitted)
    curvature = (moves**2).sum(axis=0) @ (weight * loss.curvature(y, fitted))
    return (slopes**2).sum(axis=0) @ weight, slopes @ weight, weight.sum(), curvature


def _loss(
    block: Block, loss: ConvexLoss, shares: Floats, *held_out: Floats
) -> tuple[float, Floats, float, int]:
    y, weight, predictions = _tested(block, held_out)
    fitted = shares @ predictions
    slope = predictions @ (weight * loss.gradient(y, fitted))
    return float(weight @ loss.value(y, fitted)), slope, weight.sum(), len(y)


def _tested(block: Block, held_out: tuple[Floats, ...]) -> tuple[Floats, Floats, Floats]:
    """The targets, weights and each model's predictions of the rows that some fold held out."""
    rows = np.flatnonzero(~np.isnan(held_out[0]))
    return block.y[rows], block.weight[rows], np.array([values[rows] for values in held_out])
