"""A tensor in CP form: a sum of outer products."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from manyfit._methods.numerics.compiled import jit
from manyfit._methods.tensor.factored import DEAD, Factored, SmoothTerm, Solve, ridge_solver
from manyfit._model.matrices import CHUNK
from manyfit._model.records import storable
from manyfit._typing import Array


@storable("cp")
@dataclass(frozen=True)
class Cp(Factored):
    """`parts` are the factors, each (size, rank) with the one rank that they share."""

    @classmethod
    def zero(cls, shape: Sequence[int]) -> "Cp":
        return cls([np.zeros((size, 1)) for size in shape])

    @classmethod
    def ranks_for(cls, wanted: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
        """One term for each fibre along the longest mode is enough for any tensor."""
        return (int(min(wanted[0], math.prod(sorted(shape)[:-1]))),) * len(shape)

    @property
    def factors(self) -> list[Array]:
        return self.parts

    def at(self, cells: Array) -> Array:
        out, step = np.empty(len(cells)), max(1, CHUNK // 8 // self.ranks[0])
        for start in range(0, len(cells), step):
            rows = slice(start, start + step)
            terms = [factor[cells[rows, mode]] for mode, factor in enumerate(self.parts)]
            out[rows] = np.prod(terms, axis=0).sum(axis=1)
        return out

    def misfit(self, cells: Array, target: Array, weight: Array) -> tuple[Array, list[Array]]:
        starts = np.cumsum([0, *self.shape[:-1]])
        stacked = np.ascontiguousarray(np.vstack(self.parts))
        residual, gradient = _misfit(stacked, starts, cells, target, weight)
        return residual, np.split(gradient, starts[1:])

    def balanced(self, ranks: Sequence[int] | None = None) -> "Cp":
        lengths = np.array([np.linalg.norm(factor, axis=0) for factor in self.parts])
        sizes = lengths.prod(axis=0)
        kept = np.argsort(-sizes, kind="stable")[: None if ranks is None else ranks[0]]
        kept = kept[sizes[kept] > max(DEAD * sizes.max(), 1e-150)]
        if not len(kept):
            return self.zero(self.shape)
        scales = sizes[kept] ** (1 / len(lengths)) / lengths[:, kept]
        return Cp([part[:, kept] * scale for part, scale in zip(self.parts, scales, strict=True)])

    def extension(
        self, ranks: Sequence[int], term: SmoothTerm, others: Array, rng: np.random.Generator
    ) -> Callable[[float], "Cp"]:
        count = ranks[0] - self.ranks[0] * (not self.is_zero)
        new = []
        for found in term.directions(self, others, [count] * len(ranks), rng):
            mixed = found @ rng.standard_normal((found.shape[1], count))
            new.append(mixed / np.maximum(np.linalg.norm(mixed, axis=0), 1e-300))

        def joined() -> Cp:
            return Cp([np.hstack(pair) for pair in zip(self.parts, new, strict=True)])

        # Power iterations on the residual: with one new factor at 0, the tensor is unchanged and
        # the gradient in that factor is the residual's product with the others.
        for mode in [*range(1, len(new)), 0]:
            new[mode] = np.zeros_like(new[mode])
            pull = -term.evaluate(joined(), others)[1][mode][:, -count:]
            new[mode] = pull / np.maximum(np.linalg.norm(pull, axis=0), 1e-300)
        new[0] = np.zeros_like(pull)
        first, *rest = joined().parts
        step = np.hstack([np.zeros_like(self.parts[0]), pull / term.curvature])
        return lambda length: Cp([first + length * step, *rest])

    def preconditioned(self, masses: Sequence[Array], ridge: float) -> tuple["Cp", Solve]:
        grams = [(f.T * mass) @ f for f, mass in zip(self.parts, masses, strict=True)]
        solvers = [
            ridge_solver(mass, np.prod(grams[:mode] + grams[mode + 1 :], axis=0), ridge)
            for mode, mass in enumerate(masses)
        ]
        return self, lambda parts: [own(part) for own, part in zip(solvers, parts, strict=True)]


@jit
def _misfit(
    factors: Array, starts: Array, cells: Array, target: Array, weight: Array
) -> tuple[Array, Array]:
    """The factors lie one below the other, each beginning at its entry of `starts`."""
    n_modes, rank = len(starts), factors.shape[1]
    residual, gradient = np.empty(len(target)), np.zeros(factors.shape)
    before, after = np.ones((n_modes + 1, rank)), np.empty(rank)
    for i in range(len(target)):
        for mode in range(n_modes):
            row = starts[mode] + cells[i, mode]
            for r in range(rank):
                before[mode + 1, r] = before[mode, r] * factors[row, r]
        total = 0.0
        for r in range(rank):
            total += before[n_modes, r]
        residual[i] = total - target[i]
        slope = weight[i] * residual[i]
        for r in range(rank):
            after[r] = slope
        for mode in range(n_modes - 1, -1, -1):
            row = starts[mode] + cells[i, mode]
            for r in range(rank):
                gradient[row, r] += before[mode, r] * after[r]
            for r in range(rank):
                after[r] *= factors[row, r]
    return residual, gradient
