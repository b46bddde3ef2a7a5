"""The shared weights as a user reads them: in the units of X, and against first categories."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np

from manyfit._checks import Message, Option
from manyfit._model.design import Design
from manyfit._model.likelihoods import Ordinal
from manyfit._model.products import columns_of, monomials
from manyfit._predictors.results import class_column, estimates
from manyfit._table.levels import as_text
from manyfit._table.roles import Roles
from manyfit._typing import Array, Floats, Ints

if TYPE_CHECKING:
    from manyfit._predictors.roles import RolePredictor


@dataclass(frozen=True)
class Weights:
    names: list[str]
    estimate: Floats  # (n_outputs, n_terms)
    contrasts: Floats  # (n_terms, width + the likelihood's parameters): each term's derivatives

    @classmethod
    def of(cls, predictor: "RolePredictor") -> Self:
        if predictor.covariance is None:
            raise ValueError(
                Message(
                    "The shared part of this model may hold trees, which have no weights to list; "
                    "fit with ", Option("shared", "linear"), ", or read it with ",
                    Option("explain"), ".",
                )
            )  # fmt: skip
        roles, likelihood = predictor.roles, predictor.model.likelihood
        width, (matrix, places) = roles.design.width, _against_first_categories(roles.design)
        # A column that only follows the time has no weight of its own beside a drift.
        if predictor.model.last_time is not None:
            places = places[predictor.covariance[0, places, places] > 0]
        places = in_order(roles, places)
        names, matrix = np.array(roles.term_names())[places].tolist(), matrix[:, places]
        estimate = coef_of(predictor) @ matrix
        matrix = np.pad(matrix, [(0, predictor.covariance.shape[1] - width), (0, 0)])
        if isinstance(likelihood, Ordinal):  # its thresholds take the intercept's place
            assert predictor.labels is not None
            labels, count = list(map(as_text, predictor.labels)), len(likelihood.thresholds)
            steps = np.triu(np.ones((count, count)))[1:] * np.array(likelihood.gaps)[:, None]
            thresholds = np.vstack([np.zeros((width, count)), steps]) - matrix[:, :1]
            names = [f"{a}|{b}" for a, b in pairwise(labels)] + names[1:]
            estimate = np.hstack([likelihood.thresholds - estimate[:, :1], estimate[:, 1:]])
            matrix = np.hstack([thresholds, matrix[:, 1:]])
        return cls(names, estimate, matrix.T)


def coef_of(predictor: "RolePredictor") -> Floats:
    """On the design: (n_outputs, width)."""
    return np.asarray(sum(term.shared_weights() for term in predictor.model.anchor_terms))


def shared_columns(predictor: "RolePredictor", coverage: float) -> dict[str, Array]:
    weights, sampling = Weights.of(predictor), predictor.sampling
    assert predictor.covariance is not None
    variance = np.vecdot(weights.contrasts @ predictor.covariance, weights.contrasts)
    df = None if sampling is None else sampling.df(weights.contrasts[:, : len(sampling.open)])
    output, place = np.indices(weights.estimate.shape).reshape(2, -1)
    columns = {"term": np.array(weights.names)[place]} | class_column(predictor.labels, output)
    if predictor.is_plain or df is None:
        return columns | estimates(weights.estimate, variance, coverage, df)
    # A shrunk weight has no test, and has its prior where the design says nothing.
    found = estimates(
        weights.estimate, variance, coverage, np.nan_to_num(df, nan=np.inf).clip(min=1)
    )
    return columns | {name: found[name] for name in ("estimate", "se", "lower", "upper")}


def in_order(roles: Roles, places: Ints) -> Ints:
    """These columns of the design, in the order of the columns of X, and then the products."""
    is_product = np.array([len(term) > 1 for term in monomials(roles.design)])
    keys = np.where(is_product, roles.schema.n_columns, np.append(-1, roles.term_columns()))
    return places[np.argsort(keys[places], kind="stable")]


def has_every_level(design: Design, columns: list[int]) -> bool:
    """Whether these are a category's indicators with that of its first level among them."""
    places = np.array(columns, int) - 1
    is_category = len(places) > 1 and design.level[places[0]] >= 0
    return bool(is_category and abs(design.center[places].sum() - 1) < 1e-12)


def _against_first_categories(design: Design) -> tuple[Floats, Ints]:
    """`to_user`, with a first category's indicator written as 1 less the others; and what is left.

    Where weights are shrunk every category has one, so that none is favoured.
    """
    matrix, places = design.to_user(), {term: j for j, term in enumerate(monomials(design))}
    for source in np.unique(design.source[design.level >= 0]):
        if has_every_level(design, columns := columns_of(design, source)):
            for term in [term for term in places if columns[0] in term]:
                rest, moved = [k for k in term if k != columns[0]], matrix[:, places.pop(term)]
                matrix[:, places[tuple(rest)]] += moved
                matrix[:, [places[tuple(sorted([*rest, k]))] for k in columns[1:]]] -= moved[
                    :, None
                ]
    return matrix, np.array(list(places.values()))
