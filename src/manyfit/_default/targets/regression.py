"""Ridge regressions of all targets on the same features, with related weights and related noise.

A feature's weights have one covariance across the targets, and a row's noise has another (the
intrinsic model of coregionalisation). So a target gains from rows that only others have, and from
what its own rows' other targets say of their noise. The dual is solved by conjugate gradients on
all folds at once. A target's rows of the features exist only during their own product.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from manyfit._default.targets.related import pairwise_correlation
from manyfit._default.targets.table import Targets
from manyfit._methods.numerics.conjugate_gradients import conjugate_gradients
from manyfit._model.matrices import Matrix, sums_by
from manyfit._model.related import Readings
from manyfit._typing import Floats

RATIOS = 0.03 * 3.0 ** np.arange(9)  # of the signal's variance to the noise's
POOLED_ROWS = 100  # a target's ratio is chosen as if it had this many more rows, like the others'
OWN_SHARE = 0.1  # of each target's prior, which stays unrelated to the others
MOST_PASSES, LEAST_GAIN = 4, 2e-3
SAMPLE_ROWS = 2000
MOST_PAIRS = 10**7  # of cells in the same row, for their noise to be related
TOLERANCE, MOST_STEPS = 0.02, 500


@dataclass(frozen=True)
class Solved:
    duals: Floats  # (n_cells, n_fits); the last fit is on all rows
    weights: list[Floats]  # for each block of features: (n_targets, width, n_fits)
    fitted: Floats  # (n_cells, n_fits)
    losses: Floats  # each target's sum of held-out squared errors


@dataclass(frozen=True)
class Regression:
    table: Targets
    blocks: list[Matrix]  # of features, whose squares add up to about 1 in a row

    def solve(self) -> tuple[Solved, Solved]:
        """With each target alone, and with all together, which may come to the same."""
        identity = np.eye(len(self.table))
        ratios, start = self._ratios()
        alone = best = self._solve(np.diag(ratios)[None], identity, start)
        noise, spread = self._noise_correlation(alone), np.sqrt(np.outer(ratios, ratios))
        unit = (alone.losses / self._tested_weight).clip(min=1e-9)
        for _ in range(MOST_PASSES):  # each fold relates the targets by its own training rows
            prior = spread * ((1 - OWN_SHARE) * self._correlations(best) + OWN_SHARE * identity)
            found = self._solve(prior, noise, best.duals, np.sqrt(unit))
            gain = 1 - (found.losses / unit).sum() / max((best.losses / unit).sum(), 1e-300)
            best = found if gain > 0 else best
            if gain < LEAST_GAIN:
                break
        return alone, best

    def _ratios(self) -> tuple[Floats, Floats]:
        """Each target's best, from a path that ends once few targets gain; and duals near those."""
        identity, counts = np.eye(len(self.table)), self._tested_weight
        target, ratios = self.table.cells[1], np.zeros(len(self.table))
        duals = last = np.zeros(self._trained.shape)
        least = np.full(len(counts), np.inf)
        for ratio in RATIOS:
            found = self._solve(ratio * identity[None], identity, last / 2)
            logs, last = np.log(found.losses + 1e-9), found.duals
            losses = counts * logs + POOLED_ROWS * np.average(logs, weights=counts)
            is_better = losses < least
            ratios[is_better], least = ratio, np.minimum(least, losses)
            duals = np.where(is_better[target, None], last, duals)
            if not is_better.any():
                break
        return ratios, duals

    def _solve(
        self, prior: Floats, noise: Floats, start: Floats, deviation: Floats | None = None
    ) -> Solved:
        """`prior` is (n_fits or 1, T, T). Both are in units of each target's noise."""
        (row, target, z), trained = self.table.cells, self._trained
        deviation = np.ones(len(noise)) if deviation is None else deviation
        root = self.table.study.weight[row, None] ** -0.5
        within = self._within_rows(noise)

        def weights(duals: Floats) -> list[Floats]:
            found = []
            for block in self.blocks:
                sums = np.array([block[rows].T @ duals[cells] for rows, cells in self._each()])
                found.append((prior @ sums.transpose(2, 0, 1).copy()).transpose(1, 2, 0))
            return found

        def multiply(duals: Floats) -> Floats:
            return trained * (self._fitted(weights(duals)) + root * (within @ (root * duals)))

        unit = deviation[target, None]
        duals, _ = conjugate_gradients(
            multiply, trained * z[:, None] / unit, start / unit, rtol=TOLERANCE, max_iter=MOST_STEPS
        )  # stopping short would only shrink the weights, and validation judges them as they are
        found = [own * deviation[:, None, None] for own in weights(duals)]
        fitted = self._fitted(found)
        losses = sums_by(target, (self._tested * (z[:, None] - fitted) ** 2).sum(axis=1))
        return Solved(duals * unit, found, fitted, losses)

    def _each(self) -> Iterator[tuple[np.ndarray, slice]]:
        ends = pairwise(np.cumsum([0, *map(len, self.table.rows)]))
        return ((rows, slice(*own)) for rows, own in zip(self.table.rows, ends, strict=True))

    def _fitted(self, weights: list[Floats]) -> Floats:
        out = np.zeros(self._trained.shape)
        for block, found in zip(self.blocks, weights, strict=True):
            for (rows, cells), own in zip(self._each(), found, strict=True):
                out[cells] += block[rows] @ own
        return out

    def _within_rows(self, noise: Floats) -> sparse.csr_array:
        """The noise's covariance between the cells."""
        row, target, _ = self.table.cells
        if not np.triu(noise, 1).any():
            return sparse.eye_array(len(row), format="csr")
        rows = sparse.csr_array((np.ones(len(row)), (np.arange(len(row)), row)))
        pairs = (rows @ rows.T).tocoo()
        return sparse.csr_array((noise[target[pairs.row], target[pairs.col]], pairs.coords))

    def _correlations(self, solved: Solved) -> Floats:
        """Of the targets' predictions, in each fit."""
        rows, found = slice(None, None, len(self.table.study) // SAMPLE_ROWS + 1), []
        blocks = [block[rows] for block in self.blocks]
        for fit in range(self._trained.shape[1]):
            each = sum(b @ w[..., fit].T for b, w in zip(blocks, solved.weights, strict=True))
            each = each - each.mean(axis=0)
            each = each / np.linalg.norm(each, axis=0).clip(min=1e-12)
            found.append(each.T @ each + np.diag(1 - (each**2).sum(axis=0)))
        return np.array(found)

    def _noise_correlation(self, solved: Solved) -> Floats:
        row, target, z = self.table.cells
        identity, cells = np.eye(len(self.table)), np.flatnonzero(self._tested.any(axis=1))
        if (np.bincount(row) ** 2).sum() > MOST_PAIRS:
            return identity
        errors = (z - solved.fitted[np.arange(len(z)), self._tested.argmax(axis=1)])[cells]
        readings = Readings.empty(len(self.table.study), len(self.table))
        readings.mean[row[cells], target[cells]] = errors
        readings.variance[row[cells], target[cells]] = 0.0
        return (1 - OWN_SHARE) * pairwise_correlation(readings) + OWN_SHARE * identity

    @cached_property
    def _trained(self) -> Floats:
        row = self.table.cells[0]
        return np.column_stack([*(s.train[row] for s in self.table.splits), np.ones(len(row))])

    @cached_property
    def _tested(self) -> Floats:
        """The cells' weights, in the fit that tests each."""
        weight = np.zeros((len(self.table.study), len(self.table.splits) + 1))
        for number, split in enumerate(self.table.splits):
            weight[split.test, number] = self.table.study.weight[split.test]
        return weight[self.table.cells[0]]

    @cached_property
    def _tested_weight(self) -> Floats:
        return sums_by(self.table.cells[1], self._tested.sum(axis=1)) + 1e-9
