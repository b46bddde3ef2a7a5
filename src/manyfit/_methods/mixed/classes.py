"""Several links a row, as a cycle of binary problems.

Given the other classes' links, a class's own has exactly a logistic likelihood with an offset.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace

import numpy as np

from manyfit._methods.mixed import convert
from manyfit._methods.mixed.laplace import FLAT
from manyfit._methods.mixed.mode import ModeSearch, State
from manyfit._methods.mixed.problem import MixedFit, MixedProblem, Posterior, Unidentified, links_of
from manyfit._methods.mixed.schur import Effort
from manyfit._methods.mixed.units import Rows, Units
from manyfit._methods.numerics.status import Status
from manyfit._model.likelihoods import Logistic
from manyfit._typing import Floats

SETTLED = 2e-3  # the root mean square move of the links in a sweep
MOST_SWEEPS = 60
METHOD = "the cycle through the classes"

Solver = Callable[[MixedProblem, MixedFit | None], MixedFit]  # of a binary problem, from a start


def learn_classes(
    problem: MixedProblem, start: MixedFit | None, learn: Solver, n_sweeps: int
) -> MixedFit:
    """Each class's variances. The effects are not yet at their joint mode."""
    links = _first_links(problem, start)
    fits = [start and _one_class(start, k) for k in range(links.shape[1])]
    for _ in range(n_sweeps):
        learned, objective = [], 0.0
        for k, rest in _in_turn(links):
            y, offset = np.where(problem.y == k, 1.0, -1.0), problem.offset[:, [k]] - rest[:, None]
            binary, last = replace(problem, likelihood=Logistic(), y=y, offset=offset), fits[k]
            learned.append(fit := learn(binary, last))
            links[:, k] = fit.fitted[:, 0] + rest
            objective += fit.objective - float(
                problem.weight @ Logistic().value(y, fit.fitted[:, 0])
            )
        fits, joined = list(learned), _joined(problem, learned)
        links = joined.fitted.copy()
    loss = problem.weight @ problem.likelihood.value(problem.y[:, None], links)[:, 0]
    return replace(joined, objective=objective + float(loss))


def hold_classes(problem: MixedProblem, fit: MixedFit, effort: Effort) -> MixedFit:
    """The joint mode at this fit's variances. In each sweep a class takes one Newton step."""
    signs = np.where(problem.y == 0, 1.0, -1.0)
    binary = replace(problem, likelihood=Logistic(), y=signs, offset=problem.offset[:, :1])
    units = replace(Units.of(binary), intercept=0.0)
    rows, ridge = units.rows(binary), np.maximum(fit.ridge @ units.basis**2, FLAT)
    kept, classes = problem.weight > 0, range(problem.likelihood.n_outputs)
    y, offset, links = problem.y[kept], problem.offset[kept], _first_links(problem, fit)[kept]
    searches = [
        ModeSearch(
            replace(rows, y=np.where(y == k, 1.0, -1.0)), Logistic(),
            convert.factors_of(units, _one_class(fit, k)), ridge, effort, convex=True,
        )
        for k in classes
    ]  # fmt: skip
    states: list[State] = []  # whose links lack the offset
    for sweep in range(1, MOST_SWEEPS + 1):  # noqa: B007
        before, found = links.copy(), []
        for k, rest in _in_turn(links):
            search, shift = searches[k], offset[:, k] - rest
            search.rows = replace(search.rows, offset=shift)
            if states:
                state = search.improved(replace(states[k], links=states[k].links + shift))
            else:
                state = search.begun(np.zeros(len(ridge)), links[:, k] - rest)
            found.append(replace(state, links=state.links - shift))
            links[:, k] = state.links + rest
        states = _centred(rows, [search.factors for search in searches], found)
        links = offset + np.column_stack([state.links for state in states])
        is_settled = np.average((links - before).var(axis=1), weights=rows.weight) < SETTLED**2
        if is_settled:
            break
    status = Status(METHOD, bool(is_settled), sweep)
    solutions = (search.solution(state) for search, state in zip(searches, states, strict=True))
    parts = [
        convert.in_users_units(binary, units, own, own.covariance, status) for own in solutions
    ]
    return replace(
        _joined(problem, parts), ridge=fit.ridge, objective=fit.objective,
        unidentified=fit.unidentified,
    )  # fmt: skip


def _first_links(problem: MixedProblem, start: MixedFit | None) -> Floats:
    if start and start.fitted.shape == problem.offset.shape:
        return start.fitted.copy()
    return problem.offset + problem.likelihood.start(problem.y, problem.weight, problem.offset)[1]


def _in_turn(links: Floats) -> Iterator[tuple[int, Floats]]:
    """Each class with the log of the others' odds, while the caller changes its links in place."""
    top = links.max(axis=1)
    odds = np.exp(links - top[:, None])
    later, earlier = np.cumsum(odds[:, :0:-1], axis=1)[:, ::-1], np.full(len(links), 1e-300)
    for k in range(links.shape[1]):
        yield k, top + np.log(earlier + (later[:, k] if k < later.shape[1] else 0.0))
        earlier += np.exp(np.minimum(links[:, k] - top, 600.0))


def _centred(rows: Rows, factors: list[list[Floats]], states: list[State]) -> list[State]:
    """Leave what all classes have in common to the priors, along which the cycle would creep."""
    coef, effects, common = np.mean([state.coef for state in states], axis=0), [], []
    for g, roots in enumerate(np.array(own) for own in zip(*factors, strict=True)):
        inverses, u = np.linalg.inv(roots), np.array([state.effects[g][..., 0] for state in states])
        common.append((u @ inverses).sum(axis=0) @ np.linalg.inv((inverses @ inverses).sum(axis=0)))
        effects.append((u - common[g] @ inverses)[..., None])
    units = [np.eye(part.shape[1]) for part in common]
    links = rows.X @ coef + rows.design.spread(units, [part[..., None] for part in common])[:, 0]
    return [
        State(state.coef - coef, [part[k] for part in effects], state.links - links)
        for k, state in enumerate(states)
    ]


def _one_class(fit: MixedFit, k: int) -> MixedFit:
    posteriors = [
        Posterior(part.prior[[k]], part.mean[:, [k]], part.covariance[:, [k]])
        for part in fit.posteriors
    ]
    return replace(fit, likelihood=Logistic(), coef=fit.coef[[k]], posteriors=posteriors)


def _joined(problem: MixedProblem, fits: list[MixedFit]) -> MixedFit:
    coef = np.vstack([fit.coef for fit in fits])
    ridges = np.array([fit.ridge for fit in fits])
    coef -= np.average(coef, axis=0, weights=np.where(ridges > 0, ridges, 1.0))
    posteriors = [
        Posterior(
            np.concatenate([part.prior for part in parts]),
            np.concatenate([part.mean for part in parts], axis=1),
            np.concatenate([part.covariance for part in parts], axis=1),
        )
        for parts in zip(*(fit.posteriors for fit in fits), strict=True)
    ]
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
