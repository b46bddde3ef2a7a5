"""Contrasts and joint tests of the plain mixed model.

They are differences of the shared part around a typical row, in which numbers are at their means
and each category's levels count evenly.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from manyfit._checks import Message, Option, preview
from manyfit._model.design import EMPTY
from manyfit._model.products import DesignWithProducts, columns_of, monomials
from manyfit._model.sampling import Sampling
from manyfit._predictors.results import estimates
from manyfit._predictors.weights import coef_of
from manyfit._table.roles import Key, Roles
from manyfit._typing import Array, Floats, UserTable

if TYPE_CHECKING:
    from manyfit._predictors.roles import RolePredictor

MOST_CONTRASTS = 100_000


def sampling_of(predictor: "RolePredictor", what: str) -> Sampling:
    """Refuse a model on which a test would mislead."""
    if predictor.is_plain and predictor.sampling is not None:
        return predictor.sampling
    if not predictor.is_plain:
        why = Message(
            "its form was chosen from the data, or its weights were shrunk. Fit the plain mixed "
            "model, with ", Option("shared", "linear"), " and ", Option("slopes", ()),
            " or the slopes that you want, and with the time as a feature",
        )  # fmt: skip
    elif predictor.model.likelihood.n_outputs > 1:
        why = Message(
            "it has more than two classes. Fit two of them at a time, or use ",
            Option("loss", "ordinal"), " if they have an order",
        )  # fmt: skip
    elif predictor.model.noise_ratios is not None:
        why = Message("its tasks' noise came from held-out rows. Use ", Option("noise", "shared"))
    else:
        why = Message("it was saved by an earlier release. Fit it again")
    raise ValueError(Message(f"This model has no {what}, since ", why, "."))


def contrast(
    predictor: "RolePredictor", column: Key, by: UserTable, coverage: float
) -> list[tuple[str, UserTable]]:
    """The table's columns, with their names."""
    sampling, grid = sampling_of(predictor, "contrasts"), _Grid(predictor.roles)
    feature = grid.locate(column, "column")
    keys: UserTable = [] if by is None else [by] if np.isscalar(by) else list(by)
    given = [grid.locate(key, "by") for key in keys]
    for key, other in zip(keys, given, strict=True):
        if [feature, *given].count(other) > 1:
            raise ValueError(f"The contrast names {key!r} twice; give each column once.")
        if not grid.is_category(other):
            raise ValueError(
                Message(
                    Option("by", key), " is a number, which has no levels to compare at; fit with "
                    "it in ", Option("categorical"), ".",
                )
            )  # fmt: skip
    labels, steps = grid.comparisons(feature)
    shape = [len(grid.levels(other)[0]) for other in given]
    if (count := len(steps) * int(np.prod(shape))) > MOST_CONTRASTS:
        raise ValueError(f"{count:,} contrasts are over the limit of {MOST_CONTRASTS:,}.")
    cells = np.array(list(np.ndindex(*shape)), int).reshape(int(np.prod(shape)), -1)
    found, middle = [], np.tile(grid.typical, (len(cells), 1))
    for other, level in zip(given, cells.T, strict=True):
        codes, rows = grid.levels(other)
        middle += rows[level] - rows.mean(axis=0)
        found.append((grid.name(other), grid.labels(other)[codes[level]].repeat(len(steps))))
    contrasts = np.vstack([grid.differences(row, [steps]) for row in middle])
    df, covariance = sampling.df(contrasts), _covariance(predictor)
    known = np.where(sampling.is_estimable(contrasts), 1.0, np.nan)
    estimate, variance = (
        contrasts @ coef_of(predictor)[0],
        np.vecdot(contrasts @ covariance, contrasts),
    )
    table = estimates(known * estimate, known * variance, coverage, df)
    return [*found, ("contrast", np.tile(labels, len(cells))), *table.items()]


def joint_tests(predictor: "RolePredictor") -> dict[str, Array]:
    """Wald's F for each feature and each interaction."""
    from scipy.special import fdtrc

    sampling, grid = sampling_of(predictor, "tests"), _Grid(predictor.roles)
    coef, covariance, rows = coef_of(predictor)[0], _covariance(predictor), []
    for features in grid.terms:
        contrasts = grid.differences(grid.typical, [grid.steps(k) for k in features])
        df, statistic = sampling.joint_df(contrasts), np.nan
        if not np.isnan(df):
            estimate = contrasts @ coef
            statistic = estimate @ np.linalg.solve(contrasts @ covariance @ contrasts.T, estimate)
        rows.append((statistic / len(contrasts), len(contrasts), df))
    statistic, count, df = np.array(rows).reshape(-1, 3).T
    return {
        "term": np.array([":".join(map(grid.name, features)) for features in grid.terms], str),
        "statistic": statistic, "df": count.astype(int), "df_residual": df,
        "p": fdtrc(count, np.minimum(df, 1e9), statistic),
    }  # fmt: skip


def _covariance(predictor: "RolePredictor") -> Floats:
    assert predictor.covariance is not None
    width = predictor.roles.design.width
    return predictor.covariance[0, :width, :width]


@dataclass(frozen=True)
class _Grid:
    """Rows of the design, whose products are left out until the end. Features go by position."""

    roles: Roles

    def name(self, feature: int) -> str:
        return self.roles.schema.name(self.roles.features[feature].column)

    def is_category(self, feature: int) -> bool:
        return self.roles.features[feature].levels is not None

    def labels(self, feature: int) -> Array:
        levels = self.roles.features[feature].levels
        assert levels is not None
        return levels.labels

    @cached_property
    def terms(self) -> list[tuple[int, ...]]:
        """The features of each main effect and interaction."""
        design = self.roles.design
        found = (own for own in monomials(design)[1:] if design.level[own[0] - 1] != EMPTY)
        return list(dict.fromkeys(tuple(design.source[np.array(own) - 1]) for own in found))

    def locate(self, key: Key, role: str) -> int:
        features = [own[0] for own in self.terms if len(own) == 1]
        for k in features:
            if key in (self.name(k), self.roles.features[k].column):
                return k
        offer = (
            f"give one of {preview(map(self.name, features), 10)}" if features else "it has none"
        )
        raise ValueError(Message(Option(role, key), f" is not a feature of this model; {offer}."))

    def levels(self, feature: int) -> tuple[Array, Floats]:
        """The codes of a category's levels, and its columns of the design at each."""
        design = self.roles.design
        columns = np.array(columns_of(design, feature))
        codes = design.level[columns - 1]
        first = min(set(range(len(self.labels(feature)))) - set(codes.tolist()))
        rows = np.zeros((len(codes) + 1, design.width))
        marks = np.eye(len(rows), len(codes), -1)
        rows[:, columns] = (marks - design.center[columns - 1]) / design.scale[columns - 1]
        return np.append(first, codes), rows

    @cached_property
    def typical(self) -> Floats:
        categories = [own[0] for own in self.terms if len(own) == 1 and self.is_category(own[0])]
        means = (self.levels(k)[1].mean(axis=0) for k in categories)
        return sum(means, np.eye(1, self.roles.design.width)[0])

    def steps(self, feature: int) -> Floats:
        """From the first level to each other one, or of one deviation in a number."""
        if self.is_category(feature):
            rows = self.levels(feature)[1]
            return rows[1:] - rows[0]
        return np.eye(1, self.roles.design.width, columns_of(self.roles.design, feature)[0])

    def comparisons(self, feature: int) -> tuple[list[str], Floats]:
        """Each later level less each earlier one, or one unit of a number; and their names."""
        if not self.is_category(feature):
            step = self.steps(feature)
            return [f"per unit of {self.name(feature)}"], step / (
                step[:, 1:] @ self.roles.design.scale
            )
        (codes, rows), label = self.levels(feature), self.roles.features[feature].label
        later, earlier = np.tril_indices(len(codes), -1)
        names = [
            f"{label(a)} - {label(b)}" for a, b in zip(codes[later], codes[earlier], strict=True)
        ]
        return names, rows[later] - rows[earlier]

    def differences(self, middle: Floats, steps: list[Floats]) -> Floats:
        """Of differences, about this row, for every choice of one step from each set."""
        chosen, design = np.array(list(product(*steps))), self.roles.design
        total = np.zeros((len(chosen), design.width))
        for signs in product((1.0, -1.0), repeat=len(steps)):
            rows = middle + np.array(signs) @ chosen / 2
            if isinstance(design, DesignWithProducts):
                rows = design.completed(rows)
            total += np.prod(signs) * rows
        return total
