"""A tensor in Tucker form: a small core, multiplied by one factor along each mode."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from manyfit._methods.numerics.linalg import thin_svd
from manyfit._methods.tensor.factored import DEAD, Factored, SmoothTerm, Solve, ridge_solver
from manyfit._methods.tensor.unfolding import mode_gram, mode_product, unfold
from manyfit._model.matrices import CHUNK
from manyfit._model.records import storable
from manyfit._typing import Array


@storable("tucker")
@dataclass(frozen=True)
class Tucker(Factored):
    """`parts` are the factors, each (size, rank), and then the core."""

    @classmethod
    def zero(cls, shape: Sequence[int]) -> "Tucker":
        return cls([*(np.zeros((size, 1)) for size in shape), np.zeros((1,) * len(shape))])

    @classmethod
    def ranks_for(cls, wanted: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
        """No rank can pass its mode's size, or the product of the other ranks."""
        ranks = [int(min(pair)) for pair in zip(wanted, shape, strict=True)]
        return tuple(min(rank, math.prod(ranks) // rank) for rank in ranks)

    @property
    def factors(self) -> list[Array]:
        return self.parts[:-1]

    @property
    def core(self) -> Array:
        return self.parts[-1]

    def dense(self) -> tuple[Array, Callable[[Array], list[Array]]]:
        """The whole tensor, and the map from a gradient in it to gradients in the parts."""
        stages = [self.core]
        for mode, factor in enumerate(self.factors):
            stages.append(mode_product(stages[-1], factor, mode))

        def pull_back(gradient: Array) -> list[Array]:
            parts = []
            for mode, factor in reversed(list(enumerate(self.factors))):
                parts.append(mode_gram(gradient, stages[mode], mode))
                gradient = mode_product(gradient, factor.T, mode)
            return [*reversed(parts), gradient]

        return stages[-1], pull_back

    def outer_products(self) -> list[Array]:
        """The factors of the same tensor in CP form. That of the highest rank takes the core."""
        most = int(np.argmax(self.ranks))
        others = [factor for mode, factor in enumerate(self.factors) if mode != most]
        places = np.indices([factor.shape[1] for factor in others]).reshape(len(others), -1)
        found = [factor[:, place] for factor, place in zip(others, places, strict=True)]
        core = np.moveaxis(self.core, most, 0).reshape(self.ranks[most], -1)
        return [*found[:most], self.factors[most] @ core, *found[most:]]

    def at(self, cells: Array) -> Array:
        if self._whole_is_cheaper(len(cells)):
            return self.dense()[0][tuple(cells.T)]
        out = np.empty(len(cells))
        for rows, _, stages in self._contractions(cells):
            out[rows] = stages[-1][:, 0]
        return out

    def misfit(self, cells: Array, target: Array, weight: Array) -> tuple[Array, list[Array]]:
        if self._whole_is_cheaper(len(cells)):
            places = np.ravel_multi_index(tuple(cells.T), self.shape)
            whole, pull_back = self.dense()
            residual = whole.ravel()[places] - target
            gradient = np.bincount(places, weight * residual, whole.size)
            return residual, pull_back(gradient.reshape(self.shape))
        residual, gradients = np.empty(len(cells)), [np.zeros_like(part) for part in self.parts]
        for rows, taken, stages in self._contractions(cells):
            residual[rows] = stages[-1][:, 0] - target[rows]
            back = (weight[rows] * residual[rows])[:, None]
            for mode in range(len(taken) - 1, 0, -1):
                slabs = stages[mode - 1].reshape(len(back), self.ranks[mode], -1)
                _add_rows(gradients[mode], cells[rows, mode], np.einsum("irj,ij->ir", slabs, back))
                back = np.einsum("ir,ij->irj", taken[mode], back).reshape(len(back), -1)
            _add_rows(gradients[0], cells[rows, 0], back @ unfold(self.core, 0).T)
            gradients[-1] += (taken[0].T @ back).reshape(self.core.shape)
        return residual, gradients

    def _whole_is_cheaper(self, n_cells: int) -> bool:
        return dense_work(self.shape, self.ranks, n_cells) <= n_cells * (self.core.size + 200)

    def _contractions(self, cells: Array) -> Iterator[tuple[slice, list[Array], list[Array]]]:
        """For chunks of cells: their rows of the factors, and the core after taking in each."""
        step = max(1, CHUNK // 8 // max(self.core[0].size, *self.ranks))
        for start in range(0, len(cells), step):
            rows = slice(start, start + step)
            taken = [factor[cells[rows, mode]] for mode, factor in enumerate(self.factors)]
            stages = [taken[0] @ unfold(self.core, 0)]
            for part in taken[1:]:
                stages.append(np.einsum("ir,irj->ij", part, stages[-1].reshape(*part.shape, -1)))
            yield rows, taken, stages

    def balanced(self, ranks: Sequence[int] | None = None) -> "Tucker":
        factors, core = list(self.factors), self.core
        for mode in [*range(len(factors))] * 2:
            basis, triangle = np.linalg.qr(factors[mode])
            core = mode_product(core, triangle, mode)
            small: Any = np.linalg.qr(unfold(core, mode).T, "r")
            left, values, _ = thin_svd(small.T)
            if not values[0] > 1e-150:
                return self.zero(self.shape)
            kept = np.flatnonzero(values > DEAD * values[0])[
                : None if ranks is None else ranks[mode]
            ]
            root = np.sqrt(values[kept])
            factors[mode] = basis @ left[:, kept] * root
            core = mode_product(core, (left[:, kept] / root).T, mode)
        # Passes over the modes even out the common scale only slowly.
        sizes = np.array([np.linalg.norm(part) for part in (*factors, core)])
        scales = np.exp(np.log(sizes).mean()) / sizes
        return Tucker([part * scale for part, scale in zip((*factors, core), scales, strict=True)])

    def extension(
        self, ranks: Sequence[int], term: SmoothTerm, others: Array, rng: np.random.Generator
    ) -> Callable[[float], "Tucker"]:
        old = Tucker([*(f[:, :0] for f in self.factors), np.zeros(0)]) if self.is_zero else self
        bases, core = [], self.core
        found = term.directions(self, others, ranks, rng)
        for mode, (factor, new) in enumerate(zip(old.factors, found, strict=True)):
            known = np.linalg.qr(factor)[0]
            new = thin_svd(new - known @ (known.T @ new))[0][:, : ranks[mode] - known.shape[1]]
            bases.append(np.linalg.qr(np.hstack([known, new]))[0])
            core = mode_product(core, bases[-1].T @ self.factors[mode], mode)
        gradient = term.evaluate(Tucker([*bases, core]), others)[1][-1]
        return lambda length: Tucker([*bases, core - length / term.curvature * gradient])

    def preconditioned(self, masses: Sequence[Array], ridge: float) -> tuple["Tucker", Solve]:
        # Turning each factor, and the core back, makes the core's Hessian diagonal at no cost.
        factors, core, spectra = [], self.core, []
        for mode, (factor, mass) in enumerate(zip(self.factors, masses, strict=True)):
            values, vectors = np.linalg.eigh((factor.T * mass) @ factor)
            factors.append(factor @ vectors)
            spectra.append(values.clip(min=0.0))
            core = mode_product(core, vectors.T, mode)
        solvers = []
        for mode, mass in enumerate(masses):
            others = [*spectra[:mode], np.ones(1), *spectra[mode + 1 :]]
            gram = mode_gram(core * reduce(np.multiply.outer, others), core, mode)
            solvers.append(ridge_solver(mass, gram, ridge))
        sizes = reduce(np.multiply.outer, spectra)
        sizes = sizes + (ridge + DEAD * sizes.max())

        def solve(gradients: list[Array]) -> list[Array]:
            steps = [own(part) for own, part in zip(solvers, gradients[:-1], strict=True)]
            return [*steps, gradients[-1] / sizes]

        return Tucker([*factors, core]), solve


def dense_work(shape: Sequence[int], ranks: Sequence[int], n_cells: int) -> float:
    """The cost of reading some cells by forming all; infinite unless they are a fair share."""
    size = math.prod(shape)
    return size * (max(ranks) + 10.0) if size <= min(50 * n_cells, 50_000_000) else np.inf


def _add_rows(total: Array, rows: Array, values: Array) -> None:
    """`np.add.at`, many times faster."""
    parts = (np.ones(len(rows)), rows, np.arange(len(rows) + 1))
    total += sparse.csc_array(parts, (len(total), len(rows))) @ values
