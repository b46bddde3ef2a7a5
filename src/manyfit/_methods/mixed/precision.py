"""The posterior precision of the effects, factored.

Effects are b = F u with u standard normal, so that a variance may be 0. The precision of u is
H = I + F Z' W Z F. The largest grouping is eliminated level by level, and `schur` has the rest.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import block_array, bsr_array, csr_array, hstack

from manyfit._methods.mixed.design import Design, Gram
from manyfit._methods.mixed.kernels import by_row, inner, level_totals, sandwiched, times, whiteners
from manyfit._methods.mixed.schur import DenseSchur, Effort, Entries, IterativeSchur
from manyfit._typing import Floats, Ints

ROUNDING = 1e-14  # of X' W X: what the effects leave of it is known no better


@dataclass(frozen=True)
class Covariance:
    """The blocks of H^-1 where Z' Z has them."""

    own: list[Floats]
    cross: dict[tuple[int, int], Floats]

    def of_links(self, design: Design, factors: list[Floats]) -> Floats:
        """The variance of the sum of each row's effects."""
        A = [times(Z, factor) for Z, factor in zip(design.Z, factors, strict=True)]
        total = np.zeros(len(A[0]))
        for codes, rows, blocks in zip(design.codes, A, self.own, strict=True):
            total += np.einsum("ij,ij->i", by_row(codes, rows, blocks), rows)
        for (k, j), blocks in self.cross.items():
            pair = design.crossings[k, j].pair
            total += 2 * np.einsum("ij,ij->i", by_row(pair, A[k], blocks), A[j])
        return total


@dataclass(frozen=True)
class Solved:
    """A solve short of its back-substitution, which is cheaper once columns are combined."""

    first: Floats  # the largest grouping's whitened side
    side: Floats  # the others', with that one eliminated
    rest: Floats  # S^-1 side

    def __matmul__(self, matrix: Floats) -> "Solved":
        return Solved(self.first @ matrix, self.side @ matrix, self.rest @ matrix)

    def __getitem__(self, columns: slice) -> "Solved":
        return Solved(self.first[:, columns], self.side[:, columns], self.rest[:, columns])

    def __sub__(self, other: "Solved") -> "Solved":
        return Solved(self.first - other.first, self.side - other.side, self.rest - other.rest)

    def inner(self, other: "Solved") -> Floats:
        """The one's sides times the other's solution."""
        return self.first.T @ other.first + self.side.T @ other.rest


class Precision:
    """H, for symmetric factors F. Raises `LinAlgError` unless it is positive definite."""

    def __init__(self, design: Design, gram: Gram, factors: list[Floats], effort: Effort) -> None:
        self.design = design
        self.whiteners: list[Floats] = []  # R of each level, with R (its block of H or S) R' = I
        self.lifts: list[Floats] = []  # R F
        self.couplings: dict[int, Floats] = {}  # the blocks of E, for each later grouping
        diagonal = []
        for k, (own, factor) in enumerate(zip(gram.own, factors, strict=True)):
            if k:
                crossing = design.crossings[0, k]
                coupling = times(self.lifts[0][crossing.first], gram.cross[0, k])
                taken = level_totals(crossing.second, len(own), times(coupling.mT, coupling))
                own = own - taken
            self.whiteners.append(whiteners(sandwiched(own, factor)))
            self.lifts.append(lift := times(self.whiteners[k], factor))
            if k:
                self.couplings[k] = times(coupling, lift[crossing.second].mT)
                diagonal.append(np.eye(len(factor)) + times(times(lift, taken), lift.mT))
        self.offsets = [0, *accumulate((lift[:, 0].size for lift in self.lifts[1:]), initial=0)]
        self.schur: DenseSchur | IterativeSchur | None = None
        if diagonal:
            parts = [design.crossings[0, k].matrix(part) for k, part in self.couplings.items()]
            self.E = hstack(parts, format="csr")
        if len(diagonal) > 1 or (diagonal and not design.is_nested(0, 1)):  # or else S = I
            K = self._among_the_rest(gram, diagonal)
            is_small = K.shape[0] <= effort.dense
            sizes = np.diff(self.offsets[1:])
            self.schur = (
                DenseSchur(K, self.E) if is_small else IterativeSchur(K, self.E, sizes, effort)
            )

    def _among_the_rest(self, gram: Gram, diagonal: list[Floats]) -> csr_array:
        parts = np.empty((len(diagonal), len(diagonal)), object)
        for k, blocks in enumerate(diagonal):
            levels = np.arange(len(blocks) + 1)
            parts[k, k] = bsr_array((blocks, levels[:-1], levels)).tocsr()
        for (k, j), crossing in self.design.crossings.items():
            if k:
                half = times(self.lifts[k][crossing.first], gram.cross[k, j])
                part = crossing.matrix(times(half, self.lifts[j][crossing.second].mT))
                parts[k - 1, j - 1], parts[j - 1, k - 1] = part, part.T.tocsr()
        return block_array(parts, format="csr")

    @property
    def is_exact(self) -> bool:
        return not isinstance(self.schur, IterativeSchur)

    def log_determinant(self) -> float:
        own = -2 * sum(np.log(R.diagonal(axis1=1, axis2=2)).sum() for R in self.whiteners)
        return float(own) + (self.schur.log_determinant() if self.schur else 0.0)

    def solve(self, sides: list[Floats]) -> tuple[Solved, Floats]:
        """H^-1 F sides, and sides' F H^-1 F sides. Each side is (n_levels, q, n_columns)."""
        first, *others = (
            times(lift, side).reshape(-1, side.shape[2])
            for lift, side in zip(self.lifts, sides, strict=True)
        )
        side = np.vstack(others) - self.E.T @ first if others else first[:0]
        rest, square = self.schur.solve(side) if self.schur else (side, side.T @ side)
        return Solved(first, side, rest), square + first.T @ first

    def effects(self, solved: Solved) -> list[Floats]:
        """Finish a solve: (n_levels, q, n_columns) for each grouping."""
        parts = [solved.first]
        if len(solved.rest):
            parts = [
                solved.first - self.E @ solved.rest,
                *np.split(solved.rest, self.offsets[2:-1]),
            ]
        return [
            times(R.mT, part.reshape(*R.shape[:2], -1))
            for R, part in zip(self.whiteners, parts, strict=True)
        ]

    def covariance(self, across: bool) -> Covariance:
        """Each level's block and, if `across`, that of each pair of levels that share a row."""
        R, crossings = self.whiteners, self.design.crossings
        own = [np.eye(part.shape[1]) for part in R]
        cross = {(0, k): -part for k, part in self.couplings.items()}
        inverse = self.schur.inverse() if self.schur else None
        for k, part in self.couplings.items():
            crossing, coupled = crossings[0, k], part
            if inverse:
                levels = np.arange(len(R[k]))
                own[k] = own[k] + self._blocks(inverse.own, k, levels, k, levels)
            if inverse and (across or not inverse.outer):
                extra = self._blocks(inverse.coupled, 0, crossing.first, k, crossing.second)
                cross[0, k] = -part - extra
                coupled = part if inverse.outer else part + extra
            own[0] = own[0] + level_totals(crossing.first, len(R[0]), times(coupled, part.mT))
        if inverse and inverse.outer:
            levels = np.arange(len(R[0]))
            own[0] = own[0] + self._blocks(inverse.outer, 0, levels, 0, levels)
        for (k, j), crossing in crossings.items() if across else ():
            if inverse and k:
                cross[k, j] = self._blocks(inverse.cross, k, crossing.first, j, crossing.second)
            half = times(R[k][crossing.first].mT, cross[k, j])
            cross[k, j] = times(half, R[j][crossing.second])
        if crossings:
            own = [times((part + part.mT) / 2, R[k]) for k, part in enumerate(own)]
        own = [times(R[k].mT, part) for k, part in enumerate(own if crossings else R)]
        return Covariance(own, cross if across else {})

    def _blocks(self, entries: Entries, k: int, first: Ints, j: int, second: Ints) -> Floats:
        rows, columns = np.broadcast_arrays(
            self._places(k, first)[:, :, None], self._places(j, second)[:, None]
        )
        return entries(rows.flatten(), columns.flatten()).reshape(rows.shape)

    def _places(self, k: int, levels: Ints) -> Ints:
        q = self.whiteners[k].shape[1]
        return self.offsets[k] + q * levels[:, None] + np.arange(q)


@dataclass(frozen=True)
class Border:
    """The shared weights' part of the joint precision, once the effects are eliminated."""

    solved: Solved  # H^-1 F Z' W X: how far the effects give way to each weight
    root: Floats  # upper triangular; root root' is the weights' covariance

    @classmethod
    def of(cls, solved: Solved, precision: Floats) -> "Border":
        return cls(solved, lapack.dtrtri(np.linalg.cholesky(precision), lower=True)[0].T)

    @cached_property
    def covariance(self) -> Floats:
        return self.root @ self.root.T

    def log_determinant(self) -> float:
        return -2 * float(np.log(self.root.diagonal()).sum())

    def shifts(self, precision: Precision) -> tuple[list[Floats], list[Floats]]:
        """The effects' moves along the root, and the sum over levels of the variance these add."""
        shifts = precision.effects(self.solved @ self.root)
        return shifts, [inner(part, part) for part in shifts]


@dataclass(frozen=True)
class Factored:
    """The joint precision of the effects and the shared weights."""

    precision: Precision
    border: Border
    shifts: list[Floats]  # those of the border
