"""Fitting a `Drift` under any likelihood."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize, special
from scipy.linalg import block_diag

from manyfit._methods.numerics.status import Status
from manyfit._methods.time.layers import Layers
from manyfit._methods.time.panel import Panel
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.base import normal_nodes
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.terms.base import Term
from manyfit._model.terms.drift import Drift
from manyfit._model.terms.linear import Linear
from manyfit._typing import Bools, Floats

ROUNDS = 2  # of learning the variances for a normal y; others take one more
MOST_ROWS = 4000  # from which a likelihood's own parameters are learned
LONGEST_MOVE = 1.0  # of those at one time; further off, the posterior's points say little
MOST_APPROACHES = 8
LEAST_NOISE = 0.25  # its variance, over that of a link given the other rows


@dataclass(frozen=True)
class Style:
    """Which components, by name, the tasks and the shared layers go without."""

    tasks_lack: tuple[str, ...] = ()
    shared_lack: tuple[str, ...] = ()
    straight: bool = False  # whether the time has a shared weight, and so a trend that never fades
    own_scales: bool = False  # whether each task has its own size of noise and of drift
    # Beside a drift, weights are learned from short-run changes. Where a feature acts slowly, a
    # model whose tasks do not drift finds its long-run effect. If given, it decides the weights.
    long_run: "Style | None" = None


def rough_links(likelihood: Likelihood, y: Floats, weight: Floats, offset: Floats) -> Floats:
    """Each row's link less the offset if it were nearly free: a count's logarithm, for instance."""
    link = offset + likelihood.start(y, weight, offset[:, 0])[1]
    start = link
    for _ in range(1 if likelihood.is_quadratic else 8):
        value, precision = likelihood.cautious(y[:, None], link, np.zeros(link.shape))
        pull = 0.0 if likelihood.is_quadratic else 0.1 / likelihood.link_scale**2
        link = likelihood.towards(link, (precision * value + pull * start) / (precision + pull))
    return link - offset


class DriftFit:
    """It takes arrays in the order of the table's rows, and keeps them in that of the panel's."""

    def __init__(
        self, panel: Panel, likelihood: Likelihood, y: Floats, weight: Floats, offset: Floats,
        style: Style,
    ) -> None:  # fmt: skip
        self.known = np.zeros((offset.shape[1], panel.inputs.design.shape[1]))
        if style.long_run is not None:
            static = DriftFit(panel, likelihood, y, weight, offset, style.long_run).learn(1)
            self.known[:, 1:] = [layers.coef[1:] for layers in static.outputs]
            panel = replace(panel, linear=np.array([0]))
        elif style.straight:
            panel = replace(panel, linear=np.arange(panel.inputs.design.shape[1]))
        self.panel, self.likelihood, self.style = panel, likelihood, style
        y, weight = y[panel.rows], weight[panel.rows]
        offset = offset[panel.rows] + panel.inputs.design @ self.known.T
        self.y, self.weight, self.offset = y, weight, offset
        self.statuses: list[Status] = []
        rough = rough_links(likelihood, y, weight, offset)
        lacking = [name for name in style.tasks_lack if name != "slope" or not panel.keeps_slopes]
        allowed = ~panel.bank.named(*style.shared_lack, "slope"), ~panel.bank.named(*lacking)
        unit = 1e-2 * likelihood.link_scale**2
        self.outputs: list[Layers] = [Layers(panel, column, *allowed, unit) for column in rough.T]
        tasks = panel.layers[-1]
        has_repeats = np.any((np.diff(tasks.time) == 0) & (np.diff(tasks.level) == 0))
        if not has_repeats and (likelihood.positive or likelihood.link == "logit"):
            for layers in self.outputs:  # a task's shock could not be told from the noise
                layers.variances[-1][panel.bank.named("shock")] = 0.0
        self.link = offset + (rough + rough.mean(axis=0)) / 2
        self.variance = np.zeros(rough.shape)
        self.solve(2)
        # A noise that starts far too large would hide the drift, whose components then drop out.
        for _ in range(0 if likelihood.is_quadratic else MOST_APPROACHES):
            if self._learn_likelihood() < LONGEST_MOVE / 2:
                break
            self.solve()

    def solve(self, steps: int = 1) -> None:
        likelihood = self.likelihood
        for _ in range(1 if likelihood.is_quadratic else steps):
            value, precision = likelihood.cautious(self.y[:, None], self.link, self.variance)
            precision = precision * self.weight[:, None]
            for layers, *own in zip(
                self.outputs, (value - self.offset).T, precision.T, strict=True
            ):
                layers.solve(*own)
            link = self.offset + np.column_stack([layers.link for layers in self.outputs])
            self.link = likelihood.towards(self.link, link)
            self.variance = np.column_stack([layers.link_variance for layers in self.outputs])

    def learn(self, rounds: int = ROUNDS) -> Self:
        is_normal = self.likelihood.is_quadratic
        for _ in range(rounds if is_normal else rounds + 1):
            found = [layers.learn(is_normal, self.style.own_scales) for layers in self.outputs]
            self.statuses = [status for own in found for status in own]
            if not is_normal:
                self._learn_likelihood()
            self.solve()
        return self

    def beside(self, links: Floats) -> Self:
        """A fit that starts from this one, with these links as a known part of the model."""
        new = copy.copy(self)
        new.outputs = [layers.copy() for layers in self.outputs]
        new.offset = self.offset + links[self.panel.rows]
        new.solve(2)
        return new.learn(1)

    def of_rows(self, is_kept: Bools) -> Self:
        """A fit of these rows of the table alone, with the variances that all rows gave."""
        new, rows = copy.copy(self), is_kept[self.panel.rows]
        new.panel = self.panel.of_rows(rows)
        new.outputs = [layers.on(new.panel) for layers in self.outputs]
        for name in ("y", "weight", "offset", "link", "variance"):
            setattr(new, name, getattr(self, name)[rows])
        new.solve(2)
        return new

    @property
    def fitted_likelihood(self) -> Likelihood:
        """With the noise of a typical task."""
        if self.likelihood.is_quadratic and isinstance(self.likelihood, NumericLikelihood):
            return self.likelihood.scaled(self.outputs[0].dispersion[-1])
        return self.likelihood

    @property
    def noise_ratios(self) -> Floats:
        """Each task's noise variance over the typical one, and then 1 for an unseen task."""
        dispersion = self.outputs[0].dispersion
        return np.append(dispersion[: (self.panel.n_levels or [1])[0]] / dispersion[-1], 1.0)

    def terms(self) -> list[Term]:
        """The shared weights, then the drift."""
        clock, outputs, noise = self.panel.clock, self.outputs, None
        covariance = np.array([layers.covariance for layers in outputs])
        # The levels absorb an error in the intercept, so only that of the weights counts.
        covariance[:, 0] = covariance[:, :, 0] = 0.0
        tracks = [layers.tracks() for layers in outputs]
        if self.panel.n_levels and self.panel.n_levels[0] < self.panel.layers[-1].n_levels:
            sources = [np.arange(count) for count in self.panel.n_levels]
            tracks = [[track.renumbered(sources) for track in own] for own in tracks]
        if self.likelihood.is_quadratic:
            noise = self.noise_ratios * self.fitted_likelihood.link_scale**2
        coef = self.known + [layers.coef for layers in outputs]
        return [Linear(coef, covariance), Drift(clock.origin, clock.step, tracks, noise)]

    def covariance(self) -> Floats:
        """For each output, of the shared weights and then of the likelihood's own parameters."""
        own, y = self.likelihood, self.y[:, None]
        scores = np.empty((len(own.parameters), len(y)))
        for place, step in enumerate(1e-5 * np.eye(len(scores))):
            up, down = (own.with_parameters(own.parameters + sign * step) for sign in (1, -1))
            change = up.value(y, self.link) - down.value(y, self.link)
            scores[place] = (change + up.normalizer(y) - down.normalizer(y))[:, 0] / 2e-5
        of_own = np.linalg.pinv((scores * self.weight) @ scores.T)
        return np.array([block_diag(layers.covariance, of_own) for layers in self.outputs])

    def _learn_likelihood(self) -> float:
        """Move its parameters towards those under which each row is likeliest given the others.

        Returns the longest move.
        """
        if not len(self.likelihood.parameters):
            return 0.0
        rows = slice(None, None, -(-len(self.y) // MOST_ROWS))
        own = self.outputs[0].layers[-1]
        noise, variance = own.readings.noise[rows, None], own.variance[rows, None]
        points, masses = normal_nodes(9)
        # Points of the posterior, weighted so as to take the row's own reading out of it.
        shifts = np.sqrt(variance) * points
        log_mass = np.log(masses) + shifts**2 / (2 * noise) - shifts * own.solved[rows, None]
        y, weight, links = self.y[rows, None], self.weight[rows, None], self.link[rows] + shifts

        def loss(parameters: Floats) -> float:
            trial = self.likelihood.with_parameters(parameters)
            logs = log_mass - weight * (trial.value(y, links) + trial.normalizer(y))
            return -float(special.logsumexp(logs, axis=1).mean())

        start = self.likelihood.parameters
        bounds = np.column_stack([start - LONGEST_MOVE, start + LONGEST_MOVE])
        found = optimize.minimize(loss, start, bounds=bounds, options={"ftol": 1e-5})
        learned = self.likelihood.with_parameters(found.x)
        if isinstance(learned, NumericLikelihood) and learned.noise:
            # Fast drift can stand in for noise, and the points above then favour none at all.
            unknown = np.median(1 / own.diagonal - own.readings.noise)
            learned = learned.scaled(np.maximum(LEAST_NOISE * unknown / learned.noise**2, 1.0))
        self.likelihood = learned
        return float(np.abs(learned.parameters - start).max())
