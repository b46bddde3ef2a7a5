"""Several links a row, as a cycle of binary problems.

Given the other classes' links, a class's own has exactly a logistic likelihood with an offset.
"""

from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from manyfit._methods.mixed.problem import MixedFit, MixedProblem, Posterior, Unidentified, links_of
from manyfit._methods.numerics.status import Status
from manyfit._model.likelihoods import Logistic
from manyfit._typing import Floats

SETTLED = 2e-3  # the root mean square move of the links in a sweep
MOST_SWEEPS = 60

Solver = Callable[..., MixedFit]  # of a binary problem and its last fit, if there is one


def fit_classes(
    problem: MixedProblem, start: MixedFit | None, learn: Solver, n_learning: int, hold: Solver
) -> MixedFit:
    """The first `n_learning` sweeps `learn` the variances, and the rest `hold` them."""
    classes, weight = range(problem.likelihood.n_outputs), problem.weight
    links = problem.offset + problem.likelihood.start(problem.y, weight, problem.offset)[1]
    if start and start.fitted.shape == links.shape:
        links = start.fitted.copy()
    parts = [start and _one_class(start, k) for k in classes]
    for sweep in range(1, MOST_SWEEPS + 1):
        before, fits = links.copy(), []
        for k, part in enumerate(parts):
            rest = np.logaddexp.reduce(np.delete(links, k, axis=1), axis=1, keepdims=True)
            y, offset = np.where(problem.y == k, 1.0, -1.0), problem.offset[:, [k]] - rest
            binary = replace(problem, likelihood=Logistic(), y=y, offset=offset)
            part = part and replace(part, fitted=links[:, [k]] - rest)
            fits.append((learn if sweep <= n_learning else hold)(binary, part))
            links[:, [k]] = fits[k].fitted + rest
        fit = _joined(problem, fits)
        links, parts = fit.fitted.copy(), list(fits)
        move = links - before
        is_settled = np.average(move.var(axis=1), weights=weight) < SETTLED**2
        if is_settled and sweep >= n_learning:
            break
    loss = weight @ problem.likelihood.value(problem.y[:, None], links)[:, 0]
    for k, part in enumerate(fits):
        y = np.where(problem.y == k, 1.0, -1.0)
        loss += part.objective - weight @ Logistic().value(y, part.fitted[:, 0])
    status = Status("the cycle through the classes", bool(is_settled), sweep)
    return replace(fit, objective=float(loss), status=status)


def _one_class(fit: MixedFit, k: int) -> MixedFit:
    posteriors = [
        Posterior(part.prior[[k]], part.mean[:, [k]], part.covariance[:, [k]])
        for part in fit.posteriors
    ]
    return replace(fit, likelihood=Logistic(), coef=fit.coef[[k]], posteriors=posteriors)


def _joined(problem: MixedProblem, fits: list[MixedFit]) -> MixedFit:
    """What all classes have in common is left to the priors, along which the cycle would creep."""
    coef = np.vstack([fit.coef for fit in fits])
    ridges = np.array([fit.ridge for fit in fits])
    coef -= np.average(coef, axis=0, weights=np.where(ridges > 0, ridges, 1.0))
    posteriors = []
    for parts in zip(*(fit.posteriors for fit in fits), strict=True):
        prior = np.concatenate([part.prior for part in parts])
        mean = np.concatenate([part.mean for part in parts], axis=1)
        covariance = np.concatenate([part.covariance for part in parts], axis=1)
        posteriors.append(Posterior(prior, mean - _common(prior, mean)[:, None], covariance))
    unidentified = Unidentified(
        *(
            tuple(sorted(set().union(*(getattr(fit.unidentified, kind.name) for fit in fits))))
            for kind in fields(Unidentified)
        )
    )
    return replace(
        fits[0],
        likelihood=problem.likelihood,
        coef=coef,
        covariance=np.concatenate([fit.covariance for fit in fits]),
        ridge=1 / np.mean(1 / np.maximum(ridges, 1e-300), axis=0) * ridges.any(axis=0),
        posteriors=posteriors,
        fitted=links_of(problem, coef, posteriors),
        unidentified=unidentified,
    )


def _common(prior: Floats, mean: Floats) -> Floats:
    """Each level's mean effect over the classes, weighted by their prior precisions."""
    precisions = np.linalg.pinv(prior, rtol=1e-14, hermitian=True)
    total = np.linalg.pinv(precisions.sum(axis=0), rtol=1e-14, hermitian=True)
    return np.einsum("kab,jkb->ja", precisions, mean) @ total
