"""From the estimator's `sharing` argument to fitted members."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from manyfit._methods.rows.problem import Problem, Solution
from manyfit._methods.tuning.search import Candidate, HeldOut, Search
from manyfit._progress import part
from manyfit.sharing._auto import choose_automatically
from manyfit.sharing._base import Member, Sharing


@dataclass(frozen=True)
class Choice:
    members: list[Member]
    solutions: list[Solution]
    results: dict[str, Any]  # the estimator's cv_results_
    held_out: HeldOut | None  # the chosen model's held-out predictions, if there were folds


def listed_kinds(sharing: Any, loss: str) -> list[Sharing]:
    """The kinds that the user named, checked; none for "auto"."""
    if isinstance(sharing, str) and sharing == "auto":
        return []
    kinds = list(sharing) if isinstance(sharing, list | tuple) else [sharing]
    if not kinds or not all(isinstance(kind, Sharing) for kind in kinds):
        raise ValueError(
            f"sharing={sharing!r} is not valid; give 'auto', an object such as "
            "manyfit.sharing.TraceNorm(), or a list of such objects."
        )
    for kind in kinds:
        kind.check()
        if kind.losses is not None and loss not in kind.losses:
            raise ValueError(
                f"{kind!r} cannot take loss={loss!r}; it takes {' or '.join(kind.losses)}. "
                "Change the loss, or use a kind such as TraceNorm() or Mean()."
            )
    return kinds


def choose(kinds: Sequence[Sharing], problem: Problem, search: Search) -> Choice:
    """Tune each kind, keep the best (or blend, if none was named), and fit it on all rows."""
    if kinds:
        candidates = [
            kind.tune(
                problem, replace(search, report=part(search.report, n, len(kinds))), len(kinds) > 1
            )
            for n, kind in enumerate(kinds)
        ]
        losses = [candidate.loss for candidate in candidates]
        shares = (np.arange(len(kinds)) == np.argmin(losses)).astype(float)
    else:
        candidates, shares = choose_automatically(problem, search)
    search.report("Fitting all rows", 0.95)
    chosen = [(float(s), c) for s, c in zip(shares, candidates, strict=True) if s > 0]
    chosen.sort(key=lambda pair: -pair[0])
    solutions = [candidate.fit(search.control) for _, candidate in chosen]
    members = [_member(*pair, solution) for pair, solution in zip(chosen, solutions, strict=True)]
    held_out = None
    if all(candidate.held_out is not None for _, candidate in chosen):
        data, parts = chosen[0][1].sample or problem.data, (c.held_out for _, c in chosen)
        held_out = HeldOut(data, data.map(_blend, [share for share, _ in chosen], *parts))
    return Choice(members, solutions, _results(candidates, shares), held_out)


def _blend(block: Any, shares: list[float], *predictions: Any) -> Any:
    return np.array(shares) @ np.array(predictions)


def _member(share: float, candidate: Candidate, solution: Solution) -> Member:
    problem = solution.problem
    return Member(
        share,
        candidate.sharing,
        solution.weights.shared,
        solution.prior,
        problem.shared_alpha if problem.fit_shared else None,
        problem.intercept_alpha if problem.fit_intercept else None,
        problem.data.n_tasks,
        solution.details,
    )


def _results(candidates: Sequence[Candidate], shares: Sequence[float] | Any) -> dict[str, Any]:
    rows = [
        (trial, share if trial is candidate.best else 0.0)
        for candidate, share in zip(candidates, shares, strict=True)
        for trial in candidate.trials
    ]
    return {
        "sharing": [trial.sharing.label() for trial, _ in rows],
        "params": [trial.sharing.settings() for trial, _ in rows],
        "shared_alpha": np.array([trial.shared_alpha for trial, _ in rows], float),
        "intercept_alpha": np.array([trial.intercept_alpha for trial, _ in rows], float),
        "mean_test_loss": np.array([trial.loss for trial, _ in rows], float),
        "sem_test_loss": np.array([trial.error for trial, _ in rows], float),
        "weight": np.array([share for _, share in rows], float),
    }
