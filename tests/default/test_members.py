"""What every member owes the pipeline. A proposer inherits these tests by joining `PROPOSERS`."""

from dataclasses import fields
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from manyfit import ManyfitRegressor, datasets
from manyfit._default import pipeline
from manyfit._default.members import PROPOSERS
from manyfit._default.update import learn_rows
from manyfit._model.model import BlendMember, Model
from manyfit._model.records import Decoder, Encoder
from manyfit._model.terms.base import Parts, predict_sum, variance_sum


def curves(rng):
    task, X = np.arange(400) % 20, rng.normal(size=(400, 4))
    y = np.cos(2 * X[:, 0]) + rng.normal(size=20)[task] * (1 + X[:, 1:] @ [1, -1, 0.5])
    return {}, pd.DataFrame(X).add_prefix("x").assign(task=task), y + rng.normal(0, 0.2, 400)


def ratings(rng):
    task, item = np.nonzero(rng.random((40, 20)) < 0.7)
    y = rng.normal(size=40)[task] * rng.normal(size=20)[item] + rng.normal(0, 0.2, len(task))
    return {"factors": ["item"]}, pd.DataFrame({"task": task, "item": item}), y


def sales(rng):
    task, t = np.divmod(np.arange(8 * 60), 60)
    level = rng.normal(0, 0.05, (8, 60)).cumsum(axis=1).ravel() + rng.normal(3, 0.5, 8)[task]
    y = rng.poisson(np.exp(level + 0.4 * np.sin(t * np.pi / 6)))
    return {"time": "t"}, pd.DataFrame({"task": task, "t": t}), y


def amounts(rng):
    """Between an additive and a multiplicative model."""
    task, x = np.arange(300) % 10, rng.uniform(0, 1, 300)
    y = (1 + 6 * x + 4 * rng.random(10)[task]) ** 2 * rng.gamma(100, 0.01, 300)
    return {}, pd.DataFrame({"task": task, "x": x}), y


def cube(rng):
    X, y, _ = datasets.make_low_rank_tensor((5, 5, 5), 1, observed=1.0)
    return {"factors": ["b", "c"]}, pd.DataFrame(X, columns=["task", "b", "c"]), y


def waves(rng):
    task, x = np.arange(300) % 30, rng.uniform(-2, 2, 300)
    y = rng.choice([-1, 1], 30)[task] * np.sin(3 * x) + rng.normal(0, 0.1, 300)
    return {}, pd.DataFrame({"task": task, "x": x}), y


def atoms(rng):
    X, y, *_ = datasets.make_sparse_coded_tasks(60, 5, 5, n_atoms=3, n_active=1)
    return {"shared": "linear"}, pd.DataFrame(X[:, 1:]).add_prefix("x").assign(task=X[:, 0]), y


def bits(rng):
    task, X = np.arange(140) % 2, 1.0 * (rng.random((140, 130)) < 0.1)
    y = X[:, :10].sum(axis=1) + task * X[:, 10:20].sum(axis=1) + rng.normal(0, 0.2, 140)
    return {}, pd.DataFrame(X).add_prefix("x").assign(task=task), y


TABLES = [
    curves,
    ratings,
    sales,
    amounts,
    cube,
    waves,
    atoms,
    bits,
]  # a new proposer may need one that suits it


@cache
def contests():
    """For each proposer, its members on all the tables, each with its study."""
    found = {propose: [] for propose in PROPOSERS}

    def watched(propose):
        def each(contest):
            for member in propose(contest):
                found[propose].append((contest.study, member, member.finish(contest.study.weight)))
                yield member

        return each

    def fit_default(study, splits, shared, noise, proposers):
        return pipeline.fit_default(study, splits, shared, noise, [*map(watched, proposers)])

    with mock.patch("manyfit._estimators.default.base.fit_default", fit_default):
        for table in TABLES:
            roles, X, y = table(np.random.default_rng(0))
            ManyfitRegressor("task", cv=3, **roles).fit(X, y)
    return found


@pytest.fixture(params=PROPOSERS, ids=lambda propose: propose.__module__.rpartition(".")[2])
def members(request):
    found = contests()[request.param]
    assert found, "no table in TABLES suits this proposer"
    return found


def test_held_out_predictions_are_finite_and_have_a_variance(members):
    for study, member, _ in members:
        rows = member.is_held_out
        assert member.links.shape == study.offset.shape and rows.any(), member.name
        assert np.isfinite(member.means[rows]).all() and (member.variance[rows] >= 0).all()


def test_terms_answer_for_known_and_new_tasks_and_their_parts_add_up(members):
    for study, member, fitted in members:
        for inputs in study.inputs.take(slice(None, None, 7)), study.inputs.as_new().take([0, 9]):
            parts = Parts.zeros(inputs, 1)
            for term in fitted.terms:
                term.explain(inputs, parts)
            each = [getattr(parts, part.name).reshape(len(inputs), -1) for part in fields(parts)]
            links = predict_sum(fitted.terms, inputs)[:, 0]
            np.testing.assert_allclose(np.hstack(each).sum(axis=1), links, 1e-5, 1e-5, member.name)
            assert np.isfinite(links).all() and (variance_sum(fitted.terms, inputs) >= 0).all()


def test_terms_are_stored_whole(members):
    for study, _, fitted in members:
        encoder = Encoder(lambda value: value)
        node = encoder.encode(fitted.terms)
        opened = Decoder(encoder.arrays.__getitem__).decode(node)
        inputs = study.inputs.take(slice(None, None, 7))
        for answer in predict_sum, variance_sum:
            np.testing.assert_array_equal(answer(opened, inputs), answer(fitted.terms, inputs))


def test_terms_follow_their_levels_to_new_numbers(members):
    for study, member, fitted in members:
        sources = [np.arange(-1, count)[::-1] for count in study.n_levels]
        inputs = study.inputs.take(slice(None, None, -7))
        before = predict_sum(fitted.terms, inputs)
        moved = type(inputs)(
            **vars(inputs) | {"levels": np.array(study.n_levels) - 1 - inputs.levels}
        )
        after = predict_sum([term.renumbered(sources) for term in fitted.terms], moved)
        np.testing.assert_allclose(after, before, 1e-8, 1e-8, err_msg=member.name)


def test_more_rows_never_move_a_member_away_from_them(members):
    for study, member, fitted in members:
        likelihood, rows = fitted.likelihood, np.flatnonzero(study.task == 0)
        own = BlendMember(member.name, fitted.terms, likelihood)
        model = Model(
            likelihood.name, vars(likelihood), [own], np.ones((3, 1)), np.zeros((3, 1)), 0,
            np.zeros(study.n_levels[0]),
        )  # fmt: skip
        inputs, free = study.inputs.take(rows), [np.ones(count, bool) for count in study.n_levels]
        higher = study.y[rows] + np.ceil(study.y[rows].std())
        learned = learn_rows(model, inputs, higher, np.ones(len(rows)), free, forget=False)
        assert learned.mean(inputs).mean() >= model.mean(inputs).mean() - 1e-9, member.name
