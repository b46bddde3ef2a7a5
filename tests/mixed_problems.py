"""Small planted problems for the mixed models' engine."""

import numpy as np

from manyfit._methods.mixed.problem import Grouping, MixedProblem
from manyfit._model.likelihoods import LOSSES

DRAWS = {
    "squared": lambda f, rng: f + rng.normal(size=len(f)),
    "lognormal": lambda f, rng: np.exp(f + rng.normal(size=len(f))),
    "student_t": lambda f, rng: f + rng.standard_t(3, len(f)),
    "poisson": lambda f, rng: rng.poisson(np.exp(f)),
    "negative_binomial": lambda f, rng: rng.poisson(rng.gamma(3, np.exp(f) / 3)),
    "gamma": lambda f, rng: rng.gamma(3, np.exp(f) / 3),
    "logistic": lambda f, rng: np.sign(f + rng.logistic(size=len(f))),
    "ordinal": lambda f, rng: np.digitize(f + rng.logistic(size=len(f)), [-0.5, 0.7]),
    "multinomial": lambda f, rng: (np.outer(f, [-1, 0, 1]) + rng.gumbel(size=(len(f), 3))).argmax(
        1
    ),
}
ONE_LINK = [name for name in DRAWS if name != "multinomial"]


def planted(loss="squared", n=240, shapes=((20, 1),), structure="full", seed=0):
    """Three features, and crossed groupings with these numbers of levels and of effects a level."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 3))])
    links, groupings = X @ [0.2, 0.5, -0.3, 0.0], []
    for n_levels, q in shapes:
        codes, Z = rng.integers(n_levels, size=n), X[:, :q].copy()
        effects = rng.normal(size=(n_levels, q)) * [0.7, 0.4, 0.3][:q]
        links += (effects[codes] * Z).sum(axis=1)
        groupings.append(Grouping(codes, n_levels, Z if q > 1 else None, structure))
    likelihood, y = LOSSES[loss], DRAWS[loss](links, rng).astype(float)
    return MixedProblem(
        likelihood, y, X, groupings, np.ones(n), np.zeros((n, likelihood.n_outputs))
    )


def take(problem, rows):
    groupings = [
        Grouping(
            part.codes[rows],
            part.n_levels,
            None if part.Z is None else part.Z[rows],
            part.structure,
        )
        for part in problem.groupings
    ]
    y, X, weight, offset = (
        part[rows] for part in (problem.y, problem.X, problem.weight, problem.offset)
    )
    return MixedProblem(problem.likelihood, y, X, groupings, weight, offset, problem.shrink)


def dense_design(problem):
    """Z with a column for every effect, grouping by grouping and level by level."""
    parts = []
    for part in problem.groupings:
        Z = np.ones((len(problem.y), 1)) if part.Z is None else part.Z
        ones = part.codes[:, None] == np.arange(part.n_levels)
        parts.append((ones[:, :, None] * Z[:, None]).reshape(len(Z), -1))
    return np.hstack(parts)
