"""Each task's own noise, shrunk to that of the rest."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.matrices import sums_by
from manyfit._typing import Floats, Ints

PRIOR_ROWS = np.geomspace(1.0, 1000.0, 25)  # how many rows the other tasks may count for
LEAST_EVIDENCE = 4.0  # in log likelihood, for the default to give each task its own
LARGEST_SCORE = 5.0


@dataclass(frozen=True)
class Errors:
    """Held-out rows with their predictive distributions, each of the shape (n, 1)."""

    likelihood: NumericLikelihood
    y: Floats
    link: Floats
    variance: Floats
    weight: Floats  # (n,)
    task: Ints  # (n,)

    def scores(self, ratios: Floats | None = None) -> Floats:
        """Each y's normal score, when each row's noise has this many times the variance."""
        likelihood = self.likelihood if ratios is None else self.likelihood.scaled(ratios[:, None])
        uniform = np.random.default_rng(0).random(self.y.shape)
        return likelihood.score(self.y, self.link, self.variance, uniform)[:, 0]

    def independence(self) -> Floats:
        """What each row counts for, since a task's rows share the error of its effects.

        They do so twice: within a fold, and as the training rows of one another's folds.
        """
        information = self.likelihood.information(self.y, self.link)
        return (1 / (1 + self.variance * information))[:, 0] ** 2


@dataclass(frozen=True)
class TaskNoise:
    ratios: Floats  # of each task's variance to the likelihood's
    without_own_row: Floats  # each row's ratio, from its task's other rows
    evidence: float  # the gain in log likelihood over one noise for all


def learn_task_noise(errors: Errors, n_tasks: int) -> TaskNoise:
    """Variances have an inverse gamma prior, whose strength is learned by marginal likelihood.

    A row's squared score, times the ratio that gave it, estimates its task's ratio. That is exact
    for a normal y with no other uncertainty, and a few rounds make it so for the rest.
    """
    task, weight, ratios = errors.task, errors.weight * errors.independence(), np.ones(n_tasks)
    rows = sums_by(task, weight, n_tasks)
    for _ in range(4):
        squares = (
            weight
            * ratios[task]
            * errors.scores(ratios[task]).clip(-LARGEST_SCORE, LARGEST_SCORE) ** 2
        )
        sums = np.bincount(task, squares, n_tasks) + 1e-12 * rows
        strength, typical, evidence = _prior(sums[rows > 0], rows[rows > 0])
        ratios = (strength * typical + sums) / (strength + rows)
    others = (strength * typical + (sums[task] - squares).clip(min=0)) / (
        strength + rows[task] - weight
    )
    evidence = min(evidence, _held_out_gain(squares / weight, others, weight))
    return TaskNoise(ratios, others, evidence)


def _held_out_gain(squares: Floats, ratios: Floats, weight: Floats) -> float:
    """In the log likelihood of a Laplace distribution, which one wild row cannot dominate."""

    def loss(scales: Floats) -> float:
        level = np.average(np.sqrt(squares) / scales, weights=weight) + 1e-300
        return float(weight @ np.log(scales * level))

    return loss(np.ones(len(ratios))) - loss(np.sqrt(ratios))


def _prior(sums: Floats, rows: Floats) -> tuple[float, float, float]:
    """The likeliest strength and typical variance, and their gain over the strongest prior."""
    strength, typical = PRIOR_ROWS[:, None], np.full((len(PRIOR_ROWS), 1), sums.sum() / rows.sum())
    for _ in range(15):
        typical = 1 / ((strength + rows) / (strength * typical + sums)).mean(axis=1, keepdims=True)
    terms = gammaln((strength + rows) / 2) - gammaln(strength / 2)
    terms += (
        strength * np.log(strength * typical)
        - (strength + rows) * np.log(strength * typical + sums)
    ) / 2
    totals = terms.sum(axis=1)
    best = totals.argmax()
    return PRIOR_ROWS[best], typical[best, 0], totals[best] - totals[-1]
