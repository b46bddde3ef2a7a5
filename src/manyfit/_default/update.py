"""Learning from more rows: each term's posterior is the prior for them."""

from dataclasses import replace

import numpy as np

from manyfit._methods.numerics.status import Status
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.model import BlendMember, Model
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.learning import EVERYONE, Learner, News
from manyfit._typing import Bools, Floats

MOST_TURNS = 10_000


def learn_rows(
    model: Model, inputs: Inputs, y: Floats, weight: Floats, free: list[Bools], forget: bool
) -> Model:
    """`free` marks, for each grouping, the levels that may change.

    The drift that all tasks share goes on into new periods, unless the rows' tasks `forget`.
    """
    marks = {EVERYONE: np.array([not forget]), **dict(enumerate(free or [np.ones(1, bool)]))}
    model = replace(model, range=model.range.admitting(y))
    model = replace(model, certain=model.certain and model.certain.with_rows(inputs, y))
    y = y if model.changes is None else model.changes.removed(y, inputs)
    if (y > model.cap * np.exp(inputs.offset)).any():
        model = replace(model, cap=np.inf)
    if model.ceiling is not None:
        model = replace(model, ceiling=model.ceiling.with_rows(inputs, y))
    if model.sizes is not None:
        sizes = model.sizes.with_rows(inputs.levels[:, 0], y, weight)
        model, y = replace(model, sizes=sizes), y / sizes.of(inputs.levels[:, 0])[:, 0]
    news = News(inputs, y, weight, marks)

    def learned(member: BlendMember) -> BlendMember:
        own = member.likelihood
        likelihood = own if own and own.name != model.loss else model.row_likelihood(inputs)
        # Members differ in their likelihoods, and so in the targets that they can take.
        is_numeric = isinstance(likelihood, NumericLikelihood)
        rows = replace(news, y=likelihood.nearest(y)) if is_numeric else news  # type: ignore[attr-defined]
        learners = [term.learner(rows) for term in member.terms]
        _settle(learners, likelihood, rows).note()
        return replace(member, terms=[learner.result() for learner in learners])

    return replace(model, members=[learned(member) for member in model.members])


def _settle(learners: list[Learner], likelihood: Likelihood, news: News) -> Status:
    """The terms take turns to read what the others leave, until the links stop moving."""
    readers = [learner for learner in learners if learner.tolerance]
    y, weight = news.y[:, None], news.weight[:, None]

    def links() -> Floats:
        return sum((learner.links for learner in learners), news.inputs.offset[:, None])

    def turn(value: Floats, precision: Floats) -> Floats:
        for reader in readers:
            reader.read(value - links() + reader.links, weight * precision)
        return links()

    point, variance = links(), np.zeros((1, 1))
    pace, last = np.ones(point.shape), np.zeros(point.shape)
    count, is_settled = 0, not readers
    while not is_settled and count < MOST_TURNS:
        before, count = [reader.links for reader in readers], count + 1
        found = turn(*likelihood.cautious(y, point, variance))
        moves = [reader.links - old for reader, old in zip(readers, before, strict=True)]
        tolerance = max(reader.tolerance for reader in readers) * likelihood.link_scale
        is_settled = all((np.abs(move) < tolerance).all() for move in (found - point, *moves))
        if likelihood.is_quadratic:
            point, is_settled = found, is_settled or len(readers) == 1
            continue
        # A row that swings to and fro slows down, and one that creeps speeds up.
        step = likelihood.towards(point, found) - point
        pace = np.where(step * last < 0, pace / 2, np.minimum(pace * (1 + (last != 0) / 4), 3))
        point, last = likelihood.towards(point, point + pace * step), step
        variance = sum((reader.variance for reader in readers), np.zeros((1, 1)))
    if readers and likelihood.n_outputs > 1:  # the same mode, with its true precision
        turn(*likelihood.working(y, links(), variance))
    return Status("the update", is_settled, count)
