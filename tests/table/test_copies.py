"""How many observations some weighted rows are."""

import numpy as np
import pytest
from scipy import sparse

from manyfit._table.copies import find_observations


def draw(kind, n=600, seed=0):
    """Columns: the task, two features, the target."""
    rng = np.random.default_rng(seed)
    task = rng.integers(20, size=n)
    X = rng.integers(2, size=(n, 2)) if "discrete" in kind else rng.normal(size=(n, 2))
    link = rng.normal(size=20)[task] + X @ [1.0, -1.0]
    y = {
        "numbers": link + rng.normal(size=n),
        "labels": link > rng.logistic(size=n),
        "rare labels": link - 4 > rng.logistic(size=n),
        "counts": rng.poisson(np.exp(link)),
        "claims": (link - 2 > rng.logistic(size=n)) * rng.exponential(size=n),
    }[kind.removeprefix("discrete ")]
    return np.column_stack([task, X, y]).astype(float)


def independent(table, weight=1.0, meaning="auto", convert=np.asarray):
    """The rows that folds would see, sorted, each with its count."""
    weight = np.broadcast_to(weight, len(table)).astype(float)
    task, X, y = table[:, 0].astype(int), convert(table[:, 1:-1]), table[:, -1]
    rows, count = find_observations(X, task, y, weight, meaning).rows()
    found = np.column_stack([table if rows is None else table[rows], count])
    return found[np.lexsort(found.T[::-1])]


DISCRETE = ["discrete labels", "discrete rare labels", "discrete counts", "discrete claims"]
KINDS = ["numbers", "labels", "discrete numbers", *DISCRETE]


@pytest.mark.parametrize("kind", KINDS)
def test_every_row_of_a_plain_table_counts_once(kind):
    found = independent(draw(kind))
    assert len(found) == 600
    assert (found[:, -1] == 1).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("survey", ["none", "fractional", "whole"])
def test_neither_the_scale_of_weights_nor_repeating_the_table_matters(kind, survey):
    table, weight = draw(kind), np.random.default_rng(1).uniform(200, 1800, 600)
    weight = {"none": np.ones(600), "fractional": weight, "whole": weight.round()}[survey]
    plain = independent(table, weight)
    assert plain[:, -1].sum() == pytest.approx(600)
    for factor in (100, 1 / 600):
        np.testing.assert_allclose(independent(table, factor * weight), plain)
    thrice = np.tile(table, (3, 1)), np.tile(weight, 3)
    np.testing.assert_allclose(independent(*thrice), plain)
    np.testing.assert_allclose(independent(*thrice, convert=sparse.csr_array), plain)


@pytest.mark.parametrize("kind", ["numbers", "labels", "discrete numbers"])
def test_uneven_copies_are_one_observation_each(kind):
    table, times = draw(kind), np.random.default_rng(1).integers(1, 5, 600)
    copied = independent(table.repeat(times, axis=0))
    np.testing.assert_allclose(copied, independent(table, times))
    assert copied[:, -1].sum() == pytest.approx(600)


@pytest.mark.parametrize("kind", DISCRETE)
@pytest.mark.parametrize("n", [200, 30_000])
@pytest.mark.parametrize("factor", [1, 100, 1 / 777])
def test_real_counts_are_the_long_table(kind, n, factor):
    table = draw(kind, n)
    distinct, count = np.unique(table, axis=0, return_counts=True)
    np.testing.assert_allclose(independent(distinct, factor * count), independent(table))


def test_huge_counts_are_not_spelled_out():
    distinct, count = np.unique(draw("discrete labels", 30_000), axis=0, return_counts=True)
    found = independent(distinct, 10**6 * count + np.arange(len(count)))
    assert len(found) <= 100_000
    assert found[:, -1].sum() == pytest.approx(3e10, rel=1e-5)


def test_the_user_may_say_what_weights_mean():
    table = draw("labels")
    assert (independent(table, 7, "repeats")[:, -1] == 7).all()
    distinct, count = np.unique(draw("discrete labels"), axis=0, return_counts=True)
    np.testing.assert_allclose(
        independent(distinct, count, "relative")[:, -1], count / count.mean()
    )
