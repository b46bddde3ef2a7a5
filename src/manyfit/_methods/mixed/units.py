"""The problem in units in which every weight and every deviation is about 1."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manyfit._methods.mixed.design import Design
from manyfit._methods.mixed.kernels import cross_products, level_totals, times
from manyfit._methods.mixed.problem import Grouping, MixedProblem
from manyfit._methods.mixed.variances import Root
from manyfit._model.likelihoods import Likelihood
from manyfit._typing import Bools, Floats

COLLINEAR = 1e-11  # a direction with less than this share of the columns' variance is left out


@dataclass(frozen=True)
class Rows:
    """The rows that have weight."""

    y: Floats
    X: Floats
    design: Design
    weight: Floats
    offset: Floats

    def counts(self) -> list[Floats]:
        """The weight of each level, grouping by grouping."""
        parts = zip(self.design.codes, self.design.n_levels, strict=True)
        return [level_totals(codes, size, self.weight) for codes, size in parts]


@dataclass(frozen=True)
class Squares:
    """The columns' weighted cross-products, which add up over blocks of rows."""

    X: Floats
    Z: list[Floats]

    @classmethod
    def of(cls, problem: MixedProblem) -> "Squares":
        X = problem.X[:, :1] if problem.shrink else problem.X  # which is then not whitened
        X, *Z = (
            cross_products(part, problem.weight)
            for part in (X, *map(_columns, groupings_of(problem)))
        )
        return cls(X, Z)

    def __add__(self, other: "Squares") -> "Squares":
        return Squares(self.X + other.X, [a + b for a, b in zip(self.Z, other.Z, strict=True)])


@dataclass(frozen=True)
class Units:
    likelihood: Likelihood  # with rough parameters
    intercept: float  # rough too; it joins the offset
    basis: Floats  # (p, rank): coef = basis @ weights
    aliased: Floats  # (p, p - rank): the directions of coef that change no link
    order: list[int]  # of the groupings: the one with the most effects comes first
    bases: list[Floats]  # (q, q) for each, in that order: its effects are this times the fit's
    roots: list[Root]
    n: float  # the sum of the rows' weights
    has_groupings: bool
    known_noise: float | None  # its variance over that of `likelihood`, if it is not learned

    @classmethod
    def of(cls, problem: MixedProblem, squares: Squares | None = None) -> "Units":
        """`squares` are those of all rows, if the problem holds only some."""
        squares, groupings = squares or Squares.of(problem), groupings_of(problem)
        kept, n = _kept(problem), float(squares.X[0, 0])
        likelihood, (intercept,) = problem.likelihood.start(
            problem.y[kept], problem.weight[kept], problem.offset[kept, 0]
        )
        basis, aliased = np.eye(problem.X.shape[1]), np.zeros((problem.X.shape[1], 0))
        if not problem.shrink:
            basis, aliased = _whitening(squares.X / n)
        sizes = [part.n_levels * len(Z) for part, Z in zip(groupings, squares.Z, strict=True)]
        order = sorted(range(len(groupings)), key=lambda k: -sizes[k])
        bases, roots = [], []
        for k in order:
            gram, codes = squares.Z[k] / n, groupings[k].codes[kept]
            roots.append(Root(len(gram), groupings[k].structure == "full" and len(gram) > 1))
            own = _whitening(gram)[0] if roots[-1].is_full else np.diag(_scales(gram))
            own = np.hstack([own, np.zeros((len(gram), len(gram) - own.shape[1]))])
            # A level that holds every row is no different from the shared part.
            bases.append(likelihood.link_scale * own * (codes.min() < codes.max()))
        basis = likelihood.link_scale * basis
        ratio = (problem.likelihood.link_scale / likelihood.link_scale) ** 2
        return cls(
            likelihood, float(intercept), basis, aliased, order, bases, roots, n,
            bool(problem.groupings), ratio if problem.is_noise_known else None,
        )  # fmt: skip

    @cached_property
    def inverse_bases(self) -> list[Floats]:
        return [np.linalg.pinv(basis).astype(float) for basis in self.bases]

    def rows(self, problem: MixedProblem) -> Rows:
        kept, groupings = _kept(problem), [groupings_of(problem)[k] for k in self.order]
        design = Design(
            [np.maximum(part.codes[kept], 0, dtype=np.int64) for part in groupings],
            [max(part.n_levels, 1) for part in groupings],
            [
                times(_columns(part)[kept], own)
                for part, own in zip(groupings, self.bases, strict=True)
            ],
        )
        X = problem.X[kept]
        if problem.shrink:  # in place, if that is already a copy
            X = np.multiply(X, self.basis[0, 0], out=None if isinstance(kept, slice) else X)
        else:
            X = X @ self.basis
        offset = problem.offset[kept, 0] + self.intercept
        return Rows(problem.y[kept], X, design, problem.weight[kept].astype(float), offset)


def groupings_of(problem: MixedProblem) -> list[Grouping]:
    """A problem without groupings is solved as one with a grouping that holds no row."""
    return problem.groupings or [Grouping(np.full(len(problem.y), -1), 1)]


def _kept(problem: MixedProblem) -> Bools | slice:
    return slice(None) if problem.weight.all() else problem.weight > 0


def _columns(grouping: Grouping) -> Floats:
    Z = np.ones((len(grouping.codes), 1)) if grouping.Z is None else grouping.Z
    return Z if grouping.codes.min() >= 0 else Z * (grouping.codes >= 0)[:, None]


def _scales(gram: Floats) -> Floats:
    return np.where(gram.diagonal() > 0, gram.diagonal(), np.inf) ** -0.5


def _whitening(gram: Floats) -> tuple[Floats, Floats]:
    """B with B' gram B = I, and the directions that it leaves out."""
    scales = _scales(gram)
    values, vectors = np.linalg.eigh(gram * scales * scales[:, None])
    kept = values > COLLINEAR * values[-1]
    aliased = np.where(scales > 0, scales, 1.0)[:, None] * vectors[:, ~kept]
    return scales[:, None] * vectors[:, kept] * values[kept] ** -0.5, aliased
