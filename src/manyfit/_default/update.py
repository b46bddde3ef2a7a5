"""Learning from more rows: each level's posterior is the prior for its new ones."""

from dataclasses import replace
from typing import cast

import numpy as np

from manyfit._default.interaction import learn_traits
from manyfit._methods.mixed.backfit import Backfit, Block
from manyfit._methods.time.update import updated
from manyfit._model.model import Model
from manyfit._model.terms.base import Inputs, Term, predict_sum
from manyfit._model.terms.drift import EVERYONE, Drift
from manyfit._model.terms.effects import Effects
from manyfit._model.terms.interaction import Interaction
from manyfit._typing import Bools, Floats

TURNS = 6


def learn_rows(
    model: Model, inputs: Inputs, y: Floats, weight: Floats, free: list[Bools], forget: bool
) -> Model:
    """`free` marks, for each grouping, the levels that may change.

    The drift that all tasks share goes on into new periods, unless the rows' tasks `forget`.
    """
    marks = {EVERYONE: np.array([not forget]), **dict(enumerate(free or [np.ones(1, bool)]))}
    members = [
        replace(member, terms=_learn(model, member.terms, inputs, y, weight, marks))
        for member in model.members
    ]
    return replace(model, members=members)


def _learn(
    model: Model,
    terms: list[Term],
    inputs: Inputs,
    y: Floats,
    weight: Floats,
    free: dict[int, Bools],
) -> list[Term]:
    if isinstance(drift := terms[-1], Drift):
        rest = inputs.offset[:, None] + predict_sum(terms[:-1], inputs)
        drift, status = updated(drift, model.row_likelihood(inputs), inputs, y, weight, rest, free)
        status.note()
        return [*terms[:-1], drift]
    place = next((j for j, term in enumerate(terms) if isinstance(term, Interaction)), None)
    if place is None:
        return _learn_effects(model, terms, inputs, y, weight, free)
    # Effects and traits take turns, each from its old posterior and given the other's newest.
    prior = term = cast(Interaction, terms[place])
    others, likelihood = terms[:place] + terms[place + 1 :], model.row_likelihood(inputs)
    for _ in range(TURNS):
        learned = _learn_effects(model, [term, *others], inputs, y, weight, free)[1:]
        rest = inputs.offset[:, None] + predict_sum(learned, inputs)
        term = learn_traits(prior, term, likelihood, inputs, y, weight, rest, free)
    return [*learned[:place], term, *learned[place:]]


def _learn_effects(
    model: Model, terms: list[Term], inputs: Inputs, y: Floats, weight: Floats,
    free: dict[int, Bools],
) -> list[Term]:  # fmt: skip
    moving = {}
    for place, term in enumerate(terms):
        if isinstance(term, Effects):
            codes = inputs.levels[:, term.grouping]
            codes = np.where(np.append(free[term.grouping], False)[codes], codes, -1)
            if len(levels := np.unique(codes[codes >= 0])):
                local = np.where(codes < 0, -1, np.searchsorted(levels, codes))
                block = Block(local, len(levels), term.columns(inputs), term.covariance[levels])
                moving[place] = term, levels, block
    backfit = Backfit(model.row_likelihood(inputs), y, weight, [own[2] for own in moving.values()])
    backfit.converge(
        inputs.offset[:, None] + predict_sum(terms, inputs), tol=1e-4, max_iter=10_000
    ).note()
    learned = list(terms)
    for place, (term, levels, block) in moving.items():
        mean, covariance = term.mean.copy(), term.covariance.copy()
        mean[levels] += block.effects
        covariance[levels] = block.covariance
        learned[place] = replace(term, mean=mean, covariance=covariance)
    return learned
