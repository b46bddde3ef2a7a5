"""Ridge regressions of all targets on the same features, with related weights and related noise.

A feature's weights have one covariance across the targets, and a row's noise has another (the
intrinsic model of coregionalisation). So a target gains from rows that only others have, and from
what its own rows' other targets say of their noise. Conjugate gradients solve all folds at once, in
coordinates in which one step would do if every target saw uncorrelated features.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from manyfit._default.targets.products import Features
from manyfit._default.targets.related import pairwise_correlation
from manyfit._default.targets.table import Targets
from manyfit._methods.numerics.conjugate_gradients import conjugate_gradients
from manyfit._model.matrices import sums_by
from manyfit._model.related import Readings
from manyfit._typing import Floats

RATIOS = 0.03 * 3.0 ** np.arange(9)  # of the signal's variance to the noise's
POOLED_ROWS = 100  # a target's ratio is chosen as if it had this many more rows, like the others'
ENOUGH_TESTED = 5000  # cells, for the ratios to be chosen on no more folds
OWN_SHARE = 0.1  # of each target's prior and of its noise, which stays unrelated to the others
MOST_PASSES, LEAST_GAIN = 3, 5e-3
SAMPLE_ROWS = 2000
MOST_PAIRS = 10**7  # of cells in the same row, for their noise to be related
TOLERANCE, MOST_STEPS = 0.02, 200


@dataclass(frozen=True)
class Solved:
    weights: Floats  # (n_fits, n_targets, width); the last fit is on all rows
    fitted: Floats  # (n_cells, n_fits)
    losses: Floats  # each target's sum of held-out squared errors


@dataclass(frozen=True)
class Regression:
    table: Targets
    features: Features

    def solve(self) -> tuple[Solved, Solved]:
        """With each target alone, and with all together, which may come to the same."""
        table, identity = self.table, np.eye(len(self.table))
        needed = 1 + np.count_nonzero(np.cumsum(self._tested.sum(axis=0)) < ENOUGH_TESTED)
        ratios = replace(self, table=replace(table, splits=table.splits[:needed])).best_ratios()
        alone = best = self.at(np.diag(ratios), self.precision(identity))
        unit = (alone.losses / self._tested_weight).clip(min=1e-3)
        spread = np.sqrt(np.outer(ratios * unit, ratios * unit))
        precision = self.precision(self._noise_correlation(alone) * np.sqrt(np.outer(unit, unit)))
        for _ in range(MOST_PASSES):  # each fold relates the targets by its own training rows
            prior = spread * ((1 - OWN_SHARE) * self._correlations(best) + OWN_SHARE * identity)
            found = self.at(prior, precision, best)
            gain = 1 - (found.losses / unit).sum() / max((best.losses / unit).sum(), 1e-300)
            best = found if gain > 0 else best
            if gain < LEAST_GAIN:
                break
        return alone, best

    def best_ratios(self) -> Floats:
        """Each target's, from a path that ends once no target gains."""
        identity, counts, found = np.eye(len(self.table)), self._tested_weight, None
        ratios, least = np.zeros(len(counts)), np.full(len(counts), np.inf)
        precision = self.precision(identity)
        for ratio in RATIOS:
            found = self.at(ratio * identity, precision, found)
            logs = np.log(found.losses + 1e-9)
            losses = counts * logs + POOLED_ROWS * np.average(logs, weights=counts)
            is_better = losses < least
            ratios[is_better], least = ratio, np.minimum(least, losses)
            if not is_better.any():
                break
        return ratios

    def precision(self, noise: Floats) -> sparse.csr_array:
        """Between the cells, given the covariance of a row's noise across the targets."""
        row, target, _ = self.table.cells
        weight = self.table.study.weight[row]
        if not np.triu(noise, 1).any():
            return sparse.diags_array(weight / noise.diagonal()[target], format="csr")
        order, counts, parts = np.argsort(row, kind="stable"), np.bincount(row), []
        for count in np.unique(counts[counts > 0]):
            cells = order[counts[row[order]] == count].reshape(-1, count, 1)
            inverse = np.linalg.inv(noise[target[cells], target[cells.mT]]) * weight[cells]
            parts.append([own.ravel() for own in np.broadcast_arrays(inverse, cells, cells.mT)])
        values, *places = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((values, tuple(places)))

    def at(self, prior: Floats, precision: sparse.csr_array, start: Solved | None = None) -> Solved:
        """`prior` is the covariance of a feature's weights across the targets, or one a fit."""
        (_, target, z), trained, features = self.table.cells, self._trained, self.features
        root = np.sqrt(sums_by(target, precision.diagonal()))[:, None]
        values, vectors = np.linalg.eigh(root * prior * root.T)
        values, turn = values[..., None], vectors / root
        scale = (1 / values + features.mean_squares) ** -0.5
        shape = (trained.shape[1], len(root), len(features.mean_squares))

        def weights(point: Floats) -> Floats:
            return turn @ (scale * point.T.reshape(shape))

        def pull(residuals: Floats) -> Floats:
            return turn.mT @ features.sums(trained * (precision @ residuals))

        def multiply(point: Floats) -> Floats:
            image = (
                pull(features.products(weights(point))) + scale * point.T.reshape(shape) / values
            )
            return (scale * image).reshape(shape[0], -1).T

        first = None
        if start is not None:
            first = (vectors.mT @ (root * start.weights) / scale).reshape(shape[0], -1).T
        side = (scale * pull(z[:, None])).reshape(shape[0], -1).T
        # Stopping short would only shrink the weights, and validation judges them as they are.
        point, _ = conjugate_gradients(multiply, side, first, rtol=TOLERANCE, max_iter=MOST_STEPS)
        fitted = features.products(found := weights(point))
        losses = sums_by(target, (self._tested * (z[:, None] - fitted) ** 2).sum(axis=1))
        return Solved(found, fitted, losses)

    def _correlations(self, solved: Solved) -> Floats:
        """Of the targets' predictions, in each fit."""
        rows, found = slice(None, None, len(self.table.study) // SAMPLE_ROWS + 1), []
        for weights in solved.weights:
            each = self.features.predictions(rows, weights)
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
        readings.add(row[cells], target[cells], errors, errors)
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
