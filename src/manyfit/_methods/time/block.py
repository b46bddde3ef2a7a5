"""The tasks' drift as a block of a backfit, so that trees grow on what it cannot explain."""

from dataclasses import replace

import numpy as np

from manyfit._methods.mixed.backfit import Block
from manyfit._methods.time.fit import DriftFit
from manyfit._methods.time.panel import Layer
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.drift import track_levels
from manyfit._typing import Floats, Ints

EVERY = 5  # steps between two passes of the filter, each of which costs as much as several trees
UNREAD = 1e12  # the noise of a row with no weight, over that of the others


class DriftBlock(Block):
    """Its links are departures from those of `fit`, whose shared layers stay as they are."""

    def __init__(self, fit: DriftFit, inputs: Inputs, test: Ints) -> None:
        assert inputs.time is not None
        panel, tasks, task = fit.panel, fit.panel.layers[-1], track_levels(inputs, 0)
        test = test[task[test] >= 0]
        rows, level = np.append(panel.rows, test), np.append(tasks.level, task[test])
        order = np.lexsort((inputs.time[rows], level))
        self.rows, level, self.n_rows = rows[order], level[order], len(inputs)
        features = inputs.design[np.ix_(self.rows, panel.bank.columns)] - panel.centers[level]
        time = panel.clock.steps(inputs.time[self.rows])
        layer = Layer(0, tasks.n_levels, np.arange(len(rows)), level, time, features)
        self.own = [layers.variances[-1] for layers in fit.outputs]
        self.readings = []
        for layers in fit.outputs:
            old = layers.layers[-1].readings
            noise = np.pad(old.noise, (0, len(test)), constant_values=UNREAD * old.noise.mean())
            columns = np.pad(old.columns, [(0, len(test)), (0, 0)])
            self.readings.append(
                replace(old, layer=layer, noise=noise[order], columns=columns[order])
            )
        pairs = zip(self.readings, self.own, strict=True)
        self.series = [readings.series(readings.active(own)) for readings, own in pairs]
        self.signal, self.variance = np.zeros((2, len(rows), len(self.own)))
        self.count = 0
        self._smooth()

    def linearize(self, information: Floats) -> None:
        information = information[self.rows]
        noise = 1 / np.maximum(information, information.mean() / UNREAD)
        pairs = zip(self.readings, noise.T, strict=True)
        self.readings = [replace(readings, noise=own) for readings, own in pairs]

    def variances(self) -> Floats:
        return self._by_row(self.variance)

    def step(self, gradient: Floats, longest: float) -> Floats:
        before, self.count = self.signal.copy(), self.count + 1
        if self.count % EVERY == 0:
            for output, readings in enumerate(self.readings):
                pull = gradient[self.rows, output] * readings.noise / min(len(self.own), 2)
                value = before[:, output] - pull
                self.readings[output] = replace(readings, columns=value[:, None])
            self._smooth()
            self.signal = before + np.clip(self.signal - before, -longest, longest)
        return self._by_row(self.signal - before)

    def _smooth(self) -> None:
        for output, readings in enumerate(self.readings):
            result = readings.smooth(self.own[output], series=self.series[output])
            self.signal[:, output] = result.signal[:, 0]
            self.variance[:, output] = readings.noise * (1 - readings.noise * result.diagonal)

    def _by_row(self, values: Floats) -> Floats:
        out = np.zeros((self.n_rows, values.shape[1]))
        out[self.rows] = values
        return out
