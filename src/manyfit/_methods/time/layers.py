"""The normal model of one output: shared weights, and states in every layer.

The layers are solved from the coarsest down. A level's mean series holds its own states and the
mean of its tasks' states, which have the same form, so one filter splits the two. That is exact
when tasks are nested in levels and have rows at the same times. Otherwise the tasks' means are
taken out first, and what is left of the changing mix of tasks counts as noise.
"""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from manyfit._methods.numerics.status import Status
from manyfit._methods.time.kalman import Smoothed
from manyfit._methods.time.panel import Layer, Panel, averaging
from manyfit._methods.time.variances import Readings, learn
from manyfit._model.terms.drift import History, Track
from manyfit._model.terms.learning import EVERYONE
from manyfit._typing import Bools, Floats

MIX_ROUNDS = 4
PRIOR_ROWS = 6.0  # the weight of the common value in a task's own scale of noise or of drift


@dataclass(frozen=True)
class Solved:
    """One layer at the posterior mean."""

    readings: Readings  # of the target less the shared weights' part and the coarser layers
    signal: Floats  # (n_cells,)
    solved: Floats  # (n_cells,): the readings times the inverse of their covariance
    diagonal: Floats  # of that inverse

    @property
    def variance(self) -> Floats:
        noise = self.readings.noise
        return np.maximum(noise - noise**2 * self.diagonal, 0.0)


class Layers:
    """`solve` finds the posterior at the present variances, and `learn` then improves those."""

    def __init__(
        self, panel: Panel, target: Floats, shared: Bools, own: Bools, unit: float
    ) -> None:
        """`unit` is the least size of a variance that could matter."""
        self.panel, self.task, bank = panel, panel.layers[-1].level, panel.bank
        n_tasks = panel.layers[-1].n_levels
        means = averaging(self.task, n_tasks, np.ones(len(target))) @ target
        within = max(float(np.var(target - means[self.task])), unit)
        between = max(float(np.var(means[self.task])), unit)
        first = bank.first_variances(panel.clock, between, within)
        sizes = [1.0 if layer.grouping == EVERYONE else 0.1 for layer in panel.layers[:-1]]
        self.variances = [*(first * shared * size for size in sizes), first * own]
        self.drift_scale, self.dispersion = np.ones(n_tasks), np.ones(n_tasks + 1)
        self.spread = within / 2  # the variance of a task's signal about its mean
        self.prior = self.vague = 100 * (between + within)  # of a shared weight
        self.layers: list[Solved] = []

    def copy(self) -> Self:
        new = copy.copy(self)
        new.variances, new.dispersion = list(self.variances), self.dispersion.copy()
        return new

    def on(self, panel: Panel) -> Self:
        """With the same variances, for some of the rows. It is yet to be solved."""
        new = self.copy()
        new.panel, new.task = panel, panel.layers[-1].level
        return new

    @property
    def link(self) -> Floats:
        link = self.panel.inputs.design @ self.coef
        for layer, solved in zip(self.panel.layers, self.layers, strict=True):
            link += np.append(solved.signal, 0.0)[layer.cell]
        return link

    @property
    def link_variance(self) -> Floats:
        pairs = zip(self.panel.layers, self.layers, strict=True)
        return np.sum([np.append(own.variance, 0.0)[layer.cell] for layer, own in pairs], axis=0)

    def solve(self, value: Floats, precision: Floats) -> None:
        """Generalised least squares: the design goes through the same filters as the target."""
        panel, design = self.panel, self.panel.inputs.design
        noise = self.dispersion[self.task] / precision
        center = np.average(value, weights=precision)
        columns = np.column_stack([design[:, panel.linear], value - center])
        gram, passes = np.zeros((columns.shape[1],) * 2), []
        for layer, own in zip(panel.layers[:-1], self.variances, strict=False):
            readings = self._pool(layer, columns, noise)
            result = readings.smooth(own)
            columns = columns - np.vstack([result.signal, np.zeros(len(gram))])[layer.cell]
            gram += result.solved.T @ result.signal
            passes.append((readings, result))
        scales = self._scales()
        readings = Readings(panel.bank, panel.layers[-1], noise, columns, scales, 0 * scales)
        result = readings.smooth(self.variances[-1])
        gram += result.solved.T @ columns
        passes.append((readings, result))
        coef, covariance = self._weights((gram + gram.T) / 2)
        self.coef, self.covariance = np.zeros(design.shape[1]), np.zeros((design.shape[1],) * 2)
        self.coef[panel.linear] = coef
        self.coef[0] += center
        self.covariance[np.ix_(panel.linear, panel.linear)] = covariance
        self.layers = [_combined(*both, np.append(-coef, 1.0)) for both in passes]
        signal = self.layers[-1].signal
        means = np.bincount(self.task, signal) / np.maximum(np.bincount(self.task), 1)
        self.spread = float(np.var(signal - means[self.task]))

    def learn(self, with_noise: bool, with_scales: bool) -> list[Status]:
        kept = self.panel.bank.named("constant", "level", *["slope"] * self.panel.keeps_slopes)
        before, readings = self.variances[-1], self.layers[-1].readings
        self.variances[-1], dispersion, status = learn(readings, before, kept, with_noise)
        statuses = [status]
        self.dispersion *= dispersion
        readings = replace(readings, noise=readings.noise * dispersion)
        if with_scales:
            self._learn_scales(readings, with_noise)
        change = self.variances[-1] / np.where(before > 0, before, 1.0)
        for place, solved in enumerate(self.layers[:-1]):
            old = solved.readings
            noise = old.noise * (dispersion if self.spread else 1.0)
            new = replace(old, floor=old.floor * change, noise=noise)
            self.variances[place], _, status = learn(new, self.variances[place], kept, False)
            statuses.append(status)
        return statuses

    def tracks(self) -> list[Track]:
        bank, tracks = self.panel.bank, []
        for solved, own in zip(self.layers, self.variances, strict=True):
            readings, layer = solved.readings, solved.readings.layer
            # The readings from which the layer's own states alone would find the same signal.
            value = solved.signal + solved.solved * readings.noise
            alone = replace(readings, columns=value[:, None], floor=0 * readings.floor)
            result, kept = alone.smooth(own), own[bank.component] > 0
            states, sloped = bank.states.take(kept), own[bank.named("slope")] > 0
            variances = np.vstack([readings.scales * own, own])[:, bank.component[kept]]
            last = np.full(layer.n_levels + 1, -np.inf)
            np.maximum.at(last, layer.level, layer.time)
            covariance = variances[:, :, None] * states.shape
            covariance[layer.level[layer.starts[:-1][np.diff(layer.starts) > 0]]] = (
                result.covariance[np.diff(layer.starts) > 0]
            )
            centers = np.empty((len(last), 0)) if layer.grouping else self.panel.centers[:, sloped]
            features = layer.features[:, sloped[: layer.features.shape[1]]]
            history = History(layer.level, layer.time, features, value, 1 / readings.noise)
            mean = np.vstack([result.mean, np.zeros(kept.sum())])
            arrays = (bank.columns[sloped], centers, variances, last, mean, covariance)
            tracks.append(Track(layer.grouping, states, *arrays, history.thinned()))
        return tracks

    def _scales(self) -> Floats:
        moves = ~self.panel.bank.named("constant", "slope")
        return np.where(moves, self.drift_scale[:, None], 1.0)

    def _pool(self, layer: Layer, columns: Floats, noise: Floats) -> Readings:
        """A shared layer's readings: the cells' means, freed of the mix of tasks in them."""
        bank, task, n_tasks = self.panel.bank, self.task, len(self.drift_scale)
        weight = 1 / (noise + self.spread * self.drift_scale[task] / 4)
        to_cells = averaging(layer.cell, len(layer.time), weight)
        to_tasks = averaging(task, n_tasks, weight)
        of_task = sparse.csr_array((np.ones(len(task)), (np.arange(len(task)), task)))
        of_task.resize(len(task), n_tasks)
        mix = to_cells @ of_task  # each task's share of a cell
        cell_weight = np.bincount(layer.cell + 1, weight)[1:].astype(float)
        to_levels = averaging(layer.level, layer.n_levels, cell_weight)
        level_mix = to_levels @ mix
        visits = to_tasks @ (to_cells.T != 0)
        means, task_means = to_cells @ columns, to_tasks @ columns
        pooled = np.zeros(means.shape)
        for _ in range(MIX_ROUNDS):
            effects = task_means - visits @ pooled
            pooled = means - mix @ effects + (level_mix @ effects)[layer.level]
        own = self._scales() * self.variances[-1] * ~bank.named("slope")
        floor = level_mix**2 @ own
        changing = (mix**2).sum(axis=1) - (level_mix**2).sum(axis=1)[layer.level]
        cell_noise = to_cells**2 @ noise + self.spread * changing.clip(min=0)
        return Readings(bank, layer, cell_noise, pooled, np.ones(floor.shape), floor)

    def _weights(self, gram: Floats) -> tuple[Floats, Floats]:
        """Ridge regression whose prior variance is learned too; the intercept's stays vague."""
        prior = np.full(len(gram) - 1, self.prior)
        prior[0] = self.vague
        for _ in range(8):
            covariance = np.linalg.inv(gram[:-1, :-1] + np.diag(1 / prior))
            coef = covariance @ gram[:-1, -1]
            known = np.sum(1 - covariance.diagonal()[1:] / prior[1:])
            prior[1:] = (coef[1:] @ coef[1:] + self.vague * 1e-5) / (max(known, 0.0) + 1e-2)
        return coef, covariance

    def _learn_scales(self, readings: Readings, with_noise: bool) -> None:
        """Give each task its own size of drift and of noise, shrunk to the common ones."""
        moves, task, n_tasks = (
            ~self.panel.bank.named("constant", "slope"),
            self.task,
            len(self.drift_scale),
        )
        unit = readings.noise / self.dispersion[task]
        series = readings.series(readings.active(self.variances[-1]))
        for _ in range(2):
            noise = unit * self.dispersion[task]
            now = replace(readings, noise=noise, scales=self._scales())
            result = now.smooth(self.variances[-1], series=series)
            seen, expected = (
                result.seen[:, moves].sum(axis=1),
                result.expected[:, moves].sum(axis=1),
            )
            self.drift_scale = (self.drift_scale * seen + PRIOR_ROWS) / (expected + PRIOR_ROWS)
            if with_noise:
                seen = np.bincount(task, (noise * result.solved[:, 0]) ** 2 / unit, n_tasks)
                expected = np.bincount(task, noise * result.diagonal, n_tasks)
                common = self.dispersion[-1] * PRIOR_ROWS
                self.dispersion[:-1] = (seen + common) / (expected + PRIOR_ROWS)


def _combined(readings: Readings, result: Smoothed, mixture: Floats) -> Solved:
    readings = replace(readings, columns=(readings.columns @ mixture)[:, None])
    return Solved(readings, result.signal @ mixture, result.solved @ mixture, result.diagonal)
